import { path, scoped } from "../lib/api.js";
import { bytes, duration, time } from "../lib/format.js";
import { badge, heading, legible, muted, queueLink, rowButton } from "../parts/blocks.js";
import { confirmLoss } from "../parts/dialog.js";
import { list, pagedByBroker } from "../parts/list.js";
import { actionsColumn, countColumn, vhostColumn } from "../parts/table.js";

function end({ vhost, client_id: client }) {
  confirmLoss({
    title: "End this session?",
    subject: client,
    vhost,
    target: path`mqtt-sessions/${vhost}/${client}`,
    note: "Its client will have to subscribe again. A will that is still waiting is published.",
    action: "End",
    done: () => "Session ended.",
  });
}

const figure = (title, name, format) => ({
  title,
  numeric: true,
  sort: name,
  cell: (session) => format(session[name]),
});

const COLUMNS = [
  { title: "Client", sort: "client_id", cell: ({ client_id }) => legible(client_id) },
  vhostColumn,
  {
    title: "State",
    sort: "state",
    cell: ({ state, persistent }) => [
      badge(state, state === "connected" && "good"),
      persistent && badge("persistent"),
    ],
  },
  countColumn("Messages", "messages"),
  figure("Size", "message_bytes", bytes),
  figure("Oldest", "oldest_message_age_ms", duration),
  figure("Away for", "offline_ms", duration),
  figure("Expires", "expires_at", time),
  { title: "Queue", cell: ({ vhost, queue }) => (queue ? queueLink(vhost, queue) : muted("none")) },
  actionsColumn((session) => session.state === "offline" && rowButton("End", () => end(session))),
];

export default {
  route: "mqtt-sessions",
  title: "MQTT sessions",
  nav: {
    group: "Clients",
    key: "m",
    icon: "M3 17h0M3 12a5 5 0 0 1 5 5M3 7.5a9.5 9.5 0 0 1 9.5 9.5M3 3a14 14 0 0 1 14 14",
  },
  render: () => [
    heading("MQTT sessions"),
    list({
      noun: "sessions",
      source: pagedByBroker(scoped("mqtt-sessions")),
      columns: COLUMNS,
      key: ({ vhost, client_id }) => JSON.stringify([vhost, client_id]),
      advice: "A client of MQTT appears here while it is connected, or its session is kept.",
    }),
  ],
};
