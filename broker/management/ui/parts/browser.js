// A queue's messages: by pages, searched, or summed up. Nothing here polls, so a message stays put
// while it is read.

import { api, path } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { live } from "../lib/live.js";
import { query, remember } from "../lib/router.js";
import { conditions } from "../lib/times.js";
import { button, card, empty } from "./blocks.js";
import { summary } from "./dead-letters.js";
import { field, input, row, select } from "./form.js";
import { moveButton, replayButton } from "./jobs.js";
import { pager } from "./list.js";
import { message } from "./message.js";
import { asQuery, found, scan } from "./scan.js";
import { exportButton, importButton } from "./transfers.js";

const PAGE_SIZE = 10;
const VIEW = { typed_headers: true };
const STATES = ["all", "ready", "unacked", "retrying", "delayed", "dead_lettering"];
const TIME_EXAMPLE = "2h, or 2030-01-31 03:00";
const CONDITIONS = {
  message_id: ["Message id"],
  correlation_id: ["Correlation id"],
  header: ["Header", "NAME=VALUE"],
  since: ["Since", TIME_EXAMPLE],
  until: ["Until", TIME_EXAMPLE],
};
const FIELDS = ["contains", "state", ...Object.keys(CONDITIONS)];

function messageList(vhost, name, items) {
  const lines = items.map((item, index) => message(vhost, name, item, index === 0));
  return h("div", lines);
}

function pages(vhost, name) {
  let wanted = 0;

  async function load() {
    const fetchPage = (offset) =>
      api.get(path`queues/${vhost}/${name}/messages`, { offset, limit: PAGE_SIZE, ...VIEW });
    const page = await fetchPage(wanted);
    const isPastTheEnd = page.total > 0 && page.offset >= page.total;
    return isPastTheEnd ? fetchPage(Math.max(page.total - PAGE_SIZE, 0)) : page;
  }

  function draw({ messages, offset, total }) {
    if (!total)
      return empty(
        "No ready messages",
        "Browsing shows what waits here, without consuming or marking it. " +
          "Search also finds those that are unacknowledged, retrying or delayed.",
      );
    return [messageList(vhost, name, messages), pager(offset, PAGE_SIZE, total, region.turn)];
  }

  const region = live(load, draw, { poll: false });
  region.turn = (offset = wanted) => {
    wanted = offset;
    region.refresh();
  };
  return region;
}

function results(vhost, name, state, filter) {
  const target = path`queues/${vhost}/${name}/messages`;
  let [items, wanted] = [[], PAGE_SIZE];

  /** After a change, what was found is looked up again by its ids, which needs no new scan. */
  async function load() {
    const isGone = (error) => (error.status === 404 ? null : Promise.reject(error));
    const lookUp = async ({ id }) => [id, await api.get(`${target}/${id}`, VIEW).catch(isGone)];
    const now = new Map(await Promise.all(items.map(lookUp)));
    items = items.map((item) => (now.has(item.id) ? now.get(item.id) : item)).filter(Boolean);
    footer.redraw();
  }

  function take({ messages }) {
    items = [...items, ...messages];
    list.redraw();
    const hasEnough = items.length >= wanted;
    if (hasEnough) wanted = items.length + PAGE_SIZE;
    return hasEnough;
  }

  const draw = () => messageList(vhost, name, items);
  const asked = { ...asQuery(filter), state, limit: PAGE_SIZE, ...VIEW };
  const footer = scan(target, asked, take, () => found(items.length));
  const list = live(load, draw, { poll: false });
  const about = "Only ready messages that match the search are taken, whether shown or not.";
  const canMove = Object.keys(filter).length > 0 && ["all", "ready"].includes(state);
  const actions = h(
    "div.buttons.tools",
    exportButton(vhost, name, "Export matches", { ...asQuery(filter), state }),
    canMove && moveButton(vhost, name, { label: "Move matches", about, chosen: { filter } }),
    canMove && replayButton(vhost, name, { label: "Replay matches", about, chosen: { filter } }),
  );
  return [list, footer, actions];
}

function toFilter({ header, since, until, contains, message_id, correlation_id }) {
  const [, name, value] = /^([^=]*)=(.*)$/s.exec(header ?? "") ?? [];
  const headers = name !== undefined && { [name]: value };
  return conditions({ contains, message_id, correlation_id, headers, since, until });
}

function searchForm(values, onSearch) {
  const condition = ([name, [label, placeholder]]) => {
    const pattern = name === "header" && "[^=]*=.*";
    return field(label, input(name, { value: values[name], placeholder, pattern }));
  };
  const state = select("state", STATES, values.state);
  state.ariaLabel = "State";
  const contains = input("contains", {
    type: "search",
    value: values.contains,
    placeholder: "Text in a body, header or id",
    "aria-label": "Contains",
    "aria-keyshortcuts": "/",
  });
  const more = h(
    "details",
    { open: Object.keys(CONDITIONS).some((name) => values[name]) },
    h("summary", "More conditions"),
    row(Object.entries(CONDITIONS).map(condition)),
  );
  const element = h("form.search", h("div.inline", contains, state, h("button", "Search")), more);
  element.onsubmit = (event) => {
    event.preventDefault();
    onSearch(Object.fromEntries(new FormData(element)));
  };
  return element;
}

/** The search is kept in the page's address, so that it can be linked to. */
export function browser(vhost, name) {
  const [controls, view] = [h("div", { "data-needs": "read" }), h("div")];
  const showAll = button("Show all ready", () => open({}));
  let paged, showAgain;

  function show(make) {
    showAgain = () => show(make);
    view.replaceChildren(...make());
    showAll.hidden = view.contains(paged ?? null);
  }

  function search(values) {
    remember(Object.fromEntries(FIELDS.map((each) => [each, values[each]])));
    if (FIELDS.some((each) => values[each])) {
      show(() => results(vhost, name, values.state ?? "all", toFilter(values)));
    } else show(() => [(paged = pages(vhost, name))]);
  }

  function open(values) {
    controls.replaceChildren(searchForm(values, search));
    search(values);
  }

  const position = input(null, {
    type: "number",
    min: 1,
    placeholder: "Go to number",
    "aria-label": "Go to message number",
  });
  function onsubmit(event) {
    event.preventDefault();
    if (position.value && !paged?.isConnected) open({});
    if (paged?.isConnected) paged.turn(position.value ? position.value - 1 : undefined);
    else showAgain();
    position.value = "";
  }

  const actions = h(
    "div.buttons",
    { "data-needs": "read" },
    showAll,
    button("Sum up dead letters", () => show(() => [summary(vhost, name)])),
    exportButton(vhost, name, "Export"),
    importButton(vhost, name),
    h("form.inline", { onsubmit }, position, h("button", "Refresh")),
  );
  open(query());
  return card("Messages", [controls, view], actions);
}
