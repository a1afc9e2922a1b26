import { api, path } from "../lib/api.js";
import { bytes, count, duration } from "../lib/format.js";
import { live } from "../lib/live.js";
import { go } from "../lib/router.js";
import { queueBindings } from "../parts/bindings.js";
import {
  badge,
  button,
  card,
  columns,
  empty,
  facts,
  flags,
  heading,
  inVhost,
  link,
  pairs,
  tiles,
} from "../parts/blocks.js";
import { browser } from "../parts/browser.js";
import { chartQuery, depthChart, flowChart } from "../parts/chart.js";
import { CONSUMER_COLUMNS, consumerKey } from "../parts/consumers.js";
import { deadLetterLinks } from "../parts/dead-letters.js";
import { confirmLoss } from "../parts/dialog.js";
import { policyFacts } from "../parts/governing.js";
import { holders } from "../parts/holders.js";
import { jobs, moveButton, replayButton } from "../parts/jobs.js";
import { publishButton } from "../parts/publish.js";
import { historyButtons } from "../parts/rewind.js";
import { meeting, rightsTo } from "../parts/rights.js";
import { table } from "../parts/table.js";

const MOST_CONSUMERS = 20;

function figures(queue) {
  const optional = (label, name) => name in queue && [label, count(queue[name])];
  return tiles([
    ["Ready", count(queue.messages_ready)],
    ["Unacked", count(queue.messages_unacknowledged)],
    optional("Retrying", "messages_retrying"),
    optional("Dead letters waiting", "messages_dlx"),
    optional("De-duplicated", "messages_deduplicated"),
    ["Oldest message", duration(queue.oldest_message_age_ms)],
    ["Consumers", count(queue.consumers)],
    ["Size", bytes(queue.message_bytes)],
  ]);
}

function settings(queue) {
  const { history } = queue;
  return facts([
    ["Type", [badge(queue.type), flags(queue)]],
    ["Arguments", pairs(queue.arguments)],
    ["History", history && `${duration(history.age_ms)}, which takes ${bytes(history.bytes)}`],
    ...policyFacts(queue),
  ]);
}

function consumers({ consumer_details: all = [] }) {
  if (!all.length) return empty("No consumers", "Messages wait here until a client consumes them.");
  const rest =
    all.length > MOST_CONSUMERS &&
    empty(link("#/consumers", `${count(all.length - MOST_CONSUMERS)} more`));
  return [
    table(CONSUMER_COLUMNS.slice(2), all.slice(0, MOST_CONSUMERS), { key: consumerKey }),
    rest,
  ];
}

function render({ vhost, name }) {
  const target = path`queues/${vhost}/${name}`;
  const load = () => api.get(target, { brief: true });
  const loadPast = () => api.get(target, { brief: true, ...chartQuery() });

  const purge = () =>
    confirmLoss({
      title: "Purge this queue?",
      subject: name,
      vhost,
      target: `${target}/contents`,
      note: "Messages that are out with consumers stay.",
      action: "Purge",
      done: () => "Queue purged.",
    });

  const remove = () =>
    confirmLoss({
      title: "Delete this queue?",
      subject: name,
      vhost,
      target,
      action: "Delete",
      done() {
        go("#/queues");
        return "Queue deleted.";
      },
    });

  const actions = [
    publishButton(vhost, "amq.default", name),
    moveButton(vhost, name),
    replayButton(vhost, name),
    historyButtons(vhost, name),
    button("Purge", purge, { kind: "danger", needs: "read removal" }),
    button("Delete", remove, { kind: "danger", needs: "configure" }),
  ];
  return [
    heading(name, { above: [link("#/queues", "Queues"), " · ", inVhost(vhost)], actions }),
    rightsTo(vhost, name),
    live(loadPast, (queue) => [
      figures(queue),
      columns(flowChart(queue), depthChart(queue)),
      meeting({ removal: queue.type !== "stream" }),
    ]),
    jobs(vhost, name),
    deadLetterLinks(vhost, name),
    holders(vhost, name),
    browser(vhost, name),
    queueBindings(vhost, name),
    live(load, (queue) => [card("Consumers", consumers(queue)), card("Settings", settings(queue))]),
  ];
}

export default { route: "queues/:vhost/:name", title: "Queue", render };
