// Draws the text of one log line.

import { h } from "./dom.js";
import { fieldNames } from "./log-parse.js";

/** @import { Child } from "./dom.js" */
/** @import { Parsed, Span } from "./log-parse.js" */

/** Makes control characters visible, and disarms those that reorder text.
 * The length stays the same, so spans still apply.
 * @param {string} text */
const printable = (text) =>
  text.replace(/[\0-\x08\x0b-\x1f\u202a-\u202e\u2066-\u2069]/g, (c) => (c < " " ? String.fromCharCode(0x2400 + c.charCodeAt(0)) : "\ufffd"));

/** @param {string} text @param {Parsed} parsed @param {Span[]} matches @returns {Child[]} */
export function plainLine(text, { time, word }, matches) {
  text = printable(text);
  const cuts = [...new Set([0, text.length, ...(time ?? []), ...(word ?? []), ...matches.flat()])].sort((a, b) => a - b);
  return cuts.slice(1).map((to, i) => {
    const from = cuts[i];
    /** @param {Span} [span] */
    const within = (span) => span && span[0] <= from && to <= span[1];
    const part = text.slice(from, to);
    if (matches.some(within)) return h("mark", {}, part);
    if (within(word)) return h("span", { class: "word" }, part);
    return within(time) ? h("span", { class: "stamp" }, part) : part;
  });
}

/** Time, level and message first, then the other fields, then any stack trace.
 * @param {[string, string][]} fields @returns {Child[]} */
export function fieldLine(fields) {
  const rest = fields.map((field) => field.map(printable));
  /** @param {RegExp} names @param {string} className */
  const take = (names, className) => {
    const i = rest.findIndex(([name]) => names.test(name));
    return i >= 0 && h("span", { class: className }, rest.splice(i, 1)[0][1]);
  };
  const first = [take(fieldNames.time, "stamp"), take(fieldNames.level, "word padded"), take(fieldNames.message, "message")];
  const [short, long] = [false, true].map((block) =>
    rest.filter(([, value]) => value.includes("\n") === block).map(([name, value]) =>
      h("span", { class: block ? "field block" : "field" }, h("span", { class: "name" }, `${name}=`), block && "\n", value)));
  return [...first, ...short, ...long].flatMap((part) => (part ? [part, " "] : []));
}
