// Asks where a message would go, and tells the answer hop by hop.

import { api, path } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { count, exchangeName, plural, visible } from "../lib/format.js";
import { isJson, parseJson } from "../lib/json.js";
import { live } from "../lib/live.js";
import { query, remember, route } from "../lib/router.js";
import { destinationLink } from "./bindings.js";
import { badge, card, code, exchangeLink, muted, pairs } from "./blocks.js";
import { field, form, input } from "./form.js";
import { nameInput } from "./names.js";
import { tableEditor } from "./table-editor.js";

const MOST_BINDINGS_A_HOP = 12;
const VIA = {
  publish: "Published to ",
  binding: "Passed on to ",
  alternate: "Fell back to the alternate ",
};

function describeBinding(vhost, binding) {
  const verdict = binding.matched ? badge("match", "good") : badge("no match");
  const rule = [code(binding.routing_key), pairs(binding.arguments)];
  return h("li", verdict, rule, " → ", destinationLink(vhost, binding));
}

/** The broker lists the bindings that matched first. */
function describeHop(vhost, { exchange, type, via, bindings, omitted, missing_alternate }) {
  const lines = bindings.slice(0, MOST_BINDINGS_A_HOP).map((each) => describeBinding(vhost, each));
  const more = bindings.length - lines.length + omitted;
  if (more) lines.push(h("li", muted(`and ${count(more)} more`)));
  if (!lines.length) lines.push(h("li", muted("No binding to try.")));
  if (missing_alternate !== null) {
    const problem = `Its alternate exchange “${visible(missing_alternate)}” does not exist.`;
    lines.push(h("li.notice.warn", problem));
  }
  return h("li", VIA[via], exchangeLink(vhost, exchange), muted(` (${type})`), h("ul", lines));
}

function verdict({ routed, queues, internal }) {
  if (routed) return h("p.notice.good", `It would reach ${plural(queues.length, "queue")}.`);
  const refusal =
    "It would be refused, as this exchange is internal. " +
    "What the broker itself passes to the exchange takes this route.";
  return h("p.notice.warn", internal ? refusal : "It would reach no queue.");
}

/** A question as the fields of an address. */
function encode({ exchange, key, headers }) {
  return { exchange, key, headers: Object.keys(headers).length ? JSON.stringify(headers) : "" };
}

function decode({ exchange, key = "", headers }) {
  const table = isJson(headers) && parseJson(headers);
  return { exchange, key, headers: table?.constructor === Object ? table : {} };
}

/** The address of the page that explains this message. */
export function explanationOf({ vhost, exchange, routing_key: key, headers }) {
  const question = encode({ exchange: exchangeName(exchange), key, headers: headers ?? {} });
  return `${route`topology`}?${new URLSearchParams({ vhost, ...question })}`;
}

/** A question in the address is answered at once. An answer follows the broker's changes. */
export function explainer(vhost, onAnswer) {
  const asked = decode(query());
  const answer = h("div", muted("See where a message would go, and why. Nothing is published."));

  function explain(question) {
    const { exchange, key, headers } = question;
    const target = path`exchanges/${vhost}/${exchange}/explain`;
    async function load() {
      try {
        return await api.consult(target, { routing_key: key, headers });
      } catch (error) {
        if (region.isConnected && !error.isOutage) onAnswer(null);
        throw error;
      }
    }
    function draw(explanation) {
      if (region.isConnected) onAnswer(explanation);
      const steps = explanation.hops.map((hop) => describeHop(vhost, hop));
      return h("div", verdict(explanation), h("ol.hops", steps));
    }
    const region = live(load, draw, { costly: true });
    answer.replaceChildren(region);
  }

  const exchange = nameInput("exchange", vhost, () => "exchanges", { value: asked.exchange });
  const key = input("key", { value: asked.key });
  const fields = [
    field("Exchange", exchange),
    field("Routing key", key),
    tableEditor("headers", "Headers", { initial: asked.headers }),
  ];
  const question = form(fields, h("button.primary", "Explain"), (values) => {
    remember(encode(values));
    explain(values);
  });
  if (asked.exchange) explain(asked);
  return card("Explain a route", h("div.explain", question, answer));
}
