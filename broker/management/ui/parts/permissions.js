// Granting, changing and revoking a user's access to a virtual host.

import { api, path } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { live } from "../lib/live.js";
import { button, card, empty, muted, rowButton } from "./blocks.js";
import { askToSave, confirm, editCurrent } from "./dialog.js";
import { field, input, vhostField } from "./form.js";
import { actionsColumn, table } from "./table.js";

const RIGHTS = [
  [
    "configure",
    "Configure",
    "Declare and delete. Each is a regular expression for names; an empty one grants nothing.",
  ],
  ["write", "Write", "Publish to, and bind as the destination."],
  ["read", "Read", "Consume, browse, purge, and bind as the source."],
];

const address = ({ user, vhost }) => path`permissions/${vhost}/${user}`;

function grant(user, current) {
  const request = ({ vhost = current.vhost, ...patterns }) => [address({ user, vhost }), patterns];
  const patterns = RIGHTS.map(([right, label, hint]) =>
    field(label, input(right, { value: current?.[right] ?? ".*" }), hint),
  );
  const title = current ? `Permissions of ${user} in ${current.vhost}` : `Grant ${user} access`;
  const fields = [!current && vhostField(), patterns];
  askToSave({ title, fields, request, etag: current?.etag, saved: () => "Permissions saved." });
}

function revoke({ user, vhost }) {
  confirm({
    title: "Revoke this access?",
    subject: `${user} in ${vhost}`,
    warning: "Its connections to this virtual host are closed, and their exclusive queues deleted.",
    action: "Revoke",
    submit: () => api.delete(address({ user, vhost })).then(() => "Access revoked."),
  });
}

const COLUMNS = [
  { title: "Virtual host", cell: ({ vhost }) => vhost },
  ...RIGHTS.map(([right, title]) => ({
    title,
    cell: (entry) => (entry[right] ? h("code", entry[right]) : muted("nothing")),
  })),
  actionsColumn((entry) => [
    rowButton("Edit", () => editCurrent(address(entry), (current) => grant(entry.user, current))),
    rowButton("Revoke", () => revoke(entry)),
  ]),
];

export function permissions(user) {
  const draw = (entries) =>
    entries.length
      ? table(COLUMNS, entries)
      : empty("No access yet", "A user needs permissions in a virtual host to connect to it.");
  const rows = live(() => api.get(path`users/${user}/permissions`), draw);
  return card(
    "Permissions",
    rows,
    button("Grant access", () => grant(user)),
  );
}
