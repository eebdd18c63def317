// The logs of all workers: a range of time, a search or a follow.

import { link } from "./api.js";
import { fill, h, icon } from "./dom.js";
import { displayControls, pressed, remember, searchBox, timePicker, toggle } from "./log-controls.js";
import { showHistogram } from "./log-histogram.js";
import { Coverage, follow, search } from "./log-streams.js";
import { LogView } from "./log-view.js";
import { onKeys } from "./shell.js";
import { badge, copy, empty, heading } from "./widgets.js";
import { loadWorkers } from "./workers.js";

/** @import { Query } from "./api.js" */
/** @import { Batch } from "./log-view.js" */
/** @import { Visit } from "./shell.js" */

/** How many earlier lines of each worker a follow starts with. */
const followTail = 20;

/** @param {Visit} visit */
export function searchPage({ query, signal }) {
  let running = new AbortController();
  const again = () => run();
  const box = searchBox("Search all logs", query, again);
  const chosen = query.get("worker") ?? "";
  const worker = h("select", { "aria-label": "Worker", onchange: again },
    h("option", { value: "" }, "All workers"), chosen && h("option", { value: chosen, selected: true }, chosen));
  const file = h("input", { class: "short", "aria-label": "File", value: query.get("file") ?? "", spellcheck: "false", onchange: again });
  const time = timePicker(query, again);
  const followButton = toggle([icon("play"), "Follow"], "Follow new lines (f)", query.has("follow"), (on) => (on || !followed ? run() : pause()), "follow");
  const status = h("div", { class: "row grow", role: "status" });
  const coverage = new Coverage();
  const histogram = h("div", { class: "histogram", hidden: true });
  const results = h("div", { class: "results" });
  const merged = new LogView({ sources: true, query: box.state });
  const display = displayControls(merged, query, () => followed || run());
  /** The query of the follow whose lines are on the page, if any. */
  let followed = "";

  // The list only adds choices; a search reports its own failure.
  loadWorkers(signal).then((all) => worker.append(...all.filter((w) => w.id !== chosen).map((w) => h("option", { value: w.id }, w.id))), () => {});

  /** Stopping a follow leaves its lines to be read, and to go on from. */
  function pause() {
    running.abort();
    followButton.ariaPressed = "false";
    time.element.hidden = false;
    remember({ follow: "" });
    fill(status);
    fill(merged.below, "Stopped.");
  }

  /** @param {Query} wanted @param {AbortSignal} stop */
  async function runFollow(wanted, stop) {
    const cursor = followed === JSON.stringify(wanted) ? merged.rewind() : undefined;
    followed = JSON.stringify(wanted);
    if (!cursor) merged.clear();
    merged.update();
    merged.scrollToBottom();
    fill(merged.below, "Waiting for new lines…");
    await follow({ ...wanted, tail: followTail, cursor }, stop, status, merged, () => {});
    if (stop.aborted) return;
    const why = [...status.childNodes];
    pause();
    fill(status, why);
  }

  /** Gives each file's matches a section. @returns {(batches: Batch[]) => void} */
  function sections() {
    /** @type {Map<string, LogView>} */
    const views = new Map();
    return (batches) => {
      for (const batch of batches.filter((b) => b.lines.length > 0)) {
        const href = link(["workers", batch.worker, "logs", batch.file.name], box.state());
        let view = views.get(href);
        if (!view) {
          views.set(href, (view = new LogView({ gaps: true, query: box.state })));
          results.append(h("section", {},
            h("h2", {}, h("a", { href }, `${batch.worker} / ${batch.file.name}`), batch.file.lastWords && badge("last words", "warn")), view.element));
        }
        view.append([batch]);
      }
    };
  }

  /** @param {string} [cursor] of a later page */
  async function run(cursor) {
    running.abort();
    running = new AbortController();
    const stop = AbortSignal.any([signal, running.signal]);
    const following = pressed(followButton);
    const where = { worker: worker.value, file: file.value };
    const range = time.state();
    const timed = !following && !!(range.since || range.until);
    remember({ ...box.state(), ...where, ...range, follow: following && 1, page: cursor });
    file.placeholder = following ? "Main log" : "Any file, or *.log";
    time.element.hidden = following;
    histogram.hidden = !timed;
    fill(status);
    coverage.clear();
    if (following || timed) results.replaceWith(merged.element);
    else merged.element.replaceWith(results);
    if (following) return runFollow({ ...where, ...box.pattern() }, stop);

    followed = "";
    merged.clear();
    merged.update();
    fill(merged.below);
    fill(results);
    if (!timed && !box.input.value) {
      fill(results, empty("search", "Read, search or follow every worker at once", "Pick a time to see what they all said. Each worker reads its own files and sends only the lines that you ask for."));
      return;
    }
    const wanted = { ...where, ...box.pattern(), ...range, levels: display.levels() };
    if (timed) showHistogram(histogram, wanted, stop, coverage, time.set);
    const result = timed
      ? await search("merge", { ...wanted, cursor }, stop, status, coverage, (batches) => merged.append(batches.filter((b) => b.lines.length > 0), true))
      : await search("search", { ...wanted, cursor, context: box.context() }, stop, status, coverage, sections());
    const end = timed ? merged.below : results;
    if (result?.cursor) {
      end.append(h("p", { class: "edge" }, h("button", { type: "button", class: "aside", onclick: () => run(result.cursor) }, timed ? "Show later lines" : "Show the next matches")));
    } else if (result?.matches === 0) {
      fill(end, empty("search", coverage.complete ? `No ${cursor ? "later " : ""}line matches` : "No match in what could be read", "Try fewer words, or other times, levels, workers and files."));
    }
  }

  const share = () => copy(location.href, "Link");
  onKeys({ ...display.keys, f: () => followButton.click(), c: share }, signal);
  const page = h("div", { class: "full" },
    heading([], "All logs", status, h("button", { type: "button", onclick: share }, icon("link"), "Copy link")),
    coverage.element,
    h("div", { class: "card viewer" },
      h("div", { class: "bar" }, box.element, worker, file, followButton),
      h("div", { class: "bar" }, time.element, h("span", { class: "grow" }), display.elements),
      histogram, results));
  queueMicrotask(() => run(query.get("page") ?? undefined));
  return page;
}
