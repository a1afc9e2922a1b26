// Bringing back messages that have left a queue.

import { api, path } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { go } from "../lib/router.js";
import { button } from "./blocks.js";
import { ask } from "./dialog.js";
import { checkbox, field, input, row } from "./form.js";
import { nameInput } from "./names.js";
import { historyAddress } from "./timeline.js";

export const TIME_HINT = "An interval before now, such as 2h, or a time, such as 2030-01-31 03:00.";

/** A time with no zone is the browser's own, as all that the page shows are. */
export function asTime(text) {
  const ms = /^\d{4}-\d\d-\d\d[ T]\d/.test(text) ? Date.parse(text.replace(" ", "T")) : NaN;
  return Number.isNaN(ms) ? text : ms;
}

function order(values) {
  const given = Object.entries(values).filter(([, value]) => value !== "");
  const read = ([name, value]) => [name, ["since", "until"].includes(name) ? asTime(value) : value];
  return Object.fromEntries(given.map(read));
}

function rewind(vhost, name) {
  const target = path`queues/${vhost}/${name}/rewind`;
  const destination = nameInput("destination", vhost, () => "queues", {
    required: false,
    placeholder: name,
  });
  ask({
    title: `Rewind ${name}`,
    action: "Rewind",
    fields: [
      h("p", "Messages that left the queue, even by an ack or a purge, come back as copies."),
      row(
        field("Left since", input("since", { required: true, placeholder: "15m" }), TIME_HINT),
        field("Until", input("until", { placeholder: "Now" })),
      ),
      row(
        field("Message id", input("message_id", { placeholder: "Any" })),
        field("Containing", input("contains", { placeholder: "Anything" })),
      ),
      field("To queue", destination),
      checkbox("allow_transient", "Also into a transient queue, which a restart loses"),
    ],
    warn: async (values) => (await api.consult(`${target}/preview`, order(values))).warnings,
    submit: (values) => api.post(target, order(values)).then(() => "Rewind started."),
  });
}

export const historyButtons = (vhost, name) => [
  button("History", () => go(historyAddress(vhost, { queue: name, since: "15m" }))),
  button("Rewind", () => rewind(vhost, name)),
];
