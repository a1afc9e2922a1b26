// A form control for a field table: arguments, headers, properties or a policy's definition.

import { h } from "../lib/dom.js";
import { literal } from "../lib/format.js";
import { isJson, parseExactly } from "../lib/json.js";
import { button } from "./blocks.js";
import { input, select } from "./form.js";
import { uriControl } from "./uri-control.js";

const TYPES = ["text", "number", "boolean", "JSON"];
const MOST_LINES = 8;

/** No text control can hold a carriage return, so text that has one is edited as JSON. */
function typeOf(value) {
  if (typeof value === "string") return value.includes("\r") ? "JSON" : "text";
  return JSON.isRawJSON(value) ? "number" : TYPES.includes(typeof value) ? typeof value : "JSON";
}

/** Whether the control for `type` would give this value back as it is. */
function fits(type, value) {
  if (Array.isArray(type)) return type.includes(value);
  if (type === "uri") return [value].flat().every((uri) => typeof uri === "string");
  if (type === "lines") return typeOf(value) === "text";
  return typeOf(value) === type && !(type === "text" && value.includes("\n"));
}

/**
 * `known` maps a group's title to its entries, each `name: [type, hint]`. A type is one of TYPES,
 * "lines" of text, "uri" for one or a list, or a list of choices. Other names may be added unless
 * `closed`. An initial value keeps its own type, even where another is known for its name.
 */
export function tableEditor(name, legend, { known = {}, initial = {}, closed = false } = {}) {
  const specs = new Map(Object.values(known).flatMap(Object.entries));
  const rows = h("div.entries");

  function add(key, value) {
    const isKnown = specs.has(key) && (value === undefined || fits(specs.get(key)[0], value));
    const entry = isKnown ? knownEntry(key, ...specs.get(key), value) : freeEntry(key, value);
    function discard() {
      entry.remove();
      adders.firstChild.focus();
      editor.dispatchEvent(new Event("input", { bubbles: true }));
    }
    const remove = button("×", discard, { kind: "quiet", "aria-label": "Remove" });
    entry.dataset.key = key;
    entry.append(remove);
    rows.append(entry);
    return entry;
  }
  const addAndFocus = (key) => add(key).querySelector("input, select, textarea").focus();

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
  editor.read = () => {
    const entries = [...rows.children].map((entry) => entry.read());
    const twice = entries.find(([key], index) => entries.findIndex(([k]) => k === key) < index);
    if (twice) throw new Error(`${twice[0]} is given twice.`);
    return Object.fromEntries(entries);
  };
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

/** It grows with its text. */
function linesInput(text, attributes) {
  const control = h("textarea", { spellcheck: "false", ...attributes }, text);
  control.oninput = () => void (control.rows = Math.min(lineCount(control.value), MOST_LINES));
  control.oninput();
  return control;
}

const lineCount = (text) => text.split("\n").length;
const caption = (key, hint) => h("div", h("code", key), h("small", hint));

function knownEntry(key, type, hint, value) {
  if (type === "uri") return uriEntry(key, hint, value ?? "");
  const choices = type === "boolean" ? ["true", "false"] : type;
  let control;
  if (Array.isArray(choices)) control = select(null, choices, literal(value));
  else if (type === "lines") control = linesInput(value);
  else control = input(null, { value: literal(value) });
  control.ariaLabel = key;
  const entry = h("div.entry", caption(key, hint), control);
  entry.read = () => [key, convert(key, TYPES.includes(type) ? type : "text", control.value)];
  return entry;
}

function uriEntry(key, hint, value) {
  const isList = Array.isArray(value);
  const name = (index) => (isList ? `${key} ${index + 1}` : key);
  const controls = [value].flat().map((uri, index) => uriControl(name(index), uri));
  const entry = h("div.entry.wide", caption(key, hint), controls);
  entry.read = () => {
    const uris = controls.map((control) => control.read());
    return [key, isList ? uris.filter(Boolean) : uris[0]];
  };
  return entry;
}

function freeEntry(key, value = "") {
  const keyInput = input(null, {
    value: key,
    required: true,
    placeholder: "name",
    "aria-label": "Key",
  });
  const text = typeOf(value) === "text" ? value : JSON.stringify(value);
  const valueInput = linesInput(text, { placeholder: "value", "aria-label": "Value" });
  const type = select(null, TYPES, typeOf(value));
  type.ariaLabel = "Type of value";
  const entry = h("div.entry.free", keyInput, valueInput, type);
  entry.read = () => [keyInput.value, convert(keyInput.value, type.value, valueInput.value)];
  return entry;
}

const WANTED = { number: "a number", boolean: "true or false", JSON: "valid JSON" };

function convert(key, type, text) {
  if (type === "text") return text;
  if (!isJson(text) || (type !== "JSON" && typeof JSON.parse(text) !== type)) {
    throw new Error(`${key} must be ${WANTED[type]}.`);
  }
  return parseExactly(text);
}
