// Moving and replaying messages, and the progress of those and of rewinds.

import { api, path } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { count, time } from "../lib/format.js";
import { live, refreshAll } from "../lib/live.js";
import { session } from "../lib/session.js";
import { button, card, queueLink, rowButton, stateBadge } from "./blocks.js";
import { ask, confirm } from "./dialog.js";
import { checkbox, field, input } from "./form.js";
import { nameInput } from "./names.js";
import { actionsColumn, rareCountColumn, table } from "./table.js";

const MOST_SHOWN = 5;
const TO_MOVE = "read publish removal";

/** Ask for `fields`, and start the job at `target` that `order(values)` describes. */
export function askToStart({ target, action, title, fields, order }) {
  const risk = "Also into a transient queue, which a restart loses";
  ask({
    title,
    action,
    fields: [fields, checkbox("allow_transient", risk)],
    warn: async (values) => (await api.consult(`${target}/preview`, order(values))).warnings,
    submit: (values) => api.post(target, order(values)).then(() => `${action} started.`),
  });
}

function start(target, action, title, particulars, { about, chosen }) {
  const order = (values) => ({ ...values, ...chosen, count: Number(values.count) || undefined });
  const howMany = input("count", { type: "number", min: 1, placeholder: "All" });
  const fields = [
    particulars,
    about && h("p", about),
    !chosen?.ids && field("How many", howMany, "Counted from the front of the queue."),
  ];
  askToStart({ target, action, title, fields, order });
}

/** For only some messages, `chosen` has their `ids` or a `filter`, and `about` says so. */
export function moveButton(vhost, name, { label = "Move", ...some } = {}) {
  function open() {
    const destination = nameInput("destination", vhost, () => "queues");
    const where = field("To queue", destination, "A message that it refuses stays here.");
    start(path`queues/${vhost}/${name}/move`, "Move", `Move messages from ${name}`, where, some);
  }
  return button(label, open, { needs: TO_MOVE });
}

export function replayButton(vhost, name, { label = "Replay", ...some } = {}) {
  function open() {
    const about = h("p", "Each dead letter goes back to the queue it died in. Others stay here.");
    start(path`queues/${vhost}/${name}/replay`, "Replay", `Replay from ${name}`, about, some);
  }
  return button(label, open, { needs: TO_MOVE });
}

const mayStop = ({ state, user }) => state === "running" && session.mayManage(user);

function stop(job) {
  confirm({
    title: `Stop this ${job.kind}?`,
    subject: job.source,
    warning: "Messages that have already moved stay where they are now.",
    action: "Stop",
    submit: () => api.delete(path`jobs/${job.id}`).then(() => "Stopped."),
  });
}

function purpose({ kind, vhost, destination }) {
  if (kind === "rewind") return ["Rewind into ", queueLink(vhost, destination)];
  return kind === "move" ? ["Move to ", queueLink(vhost, destination)] : "Replay";
}

function outcome({ state, error, waiting, reasons }) {
  const left = Object.entries(reasons).map(([reason, times]) => `${count(times)} left: ${reason}`);
  const notes = [error, waiting && `Waiting: ${waiting}`, ...left].filter(Boolean);
  return [stateBadge(state), notes.map((note) => h("small", note))];
}

function progress({ state, total, passed = 0, moved, refused, skipped }) {
  return h("progress", {
    value: state === "done" ? 1 : (passed + moved + refused + skipped) / (passed + total || 1),
  });
}

/** What an interrupted job did in its last second is not known. */
function moved({ state, moved, total }) {
  return `${state === "interrupted" ? "at least " : ""}${count(moved)} of ${count(total)}`;
}

const COLUMNS = [
  { title: "Job", cell: purpose },
  { title: "Started", cell: (job) => time(job.started_at) },
  { title: "State", cell: outcome },
  { title: "Progress", cell: progress },
  { title: "Moved", numeric: true, cell: moved },
  rareCountColumn("Refused", "refused"),
  rareCountColumn("Skipped", "skipped"),
  actionsColumn((job) => mayStop(job) && rowButton("Stop", () => stop(job))),
];

/** The latest jobs that take from a queue. When one ends, the rest of the page catches up. */
export function jobs(vhost, name) {
  let endedBefore;
  async function load() {
    const all = (await api.get("jobs")).filter((job) => job.vhost === vhost && job.source === name);
    const ended = String(all.filter((job) => job.state !== "running").map((job) => job.id));
    if (ended !== (endedBefore ?? ended)) setTimeout(refreshAll);
    endedBefore = ended;
    return all.slice(0, MOST_SHOWN);
  }
  const draw = (shown) =>
    shown.length > 0 && card("Moves and replays", table(COLUMNS, shown, { key: (job) => job.id }));
  return live(load, draw);
}
