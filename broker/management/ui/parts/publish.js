import { api, path } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { button } from "./blocks.js";
import { ask } from "./dialog.js";
import { checkbox, field, input, row } from "./form.js";
import { HEADERS, PROPERTIES } from "./known.js";
import { tableEditor } from "./table-editor.js";

/** Publishes to `exchange`. With `queue`, the routing key is that name and is not asked for. */
export function publishButton(vhost, exchange, queue) {
  async function submit({ key = queue, payload, base64, persistent, headers, properties }) {
    const { summary } = await api.post(path`exchanges/${vhost}/${exchange}/publish`, {
      routing_key: key,
      payload,
      payload_encoding: base64 ? "base64" : "string",
      properties: { ...properties, headers, delivery_mode: persistent ? 2 : 1 },
    });
    return summary;
  }
  const fields = () => [
    queue === undefined && field("Routing key", input("key")),
    field("Body", h("textarea", { name: "payload", rows: 6, spellcheck: "false" })),
    row(checkbox("persistent", "Persistent", true), checkbox("base64", "Decode from base64")),
    tableEditor("headers", "Headers", { known: HEADERS }),
    tableEditor("properties", "Properties", { known: PROPERTIES, closed: true }),
  ];
  const open = () =>
    ask({ title: `Publish to ${queue ?? exchange}`, fields: fields(), action: "Publish", submit });
  const needs = queue === undefined ? "write entry" : "publish";
  return button("Publish", open, { kind: "primary", key: "p", needs });
}
