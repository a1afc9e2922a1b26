// The shovels and upstreams that a restore has paused.

import { api, path, scoped } from "../lib/api.js";
import { plural } from "../lib/format.js";
import { live } from "../lib/live.js";
import { button, card, rowButton } from "./blocks.js";
import { confirm } from "./dialog.js";
import { actionsColumn, table, vhostColumn } from "./table.js";

const WARNING =
  "This broker is a restored copy. If the original still runs, the two will share out its sources’ messages.";

function resume(subject, target, vhost) {
  const submit = () => api.delete(target).then(() => "Resumed.");
  confirm({ title: "Resume?", subject, vhost, warning: WARNING, action: "Resume", submit });
}

const COLUMNS = [
  { title: "Name", cell: ({ name }) => name },
  { title: "Kind", cell: ({ component }) => (component === "shovel" ? "shovel" : "upstream") },
  vhostColumn,
  actionsColumn(({ vhost, component, name }) =>
    rowButton("Resume", () =>
      resume(name, path`paused-links/${vhost}/${component}/${name}`, vhost),
    ),
  ),
];

export function pausedLinks() {
  const all = scoped("paused-links");
  const draw = (links) =>
    links.length > 0 &&
    card(
      "Paused since a restore",
      table(COLUMNS, links, { key: Object.values }),
      button("Resume all", () => resume(plural(links.length, "link"), all)),
    );
  return live(() => api.get(all), draw);
}
