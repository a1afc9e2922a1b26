import { api } from "../lib/api.js";
import { bytes, count } from "../lib/format.js";
import { live } from "../lib/live.js";
import { badge, card, empty, heading, nodeLink, tiles } from "../parts/blocks.js";
import { FIGURE_COLUMNS } from "../parts/nodes.js";
import { table } from "../parts/table.js";

function standing({ running, in_sync }) {
  if (!running) return badge("down", "bad");
  return in_sync ? badge("in sync", "good") : badge("catching up", "warn");
}

const COLUMNS = [
  { title: "Name", cell: nodeLink },
  { title: "Role", cell: (node) => node.role },
  { title: "Copy", cell: standing },
  { title: "Lag", numeric: true, cell: (node) => bytes(node.lag_bytes) },
  ...FIGURE_COLUMNS,
];

const SHARD_COLUMNS = [
  { title: "Shard", cell: (copy) => String(copy.shard) },
  { title: "Node", cell: (copy) => nodeLink(copy.node) },
  { title: "Role", cell: (copy) => copy.role },
  { title: "Copy", cell: standing },
];

function shards(nodes) {
  const copies = nodes.flatMap((node) => (node.shards ?? []).map((each) => ({ ...each, node })));
  copies.sort((one, other) => one.shard - other.shard);
  return copies.length > 0 && card("Shards", table(SHARD_COLUMNS, copies));
}

function draw(nodes) {
  const leader = nodes.find((node) => node.role === "leader");
  if (!leader) {
    const advice = "Start nodes with --etcd to mirror this one's data, and take over if it fails.";
    return [card("Nodes", empty(`${nodes[0].name} runs alone`, advice)), shards(nodes)];
  }
  const copies = nodes.filter((node) => node.running && node.in_sync).length;
  return [
    tiles([
      ["Leader", leader.name, leader.shards ? "leads shard 0" : "holds the queues"],
      ["In sync", count(copies), "a confirm waits for all of these"],
      ["Minimum", count(leader.min_in_sync), "with fewer, publishers are blocked"],
      ["etcd", leader.etcd_error ? "down" : "up", leader.etcd_error ?? "elects the next leader"],
    ]),
    card("Nodes", table(COLUMNS, nodes)),
    shards(nodes),
  ];
}

export default {
  route: "cluster",
  title: "Cluster",
  needs: "monitoring",
  nav: {
    group: "Administration",
    key: "n",
    icon: "M7.5 2.5h5v4h-5zM2 13.5h5v4H2zM13 13.5h5v4h-5zM10 6.5V10M4.5 13.5V10h11v3.5",
  },
  render: () => [heading("Cluster"), live(() => api.get("nodes"), draw)],
};
