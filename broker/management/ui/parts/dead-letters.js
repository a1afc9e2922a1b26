// Where a queue's dead letters come from and go to, and a summary of those that it holds.

import { api, path, scoped } from "../lib/api.js";
import { h, patch } from "../lib/dom.js";
import { bytes, count, plural, time } from "../lib/format.js";
import { live, remadeOnChange } from "../lib/live.js";
import { badge, card, exchangeLink, facts, muted, queueLink } from "./blocks.js";
import { replayButton } from "./jobs.js";
import { found, scan } from "./scan.js";
import { actionsColumn, table } from "./table.js";

const MOST_NAMES = 20;
const identity = (vhost, name) => JSON.stringify([vhost, name]);

function queueLinks(vhost, names, total = names.length) {
  const shown = names.slice(0, MOST_NAMES);
  return [
    shown.map((name, index) => [index > 0 && ", ", queueLink(vhost, name)]),
    total > shown.length && ` and ${count(total - shown.length)} more`,
  ];
}

/** A card for a queue that sends or receives dead letters. Others get none. */
export function deadLetterLinks(vhost, name) {
  function draw(routes) {
    const own = routes.find(({ sources }) => sources[0] === name);
    const inbound = routes.filter(({ targets }) => targets.includes(name));
    const senders = inbound.flatMap(({ sources }) => sources);
    const total = inbound.reduce((sum, route) => sum + route.source_count, 0);
    const destination = own && [
      own.targets.length ? queueLinks(vhost, own.targets) : badge("no queue", "bad"),
      ", through ",
      exchangeLink(vhost, own.exchange),
    ];
    const rows = [
      ["Receives them from", total > 0 && queueLinks(vhost, senders, total)],
      ["Sends its own to", destination],
    ];
    return routes.length > 0 && card("Dead letters", facts(rows));
  }
  return live(() => api.get(path`dead-letter-routes/${vhost}`, { queue: name }), draw);
}

/** A source for a list of queues, which adds what `deadLetterBadge` shows. */
export const markingDeadLetters = (source) => async (wanted) => {
  const [page, routes] = await Promise.all([source(wanted), api.get(scoped("dead-letter-routes"))]);
  const marked = new Set(
    routes.flatMap(({ vhost, targets }) => targets.map((name) => identity(vhost, name))),
  );
  for (const queue of page.items) queue.getsLetters = marked.has(identity(queue.vhost, queue.name));
  return page;
};

export const deadLetterBadge = (queue) => queue.getsLetters && badge("dead letters", "warn");

/** The ready messages by where, why and in which hour they died. Each group can be replayed. */
export const summary = (vhost, name) => remadeOnChange(() => sumUp(vhost, name));

function sumUp(vhost, name) {
  const [groups, rows] = [new Map(), h("div")];
  const key = (group) => [group.died_in, group.reason, group.period_start];

  function replay({ died_in, reason, since, until, messages }) {
    const about = `This takes the group’s ${plural(messages, "message")}, if they are still here.`;
    const chosen = { filter: { died_in, reason, since, until } };
    return died_in !== null && replayButton(vhost, name, { label: "Replay group", about, chosen });
  }

  const source = ({ died_in }) =>
    died_in === null ? muted("not a dead letter") : queueLink(vhost, died_in);
  const columns = [
    { title: "Died in", cell: source },
    { title: "Reason", cell: ({ reason }) => reason && badge(reason, "bad") },
    { title: "First", cell: ({ since }) => time(since) },
    { title: "Last", cell: ({ until }) => time(until - 1) },
    { title: "Messages", numeric: true, cell: ({ messages }) => count(messages) },
    { title: "Size", numeric: true, cell: ({ message_bytes }) => bytes(message_bytes) },
    actionsColumn(replay),
  ];

  function add(part) {
    const group = groups.get(JSON.stringify(key(part)));
    if (!group) return groups.set(JSON.stringify(key(part)), part);
    group.since = Math.min(group.since, part.since);
    group.until = Math.max(group.until, part.until);
    group.messages += part.messages;
    group.message_bytes += part.message_bytes;
  }

  function take(answer) {
    answer.groups.forEach(add);
    const oldestFirst = [...groups.values()].sort((one, other) => one.since - other.since);
    patch(rows, groups.size > 0 && table(columns, oldestFirst, { key }));
  }

  const target = path`queues/${vhost}/${name}/dead-letters`;
  return [rows, scan(target, {}, take, () => found(groups.size, "group"))];
}
