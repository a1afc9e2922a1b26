// Regions of the page that follow the broker. Inputs belong outside them, and so are never reset.

import { h, patch } from "./dom.js";

const POLL_MS = 2000;
const REST_PER_WORK = 10;
const regions = new Map();
let isSuspended = false;

/**
 * An element that shows `draw(await load())` for as long as it is on the page. `draw` is called
 * once for each answer, and its `redraw()` shows the last one again.
 * With `poll: false` it loads again only when its `refresh()` is called, the user changes something,
 * or its last load failed. A `costly` one is polled less often, the longer it takes to load.
 */
export function live(load, draw, { poll = true, costly = false } = {}) {
  const element = h("div.live", { "aria-busy": "true" });
  const region = { loading: false, dueAt: Infinity };
  let newest = 0;
  let content = null;

  element.redraw = () => content && patch(element, content());
  element.refresh = async () => {
    const [turn, began] = [++newest, performance.now()];
    let data, problem;
    region.loading = true;
    try {
      data = await load();
    } catch (error) {
      if (error.status === undefined) reportError(error);
      problem = error;
    }
    if (turn !== newest) return;
    const restMs = costly && !problem ? REST_PER_WORK * (performance.now() - began) : 0;
    region.loading = false;
    region.dueAt = poll || mayPass(problem) ? performance.now() + restMs : Infinity;
    element.removeAttribute("aria-busy");
    // Through an outage the last figures stay, dimmed. The shell says why.
    const isStale = Boolean(problem?.isOutage && content);
    element.classList.toggle("stale", isStale);
    if (isStale) return;
    content = problem ? null : () => draw(data);
    patch(element, problem ? describe(problem) : content());
  };

  regions.set(element, region);
  element.refresh();
  return element;
}

/** An element that shows `make()`, and makes it anew when the user changes something. */
export function remadeOnChange(make) {
  const element = h("div.live");
  element.refresh = () => element.replaceChildren(...make());
  regions.set(element, { loading: false, dueAt: Infinity });
  element.refresh();
  return element;
}

const mayPass = (error) => error?.isOutage || error?.status === 404 || error?.status >= 500;

function describe({ status, message, isOutage }) {
  if (isOutage) return h("p.notice.waiting", "This loads when the broker answers.");
  return h("p.notice.bad", status === 404 ? "This does not exist, or no longer does." : message);
}

function refreshWhere(isDue) {
  for (const [element, region] of regions) {
    if (!element.isConnected) regions.delete(element);
    else if (isDue(region)) element.refresh();
  }
}

/** Show the effect of a change at once. */
export const refreshAll = () => refreshWhere(() => true);

function poll() {
  const isWanted = !document.hidden && !isSuspended;
  refreshWhere(({ loading, dueAt }) => isWanted && !loading && dueAt <= performance.now());
}

/** While the broker is away nothing is polled, and every region is dimmed. */
export function suspendPolling(isAway) {
  if (isAway === isSuspended) return;
  isSuspended = isAway;
  document.body.classList.toggle("offline", isAway);
  poll();
}

/** Call `action` at each poll, for as long as the tab is in view. */
export function onEachPoll(action) {
  const act = () => document.hidden || action();
  setInterval(act, POLL_MS);
  document.addEventListener("visibilitychange", act);
}

onEachPoll(poll);
