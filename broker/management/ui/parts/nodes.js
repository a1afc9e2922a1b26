// A node's alarms, memory, disk and uptime, as the columns of a table.

import { h } from "../lib/dom.js";
import { bytes, count, duration } from "../lib/format.js";
import { badge, muted } from "./blocks.js";

/** A follower that is down, or is of an earlier release, has no figures. */
const ifKnown = (cell) => (node) => ("mem_used" in node ? cell(node) : muted("unknown"));

function memory({ mem_used: used, mem_limit: limit }) {
  return [
    h("meter", { value: used, max: limit, high: limit * 0.8, optimum: 0, "aria-label": "Memory" }),
    `${bytes(used)} of ${bytes(limit)}`,
  ];
}

function alarms(node) {
  const raised = [
    node.mem_alarm && badge("memory alarm", "bad"),
    node.disk_free_alarm && badge("disk alarm", "bad"),
  ].filter(Boolean);
  return raised.length ? raised : badge("none", "good");
}

const disk = (node) => `${bytes(node.disk_free)} (alarm at ${bytes(node.disk_free_limit)})`;
const files = (node) => `${count(node.fd_used)} of ${count(node.fd_total)}`;

export const FIGURE_COLUMNS = [
  { title: "Alarms", cell: ifKnown(alarms) },
  { title: "Memory", cell: ifKnown(memory) },
  { title: "Free disk", cell: ifKnown(disk) },
  { title: "Open files", numeric: true, cell: ifKnown(files) },
  { title: "Uptime", numeric: true, cell: ifKnown((node) => duration(node.uptime)) },
];
