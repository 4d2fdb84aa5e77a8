// Whose mail is shown, and what addresses are called. A name comes only from this home, and never from a message.

import { get, toJson } from "./api.js";
import { h, outdateAll } from "./dom.js";
import { shortened } from "./format.js";
import { currentRoute } from "./routes.js";

let known = { default: "", own: [], watched: [], names: {} };

/** Tells whether anything has changed. */
export async function loadAddresses() {
  const latest = await get("addresses");
  if (toJson(latest) === toJson(known)) return false;
  known = latest;
  outdateAll();
  return true;
}

export const viewer = () => currentRoute().query.of || known.default;

export const isFollowed = () => [...known.own, ...known.watched].includes(viewer());

const nameOf = (address) => (Object.hasOwn(known.names, address) ? known.names[address] : null);

export function who(address) {
  return h(nameOf(address) ? "span.name" : "span.address", { title: address }, nameOf(address) ?? shortened(address));
}

/** With the whole address: a shortened one can be imitated. */
export function whoInFull(address) {
  return h("div", nameOf(address) && [who(address), " "], h("span.address.whole", address));
}

export function viewerOptions() {
  const others = [viewer()].filter((address) => !known.own.includes(address) && !known.watched.includes(address));
  const option = (value) => h("option", { value, selected: value === viewer() }, nameOf(value) ?? shortened(value));
  return Object.entries({ Own: known.own, Watched: known.watched, Other: others })
    .filter(([, addresses]) => addresses.length)
    .map(([label, addresses]) => h("optgroup", { label }, addresses.map(option)));
}
