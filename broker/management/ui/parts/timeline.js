// Events in the order they happened, with the time between them, and the gaps among them.

import { h } from "../lib/dom.js";
import { count, duration, time, visible } from "../lib/format.js";
import { route } from "../lib/router.js";
import { badge, code, link, muted, queueLink } from "./blocks.js";

const TONES = {
  acked: "good",
  requeued: "warn",
  deduplicated: "warn",
  moved: "warn",
  rejected: "bad",
  expired: "bad",
  dropped: "bad",
  purged: "bad",
};

const REASONS = new Map([
  ["dead_letter", "as a dead letter"],
  ["move", "by a move"],
  ["replay", "by a replay"],
  ["rewind", "as a copy, by a rewind"],
  ["no_ack", "on delivery, as the consumer does not acknowledge"],
  ["nack", "by basic.nack"],
  ["reject", "by basic.reject"],
  ["unacknowledged", "as it was given back with no answer"],
  ["recalled", "as the broker took it back"],
  ["expired", "as its TTL ran out"],
  ["maxlen", "to keep the queue within its length limit"],
  ["delivery_limit", "at the delivery limit"],
  ["refused", "as the queue was full"],
  ["deleted", "by its id"],
  ["queue_deleted", "as the queue was deleted"],
]);

export const historyAddress = (vhost, query) =>
  `${route`history`}?${new URLSearchParams({ vhost, ...query })}`;

const exactly = (ms) => `${time(ms)}.${String(ms % 1000).padStart(3, "0")}`;
const later = (ms) => `+${ms < 10_000 ? `${count(ms)} ms` : duration(ms)}`;

function subject(vhost, { message_id, id }) {
  if (message_id) return link(historyAddress(vhost, { by: "message_id", text: message_id }), message_id);
  return id ? link(historyAddress(vhost, { by: "id", text: id }), id) : muted("an unknown message");
}

function entry(vhost, event, before) {
  const { user, consumer, connection, client_name, reason, destination } = event;
  const who = [
    user && `User ${visible(user)}`,
    consumer && ["consumer ", code(consumer)],
    connection && [
      link(route`connections/${connection}`, client_name ?? connection),
      client_name && ` (${connection})`,
    ],
  ].filter(Boolean);
  return h(
    "li",
    { class: TONES[event.event] },
    h("span.when", h("time", exactly(event.time)), before && muted(later(event.time - before.time))),
    h(
      "div",
      h(
        "p",
        badge(event.event, TONES[event.event]),
        [" ", subject(vhost, event), " in ", queueLink(vhost, event.queue)],
        destination !== undefined && [" to ", queueLink(vhost, destination)],
        reason && `, ${REASONS.get(reason) ?? reason}`,
      ),
      who.length > 0 && h("small", who.map((part, index) => [index > 0 && " · ", part])),
    ),
  );
}

function gap({ queue, since, until, reason }) {
  const what = queue === null ? "Events" : `Events of ${visible(queue)}`;
  const span = since ? `from ${time(since)} to ${time(until)}` : `before ${time(until)}`;
  const text = `${what} ${span} may be missing, as ${reason}.`;
  return h("li.gap.warn", h("span.when"), h("p.notice.warn", text));
}

export function timeline(vhost, events, gaps) {
  const entries = [
    ...gaps.map((each) => [each.until, gap(each)]),
    ...events.map((each, index) => [each.time, entry(vhost, each, events[index - 1])]),
  ];
  entries.sort(([first], [second]) => first - second);
  return h(
    "ol.timeline",
    { "aria-label": "Timeline" },
    entries.map(([, element]) => element),
  );
}
