// Line charts of the broker's own history. Load an object with `chartQuery()`, and pass it to them.

import { h, patch, svg } from "../lib/dom.js";
import { compact, count, duration, rate, time } from "../lib/format.js";
import { button, card } from "./blocks.js";

/** Each span's age and step, in seconds. */
const SPANS = {
  "1 min": [60, 2],
  "10 min": [600, 10],
  "1 h": [3600, 60],
  "8 h": [28_800, 600],
  "24 h": [86_400, 600],
};
const SPAN_KEY = "leveret.span";
const STALE_MS = 5000;
const TICK_MS = 1000;
const [WIDTH, HEIGHT] = [600, 160];

let span = sessionStorage.getItem(SPAN_KEY) ?? "10 min";

export function chartQuery() {
  const [age, step] = SPANS[span];
  return { lengths_age: age, lengths_incr: step, msg_rates_age: age, msg_rates_incr: step };
}

/** `events` maps labels to the names of `message_stats`. */
export const rateChart = (object, events) =>
  chart("Message rates", rate, events, object.message_stats, ratePoints);

export const flowChart = (object) =>
  rateChart(object, { Published: "publish", Delivered: "deliver_get", Acked: "ack" });

export function depthChart(totals) {
  const lines = { Ready: "messages_ready", Unacked: "messages_unacknowledged" };
  return chart("Queued messages", count, lines, totals, depthPoints);
}

/** A rate is drawn at the end of the step that it is the average of. */
function ratePoints(figures, names, stepMs) {
  const counts = samplesOf(figures, names);
  const newest = counts.at(-1).at;
  const points = counts.slice(1).flatMap(({ at, values }, index) => {
    const before = counts[index];
    const perSecond = (value, line) => ((value - before.values[line]) * 1000) / (at - before.at);
    return at - before.at <= stepMs ? [{ at, values: values.map(perSecond) }] : [];
  });
  const values = names.map((name) => figures[`${name}_details`].rate);
  return [...points, { at: within(newest, newest + stepMs), values }];
}

/** The newest sample is the depth of now, under the time at which its step will end. */
function depthPoints(figures, names, stepMs) {
  const points = samplesOf(figures, names);
  const { at, values } = points.pop();
  return [...points, { at: within(at - stepMs, at), values }];
}

/** The broker's time, which is known to be in this range even if the browser's clock is wrong. */
const within = (earliest, latest) => Math.min(Math.max(Date.now(), earliest), latest);

function samplesOf(figures, names) {
  const lines = names.map((name) => figures[`${name}_details`].samples.toReversed());
  return lines[0].map(({ timestamp }, index) => ({
    at: timestamp,
    values: lines.map((line) => line[index].sample),
  }));
}

// Time goes on while nothing is heard, so the lines move left and leave a gap.
const shown = new Map();
setInterval(() => {
  for (const element of document.querySelectorAll("[data-chart]")) {
    const { draw, heardAt } = shown.get(element.dataset.chart);
    if (performance.now() - heardAt > STALE_MS) patch(element, draw());
  }
}, TICK_MS);

function chart(title, format, lines, figures, pointsOf) {
  const [spanMs, stepMs] = SPANS[span].map((seconds) => seconds * 1000);
  const [labels, points] = [Object.keys(lines), pointsOf(figures, Object.values(lines), stepMs)];
  const heardAt = performance.now();

  function draw() {
    const silenceMs = performance.now() - heardAt;
    const current = silenceMs > STALE_MS ? undefined : points.at(-1).values;
    const now = points.at(-1).at + (current ? 0 : silenceMs);
    const visible = points.filter(({ at }) => at >= now - spanMs);
    const key = (label, line) =>
      h("span", { class: `series-${line}` }, label, h("b", format(current?.[line])));
    return card(
      title,
      [plot(title, visible, { labels, format, now, spanMs, stepMs, current }), spanChooser()],
      h("div.legend", labels.map(key)),
    );
  }

  shown.set(title, { draw, heardAt });
  return h("div", { "data-chart": title }, draw());
}

function spanChooser() {
  function choose(name, { target }) {
    sessionStorage.setItem(SPAN_KEY, (span = name));
    target.closest(".live").refresh();
  }
  const choice = (name) =>
    button(name, (event) => choose(name, event), {
      kind: "quiet",
      "aria-pressed": `${name === span}`,
    });
  return h("div.spans", { role: "group", "aria-label": "Span" }, Object.keys(SPANS).map(choice));
}

/** The least round number that is at least `value`, and whose half is whole. */
function ceiling(value) {
  const magnitude = 10 ** Math.floor(Math.log10(Math.max(value, 1)));
  return [2, 4, 6, 8, 10].map((step) => step * magnitude).find((top) => top >= value);
}

/** The points, split wherever a step is missing: nothing is drawn for a time that is not known. */
function runs(points, stepMs) {
  const found = [];
  for (const [index, point] of points.entries()) {
    if (index === 0 || point.at - points[index - 1].at > stepMs) found.push([]);
    found.at(-1).push(point);
  }
  return found;
}

function plot(title, points, { labels, format, now, spanMs, stepMs, current }) {
  const top = ceiling(Math.max(0, ...points.flatMap(({ values }) => values)));
  const x = (at) => (WIDTH * (1 - (now - at) / spanMs)).toFixed(1);
  const y = (value) => (HEIGHT * (1 - value / top)).toFixed(1);

  const lines = labels.map((_, line) => {
    function stretch(run) {
      const corners = run.map(({ at, values }) => `${x(at)},${y(values[line])}`).join(" ");
      const area = `${x(run[0].at)},${HEIGHT} ${corners} ${x(run.at(-1).at)},${HEIGHT}`;
      return [svg("polygon", { points: area }), svg("polyline", { points: corners })];
    }
    const tip = current && svg("path.tip", { d: `M${WIDTH},${y(current[line])}h0` });
    return svg(`g.series-${line}`, runs(points, stepMs).map(stretch), tip);
  });
  const probes = points.map(({ at, values }) => {
    const readings = labels.map((label, line) => `${label} ${format(values[line])}`);
    return svg(
      "path.probe",
      { d: `M${x(at)},0v${HEIGHT}` },
      svg("title", [time(at), ...readings].join("\n")),
    );
  });
  const grid = svg("path.grid", {
    d: [0, HEIGHT / 2, HEIGHT].map((level) => `M0,${level}h${WIDTH}`).join(""),
  });
  const frame = {
    viewBox: `0 0 ${WIDTH} ${HEIGHT}`,
    preserveAspectRatio: "none",
    role: "img",
    "aria-label": title,
  };
  return h(
    "div.chart",
    h(
      "div.y-axis",
      [top, top / 2, 0].map((level) => h("span", compact(level))),
    ),
    svg("svg", frame, grid, lines, probes),
    h("div.x-axis", h("span", `${duration(spanMs)} ago`), h("span", "now")),
  );
}
