// Who holds a queue's unacknowledged messages.

import { api, path } from "../lib/api.js";
import { bytes, count } from "../lib/format.js";
import { live } from "../lib/live.js";
import { badge, card, code, connectionLink, empty, legible } from "./blocks.js";
import { countColumn, table } from "./table.js";

const MOST_SHOWN = 20;

function taker({ kind, consumer_tag }) {
  if (kind === "get") return "basic.get";
  return ["Consumer ", code(consumer_tag), kind !== "consumer" && [" ", badge("cancelled", "warn")]];
}

const client = ({ connection, client_name }) => connectionLink(connection, client_name);

export function heldBy(holder) {
  return [taker(holder), " of ", legible(holder.user), " on ", client(holder)];
}

const COLUMNS = [
  { title: "Held by", cell: taker },
  { title: "Connection", cell: client },
  { title: "Channel", numeric: true, cell: ({ channel }) => channel },
  { title: "User", cell: ({ user }) => legible(user) },
  countColumn("Messages", "messages"),
  { title: "Size", numeric: true, cell: ({ message_bytes }) => bytes(message_bytes) },
];

/** A card, while there are any. It is left out for a user who may not read the queue. */
export function holders(vhost, name) {
  const unlessForbidden = (error) => (error.status === 401 ? [] : Promise.reject(error));
  const load = () => api.get(path`queues/${vhost}/${name}/holders`).catch(unlessForbidden);
  const key = (holder) => [holder.connection, holder.channel, holder.kind, holder.consumer_tag];
  const draw = (all) =>
    all.length > 0 &&
    card("Unacknowledged", [
      table(COLUMNS, all.slice(0, MOST_SHOWN), { key }),
      all.length > MOST_SHOWN && empty(`${count(all.length - MOST_SHOWN)} more hold fewer`),
    ]);
  return live(load, draw, { costly: true });
}
