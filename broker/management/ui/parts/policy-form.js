// Setting, editing and deleting policies and operator policies.

import { api, path } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { count } from "../lib/format.js";
import { live } from "../lib/live.js";
import { go } from "../lib/router.js";
import { muted } from "./blocks.js";
import { askToSave, confirm, editCurrent } from "./dialog.js";
import { afterTyping, field, input, nameField, row, select, valuesOf, vhostField } from "./form.js";
import { matchColumns, matchKey } from "./governing.js";
import { OPERATOR_POLICY_KEYS, POLICY_KEYS } from "./known.js";
import { tableEditor } from "./table-editor.js";
import { table } from "./table.js";

const MOST_PREVIEWED = 8;
const QUEUES = ["queues", "classic_queues", "quorum_queues", "streams"];

export const PLAIN = {
  noun: "policy",
  component: "policy",
  collection: "policies",
  needs: "policymaker",
  known: POLICY_KEYS,
  targets: ["all", "exchanges", ...QUEUES],
};
export const OPERATOR = {
  noun: "operator policy",
  component: "operator_policy",
  collection: "operator-policies",
  needs: "administrator",
  known: OPERATOR_POLICY_KEYS,
  targets: QUEUES,
};

export const policyPath = ({ kind, vhost, name }) => path`${kind.collection}/${vhost}/${name}`;

/** What the policy would match as `draft()` stands. A draft that is at fault says why. */
function preview(draft) {
  async function load() {
    let vhost, target, body;
    try {
      ({ vhost, target, body } = draft());
    } catch (error) {
      return { problem: error.message };
    }
    if (!body.pattern) return { problem: "Give a pattern to see what it matches." };
    const page = `page=1&page_size=${MOST_PREVIEWED}`;
    return { vhost, ...(await api.consult(`${target}/matches?${page}`, body)) };
  }
  function draw({ problem, vhost, items, total_count: total }) {
    if (!total) return muted(problem ?? "It matches nothing yet.");
    const rest = total - items.length;
    const shown = table(matchColumns(vhost), items, { key: matchKey });
    // To follow a link would discard the draft.
    for (const link of shown.querySelectorAll("a")) link.removeAttribute("href");
    return [shown, rest > 0 && muted(`and ${count(rest)} more`)];
  }
  return live(load, draw, { poll: false });
}

function edit({ kind, ...current }) {
  const request = ({ vhost = current.vhost, name = current.name, priority, ...policy }) => [
    policyPath({ kind, vhost, name }),
    { ...policy, priority: Number(priority) },
  ];
  const pattern = input("pattern", {
    required: true,
    value: current.pattern,
    placeholder: "^orders\\.",
  });
  const matches = h("fieldset.matches", h("legend", "What it matches"));
  const fields = [
    !current.name && row(nameField(), vhostField()),
    field(
      "Pattern",
      pattern,
      "A regular expression for names. Of the policies that match, the highest priority applies.",
    ),
    row(
      field("Applies to", select("apply-to", kind.targets, current["apply-to"])),
      field("Priority", input("priority", { type: "number", value: current.priority ?? 0 })),
    ),
    tableEditor("definition", "Definition", { known: kind.known, initial: current.definition }),
    matches,
    h(
      "p.muted",
      "It applies at once. A TTL, an expiry or a length limit can discard messages that are already queued.",
    ),
  ];
  askToSave({
    title: current.name ? `Edit ${current.name}` : `New ${kind.noun}`,
    fields,
    request,
    etag: current.etag,
    previewed: true,
    saved: ({ name = current.name }) => `Policy ${name} is in force.`,
  });

  const region = preview(() => {
    const { vhost = current.vhost, name = current.name, ...values } = valuesOf(pattern.form);
    const [target, body] = request({ ...values, vhost, name: name || "(unnamed)" });
    return { vhost, target, body };
  });
  matches.append(region);
  afterTyping(pattern.form, region.refresh);
}

export const addPolicy = (kind) => edit({ kind });

export function editPolicy(policy) {
  editCurrent(policyPath(policy), (current) => edit({ ...current, kind: policy.kind }));
}

/** `next` is the address to go to afterwards, if any. */
export function deletePolicy(policy, next) {
  const target = policyPath(policy);
  confirm({
    title: `Delete this ${policy.kind.noun}?`,
    subject: policy.name,
    vhost: policy.vhost,
    warning: "What it matches falls back to the next policy, or to its own arguments.",
    action: "Delete",
    warn: async () => (await api.get(`${target}/preview`)).warnings,
    async submit() {
      await api.delete(target);
      if (next) go(next);
      return "Policy deleted.";
    },
  });
}
