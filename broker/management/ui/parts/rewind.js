// Bringing back messages that have left a queue.

import { path } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { go } from "../lib/router.js";
import { conditions, TIME_HINT } from "../lib/times.js";
import { button } from "./blocks.js";
import { field, input, row } from "./form.js";
import { askToStart } from "./jobs.js";
import { nameInput } from "./names.js";
import { historyAddress } from "./timeline.js";

function rewind(vhost, name) {
  const destination = nameInput("destination", vhost, () => "queues", {
    required: false,
    placeholder: name,
  });
  askToStart({
    target: path`queues/${vhost}/${name}/rewind`,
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
    ],
    order: conditions,
  });
}

export function historyButtons(vhost, name) {
  const recent = historyAddress(vhost, { queue: name, since: "15m" });
  return [
    button("History", () => go(recent), { needs: "read" }),
    button("Rewind", () => rewind(vhost, name), { needs: "read publish removal" }),
  ];
}
