// Every change is made in a modal dialog, and reported by a toast.

import { api } from "../lib/api.js";
import { h, patch } from "../lib/dom.js";
import { visible } from "../lib/format.js";
import { live, refreshAll } from "../lib/live.js";
import { button, legible } from "./blocks.js";
import { checkbox, form } from "./form.js";

const TOAST_MS = 5000;
const SLOW_MS = 500;
const UNDER_WAY = "It has been sent, and cannot be taken back. Closing this does not stop it.";
const HAS_DRAFT = "What you have entered is kept. To discard it, choose Cancel.";

const toasts = document.getElementById("toasts");

export function toast(text) {
  const element = h("p.toast.passing", text);
  toasts.querySelector(".passing")?.remove();
  toasts.append(element);
  setTimeout(() => element.remove(), TOAST_MS);
}

/** Tell of a change whose dialog was closed before the broker answered. A failure stays. */
async function follow(title, outcome) {
  const element = h("p.toast", `“${title}” was sent, and waits for the broker’s answer.`);
  toasts.append(element);
  try {
    toast(await outcome);
    element.remove();
  } catch (error) {
    const dismiss = button("Dismiss", () => element.remove());
    element.replaceChildren(`“${title}”: ${error.message} `, dismiss);
  }
}

export function openDialog(title, ...content) {
  const dialog = h("dialog", { "aria-label": title }, h("h2", visible(title)), content);
  dialog.onclose = () => dialog.remove();
  document.body.append(dialog);
  dialog.showModal();
  return dialog;
}

const openDialogs = () => [...document.querySelectorAll("dialog[open]")];

/** Whether a dialog has a draft to lose. One that has says so, as it does for Escape. */
export const holdsDraft = () =>
  openDialogs().some((dialog) => !dialog.dispatchEvent(new Event("cancel", { cancelable: true })));

export function closeDialogs() {
  for (const dialog of openDialogs()) dialog.close();
}

const notices = (warnings) => warnings.map((text) => h("p.notice.warn", text));

/**
 * Ask for `fields`. `submit(values)` makes the change, and returns a sentence that reports it.
 * If `warn(values)` resolves to any warnings, they are shown, and the user must submit again.
 * Returns the button that submits.
 */
export function ask({ title, fields, action, submit, warn, kind = "primary" }) {
  const proceed = h("button", { class: kind }, action);
  const cancel = button("Cancel", () => dialog.close());
  const warnings = h("div.warnings", { role: "status" });
  let shown = [];
  let outcome = null;
  let hasDraft = false;
  function show(texts) {
    shown = texts;
    patch(warnings, notices(texts));
    proceed.textContent = texts.length ? `${action} anyway` : action;
  }
  async function finish(values) {
    // A frozen broker would make the change when it woke. So none is sent until it has answered
    // a question, and up to then Cancel does cancel.
    const due = await (warn ? warn(values) : api.get("status").then(() => []));
    if (due.some((text) => !shown.includes(text))) {
      show(due);
      proceed.scrollIntoView({ block: "nearest" });
      return;
    }
    if (dialog.open) await send(values);
  }
  async function send(values) {
    const timer = setTimeout(() => patch(warnings, notices([UNDER_WAY])), SLOW_MS);
    cancel.textContent = "Close";
    try {
      outcome = submit(values);
      const report = await outcome;
      if (dialog.open) {
        outcome = null;
        toast(report);
      }
      dialog.close();
    } finally {
      clearTimeout(timer);
      if (dialog.open) outcome = null;
      cancel.textContent = "Cancel";
      show(shown);
    }
    refreshAll();
  }
  function keepDraft(event) {
    if (!hasDraft || outcome) return;
    event.preventDefault();
    patch(warnings, notices([...shown, HAS_DRAFT]));
    warnings.scrollIntoView({ block: "nearest" });
  }
  // Where there is nothing to fill in, Cancel gets the focus: a stray Enter destroys nothing.
  const dialog = openDialog(title, form([fields, warnings], [cancel, proceed], finish));
  dialog.oninput = ({ target }) => {
    hasDraft ||= target.type !== "checkbox";
    show([]);
  };
  // A browser lets a page refuse only the first cancellation, but every press of the key.
  dialog.onkeydown = (event) => void (event.key === "Escape" && keepDraft(event));
  dialog.oncancel = keepDraft;
  dialog.addEventListener("close", () => outcome && follow(title, outcome));
  return proceed;
}

/**
 * Ask for something new, or for changes to the version of it that has `etag`. The broker refuses to
 * replace any other. `request(values)` returns the `[target, body]` to save, and `saved(values)`
 * the sentence that reports it. With `previewed`, the broker's warnings come first.
 */
export function askToSave({ request, etag, saved, previewed = false, action = "Save", ...rest }) {
  const warn = previewed ? (values) => api.previewSave(...request(values), etag) : undefined;
  const submit = (values) => api.save(...request(values), etag).then(() => saved(values));
  ask({ ...rest, action, warn, submit });
}

/** Open an Edit form on `target` as it is now, which a list may be seconds behind. */
export function editCurrent(target, open) {
  api
    .read(target)
    .then(open)
    .catch((error) => toast(error.message));
}

function naming(subject, vhost) {
  const place = vhost !== undefined && h("small", `In virtual host ${visible(vhost)}`);
  return h("p.subject", legible(subject), place);
}

/** Ask before doing away with `subject`, and say what follows. */
export function confirm({ subject, vhost, warning, ...rest }) {
  ask({ ...rest, fields: [naming(subject, vhost), h("p", warning)], kind: "destroy" });
}

/**
 * Ask before deleting `target`, with a running count of what goes with it. The broker destroys no
 * more messages than are shown, unless the user allows that, as a busy queue needs.
 * `done()` follows the deletion, and returns the sentence that reports it.
 */
export function confirmLoss({ title, subject, vhost, target, note, action, done }) {
  let shown, problem;
  let isDeleting = false;
  async function load() {
    if (isDeleting) return shown;
    try {
      return await api.get(`${target}/preview`);
    } catch (error) {
      problem = error;
      throw error;
    } finally {
      proceed.disabled = false;
    }
  }
  function draw(preview) {
    shown = preview;
    return [h("p", "This destroys ", h("strong", preview.summary), "."), notices(preview.warnings)];
  }
  async function submit({ unlimited }) {
    if (!shown) throw problem;
    isDeleting = true;
    try {
      const loss = await api.delete(target, !unlimited && { "if-at-most": shown.messages });
      const isMore = Object.keys(loss.counts).length > 0;
      return (await done()) + (isMore ? ` Destroyed ${loss.summary}.` : "");
    } catch (error) {
      isDeleting = false;
      if (error.status === 412) allowance.hidden = false;
      if (!error.isOutage) await preview.refresh();
      throw error;
    }
  }
  const preview = live(load, draw);
  const allowance = checkbox("unlimited", "Also destroy messages that arrive meanwhile");
  allowance.hidden = true;
  const fields = [naming(subject, vhost), preview, note && h("p", note), allowance];
  const proceed = ask({ title, fields, action, submit, kind: "destroy" });
  proceed.disabled = true;
}
