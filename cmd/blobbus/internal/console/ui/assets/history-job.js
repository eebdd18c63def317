// One finished job: its timeline, exceptions, artifacts and log tails.

import { link } from "./api.js";
import { h } from "./dom.js";
import { bytes, count, dateTime, duration, number } from "./format.js";
import { durationOf, loadRun, optional, runFigures, stateBadge, stateOf, taskBar, toneOf } from "./history-lists.js";
import { badge, card, copy, heading, iconButton, live, muted, notice, table } from "./widgets.js";

/** @import { Run } from "./history-lists.js" */
/** @import { Visit } from "./shell.js" */

/** @typedef {Run & {parallelism?: number, metrics?: Record<string, number>}} Vertex */
/** @typedef {Run & {vertices?: Vertex[], timestamps?: Record<string, number>}} Job */
/** @typedef {{exceptionName?: string, stacktrace?: string, timestamp?: number, taskName?: string, taskManagerId?: string, concurrentExceptions?: Failure[]}} Failure */
/** @typedef {{exceptionHistory?: {entries?: Failure[], truncated?: boolean}, "root-exception"?: string, timestamp?: number}} Exceptions */
/** @typedef {{key: string, label: string, size: number, created: number}} Artifact */
/** @typedef {{worker: string, file: string, tail?: string, error?: string}} Tail */

/** Older releases of Flink record only the root exception.
 * @param {Exceptions} [doc] @returns {Failure[]} */
function failuresOf(doc) {
  const entries = doc?.exceptionHistory?.entries ?? [];
  const root = doc?.["root-exception"];
  return entries.length === 0 && root ? [{ stacktrace: root, timestamp: doc.timestamp }] : entries;
}

/** The job's states and its vertices as bars on one axis, with a mark for each failure.
 * @param {Job} job @param {Vertex[]} vertices @param {Failure[]} failures */
function timeline(job, vertices, failures) {
  const times = [job, ...vertices].flatMap((run) => [run["start-time"] ?? 0, run["end-time"] ?? 0]).filter((t) => t > 0);
  if (times.length === 0) return h("p", { class: "none" }, "The archive has no times.");
  const start = Math.min(...times), end = Math.max(...times), length = end - start || 1;
  /** @param {number} t */
  const percent = (t) => `${Math.min(100, Math.max(0, (100 * (t - start)) / length))}%`;
  /** @param {Run} run @param {string} label */
  const bar = (run, label) => {
    const from = run["start-time"] ?? 0, to = Number(run["end-time"]) > 0 ? Number(run["end-time"]) : end;
    const title = `${stateOf(run)} for ${duration(to - from)}, from ${dateTime(from)}`;
    return from > 0 && h("div", { class: `span ${toneOf(run)}`, title, role: "img", "aria-label": title, "--from": percent(from), "--to": percent(to) }, label);
  };

  const changes = Object.entries(job.timestamps ?? {}).filter(([, t]) => t > 0).sort((a, b) => a[1] - b[1]);
  const phases = changes.slice(0, -1).map(([state, t], i) => {
    // Flink keeps only the last time of each state. So what precedes the last
    // restart is filed under the job's first state, though the job ran in it.
    const [next, until] = changes[i + 1];
    const shown = next === "RESTARTING" && /^(CREATED|INITIALIZING)$/.test(state) ? "EARLIER RUNS" : state;
    return bar({ state: shown, "start-time": t, "end-time": until }, shown.toLowerCase());
  });
  const marks = failures.map((f) => !!f.timestamp &&
    h("div", { class: "mark", title: `${f.exceptionName ?? "Exception"} at ${dateTime(f.timestamp)}`, "--from": percent(f.timestamp) }));
  return h("div", { class: "timeline" },
    h("div", {}, "Job"), h("div", { class: "track" }, phases.length ? phases : bar(job, durationOf(job)), marks),
    vertices.flatMap((v) => [h("div", { title: v.name }, v.name), h("div", { class: "track" }, bar(v, durationOf(v)) || muted("never started"))]),
    h("div"), h("div", { class: "axis" }, [0, 1, 2, 3, 4].map((i) => h("span", { "--from": `${25 * i}%` }, i ? duration((length * i) / 4) : "0"))));
}

/** @param {Failure} failure @param {boolean} open @returns {HTMLElement} */
function exception(failure, open) {
  const trace = String(failure.stacktrace ?? failure.exceptionName ?? "");
  const lines = trace.trimEnd().split(/\r?\n/);
  const cause = lines.findLast((line) => line.startsWith("Caused by: "));
  const where = [dateTime(failure.timestamp ?? 0), failure.taskName, failure.taskManagerId].filter(Boolean).join(" · ");
  const others = failure.concurrentExceptions ?? [];
  return h("details", { class: "fold-out exception", open },
    h("summary", {}, h("strong", { class: "mono" }, lines[0]), cause && h("span", { class: "mono" }, cause), h("small", { class: "muted" }, where)),
    h("div", { class: "trace" },
      h("pre", { tabindex: 0 }, lines.map((line) => h("span", { class: /^\s/.test(line) && "muted" }, `${line}\n`))),
      iconButton("copy", "Copy the stack trace", () => copy(trace, "Stack trace"))),
    others.length > 0 && h("div", { class: "concurrent" }, muted("At the same time:"), others.map((other) => exception(other, false))));
}

/** @param {Vertex} v @param {"read" | "write"} way */
function traffic(v, way) {
  const records = v.metrics?.[`${way}-records`];
  return records === undefined ? "–" : [number(records), muted(` · ${bytes(v.metrics?.[`${way}-bytes`] ?? 0)}`)];
}

/** @param {Visit} visit */
export function jobPage({ args: [id], signal }) {
  const load = () => Promise.all([
    /** @type {Promise<Job>} */ (loadRun("jobs", id, signal)),
    /** @type {Promise<Exceptions | undefined>} */ (optional(["jobs", id, "exceptions"], signal)),
    /** @type {Promise<{artifacts?: Artifact[]} | undefined>} */ (optional(["jobs", id, "artifacts"], signal)),
    /** @type {Promise<{logs?: Tail[]} | undefined>} */ (optional(["jobs", id, "logs"], signal)),
  ]);
  return live(signal, load, ([job, exceptions, stored, tails]) => {
    const vertices = job.vertices ?? [], failures = failuresOf(exceptions), artifacts = stored?.artifacts ?? [], logs = tails?.logs ?? [];
    return [
      heading([["Jobs", link(["jobs"])]], job.name || id, h("span", { class: "mono muted" }, id)),
      runFigures(job),
      card("Timeline", timeline(job, vertices, failures)),
      card(failures.length ? count(failures.length, "exception") : "Exceptions",
        failures.length ? failures.map((f, i) => exception(f, i === 0)) : h("p", { class: "none" }, "None was recorded."),
        exceptions?.exceptionHistory?.truncated && h("p", { class: "none" }, "Earlier ones were not archived.")),
      vertices.length > 0 && card("Vertices", table(vertices, [
        ["Name", (v) => v.name],
        ["State", stateBadge],
        ["Parallelism", (v) => v.parallelism, "number"],
        ["Duration", durationOf, "number"],
        ["Records in", (v) => traffic(v, "read"), "number"],
        ["Records out", (v) => traffic(v, "write"), "number"],
        ["Tasks", (v) => taskBar(v.tasks)],
      ])),
      artifacts.length > 0 && card("Artifacts", table(artifacts, [
        ["Artifact", (a) => [a.label, h("small", { class: "mono muted" }, a.key)]],
        ["Size", (a) => bytes(a.size), "number"],
        ["Stored", (a) => dateTime(a.created), "when"],
      ])),
      logs.length > 0 && card("Log tails", logs.map((log) => h("details", { class: "fold-out", open: logs.length === 1 },
        h("summary", {}, h("span", { class: "row" }, h("strong", {}, [log.worker, log.file].filter(Boolean).join(" / ")), !!log.error && badge("not read", "bad"))),
        log.error ? notice("bad", log.error) : h("div", { class: "trace" }, h("pre", { tabindex: 0 }, log.tail || "(empty)"))))),
    ];
  }).element;
}
