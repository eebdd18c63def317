// The controls that the log pages share, and their place in the page's address.

import { url } from "./api.js";
import { h, icon } from "./dom.js";

/** @import { Query } from "./api.js" */
/** @import { Content } from "./dom.js" */
/** @import { Level } from "./log-parse.js" */
/** @import { LogView } from "./log-view.js" */

/** Changes parameters in the address, so that it can be shared, without leaving the page.
 * @param {Query} changes */
export function remember(changes) {
  const [path, search] = location.hash.split(/\?(.*)/s);
  history.replaceState(null, "", path + url([], { ...Object.fromEntries(new URLSearchParams(search)), ...changes }));
}

/** @param {HTMLElement} button */
export const pressed = (button) => button.ariaPressed === "true";

/** A button that stays down.
 * @param {Content} content @param {string} title @param {boolean} on @param {(on: boolean) => unknown} change @param {string} [className] */
export function toggle(content, title, on, change, className) {
  const button = h("button", { type: "button", class: className, title, "aria-pressed": String(on) }, content);
  button.addEventListener("click", () => {
    button.ariaPressed = String(!pressed(button));
    change(pressed(button));
  });
  return button;
}

/** Level filters, wrapping and raw JSON for a view.
 * @param {LogView} view @param {URLSearchParams} query @param {() => unknown} [filtered] */
export function displayControls(view, query, filtered) {
  /** @type {Level[]} */
  const levels = ["error", "warn", "info", "debug", "other"];
  view.hidden = new Set(levels.filter((level) => query.get("hide")?.split(" ").includes(level)));
  view.raw = query.has("raw");
  view.element.classList.toggle("wrap", query.has("wrap"));

  /** @param {Query} changes @param {() => unknown} apply */
  function redraw(changes, apply) {
    const stick = view.atBottom && view.atEnd;
    apply();
    view.update(stick ? view.rows.at(-1) : undefined);
    if (stick) view.scrollToBottom();
    remember(changes);
  }
  const filters = levels.map((level) =>
    toggle(level, `Show or hide ${level} lines`, !view.hidden.has(level), (on) => {
      const hide = levels.filter((l) => (l === level ? !on : view.hidden.has(l)));
      redraw({ hide: hide.join(" ") }, () => (view.hidden = new Set(hide)));
      filtered?.();
    }, `level ${level}`));
  const wrap = toggle(icon("wrap"), "Wrap lines (w)", query.has("wrap"),
    (on) => redraw({ wrap: on && 1 }, () => view.element.classList.toggle("wrap", on)), "square");
  const raw = toggle("{ }", "Show JSON lines raw (r)", view.raw, (on) => redraw({ raw: on && 1 }, () => (view.raw = on)), "square");
  return {
    elements: [h("div", { class: "group", role: "group", "aria-label": "Levels" }, filters), h("div", { class: "group" }, wrap, raw)],
    keys: { w: () => wrap.click(), r: () => raw.click() },
  };
}

/** A search box. Its value is both the page's and the search route's parameters.
 * @param {string} label @param {URLSearchParams} query @param {() => unknown} submit */
export function searchBox(label, query, submit) {
  const input = h("input", { type: "search", placeholder: label, "aria-label": label, value: query.get("q") ?? "", spellcheck: "false" });
  const again = () => input.value && submit();
  const matchCase = toggle("Aa", "Match case", query.has("case"), again, "square");
  const regex = toggle(".*", "Regular expression (RE2)", query.has("regex"), again, "square");
  const context = h("select", { "aria-label": "Lines of context", onchange: again },
    [0, 2, 5].map((n) => h("option", { value: n, selected: query.get("context") === String(n) }, n ? `± ${n} lines` : "No context")));
  /** @param {Event} event */
  const onsubmit = (event) => {
    event.preventDefault();
    submit();
  };
  return {
    input,
    regex,
    element: h("form", { class: "group search", role: "search", onsubmit }, icon("search"), input, matchCase, regex, context),
    /** As the page's address holds it. */
    state: () => ({ q: input.value, regex: pressed(regex) && 1, case: pressed(matchCase) && 1, context: Number(context.value) || undefined }),
    /** As /logs/search and /logs/follow take it. */
    pattern: () => (input.value ? { q: input.value, regex: pressed(regex) && 1, ignoreCase: !pressed(matchCase) && 1 } : {}),
    context: () => Number(context.value),
  };
}
