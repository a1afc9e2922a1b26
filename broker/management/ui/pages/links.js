import { api, path, scoped } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { ago, time } from "../lib/format.js";
import { live } from "../lib/live.js";
import { session } from "../lib/session.js";
import {
  addButton,
  badge,
  button,
  card,
  empty,
  heading,
  legible,
  rowButton,
} from "../parts/blocks.js";
import { ask, askToSave, confirmLoss, editCurrent } from "../parts/dialog.js";
import { nameField, row, vhostField } from "../parts/form.js";
import { pausedLinks } from "../parts/paused-links.js";
import { tableEditor } from "../parts/table-editor.js";
import { actionsColumn, countColumn, table, vhostColumn } from "../parts/table.js";
import { withoutSecrets } from "../parts/uri-control.js";

const URI = "amqps://user:password@host/vhost, or amqp:///vhost for this broker";
const localUri = (vhost) => path`amqp:///${vhost}`;
const DELIVERY = {
  "ack-mode": [["on-confirm", "on-publish", "no-ack"], "Only on-confirm loses nothing"],
  "reconnect-delay": ["number", "Seconds until the first retry"],
};
const SHOVEL = {
  noun: "shovel",
  component: "shovel",
  blank: () => ({
    "src-uri": localUri(session.oneVhost),
    "src-queue": "",
    "dest-uri": "",
    "dest-queue": "",
  }),
  known: {
    Source: {
      "src-uri": ["uri", URI],
      "src-queue": ["text", "The queue to empty"],
      "src-exchange": ["text", "Or the exchange to copy from"],
      "src-exchange-key": ["text", "The key to bind to it with"],
      "src-prefetch-count": ["number", "The most messages under way"],
      "src-delete-after": [["never", "queue-length"], "Whether to end once the backlog is moved"],
    },
    Destination: {
      "dest-uri": ["uri", URI],
      "dest-queue": ["text", "The queue to fill"],
      "dest-exchange": ["text", "Or the exchange to publish to"],
      "dest-exchange-key": ["text", "Replaces each routing key"],
      "dest-add-forward-headers": ["boolean", "Record the hop in x-shovelled"],
    },
    Delivery: DELIVERY,
  },
  note: "Messages stay in its source queue. If it copies from an exchange, those waiting go.",
};
const UPSTREAM = {
  noun: "upstream",
  component: "federation-upstream",
  blank: () => ({ uri: "" }),
  known: {
    Upstream: {
      uri: ["uri", URI],
      exchange: ["text", "The exchange there, if its name differs"],
      queue: ["text", "The queue there, if its name differs"],
      "max-hops": ["number", "The most links that a message may cross"],
      expires: ["number", "Delete the queue there after an outage of this many ms"],
      "message-ttl": ["number", "Expire messages that wait there for this many ms"],
      "prefetch-count": ["number", "The most messages under way"],
    },
    Delivery: DELIVERY,
  },
  note: "Its links stop, and the messages that wait upstream for exchanges are deleted.",
};

const parameter = (kind, { vhost, name }) => path`parameters/${kind.component}/${vhost}/${name}`;
const masked = (target) => `${target}?secrets=false`;

/** A new link's local ends follow the virtual host that is picked for it. */
function placement(editor) {
  let before = session.oneVhost;
  const where = vhostField(before);
  where.onchange = ({ target }) => {
    editor.replace(localUri(before), localUri(target.value));
    before = target.value;
  };
  return row(nameField(), where);
}

function edit(kind, current) {
  const initial = current?.value ?? kind.blank();
  const editor = tableEditor("value", "Definition", { known: kind.known, initial });
  askToSave({
    title: current ? `Edit ${current.name}` : `New ${kind.noun}`,
    fields: [!current && placement(editor), editor],
    request: ({ value, ...named }) => [parameter(kind, current ?? named), { value }],
    etag: current?.etag,
    previewed: true,
    saved: () => `The ${kind.noun} is saved.`,
  });
}

function remove(kind, item) {
  confirmLoss({
    title: `Delete this ${kind.noun}?`,
    subject: item.name,
    vhost: item.vhost,
    target: parameter(kind, item),
    note: kind.note,
    action: "Delete",
    done: () => `The ${kind.noun} is deleted.`,
  });
}

function restartButton(name, target) {
  const effect = "It connects again at once. Messages that are under way may arrive twice.";
  const submit = () => api.delete(`${target}/restart`).then(() => "Restarted.");
  return rowButton("Restart", () =>
    ask({ title: `Restart ${name}?`, fields: h("p", effect), action: "Restart", submit }),
  );
}

const changes = (kind, item) => [
  rowButton("Edit", () =>
    editCurrent(masked(parameter(kind, item)), (current) => edit(kind, current)),
  ),
  rowButton("Delete", () => remove(kind, item)),
];

/** The API has RabbitMQ's words, in which a link that waits to retry is "terminated". */
function standing({ state, status = state, retrying }) {
  if (retrying) return badge("retrying", "warn");
  if (["terminated", "error"].includes(status)) {
    return [badge("stopped", "bad"), h("small", "Its reconnect-delay is 0, so it does not retry.")];
  }
  return badge(status === "flow" ? "held up" : status, status === "running" ? "good" : "warn");
}

/** An error that a link has got over is history, and is folded away. */
function lastError({ state, status = state, last_error: error, last_error_at: at }) {
  if (!error) return null;
  const when = `${time(at)}, ${ago(at)}`;
  return status === "running"
    ? h("details", h("summary", `Recovered from an error at ${time(at)}`), h("small", error))
    : [h("small.problem", error), h("small", when)];
}

const place = (name, uri) => [legible(name), h("small", uri)];
const leftBehind = ({ name, uri, error }) =>
  h("small", `Messages may wait in its former queue ${name} on ${uri}. ${error}`);
const PROGRESS = [
  {
    title: "State",
    cell: (link) => [
      standing(link),
      link.hindrance && h("small", link.hindrance),
      link.former_queues.map(leftBehind),
      lastError(link),
    ],
  },
  countColumn("Forwarded", "forwarded"),
];
const NAME = { title: "Name", cell: ({ name }) => name };

const SHOVELS = [
  NAME,
  vhostColumn,
  { title: "From", cell: (each) => place(each.src_queue ?? each.src_exchange, each.src_uri) },
  { title: "To", cell: (each) => place(each.dest_queue ?? each.dest_exchange, each.dest_uri) },
  ...PROGRESS,
  actionsColumn((each) => [
    each.state !== "paused" &&
      restartButton(each.name, path`shovels/vhost/${each.vhost}/${each.name}`),
    changes(SHOVEL, each),
  ]),
];
const FEDERATION = [
  { title: "Name", cell: (link) => link.exchange ?? link.queue },
  { title: "Type", cell: ({ type }) => type },
  vhostColumn,
  { title: "Upstream", cell: ({ upstream }) => upstream },
  { title: "From", cell: (link) => place(link.upstream_exchange ?? link.upstream_queue, link.uri) },
  ...PROGRESS,
  actionsColumn(({ vhost, id, node, upstream, status }) =>
    status !== "paused" &&
    restartButton(`the link to ${upstream}`, path`federation-links/vhost/${vhost}/${id}/${node}`),
  ),
];
const UPSTREAMS = [
  NAME,
  vhostColumn,
  {
    title: "URI",
    cell: ({ value }) => [value.uri].flat().map((uri) => h("small", withoutSecrets(uri))),
  },
  { title: "Max hops", numeric: true, cell: ({ value }) => value["max-hops"] ?? 1 },
  actionsColumn((each) => changes(UPSTREAM, each)),
];

function section(title, collection, columns, advice) {
  const key = ({ vhost, name, id }) => [vhost, id ?? name];
  const draw = (items) =>
    items.length ? table(columns, items, { key }) : empty(`No ${title.toLowerCase()} yet`, advice);
  return card(
    title,
    live(() => api.get(masked(scoped(collection))), draw),
  );
}

export default {
  route: "links",
  title: "Links",
  needs: "policymaker",
  nav: { group: "Administration", key: "l", icon: "M3 7h13l-3-3M17 13H4l3 3" },
  render: () => [
    heading("Links", {
      actions: [
        button("New upstream", () => edit(UPSTREAM)),
        addButton("New shovel", () => edit(SHOVEL)),
      ],
    }),
    pausedLinks(),
    section("Shovels", "shovels", SHOVELS, "A shovel moves messages to or from another broker."),
    section(
      "Federation links",
      "federation-links",
      FEDERATION,
      "Add an upstream, and a policy that gives exchanges or queues the key federation-upstream.",
    ),
    section(
      "Upstreams",
      "parameters/federation-upstream",
      UPSTREAMS,
      "An upstream is a broker that federated exchanges and queues pull from.",
    ),
  ],
};
