// Uploads: one file after another, in a panel that stays while the visitor moves on.

import { url } from "./api.js";
import { fill, h, icon } from "./dom.js";
import { bytes, count } from "./format.js";
import { ask } from "./shell.js";
import { muted } from "./widgets.js";

/** @typedef {{file: File, job: string, name: string, row: HTMLElement, done: () => unknown}} Upload */

/** The first one is being sent. @type {Upload[]} */
const queue = [];
/** @type {XMLHttpRequest | undefined} */
let sending;
let stored = 0, failed = 0;

const summary = h("strong", { role: "status" });
const rows = h("ul");
const closer = h("button", { type: "button", onclick: () => (queue.length ? cancel() : dismiss()) });
const panel = h("section", { class: "card uploads", "aria-label": "Uploads" }, h("div", { class: "bar" }, summary, h("div", { class: "grow" }), closer), rows);

addEventListener("beforeunload", (event) => queue.length && event.preventDefault());

function summarize() {
  fill(summary, [`${stored} stored`, failed && `${failed} failed`, queue.length && `${queue.length} to go`].filter(Boolean).join(", "));
  fill(closer, queue.length ? "Cancel" : "Close");
}

function dismiss() {
  panel.remove();
  fill(rows);
  stored = failed = 0;
}

function cancel() {
  for (const upload of queue.splice(1)) fail(upload, "Cancelled.");
  sending?.abort();
}

/** @param {Upload} upload @param {import("./dom.js").Content} state */
const show = ({ row, file }, state) => fill(row, h("span", {}, file.name), state);

/** @param {Upload} upload @param {string} why */
function fail(upload, why) {
  failed++;
  show(upload, h("span", { class: "problem" }, why));
  rows.prepend(upload.row);
}

function sendNext() {
  summarize();
  const [upload] = queue;
  if (!upload) return;
  const { file, job, name } = upload;
  const progress = h("progress", { max: file.size, value: 0, "aria-label": file.name });
  const sent = muted();
  show(upload, h("span", { class: "row" }, progress, sent));
  // Unlike fetch, XMLHttpRequest reports an upload's progress.
  const request = (sending = new XMLHttpRequest());
  let cancelled = false;
  request.open("PUT", url(["blobs"], { job, name, label: file.name }));
  request.responseType = "json";
  request.upload.onprogress = ({ loaded }) => {
    progress.value = loaded;
    fill(sent, `${bytes(loaded)} of ${bytes(file.size)}`);
  };
  request.onabort = () => (cancelled = true);
  request.onloadend = () => {
    const { status, response } = request;
    if (status === 201) {
      stored++;
      // Equal bytes are one blob, which keeps its first label.
      const known = response.label !== file.name && `The job ${job} has these bytes already, as ${response.label || response.key}.`;
      show(upload, muted(known || `Stored in the job ${job}.`));
    } else {
      fail(upload, cancelled ? "Cancelled." : String(response?.errors?.[0] ?? (status ? `The server answered ${status}.` : "The file could not be read, or the connection broke.")));
    }
    queue.shift();
    upload.done();
    sendNext();
  };
  request.send(file);
}

/** Asks for the job, and for a name if there is one file.
 * @param {File[]} files @param {string} job */
async function askWhere(files, job) {
  const jobBox = h("input", { id: "upload-job", value: job, placeholder: "default", spellcheck: "false" });
  const nameBox = h("input", { id: "upload-name", placeholder: "model:latest", spellcheck: "false" });
  const go = h("button", { class: "primary", value: "yes" }, "Upload");
  const fields = h("div", { class: "fields", onkeydown: (event) => /** @type {KeyboardEvent} */ (event).key === "Enter" && (event.preventDefault(), go.click()) },
    h("label", { for: jobBox.id }, "Job"), jobBox,
    files.length === 1 && [h("label", { for: nameBox.id }, "Name to move to it (optional)"), nameBox]);
  const title = `Upload ${files.length === 1 ? files[0].name : count(files.length, "file")}`;
  if ((await ask(title, fields, [h("button", {}, "Cancel"), go])) !== "yes") return undefined;
  return { job: jobBox.value.trim() ? jobBox.value : "default", name: nameBox.value.trim() };
}

/** @param {string} job the one to offer @param {() => unknown} done called after each file */
export function uploadButton(job, done) {
  const picker = h("input", { type: "file", hidden: true, multiple: true });
  picker.addEventListener("change", async () => {
    const files = [...(picker.files ?? [])];
    picker.value = "";
    const where = files.length > 0 && (await askWhere(files, job));
    if (!where) return;
    const idle = queue.length === 0;
    for (const file of files) {
      const upload = { file, ...where, row: h("li"), done };
      show(upload, muted("Waiting."));
      rows.append(upload.row);
      queue.push(upload);
    }
    document.body.append(panel);
    if (idle) sendNext();
    else summarize();
  });
  return [picker, h("button", { type: "button", class: "primary", onclick: () => picker.click() }, icon("upload"), "Upload")];
}
