import { api } from "../lib/api.js";
import { live } from "../lib/live.js";
import { session } from "../lib/session.js";
import { button, card, code, facts, heading, inVhost, link, pairs } from "../parts/blocks.js";
import { matchColumns, matchKey } from "../parts/governing.js";
import { list, pagedByBroker } from "../parts/list.js";
import { deletePolicy, editPolicy, OPERATOR, PLAIN, policyPath } from "../parts/policy-form.js";

function settings(policy) {
  const rows = [
    ["Pattern", code(policy.pattern)],
    ["Applies to", policy["apply-to"]],
    ["Priority", policy.priority],
    ["Definition", pairs(policy.definition)],
  ];
  return card("Settings", facts(rows));
}

function render({ vhost, component, name }) {
  const kind = component === OPERATOR.component ? OPERATOR : PLAIN;
  const policy = { kind, vhost, name };
  const actions = session.may(kind.needs) && [
    button("Edit", () => editPolicy(policy)),
    button("Delete", () => deletePolicy(policy, "#/policies"), { kind: "danger" }),
  ];
  const above = [link("#/policies", "Policies"), kind === OPERATOR && " · Operator policy"];
  return [
    heading(name, { above: [above, " · ", inVhost(vhost)], actions }),
    live(() => api.get(policyPath(policy)), settings),
    list({
      noun: "matches",
      source: pagedByBroker(`${policyPath(policy)}/matches`),
      columns: matchColumns(vhost),
      key: matchKey,
      advice: "The policy applies as soon as one with a matching name is declared.",
    }),
  ];
}

export default {
  route: "policies/:vhost/:component/:name",
  title: "Policy",
  needs: "policymaker",
  render,
};
