// The bindings of a queue or an exchange.

import { api, path } from "../lib/api.js";
import { visible } from "../lib/format.js";
import {
  badge,
  button,
  card,
  code,
  empty,
  exchangeLink,
  pairs,
  queueLink,
} from "./blocks.js";
import { ask, confirmLoss } from "./dialog.js";
import { field, input, row, select } from "./form.js";
import { BINDING_ARGUMENTS } from "./known.js";
import { paged } from "./list.js";
import { nameInput } from "./names.js";
import { tableEditor } from "./table-editor.js";
import { actionsColumn, table } from "./table.js";

const PAGE_SIZE = 20;

function between({ vhost, source, destination_type, destination }) {
  return path`bindings/${vhost}/e/${source}/${destination_type[0]}/${destination}`;
}

export function destinationLink(vhost, { destination_type, destination }) {
  return destination_type === "queue"
    ? queueLink(vhost, destination)
    : [exchangeLink(vhost, destination), badge("exchange")];
}

function bind(fixed, ends) {
  const hint =
    "For a topic, * stands for one word and # for any number. For a consistent hash, give a weight.";
  async function submit(values) {
    await api.post(between({ ...fixed, ...values }), {
      routing_key: values.key,
      arguments: values.arguments,
    });
    return "Binding added.";
  }
  const fields = [
    ends,
    field("Routing key", input("key"), hint),
    tableEditor("arguments", "Arguments", { known: BINDING_ARGUMENTS }),
  ];
  ask({ title: "Add a binding", fields, action: "Bind", submit });
}

function unbind(binding) {
  confirmLoss({
    title: "Remove this binding?",
    subject: [visible(binding.source), " → ", visible(binding.destination)],
    vhost: binding.vhost,
    target: between(binding) + path`/${binding.properties_key}`,
    note: `Messages will no longer be routed this way by the key “${binding.routing_key}”.`,
    action: "Unbind",
    done: () => "Binding removed.",
  });
}

const COLUMNS = [
  { title: "From", cell: ({ vhost, source }) => exchangeLink(vhost, source) },
  {
    title: "Routing key",
    cell: (binding) => [code(binding.routing_key), pairs(binding.arguments)],
  },
  { title: "To", cell: (binding) => destinationLink(binding.vhost, binding) },
];

/** Binding takes read on the source, and write on the destination. `exchange` is the page's own. */
function bindingsCard(load, advice, add, exchange) {
  const needs = (source) => (source === exchange ? "read" : "write");
  const remove = (binding) =>
    button("Unbind", () => unbind(binding), { kind: "quiet", needs: needs(binding.source) });
  const columns = [...COLUMNS, actionsColumn(remove)];
  const key = (binding) => [between(binding), binding.properties_key];
  const draw = (shown) =>
    shown.length ? table(columns, shown, { key }) : empty("No bindings", advice);
  const rows = paged(load, PAGE_SIZE, draw, { costly: true });
  return card("Bindings", rows, button("Add binding", add, { needs: exchange ? "read" : "write" }));
}

export function queueBindings(vhost, name) {
  const load = async () =>
    (await api.get(path`queues/${vhost}/${name}/bindings`)).filter(({ source }) => source);
  const ends = () =>
    field(
      "From exchange",
      nameInput("source", vhost, () => "exchanges"),
    );
  const add = () => bind({ vhost, destination_type: "queue", destination: name }, ends());
  return bindingsCard(load, "Only the default exchange reaches this queue, by its name.", add);
}

export function exchangeBindings(vhost, name) {
  const side = (end) => api.get(path`exchanges/${vhost}/${name}/bindings/${end}`);
  async function load() {
    const [incoming, outgoing] = await Promise.all([side("destination"), side("source")]);
    return [...incoming.filter(({ source }) => source !== name), ...outgoing];
  }
  function add() {
    const kind = select("destination_type", ["queue", "exchange"]);
    const destination = nameInput("destination", vhost, () => `${kind.value}s`, {
      autofocus: true,
    });
    bind({ vhost, source: name }, row(field("To a", kind), field("Named", destination)));
  }
  const advice = "Until it has one, this exchange has nowhere to send messages.";
  return bindingsCard(load, advice, add, name);
}
