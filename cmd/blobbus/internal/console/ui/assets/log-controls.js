// The controls that the log pages share, and their place in the page's address.

import { url } from "./api.js";
import { h, icon } from "./dom.js";
import { dateTime } from "./format.js";
import { levels } from "./log-parse.js";

/** @import { Query } from "./api.js" */
/** @import { Content } from "./dom.js" */
/** @import { LogView } from "./log-view.js" */

/** Changes parameters in the address, so that it can be shared, without leaving the page.
 * @param {Query} changes */
export function remember(changes) {
  const [path, search] = location.hash.split(/\?(.*)/s);
  history.replaceState(null, "", (path || "#/") + url([], { ...Object.fromEntries(new URLSearchParams(search)), ...changes }));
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
    /** As the routes take them, or nothing if all are shown. */
    levels: () => (view.hidden.size ? levels.filter((level) => !view.hidden.has(level)).join(",") : ""),
    keys: { w: () => wrap.click(), r: () => raw.click() },
  };
}

/** This browser's time in RFC 3339. The zone is named because a worker would take its own.
 * @param {number} ms */
function zoned(ms) {
  const east = -new Date(ms).getTimezoneOffset();
  return dateTime(ms) + (east < 0 ? "-" : "+") + new Date(Math.abs(east) * 60_000).toISOString().slice(11, 16);
}

/** The range of time: a choice of recent spans, or any two times.
 * @param {URLSearchParams} query @param {() => unknown} change */
export function timePicker(query, change) {
  const spans = { "": "Any time", "5m": "Last 5 minutes", "15m": "Last 15 minutes", "1h": "Last hour", "6h": "Last 6 hours", "1d": "Last day", "7d": "Last 7 days" };
  const changed = () => {
    choose();
    change();
  };
  const [since, until] = [["since", "From"], ["until", "To"]].map(([name, label]) => h("input", {
    class: "time", "aria-label": label, placeholder: `${label}: 10m, 14:02 or a date`, title: "A time with no zone is each worker's own.",
    value: query.get(name) ?? "", spellcheck: "false", onchange: changed,
  }));
  /** @param {string} from @param {string} to */
  const pick = (from, to) => {
    [since.value, until.value] = [from, to];
    changed();
  };
  /** @type {HTMLSelectElement} */
  const span = h("select", { "aria-label": "Time", onchange: () => pick(span.value, "") },
    Object.entries(spans).map(([value, label]) => h("option", { value }, label)), h("option", { value: "between", hidden: true }, "Between"));
  const choose = () => (span.value = !until.value && Object.hasOwn(spans, since.value) ? since.value : "between");
  choose();
  return {
    element: h("div", { class: "row" }, span, since, until),
    state: () => ({ since: since.value.trim(), until: until.value.trim() }),
    /** @param {number} from @param {number} to in milliseconds since the epoch */
    set: (from, to) => pick(zoned(from), zoned(to)),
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
    element: h("form", { class: "group search", role: "search", onsubmit }, icon("search"), input, matchCase, regex, context),
    /** As the page's address holds it. */
    state: () => ({ q: input.value, regex: pressed(regex) && 1, case: pressed(matchCase) && 1, context: Number(context.value) || undefined }),
    /** As /logs/search and /logs/follow take it. */
    pattern: () => (input.value ? { q: input.value, regex: pressed(regex) && 1, ignoreCase: !pressed(matchCase) && 1 } : {}),
    context: () => Number(context.value),
  };
}
