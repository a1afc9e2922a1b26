import { path, scoped } from "../lib/api.js";
import { rate, rateOf } from "../lib/format.js";
import { session } from "../lib/session.js";
import { addButton, badge, exchangeLink, flags, heading } from "../parts/blocks.js";
import { askToSave } from "../parts/dialog.js";
import { checkbox, field, nameField, row, select, vhostField } from "../parts/form.js";
import { EXCHANGE_ARGUMENTS, EXCHANGE_TYPES } from "../parts/known.js";
import { list, pagedByBroker } from "../parts/list.js";
import { tableEditor } from "../parts/table-editor.js";
import { rareCountColumn, vhostColumn } from "../parts/table.js";

function declare() {
  const request = ({ vhost, name, ...settings }) => [path`exchanges/${vhost}/${name}`, settings];
  const type = select("type", EXCHANGE_TYPES);
  const editor = tableEditor("arguments", "Arguments", { known: EXCHANGE_ARGUMENTS });
  type.onchange = () => editor.include("x-delayed-type", type.value === "x-delayed-message");
  const fields = [
    nameField(),
    row(vhostField(), field("Type", type)),
    row(
      checkbox("durable", "Durable", true),
      checkbox("auto_delete", "Auto-delete"),
      checkbox("internal", "Internal"),
    ),
    editor,
  ];
  const saved = ({ name }) => `Exchange ${name} is ready.`;
  askToSave({ title: "New exchange", fields, action: "Create", request, previewed: true, saved });
}

const COLUMNS = [
  { title: "Name", sort: "name", cell: ({ vhost, name }) => exchangeLink(vhost, name) },
  vhostColumn,
  { title: "Type", sort: "type", cell: (exchange) => exchange.type },
  {
    title: "Features",
    cell: (exchange) => [flags(exchange), exchange.policy ? badge(exchange.policy, "good") : null],
  },
  rareCountColumn("Delayed", "messages_delayed"),
  { title: "In", numeric: true, cell: (exchange) => rate(rateOf(exchange, "publish_in")) },
  { title: "Out", numeric: true, cell: (exchange) => rate(rateOf(exchange, "publish_out")) },
];

export default {
  route: "exchanges",
  title: "Exchanges",
  nav: { group: "Messaging", key: "e", icon: "M2 10h16M7 10c4 0 3-6 8-6h3M7 10c4 0 3 6 8 6h3" },
  render: () => [
    heading("Exchanges", { actions: session.mayDeclare && addButton("New exchange", declare) }),
    list({
      noun: "exchanges",
      source: pagedByBroker(scoped("exchanges")),
      columns: COLUMNS,
      advice: "You see the exchanges of the virtual hosts in which you have permissions.",
    }),
  ],
};
