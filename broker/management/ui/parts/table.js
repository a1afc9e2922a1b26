// Tables. A column is `{title, cell(item), numeric, sort, when(items)}`; the last three are optional.

import { h } from "../lib/dom.js";
import { count } from "../lib/format.js";
import { session } from "../lib/session.js";
import { legible } from "./blocks.js";

/** A column for one of an item's counts, sortable by it. */
export function countColumn(title, name) {
  const cell = (item) => h("span", { class: !item[name] && "muted" }, count(item[name]));
  return { title, cell, numeric: true, sort: name };
}

/** A column for a count that few items have, shown only while one of them has any. */
export function rareCountColumn(title, name) {
  return { ...countColumn(title, name), when: (items) => items.some((item) => item[name]) };
}

export const vhostColumn = {
  title: "Virtual host",
  cell: (item) => item.vhost,
  when: () => session.vhost === null && session.vhosts.length > 1,
};

export const actionsColumn = (cell) => ({
  title: "",
  isActions: true,
  cell: (item) => h("div.buttons", cell(item)),
});

/** `key(item)` identifies a row across polls. `header(column)` may replace the plain titles. */
export function table(allColumns, items, { key = nameOf, header = ({ title }) => title } = {}) {
  const columns = allColumns.filter(({ when }) => when?.(items) ?? true);
  const style = ({ numeric, isActions }) => ({
    class: (numeric && "numeric") || (isActions && "actions"),
  });
  // On a phone a row is a block, in which each cell stands under its own label.
  const cell = (column, item) =>
    h("td", { ...style(column), "data-label": column.title }, legible(column.cell(item)));
  const head = columns.map((column) => h("th", { scope: "col", ...style(column) }, header(column)));
  const line = (item) =>
    h(
      "tr",
      { "data-key": JSON.stringify(key(item)) },
      columns.map((column) => cell(column, item)),
    );
  return h("div.scroll", h("table", h("thead", h("tr", head)), h("tbody", items.map(line))));
}

const nameOf = ({ vhost, name }) => [vhost, name];
