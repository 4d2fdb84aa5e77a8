// What a message's sender says: its text, its data and its files.

import { viewer } from "./addresses.js";
import { download, messagePath, toJson } from "./api.js";
import { h } from "./dom.js";
import { foreignBlock, foreignLine } from "./foreign.js";
import { counted, number } from "./format.js";

const LISTED_FILES = 100;
const DATA_NAMES = { parameters: "Parameters", result: "Result" };

const anyValue = (value) => (typeof value === "string" ? foreignBlock(value) : foreignBlock(toJson(value, 2), "pre"));

/** A coding agent's file repeats its text with much around it, so that one starts closed. */
function data([name, value]) {
  const isOpen = !(name === "parameters" && value.aea);
  const label = Object.hasOwn(DATA_NAMES, name) ? DATA_NAMES[name] : foreignLine(name, 64);
  return h("details", { open: isOpen }, h("summary.small", label), anyValue(value));
}

function file(id, { name, bytes }, index) {
  const note = h("span.quiet", counted(bytes, "byte"));
  const save = () =>
    download(`${messagePath(id)}/attachments/${index}`, { of: viewer() }).catch((error) => {
      note.textContent = error.message;
    });
  return h("div.tags", h("button.link.file", { type: "button", onclick: save }, foreignLine(name, 80)), note);
}

export function said(message) {
  const { id, attachments, streamed, text } = message;
  const parts = Object.entries(message.data ?? {});
  const files = attachments.slice(0, LISTED_FILES).map((each, index) => file(id, each, index));
  const unlisted = attachments.length - files.length;
  const isBare = text === null && streamed === null && !parts.length && !files.length;
  return [
    text !== null && foreignBlock(text),
    streamed !== null && anyValue(streamed),
    isBare && !message.quote && foreignBlock(message.gist),
    parts.slice(0, LISTED_FILES).map(data),
    files,
    unlisted > 0 && h("p.quiet", `and ${number(unlisted)} more files`),
  ];
}
