import { path, scoped } from "../lib/api.js";
import { duration, rate, rateOf } from "../lib/format.js";
import { session } from "../lib/session.js";
import { addButton, badge, flags, heading, queueLink } from "../parts/blocks.js";
import { deadLetterBadge, markingDeadLetters } from "../parts/dead-letters.js";
import { askToSave } from "../parts/dialog.js";
import { checkbox, field, nameField, row, select, vhostField } from "../parts/form.js";
import { QUEUE_ARGUMENTS, QUEUE_TYPES } from "../parts/known.js";
import { list, pagedByBroker } from "../parts/list.js";
import { tableEditor } from "../parts/table-editor.js";
import { countColumn, rareCountColumn, vhostColumn } from "../parts/table.js";

const BY_VHOST = "default";

function declare() {
  function request({ vhost, name, type, ...settings }) {
    if (type !== BY_VHOST) settings.arguments["x-queue-type"] = type;
    return [path`queues/${vhost}/${name}`, settings];
  }
  const fields = [
    nameField(),
    row(vhostField(), field("Type", select("type", [BY_VHOST, ...QUEUE_TYPES]))),
    row(
      checkbox("durable", "Durable", true),
      checkbox("auto_delete", "Delete after its last consumer"),
    ),
    tableEditor("arguments", "Arguments", { known: QUEUE_ARGUMENTS }),
  ];
  const saved = ({ name }) => `Queue ${name} is ready.`;
  askToSave({ title: "New queue", fields, action: "Create", request, previewed: true, saved });
}

const COLUMNS = [
  { title: "Name", sort: "name", cell: ({ vhost, name }) => queueLink(vhost, name) },
  vhostColumn,
  countColumn("Ready", "messages_ready"),
  countColumn("Unacked", "messages_unacknowledged"),
  rareCountColumn("Retrying", "messages_retrying"),
  rareCountColumn("Dead letters waiting", "messages_dlx"),
  rareCountColumn("De-duplicated", "messages_deduplicated"),
  {
    title: "Oldest",
    numeric: true,
    sort: "oldest_message_age_ms",
    cell: (queue) => duration(queue.oldest_message_age_ms),
  },
  countColumn("Consumers", "consumers"),
  { title: "In", numeric: true, cell: (queue) => rate(rateOf(queue, "publish")) },
  { title: "Out", numeric: true, cell: (queue) => rate(rateOf(queue, "deliver_get")) },
  { title: "Type", cell: (queue) => queue.type },
  {
    title: "Features",
    cell: (queue) => [
      flags(queue),
      queue.policy ? badge(queue.policy, "good") : null,
      deadLetterBadge(queue),
    ],
  },
];

export default {
  route: "queues",
  title: "Queues",
  nav: { group: "Messaging", key: "q", icon: "M2 6h16v8H2zM10 6v8M14 6v8" },
  render: () => [
    heading("Queues", { actions: session.mayDeclare && addButton("New queue", declare) }),
    list({
      noun: "queues",
      source: markingDeadLetters(pagedByBroker(scoped("queues"))),
      columns: COLUMNS,
      advice: "Clients usually declare their own. To make one here, choose New queue or press n.",
    }),
  ],
};
