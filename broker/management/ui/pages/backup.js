import { api } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { saveFrom } from "../lib/files.js";
import { bytes, time } from "../lib/format.js";
import { live } from "../lib/live.js";
import { card, columns, empty, heading, stateBadge } from "../parts/blocks.js";
import { toast } from "../parts/dialog.js";
import { form } from "../parts/form.js";
import { table } from "../parts/table.js";

/** The browser saves it as it comes, so it may be far larger than memory. */
async function download() {
  const { ticket } = await api.post("backup/tickets", {});
  saveFrom(`api/backup/tickets/${ticket}`);
  toast("The backup has been requested. Your browser shows the download.");
}

const COLUMNS = [
  { title: "Started", cell: ({ started }) => time(started) },
  { title: "User", cell: ({ user }) => user },
  { title: "Kind", cell: ({ incremental }) => (incremental ? "incremental" : "full") },
  { title: "State", cell: ({ state, error }) => [stateBadge(state), error && h("small", error)] },
  { title: "Progress", cell: ({ progress }) => h("progress", { value: progress }) },
  { title: "Sent", numeric: true, cell: (backup) => bytes(backup.sent_bytes) },
];

const draw = (backups) =>
  backups.length
    ? table(COLUMNS, backups, { key: ({ started, user }) => [started, user] })
    : empty("No backups since this broker started");

const command = (text) => h("p", h("code", text));

export default {
  route: "backup",
  title: "Backup",
  needs: "administrator",
  nav: { group: "Administration", key: "b", icon: "M10 2v10M6 8l4 4 4-4M3 13v4h14v-4" },
  render: () => [
    heading("Backup", { above: "Of the whole broker" }),
    columns(
      card(
        "Take one",
        form(
          [
            h("p", "One file with all that a restart would keep. Clients carry on meanwhile."),
            h("p", "It holds messages, password hashes and links’ passwords. Keep it private."),
          ],
          h("button.primary", "Download"),
          download,
        ),
      ),
      card(
        "Restore one",
        h("form", [
          h("p", "Check the file once it is saved:"),
          command("leveret data verify FILE"),
          h("p", "To restore it, fill an empty folder, and start a broker on that:"),
          command("leveret data restore FILE --data-dir DIR"),
        ]),
      ),
    ),
    card(
      "Recent backups",
      live(() => api.get("backups"), draw),
    ),
  ],
};
