// Figures as text.

const formatter = (options) => new Intl.NumberFormat("en", options).format;
const whole = formatter({ maximumFractionDigits: 0 });
const tenths = formatter({ maximumFractionDigits: 1 });
const orDash = (format) => (value) => (typeof value === "number" ? format(value) : "–");

export const compact = formatter({ notation: "compact", maximumFractionDigits: 1 });
export const count = orDash(whole);
export const rate = orDash((value) => `${(value < 100 ? tenths : whole)(value)}/s`);
export const plural = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;

/** The rate of one of an object's `message_stats`, which are absent until first counted. */
export const rateOf = (object, event) => object.message_stats?.[`${event}_details`]?.rate ?? 0;

export const bytes = orDash((value) => {
  const power = Math.min(Math.floor(Math.log2(Math.max(value, 1)) / 10), 4);
  return `${tenths(value / 1024 ** power)} ${["B", "KiB", "MiB", "GiB", "TiB"][power]}`;
});

export const duration = orDash((ms) => {
  const minutes = Math.floor(ms / 60_000);
  const hours = Math.floor(minutes / 60);
  const rest = (number, unit) => (number ? ` ${number} ${unit}` : "");
  if (hours >= 24) return `${Math.floor(hours / 24)} d${rest(hours % 24, "h")}`;
  if (hours) return `${hours} h${rest(minutes % 60, "min")}`;
  return minutes ? `${minutes} min` : `${Math.floor(ms / 1000)} s`;
});

// Swedish writes local time the ISO way: 2030-01-31 23:59:59.
export const time = orDash((ms) => new Date(ms).toLocaleString("sv"));

export const ago = (ms) => `${duration(Math.max(Date.now() - ms, 0))} ago`;

// Spaces at an end or in a row, and what is drawn as a space, as nothing, or as the mark for one.
const UNSEEN = /^ +| +$| {2,}|(?! )[\p{Z}\p{Cc}\p{Default_Ignorable_Code_Point}\u2800␣]/gu;
const ESCAPES = { " ": "␣", "\n": "\\n", "\r": "\\r", "\t": "\\t" };
const mark = (letter) => ESCAPES[letter] ?? `\\u{${letter.codePointAt(0).toString(16)}}`;

/** A name, with a mark for each character that could not be seen: "orders " is orders␣. */
export const visible = (name) => name.replace(UNSEEN, (found) => [...found].map(mark).join(""));

/** Any value of a field table. */
export const literal = (value) => (typeof value === "string" ? value : JSON.stringify(value));

/** The default exchange has no name, and is addressed and shown as `amq.default`. */
export const exchangeName = (name) => name || "amq.default";
