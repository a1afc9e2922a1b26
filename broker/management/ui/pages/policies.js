import { api, scoped } from "../lib/api.js";
import { session } from "../lib/session.js";
import {
  addButton,
  badge,
  button,
  code,
  heading,
  pairs,
  policyLink,
  rowButton,
} from "../parts/blocks.js";
import { list, pagedHere } from "../parts/list.js";
import { addPolicy, deletePolicy, editPolicy, OPERATOR, PLAIN } from "../parts/policy-form.js";
import { actionsColumn, vhostColumn } from "../parts/table.js";

async function load() {
  const ofKind = async (kind) =>
    (await api.get(scoped(kind.collection))).map((policy) => ({ ...policy, kind }));
  return (await Promise.all([PLAIN, OPERATOR].map(ofKind))).flat();
}

const COLUMNS = [
  {
    title: "Name",
    cell: ({ vhost, name, kind }) => [
      policyLink(vhost, kind.component, name),
      kind === OPERATOR && badge("operator", "warn"),
    ],
  },
  vhostColumn,
  { title: "Pattern", cell: ({ pattern }) => code(pattern) },
  { title: "Applies to", cell: (policy) => policy["apply-to"] },
  { title: "Definition", cell: ({ definition }) => pairs(definition) },
  { title: "Priority", numeric: true, cell: ({ priority }) => priority },
  actionsColumn(
    (policy) =>
      session.may(policy.kind.needs) && [
        rowButton("Edit", () => editPolicy(policy)),
        rowButton("Delete", () => deletePolicy(policy)),
      ],
  ),
];

export default {
  route: "policies",
  title: "Policies",
  needs: "policymaker",
  nav: { group: "Administration", key: "p", icon: "M3 6h14M3 14h14M7 3v6M13 11v6" },
  render: () => [
    heading("Policies", {
      actions: [
        session.may(OPERATOR.needs) && button("New operator policy", () => addPolicy(OPERATOR)),
        addButton("New policy", () => addPolicy(PLAIN)),
      ],
    }),
    list({
      noun: "policies",
      source: pagedHere(load),
      columns: COLUMNS,
      key: ({ kind, vhost, name }) => [kind.noun, vhost, name],
      advice:
        "A policy sets limits, dead-lettering or retries on every queue whose name matches, with no change to clients.",
    }),
  ],
};
