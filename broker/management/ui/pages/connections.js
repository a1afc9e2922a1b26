import { path } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { bytes, time } from "../lib/format.js";
import { session } from "../lib/session.js";
import { badge, connectionLink, heading, stateBadge } from "../parts/blocks.js";
import { list, pagedByBroker } from "../parts/list.js";
import { countColumn, vhostColumn } from "../parts/table.js";

function name({ name, user_provided_name: label, client_properties: { product } }) {
  return [connectionLink(name, label), typeof product === "string" && h("small", product)];
}

const COLUMNS = [
  { title: "Name", sort: "name", cell: name },
  vhostColumn,
  { title: "User", sort: "user", cell: ({ user }) => user },
  { title: "Protocol", sort: "protocol", cell: ({ protocol }) => protocol },
  { title: "State", cell: ({ state, ssl }) => [stateBadge(state), ssl && badge("TLS")] },
  countColumn("Channels", "channels"),
  { title: "Received", numeric: true, sort: "recv_oct", cell: ({ recv_oct }) => bytes(recv_oct) },
  { title: "Sent", numeric: true, sort: "send_oct", cell: ({ send_oct }) => bytes(send_oct) },
  {
    title: "Since",
    numeric: true,
    sort: "connected_at",
    cell: ({ connected_at }) => time(connected_at),
  },
];

export default {
  route: "connections",
  title: "Connections",
  nav: { group: "Clients", key: "c", icon: "M7 2v4M13 2v4M4 6h12v3a6 5 0 0 1-12 0zM10 14v4" },
  render: () => [
    heading("Connections"),
    list({
      noun: "connections",
      source: pagedByBroker(
        session.vhost === null ? "connections" : path`vhosts/${session.vhost}/connections`,
      ),
      columns: COLUMNS,
      advice: session.may("monitoring")
        ? "Clients appear here as soon as they connect."
        : "You see only connections of your own. The monitoring tag shows everyone’s.",
    }),
  ],
};
