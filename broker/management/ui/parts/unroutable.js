// The publishes that lately reached no queue, each with the way to its explanation.

import { api, scoped } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { ago, time } from "../lib/format.js";
import { badge, card, code, empty, exchangeLink, link, muted } from "./blocks.js";
import { explanationOf } from "./explainer.js";
import { paged } from "./list.js";
import { actionsColumn, table, vhostColumn } from "./table.js";

const PAGE_SIZE = 20;
const NO_HEADERS = "Its headers were too large to keep, or you may not read its exchange.";

const COLUMNS = [
  { title: "Exchange", cell: ({ vhost, exchange }) => exchangeLink(vhost, exchange) },
  vhostColumn,
  {
    title: "Routing key",
    cell: ({ routing_key: key, headers }) => [
      key ? code(key) : muted("none"),
      headers === null && h("small", NO_HEADERS),
    ],
  },
  {
    title: "Fate",
    cell: ({ returned }) => (returned ? badge("returned") : badge("dropped", "warn")),
  },
  { title: "When", numeric: true, cell: ({ at }) => h("span", { title: time(at) }, ago(at)) },
  actionsColumn((publish) => link(explanationOf(publish), "Why?")),
];

function draw(shown) {
  const key = ({ vhost, at }) => [vhost, at];
  return shown.length
    ? table(COLUMNS, shown, { key })
    : empty("Nothing has gone astray", "Publishes that match no queue appear here.");
}

export function unroutable() {
  const load = () => api.get(scoped("unroutable"));
  return card("Recently unroutable", paged(load, PAGE_SIZE, draw));
}
