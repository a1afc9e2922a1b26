import { api, path } from "../lib/api.js";
import { bytes, rate, rateOf, time } from "../lib/format.js";
import { live } from "../lib/live.js";
import { go } from "../lib/router.js";
import { session } from "../lib/session.js";
import {
  badge,
  button,
  card,
  columns,
  empty,
  facts,
  heading,
  link,
  muted,
  pairs,
  stateBadge,
} from "../parts/blocks.js";
import { confirmLoss } from "../parts/dialog.js";
import { countColumn, table } from "../parts/table.js";

const CHANNEL_COLUMNS = [
  { title: "Number", cell: (channel) => channel.number },
  {
    title: "Mode",
    cell: (channel) => [
      channel.confirm && badge("confirms"),
      channel.transactional && badge("transactions"),
    ],
  },
  countColumn("Consumers", "consumer_count"),
  countColumn("Prefetch", "prefetch_count"),
  countColumn("Unacked", "messages_unacknowledged"),
  countColumn("Unconfirmed", "messages_unconfirmed"),
  { title: "Published", numeric: true, cell: (channel) => rate(rateOf(channel, "publish")) },
  { title: "Delivered", numeric: true, cell: (channel) => rate(rateOf(channel, "deliver_get")) },
];

const LINK_COLUMNS = [
  { title: "Session", cell: (each) => each.session },
  { title: "Name", cell: (each) => each.link_name },
  { title: "Client", cell: (each) => ("source_address" in each ? "receives" : "sends") },
  {
    title: "Address",
    cell: (each) => each.source_address ?? each.target_address ?? muted("each message’s own"),
  },
  countColumn("Credit", "credit"),
  countColumn("Delivery count", "delivery_count"),
];

function linksCard(sessions) {
  const links = sessions.flatMap(({ channel_number, incoming_links, outgoing_links }) =>
    [...incoming_links, ...outgoing_links].map((each) => ({ ...each, session: channel_number })),
  );
  return card("Links", links.length ? table(LINK_COLUMNS, links) : empty("No attached links"));
}

function close({ name, user_provided_name: label }) {
  confirmLoss({
    title: "Close this connection?",
    subject: label ? `${label} (${name})` : name,
    target: path`connections/${name}`,
    note: "Its unacknowledged messages are requeued, and queues that last only as long as it does are deleted. The client may reconnect.",
    action: "Close connection",
    done() {
      go("#/connections");
      return "Connection closed.";
    },
  });
}

function draw([connection, channels, sessions]) {
  const hasSessions = "container_id" in connection;
  const { capabilities, ...client } = connection.client_properties;
  const details = facts([
    ["Client’s name", connection.user_provided_name],
    ["State", stateBadge(connection.state)],
    ["User", `${connection.user} (${connection.auth_mechanism})`],
    ["Backend", connection.auth_backend],
    ["Virtual host", connection.vhost],
    ["Since", time(connection.connected_at)],
    ["Protocol", connection.protocol],
    ["Container", connection.container_id],
    ["TLS", connection.ssl ? (connection.ssl_protocol ?? "on") : "off"],
    ["Heartbeat", connection.timeout ? `${connection.timeout} s` : "off"],
    ["Traffic", `${bytes(connection.recv_oct)} received, ${bytes(connection.send_oct)} sent`],
  ]);
  const about = facts([
    ["Properties", pairs(client) ?? "none"],
    ["Capabilities", pairs(capabilities)],
  ]);
  const mayClose = session.mayManage(connection.user);
  return [
    columns(
      card(
        "Connection",
        details,
        mayClose && button("Close", () => close(connection), { kind: "danger" }),
      ),
      card("Client", about),
    ),
    card(
      hasSessions ? "Sessions" : "Channels",
      channels.length ? table(CHANNEL_COLUMNS, channels) : empty("No open channels"),
    ),
    hasSessions && linksCard(sessions),
  ];
}

function render({ name }) {
  const target = path`connections/${name}`;
  const parts = ["", "/channels", "/sessions"];
  return [
    heading(name, { above: link("#/connections", "Connections") }),
    live(() => Promise.all(parts.map((part) => api.get(target + part))), draw),
  ];
}

export default { route: "connections/:name", title: "Connection", render };
