// Building and updating elements. A string that is passed as a child is always a text node.

import { toJson } from "./api.js";

function fill(element, children) {
  const attributes = children[0]?.constructor === Object ? children.shift() : {};
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") element.addEventListener(name.replace(/^on/, ""), value);
    else if (value !== false && value != null) element.setAttribute(name, value === true ? "" : value);
  }
  element.append(...children.flat(Infinity).filter(Boolean));
  return element;
}

/** `h("a.quiet", {href}, "text")`. The attributes are optional, and falsy children are skipped. */
export function h(tagAndClasses, ...children) {
  const [tag, ...classes] = tagAndClasses.split(".");
  const element = document.createElement(tag);
  if (classes.length) element.classList.add(...classes);
  return fill(element, children);
}

export const svg = (tag, ...children) => fill(document.createElementNS("http://www.w3.org/2000/svg", tag), children);

/** It leaves equal text alone, which keeps a selection in it. */
export function setText(element, text) {
  if (element.textContent !== text) element.textContent = text;
}

const drawnFrom = new WeakMap();
const rowsOf = new WeakMap();
const FOCUSABLE = "a, button, summary";
let edition = 0;

/** For a change that is in no element's own data, such as a new contact's name. */
export function outdateAll() {
  edition += 1;
}

/** Fills an element with `draw(data)` unless it shows that data already. The focus stays where it was. */
export function redraw(element, data, draw) {
  const source = toJson([edition, data]);
  if (drawnFrom.get(element) === source) return;
  drawnFrom.set(element, source);
  const focused = [...element.querySelectorAll(FOCUSABLE)].indexOf(document.activeElement);
  element.replaceChildren(...[draw(data)].flat(Infinity).filter(Boolean));
  element.querySelectorAll(FOCUSABLE)[focused]?.focus({ preventScroll: true });
}

/** For what never changes under the same `key`, not even with a new name. */
export function drawOnce(element, key, draw) {
  if (drawnFrom.get(element) === key) return;
  drawnFrom.set(element, key);
  element.replaceChildren(...[draw()].flat(Infinity).filter(Boolean));
}

/**
 * Brings a list up to date. Rows that keep their order are not moved, so the browser keeps the scroll position on them.
 * A row is filled by `draw(item)` whenever its item changes, or by `show(row, item)` every time.
 */
export function redrawRows(list, items, { key, draw, show = (row, item) => redraw(row, item, draw), tag = "li" }) {
  const earlier = rowsOf.get(list) ?? new Map();
  const rows = new Map(items.map((item) => [key(item), earlier.get(key(item)) ?? h(tag)]));
  for (const [name, row] of earlier) if (!rows.has(name)) row.remove();
  for (const item of items) show(rows.get(key(item)), item);
  const focused = document.activeElement;
  let next = list.firstChild;
  for (const row of rows.values()) {
    if (row === next) next = next.nextSibling;
    else list.insertBefore(row, next);
  }
  if (list.contains(focused)) focused.focus({ preventScroll: true }); // A row that moves loses it.
  rowsOf.set(list, rows);
}
