import { api, path } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { query, remember } from "../lib/router.js";
import { conditions, TIME_HINT } from "../lib/times.js";
import { card, empty, ofOneVhost } from "../parts/blocks.js";
import { field, form, input, row } from "../parts/form.js";
import { pagedByCursor } from "../parts/list.js";
import { nameInput } from "../parts/names.js";
import { timeline } from "../parts/timeline.js";

const PAGE_SIZE = 200;
const IDS = { message_id: "Message id", correlation_id: "Correlation id", id: "The broker’s id" };

function nothing({ queues, cursor }) {
  if (cursor) return empty("No events so far", "Choose Later to look further.");
  return queues
    ? empty("No events", "Nothing that matches happened within the age that the queues keep.")
    : empty("History is off", "Give a queue x-history-age, or set a policy with history-age.");
}

function lookUp(vhost) {
  let wanted = { by: "message_id", ...query() };

  function load(cursor) {
    const { by, text, queue, since, until } = wanted;
    const asked = conditions({ [by]: text, queue, since, until, cursor, limit: PAGE_SIZE });
    return api.get(path`history/${vhost}`, asked);
  }

  const draw = (found) => [
    found.events.length + found.gaps.length > 0 && timeline(vhost, found.events, found.gaps),
    found.events.length === 0 && nothing(found),
  ];

  function search(values) {
    wanted = values;
    remember(values);
    return events.restart();
  }

  const events = pagedByCursor(load, draw, ["Earliest", "Earlier", "Later"]);
  const option = ([value, label]) => h("option", { value, selected: value === wanted.by }, label);
  const given = (name, placeholder) => ({ value: wanted[name], placeholder, required: false });
  const fields = row(
    field("Find by", h("select", { name: "by" }, Object.entries(IDS).map(option))),
    field("Id", input("text", given("text", "Any"))),
    field(
      "Queue",
      nameInput("queue", vhost, () => "queues", given("queue", "Any")),
    ),
    field("Since", input("since", { ...given("since", "The start"), title: TIME_HINT })),
    field("Until", input("until", { ...given("until", "Now"), title: TIME_HINT })),
  );
  return [
    card("What happened?", form(fields, h("button.primary", "Look up"), search)),
    card("Events", events),
  ];
}

export default {
  route: "history",
  title: "History",
  nav: { group: "Messaging", key: "h", icon: "M3 10a7 7 0 1 0 2-5L3 7M3 3v4h4M10 6v4l3 2" },
  render: ofOneVhost("History", lookUp),
};
