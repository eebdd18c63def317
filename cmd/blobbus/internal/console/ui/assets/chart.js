// A small area chart of the last minutes.

import { fill, h, svg } from "./dom.js";
import { duration } from "./format.js";
import { muted } from "./widgets.js";

/** The time that a chart spans grows with its data, between these bounds in ms. */
const minSpan = 5000, maxSpan = 120_000;

/** A round number, at least n, for the top of an axis.
 * @param {number} n @param {number} unit */
function ceiling(n, unit) {
  const scale = unit ** Math.max(0, Math.floor(Math.log(n || 1) / Math.log(unit)));
  return scale * ([2, 4, 10, 20, 50, 100, 200, 500].find((step) => step * scale >= n) ?? unit);
}

/** @param {string} title
 * @param {(value: number) => string} format @param {1000 | 1024} unit
 * @param {[name: string, className: string][]} series */
export function chart(title, format, unit, series) {
  /** @type {{time: number, values: number[]}[]} */
  let points = [];
  let paused = false;
  const until = h("small", { class: "muted" });
  const legend = h("div", { class: "row legend" });
  const top = h("small", { class: "muted top" });
  const since = h("small", { class: "muted" });
  const plot = svg("svg", { viewBox: "0 0 100 100", preserveAspectRatio: "none", "aria-hidden": "true" });
  const element = h("section", { class: "card chart" }, h("h2", {}, title), legend, h("div", { class: "plot" }, plot, top),
    h("div", { class: "row ends" }, since, until));

  function draw() {
    const max = ceiling(Math.max(0, ...points.flatMap((p) => p.values)), unit);
    const last = points.at(-1), end = last?.time ?? 0;
    const span = Math.max(minSpan, end - (points.at(0)?.time ?? 0));
    fill(since, `${duration(Math.round(span / 1000) * 1000)} ago`);
    fill(until, paused ? "no data now" : "now");
    fill(top, format(max));
    fill(legend, series.map(([name, className], i) =>
      h("span", { class: className }, muted(name), " ", h("strong", {}, last && !paused ? format(last.values[i]) : "–"))));
    fill(plot, svg("path", { class: "grid", d: "M0 0H100M0 50H100M0 100H100" }), series.flatMap(([, className], i) => {
      const xy = points.map((p) => [(end - p.time) / span, p.values[i] / max].map((share) => (100 - 100 * share).toFixed(1)));
      if (xy.length === 0) return [];
      const paths = { area: `M${xy[0][0]},100L${xy.join("L")}V100z`, curve: `M${xy.join("L")}`, dot: `M${xy.at(-1)}h0` };
      return Object.entries(paths).map(([part, d]) => svg("path", { class: `${part} ${className}`, d }));
    }));
  }
  draw();
  return {
    element,
    /** @param {number[]} values one for each series */
    add(...values) {
      const time = performance.now();
      // After a pause the chart starts anew: a line across the gap would invent data.
      points = [...points.filter((p) => !paused && time - p.time <= maxSpan), { time, values }];
      paused = false;
      draw();
    },
    /** Says that no values are coming, until the next is added. */
    pause() {
      paused = true;
      draw();
    },
  };
}
