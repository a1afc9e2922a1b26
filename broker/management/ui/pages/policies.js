import { api, path, scoped } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { session } from "../lib/session.js";
import { addButton, badge, button, heading, pairs, rowButton } from "../parts/blocks.js";
import { askToSave, confirm, editCurrent } from "../parts/dialog.js";
import { field, input, nameField, row, select, vhostField } from "../parts/form.js";
import { OPERATOR_POLICY_KEYS, POLICY_KEYS } from "../parts/known.js";
import { list, pagedHere } from "../parts/list.js";
import { tableEditor } from "../parts/table-editor.js";
import { actionsColumn, vhostColumn } from "../parts/table.js";

const QUEUES = ["queues", "classic_queues", "quorum_queues", "streams"];
const PLAIN = {
  noun: "policy",
  collection: "policies",
  needs: "policymaker",
  known: POLICY_KEYS,
  targets: ["all", "exchanges", ...QUEUES],
};
const OPERATOR = {
  noun: "operator policy",
  collection: "operator-policies",
  needs: "administrator",
  known: OPERATOR_POLICY_KEYS,
  targets: QUEUES,
};

async function load() {
  const ofKind = async (kind) =>
    (await api.get(scoped(kind.collection))).map((policy) => ({ ...policy, kind }));
  return (await Promise.all([PLAIN, OPERATOR].map(ofKind))).flat();
}

const address = ({ kind, vhost, name }) => path`${kind.collection}/${vhost}/${name}`;

function edit({ kind, ...current }) {
  const request = ({ vhost = current.vhost, name = current.name, priority, ...policy }) => [
    address({ kind, vhost, name }),
    { ...policy, priority: Number(priority) },
  ];
  const pattern = input("pattern", {
    required: true,
    value: current.pattern,
    placeholder: "^orders\\.",
  });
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
}

function remove({ kind, vhost, name }) {
  const target = address({ kind, vhost, name });
  confirm({
    title: `Delete this ${kind.noun}?`,
    subject: name,
    vhost,
    warning: "What it matches falls back to the next policy, or to its own arguments.",
    action: "Delete",
    warn: async () => (await api.get(`${target}/preview`)).warnings,
    submit: () => api.delete(target).then(() => "Policy deleted."),
  });
}

const COLUMNS = [
  {
    title: "Name",
    cell: ({ name, kind }) => [name, kind === OPERATOR && badge("operator", "warn")],
  },
  vhostColumn,
  { title: "Pattern", cell: ({ pattern }) => h("code", pattern) },
  { title: "Applies to", cell: (policy) => policy["apply-to"] },
  { title: "Definition", cell: ({ definition }) => pairs(definition) },
  { title: "Priority", numeric: true, cell: ({ priority }) => priority },
  actionsColumn(
    (policy) =>
      session.may(policy.kind.needs) && [
        rowButton("Edit", () =>
          editCurrent(address(policy), (current) => edit({ ...current, kind: policy.kind })),
        ),
        rowButton("Delete", () => remove(policy)),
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
        session.may(OPERATOR.needs) &&
          button("New operator policy", () => edit({ kind: OPERATOR })),
        addButton("New policy", () => edit({ kind: PLAIN })),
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
