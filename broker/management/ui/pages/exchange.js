import { api, path } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { count } from "../lib/format.js";
import { live } from "../lib/live.js";
import { go } from "../lib/router.js";
import { exchangeBindings } from "../parts/bindings.js";
import {
  badge,
  button,
  card,
  columns,
  empty,
  facts,
  flags,
  heading,
  inVhost,
  link,
  pairs,
} from "../parts/blocks.js";
import { chartQuery, rateChart } from "../parts/chart.js";
import { confirmLoss } from "../parts/dialog.js";
import { policyFacts } from "../parts/governing.js";
import { publishButton } from "../parts/publish.js";
import { meeting, rightsTo } from "../parts/rights.js";

function settings(exchange) {
  return facts([
    ["Type", [badge(exchange.type), flags(exchange)]],
    ["Delayed messages", "messages_delayed" in exchange && count(exchange.messages_delayed)],
    ["History", "messages_in_history" in exchange && count(exchange.messages_in_history)],
    ["Arguments", pairs(exchange.arguments)],
    ...policyFacts(exchange),
  ]);
}

function render({ vhost, name }) {
  const target = path`exchanges/${vhost}/${name}`;
  const rates = (exchange) => rateChart(exchange, { In: "publish_in", Out: "publish_out" });

  const remove = () =>
    confirmLoss({
      title: "Delete this exchange?",
      subject: name,
      vhost,
      target,
      note: "Publishing to it will fail.",
      action: "Delete",
      done() {
        go("#/exchanges");
        return "Exchange deleted.";
      },
    });

  const actions = [
    publishButton(vhost, name),
    h(
      "a.button",
      { href: `#/topology?${new URLSearchParams({ vhost, exchange: name })}` },
      "Explain a route",
    ),
    !name.startsWith("amq.") && button("Delete", remove, { kind: "danger", needs: "configure" }),
  ];
  return [
    heading(name, {
      above: [link("#/exchanges", "Exchanges"), " · ", inVhost(vhost)],
      actions,
    }),
    rightsTo(vhost, name),
    live(
      () => api.get(target, chartQuery()),
      (exchange) => [
        columns(rates(exchange), card("Settings", settings(exchange))),
        meeting({ entry: !exchange.internal }),
      ],
    ),
    name === "amq.default"
      ? card(
          "Bindings",
          empty(
            "Bound to every queue",
            "The default exchange routes to the queue that the routing key names.",
          ),
        )
      : exchangeBindings(vhost, name),
  ];
}

export default { route: "exchanges/:vhost/:name", title: "Exchange", render };
