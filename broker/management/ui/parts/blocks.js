// The pieces that pages are laid out from.

import { h } from "../lib/dom.js";
import { exchangeName, visible } from "../lib/format.js";
import { isJson } from "../lib/json.js";
import { query, route } from "../lib/router.js";
import { session } from "../lib/session.js";

/** Text that may be a name is made `visible`. Anything else is left as it is. */
export const legible = (content) => (typeof content === "string" ? visible(content) : content);

/** `above` says where the page sits, and `actions` are its buttons. */
export function heading(title, { above, actions } = {}) {
  return h(
    "header.heading",
    h("div", above && h("p", above), h("h1", legible(title))),
    h("div.buttons", actions),
  );
}

export const inVhost = (name) => `Virtual host ${visible(name)}`;

/** The `render` of a page that is about one virtual host. `content(vhost)` follows the heading. */
export const ofOneVhost = (title, content) => () => {
  const vhost = query().vhost ?? session.oneVhost;
  return vhost === undefined
    ? [heading(title), empty("No virtual host", "Ask an administrator for access to one.")]
    : [heading(title, { above: inVhost(vhost) }), content(vhost)];
};

export function card(title, body, actions) {
  return h("section.card", { "aria-label": title }, h("header", h("h2", title), actions), body);
}

export const columns = (...cards) => h("div.columns", cards);
export const empty = (title, advice) =>
  h("div.empty", h("strong", title), advice && h("p", advice));
export const muted = (text) => h("span.muted", text);
export const link = (href, text) => h("a", { href }, legible(text));
export const code = (text) => h("code", legible(text));

/** `tone` is good, warn or bad. */
export const badge = (text, tone) => h("span.badge", { class: tone }, legible(text));
export const stateBadge = (state = "running") =>
  badge(state, { running: "good", done: "good", blocked: "bad", failed: "bad" }[state] ?? "warn");

/** `kind` is primary, danger or quiet, and `key` a shortcut. For `needs`, see rights.js. */
export function button(label, onclick, { kind, key, needs, ...attributes } = {}) {
  const marks = { class: kind, "aria-keyshortcuts": key, "data-needs": needs };
  return h("button", { type: "button", onclick, ...marks, ...attributes }, label);
}

export const addButton = (label, onclick) => button(label, onclick, { kind: "primary", key: "n" });
export const rowButton = (label, onclick) => button(label, onclick, { kind: "quiet" });

/** Headline figures, from `[label, value, note]` rows. Absent rows are skipped. */
export function tiles(rows) {
  const tile = ([label, value, note]) =>
    h(
      "div",
      { role: "group", "aria-label": label },
      h("span", label),
      h("strong", value),
      note && h("small", note),
    );
  return h("div.tiles", rows.filter(Boolean).map(tile));
}

/** A list of `[label, value]` rows. Those without a value are skipped. */
export function facts(rows) {
  const known = rows.filter(([, value]) => (value ?? false) !== false);
  return h(
    "dl.facts",
    known.map(([label, value]) => [h("dt", label), h("dd", legible(value))]),
  );
}

/** A value of a field table. Text is quoted where it could pass for other text, or another type. */
export function typed(value) {
  const isPlain = typeof value === "string" && value && visible(value) === value && !isJson(value);
  return isPlain ? value : JSON.stringify(value);
}

/** A field table, or null if it is empty. */
export function pairs(table) {
  const pair = ([name, value]) => h("code", muted(`${visible(name)}: `), typed(value));
  const entries = Object.entries(table ?? {});
  return entries.length ? h("span.pairs", entries.map(pair)) : null;
}

/** Badges for the flags that are set on a queue or an exchange. */
export function flags(object) {
  const set = ["durable", "exclusive", "auto_delete", "internal"].filter((flag) => object[flag]);
  return set.map((flag) => badge(flag.replace("_", "-")));
}

export const queueLink = (vhost, name) => link(route`queues/${vhost}/${name}`, name);
export const exchangeLink = (vhost, name) =>
  link(route`exchanges/${vhost}/${exchangeName(name)}`, exchangeName(name));

/** `name` is the connection's, which is made of addresses, and `label` the one its client gave. */
export function connectionLink(name, label) {
  return [link(route`connections/${name}`, label || name), label ? h("small", name) : null];
}

/** `component` is "policy" or "operator_policy". */
export const policyLink = (vhost, component, name) =>
  link(route`policies/${vhost}/${component}/${name}`, name);

/** Leads to the page that is open here, on another node of the cluster. */
export function nodeLink({ name, management_url: url }) {
  return /^https?:\/\//.test(url) ? link(url + location.hash, name) : legible(name);
}
