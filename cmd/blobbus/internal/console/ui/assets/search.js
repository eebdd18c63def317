// One search, or one follow, across workers.

import { link } from "./api.js";
import { fill, h, icon } from "./dom.js";
import { displayControls, pressed, remember, searchBox, toggle } from "./log-controls.js";
import { follow, search } from "./log-streams.js";
import { LogView } from "./log-view.js";
import { onKeys } from "./shell.js";
import { badge, copy, empty, heading } from "./widgets.js";
import { loadWorkers } from "./workers.js";

/** @import { Visit } from "./shell.js" */

/** How many earlier lines of each worker a follow starts with. */
const followTail = 20;

/** @param {Visit} visit */
export function searchPage({ query, signal }) {
  let running = new AbortController();
  const box = searchBox("Search all logs", query, run);
  const chosen = query.get("worker") ?? "";
  const worker = h("select", { "aria-label": "Worker", onchange: run },
    h("option", { value: "" }, "All workers"), chosen && h("option", { value: chosen, selected: true }, chosen));
  const file = h("input", { class: "short", "aria-label": "File", value: query.get("file") ?? "", spellcheck: "false", onchange: run });
  const followButton = toggle([icon("play"), "Follow"], "Follow new lines (f)", query.has("follow"), run, "follow");
  const status = h("div", { class: "row grow", role: "status" });
  const results = h("div", { class: "results" });
  const tail = new LogView({ sources: true });
  const display = displayControls(tail, query);

  // The list only adds choices; a search reports its own failure.
  loadWorkers(signal).then((all) => worker.append(...all.filter((w) => w.id !== chosen).map((w) => h("option", { value: w.id }, w.id))), () => {});

  async function run() {
    running.abort();
    running = new AbortController();
    const stop = AbortSignal.any([signal, running.signal]);
    const following = pressed(followButton);
    const where = { worker: worker.value, file: file.value };
    remember({ ...box.state(), ...where, follow: following && 1 });
    file.placeholder = following ? "Main log" : "Any file, or *.log";
    fill(status);

    // Stopping a follow leaves its lines to be read.
    if (!following && !results.isConnected && document.activeElement !== box.input && tail.rows.length > 0) {
      fill(tail.below, "Stopped.");
      return;
    }
    for (const control of display.elements) control.hidden = !following;
    if (following) {
      results.replaceWith(tail.element);
      tail.clear();
      tail.update();
      fill(tail.below, "Waiting for new lines…");
      await follow({ ...where, ...box.pattern(), tail: followTail }, stop, status, tail, () => {});
      if (stop.aborted) return;
      followButton.ariaPressed = "false";
      remember({ follow: "" });
      fill(tail.below, "Stopped.");
      return;
    }
    tail.element.replaceWith(results);
    if (!box.input.value) {
      fill(results, empty("search", "Search or follow every worker at once", "Each worker reads its own files and sends only the lines that match."));
      return;
    }
    fill(results);
    /** @type {Map<string, LogView>} */
    const views = new Map();
    const result = await search({ ...where, ...box.pattern(), context: box.context() }, stop, status, (batches) => {
      for (const batch of batches.filter((b) => b.lines.length > 0)) {
        const href = link(["workers", batch.worker, "logs", batch.file.name]);
        let view = views.get(href);
        if (!view) {
          views.set(href, (view = new LogView({ gaps: true })));
          results.append(h("section", {},
            h("h2", {}, h("a", { href }, `${batch.worker} / ${batch.file.name}`), batch.file.lastWords && badge("last words", "warn")), view.element));
        }
        view.append([batch]);
      }
    });
    if (result?.matches === 0) fill(results, empty("search", "No line matches", "Try fewer words, or other workers and files."));
    if (result?.limited) results.append(h("p", { class: "edge" }, "Narrow the search, or open a file to page through all its matches."));
  }

  const share = () => copy(location.href, "Link");
  onKeys({ ...display.keys, f: () => followButton.click(), c: share }, signal);
  const page = h("div", { class: "full" },
    heading([], "All logs", status, h("button", { type: "button", onclick: share }, icon("link"), "Copy link")),
    h("div", { class: "card viewer" }, h("div", { class: "bar" }, box.element, worker, file, display.elements, followButton), results));
  queueMicrotask(run);
  return page;
}
