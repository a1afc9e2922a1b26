// Draws a graph of exchanges and queues.

import { h, svg } from "../lib/dom.js";
import { plural, visible } from "../lib/format.js";
import { route } from "../lib/router.js";
import { place } from "./graph.js";

const NODE = { width: 140, height: 46 };
const PITCH = { x: 274, y: 62 };
const GAP = PITCH.x - NODE.width;
const MARGIN = 20;
// An edge bends within this much of its source, and then runs level under its label.
const BEND = 34;

/** Text cut to about `width` Latin letters. Wide scripts count double. */
function clip(text, width) {
  const letters = [...text];
  let used = 0;
  const end = letters.findIndex((letter) => (used += letter >= "\u2e80" ? 2 : 1) > width);
  return end < 0 ? text : `${letters.slice(0, end - 1).join("")}…`;
}

export function diagram(vhost, graph) {
  const places = place(graph);
  function corner(id) {
    const { column, row } = places.get(id);
    return { x: MARGIN + column * PITCH.x, y: MARGIN + row * PITCH.y };
  }
  const corners = graph.nodes.map(({ id }) => corner(id));
  const width = Math.max(...corners.map(({ x }) => x)) + NODE.width + MARGIN;
  const height = Math.max(...corners.map(({ y }) => y)) + NODE.height + MARGIN;
  const edges = graph.edges.toSorted((a, b) => Boolean(a.lit) - Boolean(b.lit));
  const picture = svg(
    "svg.diagram",
    {
      width,
      height,
      class: graph.nodes.some(({ lit }) => lit) && "explaining",
      "aria-label": "Topology",
    },
    edges.map((edge) => drawEdge(edge, corner(edge.from), corner(edge.to))),
    [...Map.groupBy(edges, ({ to }) => to)].map(([to, arriving]) =>
      drawLabel(arriving, corner(to)),
    ),
    graph.nodes.map((node) => drawNode(vhost, node, corner(node.id))),
  );
  return h("div.scroll.canvas", picture);
}

function drawNode(vhost, { id, kind, name, type, messages, lit }, { x, y }) {
  const isQueue = kind === "queue";
  return svg(
    `a.node.${kind}`,
    {
      href: route`${kind}s/${vhost}/${name}`,
      class: lit && "lit",
      transform: `translate(${x} ${y})`,
      "data-key": id,
    },
    svg("title", visible(name)),
    svg("rect", { ...NODE, rx: isQueue ? 6 : NODE.height / 2 }),
    svg("text.name", { x: 16, y: 20 }, clip(visible(name), 16)),
    svg("text", { x: 16, y: 35 }, isQueue ? plural(messages, "message") : type),
  );
}

function curve(x1, y1, x2, y2) {
  const middle = (x1 + x2) / 2;
  return `C${middle},${y1} ${middle},${y2} ${x2},${y2}`;
}

/** An edge that skips a column or runs backwards takes the lane between two rows. */
function detour(x1, y1, x2, y2) {
  const lane = y2 + PITCH.y / 2;
  const [out, back] = [x1 + BEND / 2, x2 - BEND / 2];
  return `C${out},${y1} ${out},${lane} ${x1},${lane}H${x2}C${back},${lane} ${back},${y2} ${x2},${y2}`;
}

function drawEdge({ kind, labels, lit }, from, to) {
  const [x1, y1] = [from.x + NODE.width, from.y + NODE.height / 2];
  const [x2, y2] = [to.x - 2, to.y + NODE.height / 2];
  const course =
    to.x - from.x === PITCH.x
      ? curve(x1, y1, x1 + BEND, y2)
      : detour(x1, y1, to.x - GAP + BEND, y2);
  return svg(
    `g.edge.${kind}`,
    { class: lit && "lit" },
    svg("title", [...labels].join(", ")),
    svg("path", { d: `M${x1},${y1}${course}H${x2}` }),
    svg("path.arrow", { d: `M${x2},${y2}l-7,-4v8z` }),
  );
}

/** Edges merge as they arrive, so they share a label: that of the lit ones, if there are any. */
function drawLabel(arriving, to) {
  const lit = arriving.filter((edge) => edge.lit);
  const labels = new Set((lit.length ? lit : arriving).flatMap((edge) => [...edge.labels]));
  const text = [...labels].join(", ");
  const spot = { x: to.x - 10, y: to.y + NODE.height / 2 - 7, class: lit.length > 0 && "lit" };
  return text ? svg("text.label", spot, clip(text, 14), svg("title", text)) : null;
}
