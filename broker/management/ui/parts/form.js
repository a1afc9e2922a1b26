// Forms and their controls.

import { h } from "../lib/dom.js";
import { visible } from "../lib/format.js";
import { session } from "../lib/session.js";

const SLOW_MS = 1500;
const TYPING_PAUSE_MS = 200;

let lastId = 0;

export function field(label, control, hint) {
  control.id = `field-${++lastId}`;
  if (hint) control.setAttribute("aria-describedby", `${control.id}-hint`);
  const help = hint && h("small", { id: `${control.id}-hint` }, hint);
  return h("div.field", h("label", { for: control.id }, label), control, help);
}

export const row = (...fields) => h("div.row", fields);

export function input(name, attributes) {
  return h("input", {
    name,
    autocomplete: "off",
    autocapitalize: "off",
    spellcheck: "false",
    ...attributes,
  });
}

export function select(name, choices, chosen) {
  const option = (value) => h("option", { value, selected: value === chosen }, visible(value));
  return h("select", { name }, choices.map(option));
}

export function checkbox(name, label, checked = false) {
  return h("label.check", h("input", { type: "checkbox", name, checked }), label);
}

export const nameField = (attributes) =>
  field("Name", input("name", { required: true, ...attributes }));
export const vhostField = (chosen = session.oneVhost) =>
  field("Virtual host", select("vhost", session.vhosts, chosen));

/** Call `action` whenever typing in `element` pauses. */
export function afterTyping(element, action) {
  let timer;
  element.oninput = () => {
    clearTimeout(timer);
    timer = setTimeout(() => element.isConnected && action(), TYPING_PAUSE_MS);
  };
}

/** Make `control` suggest names as the user types. `search(text)` resolves to a few of them. */
export function suggesting(control, search) {
  const choices = h("datalist", { id: `choices-${++lastId}` });
  control.setAttribute("list", choices.id);
  control.oninput = control.onfocus = async () => {
    const typed = control.value;
    const names = await search(typed).catch(() => []);
    if (typed !== control.value) return;
    choices.replaceChildren(...names.map((name) => new Option(visible(name), name)));
    control.after(choices);
  };
  return control;
}

/** Calls `submit` with the values by name. What it throws is shown, and what was typed stays. */
export function form(fields, buttons, submit, problem) {
  const notice = h("p.notice.bad", { role: "alert" }, problem?.message);
  const waiting = h("p.notice.waiting");
  const element = h("form", fields, notice, waiting, h("div.buttons", buttons));
  element.onsubmit = async (event) => {
    event.preventDefault();
    if (element.ariaBusy) return;
    element.ariaBusy = "true";
    notice.textContent = "";
    const timer = setTimeout(() => (waiting.textContent = "Waiting for the broker…"), SLOW_MS);
    try {
      await submit(valuesOf(element));
    } catch (error) {
      notice.textContent = error.message;
      notice.scrollIntoView({ block: "nearest" });
    } finally {
      clearTimeout(timer);
      waiting.textContent = "";
      element.ariaBusy = null;
    }
  };
  element.onkeydown = (event) => {
    if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) element.requestSubmit();
  };
  return element;
}

export function valuesOf(element) {
  const read = (control) =>
    control.read?.() ?? (control.type === "checkbox" ? control.checked : control.value);
  const named = [...element.elements].filter((control) => control.name);
  return Object.fromEntries(named.map((control) => [control.name, read(control)]));
}
