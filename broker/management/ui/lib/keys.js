// Keyboard shortcuts. An element takes one by naming it in `aria-keyshortcuts`.

import { go } from "./router.js";

function stepThroughRows(step) {
  const stops = [...document.querySelectorAll("main tbody td:first-child a, main summary")];
  const here = stops.indexOf(document.activeElement);
  stops[here < 0 ? 0 : here + step]?.focus();
}

export function listenForKeys(pages) {
  let previous;
  addEventListener("keydown", (event) => {
    const isTyping = event.target.closest("input, textarea, select, dialog");
    if (isTyping || event.ctrlKey || event.metaKey || event.altKey) return;
    const { key } = event;
    const page = previous === "g" && pages.find(({ nav }) => nav?.key === key);
    const takers = document.querySelectorAll(`[aria-keyshortcuts="${CSS.escape(key)}"]`);
    const control = [...takers].find((each) => each.checkVisibility());
    previous = key;

    if (page) go(`#/${page.route}`);
    else if (key === "j" || key === "k") stepThroughRows(key === "j" ? 1 : -1);
    else if (control?.matches("input")) control.focus();
    else if (control) control.click();
    else return;
    event.preventDefault();
  });
}
