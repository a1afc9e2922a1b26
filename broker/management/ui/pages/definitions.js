import { api, loadVhosts, scoped, send } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { saveBlob } from "../lib/files.js";
import { count } from "../lib/format.js";
import { parseExactly } from "../lib/json.js";
import { session } from "../lib/session.js";
import { button, card, columns, heading, legible, muted } from "../parts/blocks.js";
import { ask, openDialog } from "../parts/dialog.js";
import { checkbox, field, form, input } from "../parts/form.js";

const MOST_LISTED = 200;
const FEW = 10;
const LOSS = "What waits for it upstream is deleted, unless a link that starts takes its place.";

async function download({ withoutSecrets }) {
  const text = await send("GET", `${scoped("definitions")}?secrets=${!withoutSecrets}`);
  saveBlob(new Blob([text], { type: "application/json" }), "definitions.json");
}

/** The file's JSON, with each number kept as it is written. */
async function read(file) {
  try {
    const text = new TextDecoder("utf-8", { fatal: true }).decode(await file.arrayBuffer());
    return parseExactly(text);
  } catch (error) {
    throw new Error(`${file.name} is not JSON in UTF-8: ${error.message}`);
  }
}

const summary = ({ added, changed, skipped, unchanged }) =>
  `${count(added.length)} added, ${count(changed.length)} changed, ` +
  `${count(skipped.length)} skipped, ${count(unchanged)} unchanged`;

function tally(entries) {
  const plural = (kind) => kind.replace(/y$/, "ie").replace(/s?$/, "s");
  const kinds = [...Map.groupBy(entries, ({ kind }) => kind)];
  return kinds.map(([kind, each]) => `${plural(kind)}: ${count(each.length)}`).join(" · ");
}

function listOf(title, entries, detail, open = true) {
  const line = (entry) =>
    h(
      "li",
      `${entry.kind} `,
      h("strong", legible(entry.name)),
      entry.vhost !== null && muted(` in ${entry.vhost}`),
      detail && h("div", muted(detail(entry))),
    );
  const more = entries.length - MOST_LISTED;
  return (
    entries.length > 0 &&
    h(
      "details",
      { open, "aria-label": title },
      h("summary", h("strong", title), " ", muted(tally(entries))),
      h("ul", entries.slice(0, MOST_LISTED).map(line), more > 0 && h("li", `${count(more)} more`)),
    )
  );
}

function route(link) {
  const rights = link.defined_by ? `user ${link.defined_by}` : "the definitions file";
  return `From ${link.from} to ${link.to}, with the rights of ${rights}`;
}

const skips = (title, { skipped }) => listOf(title, skipped, ({ reason }) => reason);

function previewOf(preview) {
  const links = (wanted) => preview.links.filter(({ action }) => action === wanted);
  return [
    listOf("Links that start", links("start"), route),
    listOf("Links that restart", links("restart"), route),
    listOf("Links that stop", links("stop"), (link) => `${route(link)}. ${LOSS}`),
    listOf("Changes", preview.changed, ({ fields }) => fields.join(", ")),
    skips("Skips", preview),
    listOf("Adds", preview.added, null, preview.added.length <= FEW),
  ];
}

/** `suffix` is the virtual host's part of a path, fixed when the page is drawn. */
async function upload(file, scope, suffix) {
  const definitions = await read(file);
  const preview = await api.consult(`definitions-preview${suffix}`, definitions);
  const isHarmless = !preview.changed.length && !preview.links.length;
  ask({
    title: `Import into ${scope}?`,
    fields: [
      h("p.subject", file.name, h("small", `Would give ${summary(preview)}`)),
      previewOf(preview),
    ],
    action: "Import",
    kind: isHarmless ? "primary" : "destroy",
    async submit() {
      const result = await api.post(`definitions${suffix}`, definitions);
      // The import is done, even if it has changed the password that this request carries.
      await loadVhosts().catch(() => {});
      if (result.skipped.length) {
        const close = button("Close", () => dialog.close());
        const dialog = openDialog(
          "Not everything was imported",
          form([h("p", `${summary(result)}.`), skips("Skipped", result)], close, () => {}),
        );
      }
      return `Definitions: ${summary(result)}.`;
    },
  });
}

function render() {
  const isWhole = session.vhost === null;
  const scope = isWhole ? "the whole broker" : `virtual host ${session.vhost}`;
  const contents = isWhole
    ? "It holds users, virtual hosts, permissions, policies, links, queues, exchanges and bindings, but no messages."
    : "It holds policies, links, queues, exchanges and bindings, but no messages.";
  const secrets = `${isWhole ? "users’ password hashes and " : ""}links’ passwords`;
  const picker = input(null, { type: "file", accept: ".json,application/json", required: true });
  const hint = "From Leveret or RabbitMQ. You see what it would add and change before it runs.";
  const suffix = scoped("");
  return [
    heading("Definitions", { above: `Of ${scope}` }),
    columns(
      card(
        "Export",
        form(
          [
            h("p", `One JSON file, in RabbitMQ’s format. ${contents}`),
            h("p", `Keep it safe: it has ${secrets}, unless you leave them out.`),
            checkbox("withoutSecrets", "Leave out secrets"),
          ],
          h("button.primary", "Download"),
          download,
        ),
      ),
      card(
        "Import",
        form(field("Definitions file", picker, hint), h("button", "Import"), () =>
          upload(picker.files[0], scope, suffix),
        ),
      ),
    ),
  ];
}

export default {
  route: "definitions",
  title: "Definitions",
  needs: "administrator",
  nav: { group: "Administration", key: "d", icon: "M4 2h8l4 4v12H4zM7 10h6M7 14h6" },
  render,
};
