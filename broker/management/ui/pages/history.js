import { api, path } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { live } from "../lib/live.js";
import { query, remember } from "../lib/router.js";
import { session } from "../lib/session.js";
import { button, card, empty, heading, inVhost } from "../parts/blocks.js";
import { field, form, input, row } from "../parts/form.js";
import { nameInput } from "../parts/names.js";
import { asTime, TIME_HINT } from "../parts/rewind.js";
import { timeline } from "../parts/timeline.js";

const PAGE_SIZE = 200;
const IDS = { message_id: "Message id", correlation_id: "Correlation id", id: "The broker’s id" };

function nothing({ queues }) {
  return queues
    ? empty("No events", "Nothing that matches happened within the age that the queues keep.")
    : empty("History is off", "Give a queue x-history-age, or set a policy with history-age.");
}

function render() {
  const { vhost = session.oneVhost, ...start } = query();
  let wanted = { by: "message_id", text: "", queue: "", since: "", until: "", ...start };
  let cursors = [""];

  function turn(to) {
    cursors = to;
    return events.refresh();
  }

  function load() {
    const { by, text, queue, since, until } = wanted;
    const span = { since: asTime(since), until: asTime(until) };
    const page = { limit: PAGE_SIZE, cursor: cursors.at(-1) };
    return api.get(path`history/${vhost}`, { [by]: text, queue, ...span, ...page });
  }

  function draw(found) {
    const step = (label, to, disabled, key) =>
      button(label, () => turn(to), { kind: "quiet", key, disabled });
    const steps = [
      step("Earlier", cursors.slice(0, -1), cursors.length === 1, "["),
      step("Later", [...cursors, found.cursor], !found.cursor, "]"),
    ];
    return [
      found.events.length + found.gaps.length > 0 && timeline(vhost, found.events, found.gaps),
      found.events.length === 0 && nothing(found),
      h("footer.pager", h("span", `Page ${cursors.length}`), h("div.buttons", steps)),
    ];
  }

  function search(values) {
    wanted = values;
    remember(values);
    return turn([""]);
  }

  // A look-up reads from the disk, so it is not repeated unasked.
  const events = live(load, draw, { poll: false });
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
    heading("History", { above: inVhost(vhost) }),
    card("What happened?", form(fields, h("button.primary", "Look up"), search)),
    card("Events", events),
  ];
}

export default {
  route: "history",
  title: "History",
  nav: { group: "Messaging", key: "h", icon: "M3 10a7 7 0 1 0 2-5L3 7M3 3v4h4M10 6v4l3 2" },
  render,
};
