import { api, loadVhosts, path } from "../lib/api.js";
import { h } from "../lib/dom.js";
import {
  addButton,
  badge,
  button,
  heading,
  legible,
  muted,
  pairs,
  rowButton,
} from "../parts/blocks.js";
import { ask, askToSave, confirmLoss, editCurrent } from "../parts/dialog.js";
import { field, input, nameField, row, select } from "../parts/form.js";
import { QUEUE_TYPES } from "../parts/known.js";
import { list, pagedHere } from "../parts/list.js";
import { actionsColumn, countColumn } from "../parts/table.js";

const LIMITS = { "max-connections": "Most connections", "max-queues": "Most queues" };

async function load() {
  const [vhosts, limits] = await Promise.all([api.get("vhosts"), api.get("vhost-limits")]);
  const byVhost = new Map(limits.map(({ vhost, value }) => [vhost, value]));
  return vhosts.map((vhost) => ({ ...vhost, limits: byVhost.get(vhost.name) }));
}

function edit(current = {}) {
  const request = ({ name = current.name, description, default_queue_type }) => [
    path`vhosts/${name}`,
    { description, default_queue_type },
  ];
  async function saved({ name = current.name, ...values }) {
    for (const limit of Object.keys(LIMITS)) {
      const [target, value] = [path`vhost-limits/${name}/${limit}`, values[limit]];
      if (value === String(current.limits?.[limit] ?? "")) continue;
      await (value ? api.put(target, { value: Number(value) }) : api.delete(target));
    }
    await loadVhosts();
    return `Virtual host ${name} saved.`;
  }
  const limitField = ([limit, label]) =>
    field(
      label,
      input(limit, {
        type: "number",
        min: -1,
        placeholder: "No limit",
        value: current.limits?.[limit],
      }),
    );
  const fields = [
    !current.name && nameField(),
    field("Description", input("description", { value: current.description })),
    field(
      "Default queue type",
      select("default_queue_type", QUEUE_TYPES, current.default_queue_type),
    ),
    row(Object.entries(LIMITS).map(limitField)),
  ];
  const title = current.name ? `Edit ${current.name}` : "New virtual host";
  askToSave({ title, fields, request, etag: current.etag, saved });
}

/** The limits are read second, so that a change between the two reads fails the save. */
function editWithLimits({ name }) {
  editCurrent(path`vhosts/${name}`, async (current) => {
    const [limits] = await api.get(path`vhost-limits/${name}`);
    edit({ ...current, limits: limits?.value });
  });
}

function protect({ name, protected_from_deletion: isProtected }) {
  const target = path`vhosts/${name}/deletion/protection`;
  const effect = isProtected
    ? "Any administrator will be able to delete it, with all that is in it."
    : "Nobody can delete it until it is unprotected. Its queues can still be purged and deleted.";
  const action = isProtected ? "Unprotect" : "Protect";
  ask({
    title: `${action} ${name}?`,
    fields: h("p", effect),
    action,
    async submit() {
      await (isProtected ? api.delete(target) : api.post(target));
      return `Virtual host ${name} is ${isProtected ? "no longer " : ""}protected.`;
    },
  });
}

function remove({ name }) {
  confirmLoss({
    title: "Delete this virtual host?",
    subject: name,
    target: path`vhosts/${name}`,
    action: "Delete",
    async done() {
      await loadVhosts();
      return "Virtual host deleted.";
    },
  });
}

const COLUMNS = [
  {
    title: "Name",
    cell: ({ name, description, shard, moving_to, protected_from_deletion: isProtected }) => [
      legible(name),
      shard > 0 && badge(`shard ${shard}`),
      moving_to !== null && badge(`moving to shard ${moving_to}`, "warn"),
      isProtected && badge("protected", "good"),
      description && h("small", description),
    ],
  },
  { title: "Limits", cell: ({ limits }) => pairs(limits) ?? muted("none") },
  { ...countColumn("Ready", "messages_ready"), sort: null },
  { ...countColumn("Unacked", "messages_unacknowledged"), sort: null },
  actionsColumn((vhost) => [
    rowButton("Edit", () => editWithLimits(vhost)),
    rowButton(vhost.protected_from_deletion ? "Unprotect" : "Protect", () => protect(vhost)),
    button("Delete", () => remove(vhost), {
      kind: "quiet",
      disabled: vhost.protected_from_deletion,
    }),
  ]),
];

export default {
  route: "vhosts",
  title: "Virtual hosts",
  needs: "administrator",
  nav: { group: "Administration", key: "v", icon: "M10 3l8 4-8 4-8-4zM2 12.5l8 4 8-4" },
  render: () => [
    heading("Virtual hosts", { actions: addButton("New virtual host", () => edit()) }),
    list({
      noun: "virtual hosts",
      source: pagedHere(load),
      columns: COLUMNS,
      advice: "Queues and exchanges live in a virtual host, so clients need at least one.",
    }),
  ],
};
