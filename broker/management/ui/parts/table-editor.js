// A form control for a field table: arguments, headers, properties or a policy's definition.

import { h } from "../lib/dom.js";
import { literal } from "../lib/format.js";
import { isJson, parseJson } from "../lib/json.js";
import { button } from "./blocks.js";
import { input, select } from "./form.js";

const TYPES = ["text", "number", "JSON"];
const typeOf = (value) => ({ string: "text", number: "number" })[typeof value] ?? "JSON";

/**
 * `known` maps a group's title to its entries, each `name: [type, hint]`. A type is one of TYPES,
 * "boolean", or a list of choices. Other names may be added unless `closed`.
 */
export function tableEditor(name, legend, { known = {}, initial = {}, closed = false } = {}) {
  const specs = new Map(Object.values(known).flatMap(Object.entries));
  const rows = h("div.entries");

  function add(key, value) {
    const entry = specs.has(key)
      ? knownEntry(key, ...specs.get(key), value)
      : freeEntry(key, value);
    const remove = button("×", () => entry.remove(), { kind: "quiet", "aria-label": "Remove" });
    entry.dataset.key = key;
    entry.append(remove);
    rows.append(entry);
    return entry;
  }
  const addAndFocus = (key) => add(key).querySelector("input, select").focus();

  const groups = Object.entries(known).map(([label, entries]) =>
    h(
      "optgroup",
      { label },
      Object.keys(entries).map((key) => new Option(key)),
    ),
  );
  const menu = h("select", { "aria-label": `Add to ${legend}` }, new Option("Choose…", ""), groups);
  menu.onchange = () => {
    addAndFocus(menu.value);
    menu.value = "";
  };
  // On some systems an arrow or a letter changes a closed menu, which would add its first entry.
  menu.onkeydown = (event) => {
    if (!/^(Arrow\w+|\w)$/.test(event.key) || !menu.showPicker) return;
    event.preventDefault();
    menu.showPicker();
  };
  const addOther = button(specs.size ? "Add other" : "Add", () => addAndFocus(""));

  for (const [key, value] of Object.entries(initial)) add(key, value);
  const adders = h("div.adders", specs.size > 0 && menu, !closed && addOther);
  const editor = h("fieldset", { name }, h("legend", legend), rows, adders);
  editor.read = () => Object.fromEntries([...rows.children].map((entry) => entry.read()));
  editor.include = (key, isWanted) => {
    const entry = [...rows.children].find(({ dataset }) => dataset.key === key);
    if (!isWanted) entry?.remove();
    else if (!entry) add(key);
  };
  editor.replace = (before, after) => {
    for (const control of rows.querySelectorAll("input")) {
      if (control.value === before) control.value = after;
    }
  };
  return editor;
}

function knownEntry(key, type, hint, value) {
  const choices = type === "boolean" ? ["true", "false"] : type;
  const control = Array.isArray(choices)
    ? select(null, choices, literal(value))
    : input(null, { value: literal(value) });
  control.ariaLabel = key;
  const entry = h("div.entry", h("div", h("code", key), h("small", hint)), control);
  entry.read = () => [key, convert(key, Array.isArray(type) ? "text" : type, control.value)];
  return entry;
}

function freeEntry(key, value = "") {
  const keyInput = input(null, {
    value: key,
    required: true,
    placeholder: "name",
    "aria-label": "Key",
  });
  const valueInput = input(null, {
    value: literal(value),
    placeholder: "value",
    "aria-label": "Value",
  });
  const type = select(null, TYPES, typeOf(value));
  type.ariaLabel = "Type of value";
  const entry = h("div.entry.free", keyInput, valueInput, type);
  entry.read = () => [keyInput.value, convert(keyInput.value, type.value, valueInput.value)];
  return entry;
}

function convert(key, type, text) {
  if (type === "text") return text;
  if (!isJson(text) || (type === "number" && typeof JSON.parse(text) !== "number")) {
    throw new Error(`${key} must be ${type === "number" ? "a number" : "valid JSON"}.`);
  }
  return parseJson(text);
}
