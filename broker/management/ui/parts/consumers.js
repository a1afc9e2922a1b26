import { count } from "../lib/format.js";
import { badge, code, connectionLink, muted, pairs, queueLink } from "./blocks.js";
import { vhostColumn } from "./table.js";

export const consumerKey = (consumer) => [consumer.channel_details.name, consumer.consumer_tag];

export const CONSUMER_COLUMNS = [
  { title: "Queue", cell: ({ queue }) => queueLink(queue.vhost, queue.name) },
  { ...vhostColumn, cell: ({ queue }) => queue.vhost },
  {
    title: "Tag",
    cell: (consumer) => [code(consumer.consumer_tag), pairs(consumer.arguments)],
  },
  {
    title: "Connection",
    cell: ({ channel_details: channel }) =>
      connectionLink(channel.connection_name, channel.user_provided_name),
  },
  {
    title: "State",
    cell: ({ active, ack_required, exclusive }) => [
      active ? badge("active", "good") : badge("waiting", "warn"),
      !ack_required && badge("auto-ack"),
      exclusive && badge("exclusive"),
    ],
  },
  {
    title: "Prefetch",
    numeric: true,
    cell: ({ prefetch_count }) => (prefetch_count ? count(prefetch_count) : muted("no limit")),
  },
];
