// What needs the user: the lines of `amessage status`, for every key of the home.

import { viewer, who } from "./addresses.js";
import { get } from "./api.js";
import { countdown } from "./clock.js";
import { h } from "./dom.js";
import { fullTime } from "./format.js";
import { claim, command } from "./parts.js";
import { href } from "./routes.js";

const LOADED_TODOS = 200;

/** A list that fails to load is left as it was. The header says what is wrong. */
export const loadTodos = () => get("todos", { limit: LOADED_TODOS }).catch(() => null);

export const todoKey = ({ kind, address, id, summary }) => [kind, address, id ?? summary].join(" ");

function due({ due: time }) {
  return time && h("div.small", countdown(time), h("span.quiet", ` left, until ${fullTime(time)}`));
}

/** Only a request has a text, and a conversation to open. */
function link({ id, address, gist }) {
  return gist === null ? href("status") : href("conversations", id, address === viewer() ? {} : { of: address });
}

function lines(todo) {
  const forKey = todo.address !== viewer() && h("span.quiet", "For ", who(todo.address), ": ");
  const asked = todo.gist && h("div.asked", h("span.quiet.small", "It says"), claim(todo.gist));
  return [h("div.sentence", forKey, todo.summary), asked, due(todo)];
}

/** As a row that leads to it. */
export const todoLink = (todo) => h("a.todo", { href: link(todo) }, lines(todo));

/** With the command that deals with it. */
export function todoInFull(todo) {
  const open = todo.gist !== null && h("a.small", { href: link(todo) }, "Open its conversation");
  return h("div.todo", lines(todo), command(todo.command), open);
}

/** Inside its own conversation. */
export const todoInPlace = (todo) => h("div.todo", h("div.sentence", todo.summary), due(todo), command(todo.command));
