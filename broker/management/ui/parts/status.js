// Watches the broker, and says above every page what is wrong with it.

import { abandonReads, api, noteVhosts } from "../lib/api.js";
import { h, patch } from "../lib/dom.js";
import { ago, time } from "../lib/format.js";
import { onEachPoll, suspendPolling } from "../lib/live.js";
import { session } from "../lib/session.js";
import { nodeLink } from "./blocks.js";

// A frozen broker, or a cut network, leaves a request neither answered nor refused.
const PATIENCE_MS = 4000;
const ALARMS = {
  memory: "Memory alarm. Publishers are blocked until consumers or a purge free some memory.",
  disk: "Disk alarm. Publishers are blocked until there is more free space.",
  cluster: "Too few nodes are in sync. Publishers are blocked until another catches up.",
  shard: "A shard is not answering. Its virtual hosts are out of service, and left out of the totals.",
};
const NO_ETCD =
  "The leader cannot reach etcd. It serves on, but if any node fails now, " +
  "the cluster stops until etcd is back.";

const alert = (...content) => h("div.notice.bad", { role: "alert" }, content);

function troubles({ alarms, cluster }) {
  const texts = alarms.map((alarm) => ALARMS[alarm] ?? `Alarm: ${alarm}.`);
  return [...texts, cluster?.reaches_etcd === false && NO_ETCD].map((text) => text && alert(text));
}

/** A screen reader is told once, and not each time that the age changes. */
function outage(error, heardAt, others) {
  const age = h("span", { "aria-live": "off" }, `, ${ago(heardAt)}`);
  const links = others.map((node) => [" ", nodeLink(node)]);
  return alert(
    h("p", `${error.message} What you see is from ${time(heardAt)}`, age, ". Trying again…"),
    links.length > 0 && h("p", "Another node may have taken over:", links),
  );
}

export function status() {
  const element = h("div.status");
  // A new leader knows nothing of the one before it, which may come back and lead again.
  const nodes = new Map();
  let [heardAt, serving, isAsking] = [Date.now(), null, false];

  function hear(reply) {
    [heardAt, serving] = [Date.now(), reply.node];
    for (const node of reply.cluster?.nodes ?? []) {
      if (node.management_url) nodes.set(node.name, node);
    }
    suspendPolling(false);
    noteVhosts(reply);
    patch(element, troubles(reply));
  }

  function miss(error) {
    if (error.status === 401) return session.end();
    suspendPolling(error.isOutage);
    if (!error.isOutage) return patch(element, alert(error.message));
    abandonReads();
    const others = [...nodes.values()].filter(({ name }) => name !== serving);
    patch(element, outage(error, heardAt, others));
  }

  async function ask() {
    if (isAsking) return;
    isAsking = true;
    const asking = api.get("status", null, AbortSignal.timeout(PATIENCE_MS));
    await asking.finally(() => (isAsking = false)).then(hear, miss);
  }

  onEachPoll(ask);
  ask();
  return element;
}
