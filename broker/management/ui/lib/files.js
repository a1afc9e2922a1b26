// Having the browser save a file.

import { h } from "./dom.js";

const KEEP_URL_MS = 60_000;

/** Without a `name`, the reply gives one. */
export const saveFrom = (href, name = "") => h("a", { href, download: name }).click();

export function saveBlob(blob, name) {
  const href = URL.createObjectURL(blob);
  saveFrom(href, name);
  setTimeout(() => URL.revokeObjectURL(href), KEEP_URL_MS);
}
