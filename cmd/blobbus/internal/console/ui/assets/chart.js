// A small area chart of the last minute or so.

import { fill, h, svg } from "./dom.js";
import { muted } from "./widgets.js";

/** How many values a chart holds. */
const capacity = 60;

/** A round number, at least n, for the top of an axis.
 * @param {number} n @param {number} unit */
function ceiling(n, unit) {
  const scale = unit ** Math.max(0, Math.floor(Math.log(n || 1) / Math.log(unit)));
  return scale * ([2, 4, 10, 20, 50, 100, 200, 500].find((step) => step * scale >= n) ?? unit);
}

/** @param {string} title @param {string} span how far back a full chart reaches
 * @param {(value: number) => string} format @param {1000 | 1024} unit
 * @param {[name: string, className: string][]} series */
export function chart(title, span, format, unit, series) {
  /** @type {number[][]} */
  const points = [];
  const legend = h("div", { class: "row legend" });
  const top = h("small", { class: "muted top" });
  const plot = svg("svg", { viewBox: `0 0 ${capacity - 1} 100`, preserveAspectRatio: "none", "aria-hidden": "true" });
  const element = h("section", { class: "card chart" }, h("h2", {}, title), legend, h("div", { class: "plot" }, plot, top),
    h("div", { class: "row ends" }, h("small", { class: "muted" }, `${span} ago`), h("small", { class: "muted" }, "now")));

  function draw() {
    const max = ceiling(Math.max(0, ...points.flat()), unit);
    const first = capacity - points.length;
    fill(top, format(max));
    fill(legend, series.map(([name, className], i) =>
      h("span", { class: className }, muted(name), " ", h("strong", {}, points.length ? format(points[points.length - 1][i]) : "–"))));
    fill(plot, svg("path", { class: "grid", d: `M0 0H${capacity}M0 50H${capacity}M0 100H${capacity}` }), series.flatMap(([, className], i) => {
      const line = points.map((p, x) => `${first + x} ${(100 - (100 * p[i]) / max).toFixed(1)}`).join("L");
      return line ? [svg("path", { class: `area ${className}`, d: `M${first} 100L${line}V100z` }), svg("path", { class: `curve ${className}`, d: `M${line}h0` })] : [];
    }));
  }
  draw();
  return {
    element,
    /** @param {number[]} values one for each series */
    add(...values) {
      if (points.push(values) > capacity) points.shift();
      draw();
    },
  };
}
