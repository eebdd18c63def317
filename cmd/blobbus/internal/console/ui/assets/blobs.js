// Jobs and their blobs, and one blob with its holds and copies.

import { ApiError, getJSON, link, request, url } from "./api.js";
import { h, icon } from "./dom.js";
import { bytes, count, dateTime, number, shortName } from "./format.js";
import { ask } from "./shell.js";
import { badge, card, command, copy, empty, facts, figure, heading, iconButton, live, messageOf, moment, muted, notice, table, toast } from "./widgets.js";

/** @import { Visit } from "./shell.js" */
/** @import { Status } from "./storage.js" */

/** @typedef {{name: string, expires?: string, lease?: string, receivers?: number, stream?: string, sequence?: number}} Hold */
/** @typedef {{tier: "local" | "ha", bucket: string, upload: string, stored: number, compressed: boolean}} Copy */

/** @typedef {object} Info
 * @property {string} key
 * @property {number} size
 * @property {string} digest
 * @property {string} [label]
 * @property {string} created
 * @property {number} ref_count
 * @property {Hold[] | null} holds
 * @property {Copy[] | null} copies
 * @property {string} [delete_at]
 * @property {boolean} verified
 * @property {boolean} awaiting_copy
 * @property {boolean} lost */

const pageRows = 50;
export const tierNames = { local: "Local", ha: "HA" };

/** @param {string} key @returns {[job: string, name: string]} */
function split(key) {
  const [job, name] = key.split("/");
  return [decodeURIComponent(job), name];
}

/** @param {string} key */
export const blobLink = (key) => link(["blobs", ...split(key)]);

/** @param {Info} blob */
const copyBadges = (blob) => h("div", { class: "row nowrap" },
  (blob.copies ?? []).map((c) => badge(tierNames[c.tier], c.tier === "ha" ? "info" : "plain", c.bucket)),
  blob.awaiting_copy && badge("copying", "warn"), blob.lost && badge("lost", "bad"));

/** When a blob goes, or what it waits for. @param {Info} blob */
function deletion(blob) {
  if (blob.delete_at) return h("span", { class: "due" }, moment(blob.delete_at));
  const ends = (blob.holds ?? []).map((hold) => Date.parse(hold.expires ?? ""));
  return ends.length > 0 && ends.every((t) => t > 0) ? muted("hold ends ", moment(Math.max(...ends))) : muted("not while held");
}

/** @param {string} job @param {() => unknown} done */
function uploadButton(job, done) {
  const picker = h("input", { type: "file", hidden: true, multiple: true });
  const button = h("button", { type: "button", class: "primary", onclick: () => picker.click() }, icon("upload"), "Upload");
  picker.addEventListener("change", async () => {
    button.disabled = true;
    try {
      for (const file of picker.files ?? []) {
        toast(`Storing ${file.name}…`);
        await request(url(["blobs"], { job, label: file.name }), { method: "PUT", body: file });
        toast(`Stored ${file.name} in the job ${job || "default"}`);
      }
    } catch (error) {
      toast(messageOf(error), "bad");
    }
    picker.value = "";
    button.disabled = false;
    done();
  });
  return [picker, button];
}

/** @param {Visit} visit */
export function blobsPage({ query, signal, session }) {
  const [job, kind, after] = ["job", "kind", "after"].map((name) => query.get(name) ?? "");
  const load = async () => {
    const [status, page] = await Promise.all([
      /** @type {Promise<Status>} */ (getJSON("status", signal)),
      /** @type {Promise<{blobs: Info[], next?: string}>} */ (getJSON(url(["blobs"], { job, kind, after, limit: pageRows }), signal)),
    ]);
    return { jobs: status.jobs ?? [], total: status.blobs, size: status.bytes, ...page };
  };
  /** @param {string} name @param {string} label @param {number} blobs @param {number} size @param {boolean} [open] */
  const jobLink = (name, label, blobs, size, open) =>
    h("a", { href: link(["blobs"], { job: name, kind }), "aria-current": name === job && "true" },
      h("span", { class: "row" }, h("strong", {}, label), open && badge("open", "good", "The job still holds its artifacts.")),
      h("small", { class: "muted" }, `${count(blobs, "blob")} · ${bytes(size)}`));

  const list = live(signal, load, ({ jobs, total, size, blobs, next }) => {
    if (total === 0 && blobs.length === 0) return card("", empty("box", "Nothing is stored", "Store a file, and it shows here:", command("blobbus put --job my-job app.jar")));
    return h("div", { class: "split" },
      h("nav", { class: "card jobs", "aria-label": "Jobs" }, jobLink("", "All jobs", total, size), jobs.map((j) => jobLink(j.name, j.name, j.blobs, j.bytes, j.open))),
      card("", blobs.length === 0 ? empty("box", "No blobs here", "Choose another job or kind.") : table(blobs, [
        ["Blob", (b) => [
          h("a", { class: "named", href: blobLink(b.key) }, b.label || shortName(split(b.key)[1])),
          h("small", { class: "mono muted" }, split(b.key).map((part, i) => (i ? shortName(part) : part)).join("/"))]],
        ["Size", (b) => bytes(b.size), "number"],
        ["Holds", ({ holds }) => h("div", { class: "row" },
          holds?.length ? holds.slice(0, 2).map((hold) => badge(hold.name, "plain", hold.name)) : muted("none"),
          holds && holds.length > 2 && muted(`+${holds.length - 2}`))],
        ["Copies", copyBadges],
        ["Stored", (b) => moment(b.created), "when"],
        ["Deletion", deletion, "when"],
      ]),
      (after || next) && h("div", { class: "bar end" },
        after && h("a", { class: "button", href: link(["blobs"], { job, kind }) }, "First page"),
        next && h("a", { class: "button", href: link(["blobs"], { job, kind, after: next }) }, "Next page"))));
  }, 3000);

  const kinds = ["", "artifact", "message", "log"].map((k) =>
    h("a", { class: "button", href: link(["blobs"], { job, kind: k }), "aria-current": k === kind && "true" }, k ? `${k}s` : "all"));
  return [
    heading(job ? [["Blobs", link(["blobs"])]] : [], job || "Blobs", h("div", { class: "grow" }),
      h("nav", { class: "group kinds", "aria-label": "Kind" }, kinds), !session.read_only && uploadButton(job, list.refresh)),
    list.element,
  ];
}

/** Deletes a blob once the user agrees, and asks again before revoking others' holds.
 * @param {string} job @param {string} name @param {string} title */
async function remove(job, name, title) {
  /** @param {string} question @param {string} detail @param {string} yes */
  const confirm = async (question, detail, yes) =>
    (await ask(question, h("p", {}, detail), [h("button", {}, "Cancel"), h("button", { class: "danger", value: "yes" }, yes)])) === "yes";
  /** @param {boolean} force */
  const send = (force) => request(url(["blobs", job, name], { force }), { method: "DELETE" });
  if (!(await confirm(`Delete ${title}?`, "Every copy goes at once, with no retention.", "Delete"))) return;
  try {
    try {
      await send(false);
    } catch (error) {
      if (!(error instanceof ApiError && error.status === 409)) throw error;
      if (!(await confirm("Others still hold this blob", error.message, "Revoke their holds and delete"))) return;
      await send(true);
    }
    toast(`Deleted ${title}`);
    location.hash = link(["blobs"], { job });
  } catch (error) {
    toast(messageOf(error), "bad");
  }
}

/** @param {Hold} hold */
function holdEnd(hold) {
  if (hold.stream && hold.sequence) return `with message ${hold.sequence} of the stream ${hold.stream}`;
  if (hold.lease) return ["with the lease ", h("code", {}, hold.lease)];
  if (hold.expires) return moment(hold.expires);
  return hold.name === "job" ? "when the job finishes" : "when released";
}

/** @param {Visit} visit */
export function blobPage({ args: [job, name], signal, session }) {
  const load = () => /** @type {Promise<Info>} */ (getJSON(url(["blobs", job, name, "info"]), signal));
  return live(signal, load, (blob) => {
    const title = blob.label || shortName(name);
    const holds = blob.holds ?? [], copies = blob.copies ?? [];
    return [
      heading([["Blobs", link(["blobs"])], [job, link(["blobs"], { job })]], title, h("div", { class: "grow" }),
        !session.read_only && h("button", { type: "button", onclick: () => remove(job, name, title) }, icon("trash"), "Delete"),
        h("a", { class: "button primary", href: url(["blobs", job, name]), download: "" }, icon("download"), "Download")),
      blob.lost && notice("bad", "No good copy of this blob is left. Put the same bytes again to restore it."),
      h("div", { class: "figures" },
        figure("Size", bytes(blob.size), count(blob.size, "byte")),
        figure("Stored", moment(blob.created), dateTime(Date.parse(blob.created))),
        figure("References", number(blob.ref_count), count(holds.length, "hold")),
        figure("Deletion", deletion(blob), blob.delete_at && "unless it is held or read")),
      card("", facts([
        ["Key", h("span", { class: "row nowrap" }, h("code", {}, blob.key), iconButton("copy", "Copy the key", () => copy(blob.key, "Key")))],
        ["SHA-256", blob.digest && h("span", { class: "row" }, h("code", {}, blob.digest), blob.verified && badge("verified", "good"))],
      ])),
      card("Holds", holds.length === 0 ? h("p", { class: "none" }, "Nobody holds this blob.") : table(holds, [
        ["Name", (hold) => hold.name],
        ["Ends", holdEnd],
        ["Receivers still due", (hold) => hold.receivers ?? "–", "number"],
      ])),
      card("Copies", copies.length === 0 ? h("p", { class: "none" }, "There is none.") : table(copies, [
        ["Tier", (c) => badge(tierNames[c.tier], c.tier === "ha" ? "info" : "plain")],
        ["Bucket", (c) => h("code", {}, c.bucket)],
        ["Upload", (c) => h("code", {}, c.upload)],
        ["Stored", (c) => [c.compressed && muted("compressed to "), bytes(c.stored)], "number"],
      ]), blob.awaiting_copy && h("p", { class: "none" }, "The HA copy is being made.")),
    ];
  }, 3000).element;
}
