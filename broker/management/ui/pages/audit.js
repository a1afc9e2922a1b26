import { api } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { plural, time } from "../lib/format.js";
import { query, remember } from "../lib/router.js";
import { session } from "../lib/session.js";
import { badge, code, empty, heading, inVhost, muted, pairs } from "../parts/blocks.js";
import { select } from "../parts/form.js";
import { filterBox, pagedByCursor } from "../parts/list.js";
import { table, vhostColumn } from "../parts/table.js";

const PAGE_SIZE = 50;
const ALL = "all categories";
const CATEGORIES = [ALL, "administration", "policies", "messages", "topology", "connections"];

const COLUMNS = [
  { title: "Time", cell: (entry) => h("time", time(entry.time)) },
  { title: "User", cell: ({ user, backend }) => [user, backend && muted(` (${backend})`)] },
  { title: "From", cell: ({ via, address }) => [muted(`${via} `), address] },
  { title: "Action", cell: ({ action, details }) => badge(action, details.messages && "warn") },
  vhostColumn,
  { title: "Object", cell: ({ object }) => object && code(object) },
  { title: "Details", cell: ({ details }) => pairs(details) },
];

/** The broker looks at only so many entries for each request, so a page may take several. */
async function fetchPage(filters, start) {
  const page = { entries: [], cursor: start };
  do {
    const limit = PAGE_SIZE - page.entries.length;
    const reply = await api.get("audit", { ...filters, limit, cursor: page.cursor });
    Object.assign(page, reply, { entries: [...page.entries, ...reply.entries] });
  } while (page.cursor && page.entries.length < PAGE_SIZE);
  return page;
}

const shortfall = ({ name, dropped, complete_since }) =>
  dropped > 0 &&
  h(
    "p.notice.warn",
    `The log of ${name} goes back only to ${time(complete_since)}. `,
    `It has dropped ${plural(dropped, "older change")} to make room.`,
  );

const draw = ({ entries, categories }) => [
  categories.map(shortfall),
  entries.length
    ? table(COLUMNS, entries, { key: ({ id }) => id })
    : empty("No entries", "Purges, deletions, moves and other changes appear here."),
];

function render() {
  const { contains = "", category = "" } = query();
  const filters = { contains, category };

  function change(changes) {
    remember(Object.assign(filters, changes));
    rows.restart();
  }

  const load = (cursor) => fetchPage({ ...filters, vhost: session.vhost ?? "" }, cursor);
  const rows = pagedByCursor(load, draw, ["Newest", "Newer", "Older"]);
  const chooser = select(null, CATEGORIES, category);
  chooser.ariaLabel = "Category";
  chooser.onchange = () => change({ category: chooser.value === ALL ? "" : chooser.value });
  const search = filterBox("entries", contains, (text) => change({ contains: text }));
  return [
    heading("Audit log", { above: session.vhost !== null && inVhost(session.vhost) }),
    h("section.card", h("header", search, h("div", chooser)), rows),
  ];
}

export default {
  route: "audit",
  title: "Audit log",
  needs: "administrator",
  nav: { group: "Administration", key: "a", icon: "M4 2h12v16H4zM7 6h6M7 10h6M7 14h3" },
  render,
};
