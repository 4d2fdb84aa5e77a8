// Other people's text. It is only ever a text node, in a box of its own, with nothing in it that hides or reorders.

import { h } from "./dom.js";

// Controls and invisible formatting. Tabs and line feeds stay, and so do the joiners that emoji and Persian need.
const ACTIVE = /(?![\t\n\u200c\u200d])[\p{Cc}\p{Cf}\p{Cs}\p{Zl}\p{Zp}]/gu;
const RIGHT_TO_LEFT = /[\u0590-\u08ff\ufb1d-\ufdff\ufe70-\ufeff]/;
const FIRST_CHARACTERS = 5_000;
const MORE_CHARACTERS = 100_000;

function escaped(character) {
  const hex = character.codePointAt(0).toString(16);
  if (hex.length > 4) return `\\u{${hex}}`;
  return hex.length > 2 ? `\\u${hex.padStart(4, "0")}` : `\\x${hex.padStart(2, "0")}`;
}

const spelledOut = (text) => text.replaceAll("\r\n", "\n").replace(ACTIVE, escaped);

/** Where to cut so that no surrogate pair is split. */
const cutAt = (text, end) => (text.codePointAt(end - 1) > 0xffff ? end + 1 : end);

/** A word or a line. `bdi` keeps right-to-left letters from reordering what stands beside them. */
export function foreignLine(text, most = 200) {
  const end = cutAt(text, most);
  return h("bdi.foreign", spelledOut(text.slice(0, end)), text.length > end && "…");
}

/** In JSON each string is set apart, or a right-to-left one would swap places with what stands around it. */
function isolated(json) {
  const parts = json.split(/("(?:[^"\\\n]|\\.)*"?)/); // A piece may end inside a string.
  return parts.map((part) => (RIGHT_TO_LEFT.test(part) ? h("bdi", part) : part));
}

/** Any amount of text, or JSON in a `pre`. Megabytes would freeze the page, so it comes a piece at a time. */
export function foreignBlock(text, tag = "div") {
  const block = h(`${tag}.foreign-block`);
  const more = h("button.link", { type: "button", onclick: () => extend(MORE_CHARACTERS) });
  let shown = 0;

  function extend(count) {
    const end = cutAt(text, shown + count);
    const piece = spelledOut(text.slice(shown, end));
    block.append(h("div", tag === "pre" && RIGHT_TO_LEFT.test(piece) ? isolated(piece) : piece));
    shown = end;
    more.textContent = `Show more (${(text.length - shown).toLocaleString("en")} characters left)`;
    more.hidden = shown >= text.length;
  }

  extend(FIRST_CHARACTERS);
  return [block, !more.hidden && more];
}

/** The part of a message that a search found. */
export function foreignPassage({ before, match, after }) {
  return h("bdi.foreign.passage", spelledOut(before), h("mark", spelledOut(match)), spelledOut(after));
}
