// What a policy governs, and which value is in force where several give one.

import { h } from "../lib/dom.js";
import { visible } from "../lib/format.js";
import { session } from "../lib/session.js";
import { badge, exchangeLink, muted, policyLink, queueLink, typed } from "./blocks.js";

const SOURCES = {
  argument: "its own argument",
  operator_policy: "the operator policy",
  policy: "the policy",
};

function describe({ key, offers, winner }) {
  const value = typed(offers[winner] ?? Object.values(offers)[0]);
  const lost = Object.keys(offers).filter((source) => source !== winner);
  const over = lost.map((source) => `${typed(offers[source])} from ${SOURCES[source]}`);
  const why = winner
    ? `from ${SOURCES[winner]}${over.length ? `, over ${over.join(" and ")}` : ""}`
    : "has no effect here";
  return h("li", h("code", muted(`${key}: `), value), " ", muted(why));
}

const settingsList = (settings) => settings.length > 0 && h("ul.settings", settings.map(describe));

/** Rows of `facts` for a queue or an exchange. */
export function policyFacts({ vhost, policy_settings, ...resource }) {
  const named = (component, name = resource[component]) =>
    name && (session.may("policymaker") ? policyLink(vhost, component, name) : name);
  return [
    ["Policy", named("policy")],
    ["Operator policy", named("operator_policy")],
    ["In force", settingsList(policy_settings)],
  ];
}

/** For a table of what a policy matches. */
export function matchColumns(vhost) {
  const name = ({ kind, name }) =>
    kind === "queue" ? queueLink(vhost, name) : [exchangeLink(vhost, name), badge(kind)];
  const effect = ({ outranked_by: rival, policy_settings }) =>
    rival === null
      ? settingsList(policy_settings) || "Governed"
      : [badge("outranked", "warn"), ` by ${visible(rival)}`];
  return [
    { title: "Name", cell: name },
    { title: "Effect", cell: effect },
  ];
}

export const matchKey = ({ kind, name }) => [kind, name];
