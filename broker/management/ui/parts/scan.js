// Following the broker's cursors through a queue, with progress and a way to stop.

import { api } from "../lib/api.js";
import { h, patch } from "../lib/dom.js";
import { count, plural } from "../lib/format.js";
import { rowButton } from "./blocks.js";

const SLICE_MS = 500;

/**
 * A footer that asks `target` for one part after another, for as long as it is on the page.
 * `take(answer)` returns true once it has enough for now. `note()` says what has been found.
 */
export function scan(target, query, take, note) {
  const element = h("footer.pager.scan");
  let scanned = 0;
  let total, cursor, problem, running;
  let isAtEnd = false;

  function report() {
    if (total === undefined) return running ? "Searching…" : "Nothing was searched.";
    if (isAtEnd) return `${note()} in all ${count(scanned)}.`;
    // Consumers may have taken some of those that were scanned.
    return `${note()} in ${count(scanned)} of ${count(Math.max(total, scanned))}.`;
  }

  function draw() {
    patch(element, [
      h("span", { role: "status" }, report()),
      !isAtEnd && h("progress", { value: scanned / (total || 1), "aria-label": "Scanned" }),
      problem && h("span.notice.bad", { role: "alert" }, problem.message),
      !isAtEnd && (running ? rowButton("Stop", stop) : rowButton("Go on", run)),
    ]);
  }

  function stop() {
    running.abort();
    running = null;
    draw();
  }

  async function run() {
    const { signal } = (running = new AbortController());
    problem = null;
    draw();
    try {
      let hasEnough;
      do {
        const asked = { ...query, scan_ms: SLICE_MS, ...(cursor && { cursor }) };
        const answer = await api.get(target, asked, signal);
        if (signal.aborted) return;
        ({ cursor, total } = answer);
        scanned += answer.scanned;
        isAtEnd = !cursor;
        hasEnough = take(answer);
        draw();
      } while (!isAtEnd && !hasEnough && element.isConnected);
    } catch (error) {
      if (signal.aborted) return;
      problem = error;
    }
    running = null;
    draw();
  }

  element.redraw = draw;
  run();
  return element;
}

export const found = (number, noun = "message") => `Found ${plural(number, noun)}`;

/** A filter as a request's body has it, turned into the fields of a query string. */
export function asQuery({ headers = {}, ...conditions }) {
  const named = Object.entries(headers).map(([name, value]) => [`header.${name}`, value]);
  return { ...conditions, ...Object.fromEntries(named) };
}
