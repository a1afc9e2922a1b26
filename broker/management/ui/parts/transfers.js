// Messages to and from files: a whole body, an export, and an import.

import { download, path, send } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { saveBlob } from "../lib/files.js";
import { bytes, count, plural } from "../lib/format.js";
import { refreshAll } from "../lib/live.js";
import { button } from "./blocks.js";
import { openDialog, toast } from "./dialog.js";
import { field, form, input } from "./form.js";

const PART_BYTES = 1024 * 1024;
const NEWLINE = 10;

/** Nothing is saved unless all of it has come. */
async function save(title, target, query, fileName) {
  const [stopper, status] = [new AbortController(), h("p", { role: "status" }, "Asking…")];
  const close = button("Stop", () => dialog.close());
  const dialog = openDialog(title, h("form", status, h("div.buttons", close)));
  dialog.addEventListener("close", () => stopper.abort());
  let size = 0;
  const counter = new TransformStream({
    transform(piece, next) {
      size += piece.length;
      status.textContent = `Received ${bytes(size)}…`;
      next.enqueue(piece);
    },
  });
  try {
    const stream = await download(target, query, stopper.signal);
    saveBlob(await new Response(stream.pipeThrough(counter)).blob(), fileName);
    dialog.close();
  } catch (error) {
    const cause = error.status === undefined ? "It was cut off." : error.message;
    status.replaceWith(h("p.notice.bad", { role: "alert" }, `Nothing was saved. ${cause}`));
    close.textContent = "Close";
  }
}

export function bodyButton(vhost, name, id) {
  const target = path`queues/${vhost}/${name}/messages/${id}/body`;
  return button("Download body", () => save("Download body", target, null, `${id}.bin`));
}

export function exportButton(vhost, name, label, query) {
  const target = path`queues/${vhost}/${name}/export`;
  return button(label, () => save(`Export from ${name}`, target, query, `${name}.jsonl`));
}

/** The file from `fromLine` on, as `[whole lines, how many, where they end]`. */
async function* parts(file, fromLine) {
  let [start, skip, lines] = [0, fromLine - 1, 0];
  for (let offset = 0; offset < file.size; offset += PART_BYTES) {
    const data = new Uint8Array(await file.slice(offset, offset + PART_BYTES).arrayBuffer());
    let end = start;
    for (let at = data.indexOf(NEWLINE); at >= 0; at = data.indexOf(NEWLINE, at + 1)) {
      end = offset + at + 1;
      if (skip-- > 0) start = end;
      else lines++;
    }
    if (lines) yield [file.slice(start, end), lines, end];
    [start, lines] = [end, 0];
  }
  if (start < file.size && skip <= 0) yield [file.slice(start), 1, file.size];
}

export function importButton(vhost, name) {
  function open() {
    const picker = input(null, { type: "file", required: true });
    const fromLine = input(null, { type: "number", min: 1, value: 1, required: true });
    const progress = h("progress", { value: 0, hidden: true, "aria-label": "Imported" });
    let imported = 0;

    async function sendFile() {
      const [file] = picker.files;
      for await (const [part, lines, end] of parts(file, fromLine.valueAsNumber)) {
        if (!dialog.open) return ` Stopped before line ${count(fromLine.valueAsNumber)}.`;
        const target = path`queues/${vhost}/${name}/import` + `?first_line=${fromLine.value}`;
        const answer = JSON.parse(await send("POST", target, part));
        imported += answer.imported;
        fromLine.value = answer.next_line ?? fromLine.valueAsNumber + lines;
        progress.value = end / file.size;
        if (answer.error) throw new Error(`${answer.error}.`);
      }
      return "";
    }

    async function submit() {
      const done = () => `Imported ${plural(imported, "message")}.`;
      [progress.hidden, cancel.textContent] = [false, "Stop"];
      try {
        const stopped = await sendFile();
        toast(done() + stopped);
        dialog.close();
      } catch (error) {
        const problem = `${done()} Stopped at line ${fromLine.value}: ${error.message}`;
        if (!dialog.open) toast(problem);
        throw new Error(problem);
      } finally {
        cancel.textContent = "Cancel";
        refreshAll();
      }
    }

    picker.onchange = () => (fromLine.value = 1);
    const fields = [
      field("File", picker, "JSON Lines, as Export writes them. Messages join the back."),
      field("From line", fromLine, "To go on with an import that stopped."),
      progress,
    ];
    const cancel = button("Cancel", () => dialog.close());
    const buttons = [cancel, h("button.primary", "Import")];
    const dialog = openDialog(`Import into ${name}`, form(fields, buttons, submit));
  }
  return button("Import", open, { needs: "write publish" });
}
