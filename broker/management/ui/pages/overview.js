import { api, scoped } from "../lib/api.js";
import { count } from "../lib/format.js";
import { live } from "../lib/live.js";
import { session } from "../lib/session.js";
import {
  card,
  columns,
  empty,
  heading,
  inVhost,
  link,
  queueLink,
  tiles,
} from "../parts/blocks.js";
import { chartQuery, depthChart, flowChart } from "../parts/chart.js";
import { FIGURE_COLUMNS } from "../parts/nodes.js";
import { countColumn, table, vhostColumn } from "../parts/table.js";
import { unroutable } from "../parts/unroutable.js";

const MOST_SHOWN = 5;

function summary(overview) {
  const totals = overview.object_totals;
  const linked = (label, name) => [label, link(`#/${name}`, count(totals[name]))];
  return [
    tiles([
      ["Messages", count(overview.queue_totals.messages ?? 0)],
      linked("Queues", "queues"),
      linked("Exchanges", "exchanges"),
      linked("Connections", "connections"),
      linked("Consumers", "consumers"),
    ]),
    columns(flowChart(overview), depthChart(overview.queue_totals)),
  ];
}

function deepestQueues() {
  const query = { page: 1, page_size: MOST_SHOWN, sort: "messages", sort_reverse: true };
  const shown = [
    { title: "Queue", cell: ({ vhost, name }) => queueLink(vhost, name) },
    vhostColumn,
    countColumn("Messages", "messages"),
    countColumn("Consumers", "consumers"),
  ];
  function draw({ items }) {
    const holding = items.filter((queue) => queue.messages);
    return holding.length
      ? table(shown, holding)
      : empty("No backlog", "Queues that hold messages appear here.");
  }
  return card(
    "Deepest queues",
    live(() => api.get(scoped("queues"), { ...query, brief: true }), draw),
  );
}

function nodes() {
  const shown = [{ title: "Name", cell: (node) => node.name }, ...FIGURE_COLUMNS];
  return card(
    "Nodes",
    live(
      () => api.get("nodes"),
      (all) => table(shown, all),
    ),
  );
}

export default {
  route: "",
  title: "Overview",
  nav: { key: "o", icon: "M2 11h4l2.5-7 3 12 2.5-5h4" },
  render: () => [
    heading("Overview", { above: session.vhost !== null && inVhost(session.vhost) }),
    live(() => api.get(scoped("overview"), chartQuery()), summary),
    deepestQueues(),
    unroutable(),
    session.may("monitoring") && nodes(),
  ],
};
