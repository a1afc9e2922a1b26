// A live table with a filter, sorting and pages, whose state is kept in the address.

import { api } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { count } from "../lib/format.js";
import { live } from "../lib/live.js";
import { query, remember } from "../lib/router.js";
import { button, empty } from "./blocks.js";
import { afterTyping, input } from "./form.js";
import { table } from "./table.js";

const PAGE_SIZE = 50;

/** A source that the broker searches, sorts and pages: only one page ever travels. */
export function pagedByBroker(target) {
  return async function load({ filter, page, sort }) {
    const order = sort && { sort: sort.replace(/^-/, ""), sort_reverse: sort.startsWith("-") };
    try {
      const wanted = { page, page_size: PAGE_SIZE, search: filter, brief: true, ...order };
      const reply = await api.get(target, wanted);
      return { items: reply.items, total: reply.filtered_count, page };
    } catch (error) {
      const listHasShrunk = error.status === 400 && page > 1;
      if (listHasShrunk) return load({ filter, page: 1, sort });
      throw error;
    }
  };
}

/**
 * A source that is fetched whole, and is not sortable. It is filtered by `text(item)`, or else by
 * the words that an item's row shows.
 */
export function pagedHere(fetchAll, text) {
  return async ({ filter, page: wanted, wordsOf }) => {
    const fits = (item) =>
      !filter || (text ?? wordsOf)(item).toLowerCase().includes(filter.toLowerCase());
    const all = (await fetchAll()).filter(fits);
    const page = Math.min(wanted, Math.ceil(all.length / PAGE_SIZE) || 1);
    return { items: all.slice((page - 1) * PAGE_SIZE, page * PAGE_SIZE), total: all.length, page };
  };
}

/** `advice` tells the user how the first of the `noun` comes to be. */
export function list({ noun, source, columns, key, advice }) {
  const { filter = "", sort = "", page } = query();
  const state = { filter, sort, page: Number(page) || 1 };

  function change(changes) {
    if (!rows.isConnected) return;
    Object.assign(state, { page: 1 }, changes);
    remember({ ...state, page: state.page > 1 && state.page });
    rows.refresh();
  }

  function header({ title, sort, numeric }) {
    if (!sort) return title;
    const [first, second] = numeric ? [`-${sort}`, sort] : [sort, `-${sort}`];
    const arrow = new Map([
      [sort, " ↑"],
      [`-${sort}`, " ↓"],
    ]).get(state.sort);
    return button([title, arrow], () => change({ sort: state.sort === first ? second : first }));
  }

  function draw({ items, total, page }) {
    if (!total && state.filter)
      return empty(`No ${noun} match “${state.filter}”`, "Try a shorter filter.");
    if (!total) return empty(`No ${noun} yet`, advice);
    const turn = (offset) => change({ page: offset / PAGE_SIZE + 1 });
    return [
      table(columns, items, { key, header }),
      pager((page - 1) * PAGE_SIZE, PAGE_SIZE, total, turn),
    ];
  }

  function wordsOf(item) {
    const isWorded = ({ title, numeric, when }) => title && !numeric && (when?.([item]) ?? true);
    return columns
      .filter(isWorded)
      .map(({ cell }) => h("td", cell(item)).textContent)
      .join("\n");
  }

  const rows = live(() => source({ ...state, wordsOf }), draw);
  return h(
    "section.card",
    h(
      "header",
      filterBox(noun, filter, (text) => change({ filter: text })),
    ),
    rows,
  );
}

/** A live list for a card, of `size` items at a time. `draw` gets those. The rest is as for `live`. */
export function paged(load, size, draw, options) {
  let wanted = 0;
  function turn(offset) {
    wanted = offset;
    rows.redraw();
  }
  function drawPage(all) {
    const offset = wanted < all.length ? wanted : 0;
    const steps = all.length > size && pager(offset, size, all.length, turn);
    return [draw(all.slice(offset, offset + size)), steps];
  }
  const rows = live(load, drawPage, options);
  return rows;
}

/**
 * A live list whose pages follow the broker's cursors. `load(cursor)` resolves to a page, with the
 * `cursor` of the next if there is one. `labels` name the steps to the first, previous and next
 * page. It is not polled, as a page may be long to find. `restart()` loads the first one again.
 */
export function pagedByCursor(load, draw, [first, previous, next]) {
  let cursors = [""];
  function turn(to) {
    cursors = to;
    return rows.refresh();
  }
  function drawPage(page) {
    const shown = cursors;
    const steps = [
      step(first, rows.restart),
      step(previous, () => turn(shown.slice(0, -1)), shown.length === 1, "["),
      step(next, () => turn([...shown, page.cursor]), !page.cursor, "]"),
    ];
    const place = h("span", `Page ${shown.length}`);
    return [draw(page), h("footer.pager", place, h("div.buttons", steps))];
  }
  const rows = live(() => load(cursors.at(-1)), drawPage, { poll: false });
  rows.restart = () => turn([""]);
  return rows;
}

export function filterBox(noun, value, onFilter) {
  const label = `Filter ${noun}`;
  const box = input(null, {
    type: "search",
    value,
    placeholder: label,
    "aria-label": label,
    "aria-keyshortcuts": "/",
  });
  afterTyping(box, () => onFilter(box.value));
  box.onkeydown = ({ key }) => key !== "Enter" || box.blur();
  return box;
}

const step = (label, turn, disabled, key) => button(label, turn, { kind: "quiet", key, disabled });

/** Calls `turn` with the offset of the page that the user asks for. */
export function pager(offset, size, total, turn) {
  const last = Math.floor((total - 1) / size) * size;
  const steps = [
    step("First", () => turn(0), offset === 0),
    step("Previous", () => turn(Math.max(offset - size, 0)), offset === 0, "["),
    step("Next", () => turn(offset + size), offset + size >= total, "]"),
    step("Last", () => turn(last), offset + size >= total),
  ];
  const range = `${count(offset + 1)}–${count(Math.min(offset + size, total))} of ${count(total)}`;
  return h(
    "footer.pager",
    h("span", range),
    (total > size || offset > 0) && h("div.buttons", steps),
  );
}
