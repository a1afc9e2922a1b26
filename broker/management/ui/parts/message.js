// One queued message: a line that opens into its body, properties, history and buttons.

import { api, path } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { bytes, count, exchangeName, literal, plural, time, visible } from "../lib/format.js";
import { isJson, layOut } from "../lib/json.js";
import {
  badge,
  button,
  code,
  exchangeLink,
  facts,
  link,
  muted,
  pairs,
  queueLink,
} from "./blocks.js";
import { confirm } from "./dialog.js";
import { heldBy } from "./holders.js";
import { moveButton, replayButton } from "./jobs.js";
import { historyAddress } from "./timeline.js";
import { bodyButton } from "./transfers.js";

const PREVIEW_LENGTH = 200;
const DEATHS = new Map([
  ["rejected", "Rejected by a consumer of "],
  ["expired", "Expired in "],
  ["maxlen", "Pushed out by the length limit of "],
  ["delivery_limit", "Reached the delivery limit of "],
]);
const RESTATES_A_DEATH = /^x-(death$|(first|last)-death-)/;

/** A string that came as the value of an AMQP 1.0 message is shown without its encoding. */
function readable(given) {
  const text = given.amqp10?.text;
  return typeof text === "string" ? { ...given, payload: text, payload_encoding: "string" } : given;
}

export function message(vhost, queue, given, open) {
  const item = readable(given);
  const { headers, ...properties } = item.properties;
  const deaths = history(headers?.["x-death"]);
  const otherHeaders = item.typed_headers.filter(
    ({ name }) => !(deaths.length && RESTATES_A_DEATH.test(name)),
  );
  const isText = item.payload_encoding === "string";

  const summary = h(
    "summary",
    item.state === "ready"
      ? h("span.position", count(item.position + 1))
      : badge(item.state.replace("_", "-"), "warn"),
    h("span.key", visible(item.routing_key) || muted("no key")),
    h("code.preview", isText ? item.payload.slice(0, PREVIEW_LENGTH) : "binary"),
    deaths.length > 0 && badge(deaths[0].reason, "bad"),
    item.redelivered && badge("redelivered", "warn"),
    muted(bytes(item.payload_bytes)),
  );
  const timeline = link(historyAddress(vhost, { by: "id", text: item.id }), "Timeline");
  const envelope = facts([
    ["Id", [code(item.id), " ", timeline]],
    ["Held by", item.holder && heldBy(item.holder)],
    ["Due", item.due_at && time(item.due_at)],
    ["Failed deliveries", item.failures > 0 && count(item.failures)],
    ["Exchange", exchangeLink(vhost, item.exchange)],
    ["Routing key", item.routing_key],
    ["Queued", item.enqueued_at ? time(item.enqueued_at) : null],
    ["Properties", pairs(properties)],
    ["AMQP 1.0", item.amqp10 && (pairs(item.amqp10.properties) ?? "no properties")],
    ["Headers", otherHeaders.length > 0 && headerList(otherHeaders)],
  ]);
  const story =
    deaths.length > 0 &&
    h(
      "ol.deaths",
      { "aria-label": "Dead-letter history" },
      deaths.map((entry) => death(vhost, entry)),
    );
  const note = [
    !isText && "Not UTF-8, so shown as base64. ",
    item.truncated && "Only the start is shown. The download has all of it.",
  ].filter(Boolean);
  const content = h("div", h("pre", body(item)), note.length > 0 && h("small", note));
  const tools = h("div.buttons.tools", actions(vhost, queue, item, deaths.length > 0));
  return h(
    "details.message",
    { open, "data-key": item.id },
    summary,
    h("div.opened", content, h("div", story, envelope), tools),
  );
}

function actions(vhost, queue, { id, state }, hasDied) {
  const remove = () =>
    confirm({
      title: "Delete this message?",
      subject: id,
      warning:
        "It is not dead-lettered, and only a queue with a history can bring it back. " +
        "The others keep their order.",
      action: "Delete",
      submit: () =>
        api.delete(path`queues/${vhost}/${queue}/messages/${id}`).then(() => "Message deleted."),
    });
  const canMove = state === "ready" || state === "retrying";
  const only = { about: `Only message ${id} is taken.`, chosen: { ids: [id] } };
  return [
    bodyButton(vhost, queue, id),
    canMove && moveButton(vhost, queue, { label: "Move message", ...only }),
    canMove && hasDied && replayButton(vhost, queue, { label: "Replay message", ...only }),
    (canMove || state === "delayed") &&
      button("Delete message", remove, { kind: "danger", needs: "removal" }),
  ];
}

function headerList(headers) {
  return h(
    "ul.headers",
    headers.map((header) => h("li", h("code", typedValue(header)))),
  );
}

/** A header, or a part of one, followed by the type that it has on the wire. */
function typedValue({ name, type, value }) {
  const parts = () => value.map((part, index) => [index > 0 && ", ", typedValue(part)]);
  const spellings = {
    array: () => ["[", parts(), "]"],
    table: () => ["{", parts(), "}"],
    string: () => `"${value.split("\n").map(visible).join("\n")}"`,
  };
  return [
    name !== undefined && muted(`${visible(name)}: `),
    spellings[type]?.() ?? value,
    h("span.type", ` ${type}`),
  ];
}

function body({ payload, payload_encoding }) {
  if (payload === "") return muted("Empty body");
  if (payload_encoding !== "string" || !isJson(payload)) return payload;
  return [...layOut(payload)].map(([kind, text]) =>
    kind === "mark" ? text : h(`span.json-${kind}`, text),
  );
}

/** Publishers can send anything as `x-death`. What is not a real history stays a plain header. */
function history(header) {
  const isDeath = (entry) => DEATHS.has(entry?.reason) && typeof entry.queue === "string";
  return Array.isArray(header) && header.every(isDeath) ? header : [];
}

function death(vhost, entry) {
  const keys = [entry["routing-keys"] ?? []].flat().map(literal).join(", ");
  const origin = `published to ${literal(exchangeName(entry.exchange))}${keys && ` with ${keys}`}`;
  return h(
    "li",
    DEATHS.get(entry.reason),
    queueLink(vhost, entry.queue),
    entry.count > 1 && `, ${plural(entry.count, "time")}`,
    h("small", typeof entry.time === "number" && `${time(entry.time * 1000)} · `, origin),
  );
}
