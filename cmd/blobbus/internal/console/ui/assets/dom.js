// Builds elements. Strings only ever become text nodes and attribute values.

/** @typedef {Node | string | number | false | null | undefined} Child */
/** @typedef {Child | Child[]} Content */
/** @typedef {Record<string, string | number | boolean | undefined | ((event: Event) => unknown)>} Attributes */

/** Replaces an element's children, leaving out the absent ones.
 * @param {Element} parent @param {Content[]} children */
export function fill(parent, ...children) {
  const fragment = new DocumentFragment();
  for (const child of children.flat()) {
    if (child || child === 0) fragment.append(child instanceof Node ? child : String(child));
  }
  parent.replaceChildren(fragment);
}

/** @template {HTMLElement | SVGElement} E
 * @param {E} element @param {Attributes} attributes @param {Content[]} children */
function build(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") element.addEventListener(name.slice("on".length), value);
    else if (name.startsWith("--")) element.style.setProperty(name, String(value));
    else if (value !== false && value !== undefined) element.setAttribute(name, value === true ? "" : String(value));
  }
  if (children.length) fill(element, ...children);
  return element;
}

/** An HTML element. "onclick" adds a listener and "--x" sets a CSS variable.
 * @template {keyof HTMLElementTagNameMap} K
 * @param {K} tag @param {Attributes} [attributes] @param {Content[]} children */
export const h = (tag, attributes = {}, ...children) => build(document.createElement(tag), attributes, children);

/** @template {keyof SVGElementTagNameMap} K
 * @param {K} tag @param {Attributes} attributes @param {Content[]} children */
export const svg = (tag, attributes, ...children) =>
  build(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

const icons = {
  alert: "M8 2 14.5 13.5h-13zM8 6.5v3M8 11.5v.1",
  bottom: "M8 2v8.5M4.5 7 8 10.5 11.5 7M3 13.5h10",
  box: "M8 1.5 14 4.5v7l-6 3-6-3v-7zM2 4.5l6 3 6-3M8 7.5v7",
  close: "M4 4l8 8M12 4l-8 8",
  copy: "M5.5 5.5h8v8h-8zM10.5 3V2.5h-8v8H3",
  download: "M8 2v8M5 7l3 3 3-3M2.5 10.5v3h11v-3",
  file: "M3.5 1.5h6l3 3v10h-9zM6 8h4M6 11h4",
  link: "M6.5 9.5l3-3M7 4.5l1.2-1.2a3.2 3.2 0 0 1 4.5 4.5L11.5 9M9 11.5l-1.2 1.2a3.2 3.2 0 0 1-4.5-4.5L4.5 7",
  play: "M4.5 2.5v11l9-5.5z",
  search: "M7 2.5a4.5 4.5 0 1 0 0 9 4.5 4.5 0 0 0 0-9zM10.5 10.5 14 14",
  server: "M2 2.5h12v4.5H2zM2 9h12v4.5H2zM4.5 4.75h.1M4.5 11.25h.1",
  theme: "M8 2a6 6 0 1 0 0 12A6 6 0 0 0 8 2zM8 2v12M8 5h5M8 8h6M8 11h5",
  top: "M8 14V5.5M4.5 9 8 5.5 11.5 9M3 2.5h10",
  trash: "M2.5 4h11M6 4V2h4v2M4 4l.5 10h7L12 4",
  upload: "M8 10V2M5 5l3-3 3 3M2.5 10.5v3h11v-3",
  wrap: "M2 3.5h12M2 8h9.5a2.25 2.25 0 0 1 0 4.5H8M9.5 10.75 7.75 12.5l1.75 1.75M2 12.5h3",
};

/** @typedef {keyof typeof icons} IconName */

/** @param {IconName} name */
export const icon = (name) => svg("svg", { class: "icon", viewBox: "0 0 16 16", "aria-hidden": "true" }, svg("path", { d: icons[name] }));
