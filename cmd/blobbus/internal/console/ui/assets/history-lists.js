// The lists of finished jobs and applications.

import { ApiError, getJSON, link, url } from "./api.js";
import { fill, h } from "./dom.js";
import { dateTime, duration, number } from "./format.js";
import { remember } from "./log-controls.js";
import { badge, card, command, empty, figure, filterBox, heading, live, loading, messageOf, muted, notice, table } from "./widgets.js";

/** @import { Visit } from "./shell.js" */
/** @import { Column, Tone } from "./widgets.js" */

/** What jobs, applications and vertices have in common. Archives come from many
 * writers, so any field may be missing.
 * @typedef {{id?: string, jid?: string, name?: string, state?: string, status?: string,
 *   "start-time"?: number, "end-time"?: number, duration?: number, tasks?: Record<string, number>}} Run */

/** @typedef {{current: boolean, reason?: string}} Freshness */

const pageRows = 100;
const refreshPeriod = 10_000;

/** @param {Run} run */
export const stateOf = (run) => String(run.state ?? run.status ?? "UNKNOWN");

/** @param {Run} run @returns {Tone} */
export function toneOf(run) {
  const state = stateOf(run);
  if (state === "FINISHED") return "good";
  if (state.startsWith("FAIL")) return "bad";
  return /^(CANCEL|SUSPENDED|RESTARTING)/.test(state) ? "warn" : "plain";
}

/** @param {Run} run */
export const stateBadge = (run) => badge(stateOf(run), toneOf(run));

/** @param {Run} run */
export const durationOf = (run) => duration(run.duration ?? Number(run["end-time"]) - Number(run["start-time"]));

/** @param {Run} run */
export const runFigures = (run) => h("div", { class: "figures" },
  figure("State", stateBadge(run)),
  figure("Duration", durationOf(run)),
  figure("Started", dateTime(run["start-time"] ?? 0)),
  figure("Ended", dateTime(run["end-time"] ?? 0)));

/** A bar of how many tasks ended in each state. @param {Record<string, number>} [tasks] */
export function taskBar(tasks) {
  const states = Object.entries(tasks ?? {}).filter(([state, n]) => state !== "total" && n > 0);
  const text = states.map(([state, n]) => `${number(n)} ${state.toLowerCase()}`).join(", ");
  return states.length > 0 && h("div", { class: "row nowrap" },
    h("div", { class: "tasks", "aria-hidden": "true" }, states.map(([state, n]) => h("span", { class: toneOf({ state: state.toUpperCase() }), "--share": n }))),
    muted(text));
}

/** @param {Run[]} runs @param {"jobs" | "applications"} section */
function runTable(runs, section) {
  /** @param {Run} run */
  const idOf = (run) => String(run.jid ?? run.id);
  /** @type {Column<Run>[]} */
  const columns = [
    ["Name", (run) => [h("a", { class: "named", href: link([section, idOf(run)]) }, run.name || idOf(run)), h("small", { class: "mono muted" }, idOf(run))]],
    ["State", stateBadge],
    ["Started", (run) => dateTime(run["start-time"] ?? 0), "when"],
    ["Ended", (run) => dateTime(run["end-time"] ?? 0), "when"],
    ["Duration", durationOf, "number"],
  ];
  return table(runs, section === "jobs" ? [...columns, ["Tasks", (run) => taskBar(run.tasks)]] : columns);
}

/** @param {"jobs" | "applications"} section @param {string} title @param {Visit} visit */
function overview(section, title, { query, signal }) {
  let limit = pageRows;
  const filter = filterBox("Filter by name, id or state", () => {
    remember({ filter: filter.element.value });
    list.redraw();
  });
  filter.element.value = query.get("filter") ?? "";
  /** @type {Freshness | undefined} */
  let freshness;
  const warning = h("div", { class: "stack" });
  /** @returns {Promise<Freshness>} */
  const loadFreshness = () => getJSON("freshness", signal).catch((error) => ({ current: false, reason: messageOf(error) }));
  live(signal, loadFreshness, (latest) => {
    const caughtUp = freshness?.current === false && latest.current;
    freshness = latest;
    list.redraw();
    if (caughtUp) list.refresh();
    fill(warning, !latest.current && notice("warn", "Archives may be missing from this list. ", latest.reason));
    return [];
  }, 1000);
  const load = async () => /** @type {Record<string, Run[]>} */ (await getJSON(url([section, "overview"]), signal))[section] ?? [];
  const list = live(signal, load, (runs) => {
    if (runs.length === 0 && !freshness?.current) {
      return !freshness ? loading() : card("", empty("alert", `The ${section} cannot be listed`, "This node has none of its own, and is not up to date with the store."));
    }
    if (runs.length === 0) {
      return card("", empty("box", `No finished ${section} yet`, "Archives show here as soon as they are stored:", command("blobbus history import /path/to/archives")));
    }
    const rows = runs.filter((run) => filter.matches(run.name ?? "", run.jid ?? run.id ?? "", stateOf(run)))
      .sort((a, b) => (b["end-time"] ?? 0) - (a["end-time"] ?? 0));
    /** @param {Tone} tone */
    const total = (tone) => number(runs.filter((run) => toneOf(run) === tone).length);
    const more = () => { limit += 5 * pageRows; list.redraw(); };
    return [
      h("div", { class: "figures" }, figure("Archived", number(runs.length)), figure("Finished", total("good")), figure("Failed", total("bad")), figure("Canceled", total("warn"))),
      card("", rows.length === 0 ? empty("search", "Nothing matches", "The filter looks at names, ids and states.") : runTable(rows.slice(0, limit), section),
        rows.length > limit && h("div", { class: "bar end" }, muted(`${number(limit)} of ${number(rows.length)}`), h("button", { type: "button", onclick: more }, "Show more"))),
    ];
  }, refreshPeriod);
  return [heading([], title, h("div", { class: "grow" }), filter.element), warning, list.element];
}

/** @param {Visit} visit */
export const jobsPage = (visit) => overview("jobs", "Finished jobs", visit);

/** @param {Visit} visit */
export const applicationsPage = (visit) => overview("applications", "Applications", visit);

/** Loads a document that an archive need not have.
 * @template T @param {string[]} segments @param {AbortSignal} signal @returns {Promise<T | undefined>} */
export const optional = (segments, signal) =>
  getJSON(url(segments), signal).catch((error) => (error.status === 404 ? undefined : Promise.reject(error)));

/** Loads a job or an application: its own document or, failing that, its row of the overview.
 * @param {"jobs" | "applications"} section @param {string} id @param {AbortSignal} signal @returns {Promise<Run>} */
export async function loadRun(section, id, signal) {
  const run = (await optional([section, id], signal)) ??
    /** @type {Record<string, Run[]>} */ (await getJSON(url([section, "overview"]), signal))[section]?.find((r) => (r.jid ?? r.id) === id);
  if (!run) throw new ApiError(404, `No archive has the id ${id}. It may have been deleted, or not imported yet.`);
  return run;
}

/** @param {Visit} visit */
export function applicationPage({ args: [id], signal }) {
  return live(signal, () => loadRun("applications", id, signal), (/** @type {Run & {jobs?: unknown}} */ run) => [
    heading([["Applications", link(["applications"])]], run.name || id, h("span", { class: "mono muted" }, id)),
    runFigures(run),
    card("Jobs", Array.isArray(run.jobs) && run.jobs.length > 0 ? runTable(run.jobs, "jobs") : h("p", { class: "none" }, "The archive lists no jobs.")),
  ]).element;
}
