// One conversation, oldest first. What the chain proves frames each message, and its sender's words are inside.

import { viewer } from "../addresses.js";
import { messagePath } from "../api.js";
import { drawOnce, h, redraw } from "../dom.js";
import { counted, fullTime, sol } from "../format.js";
import { pages } from "../pages.js";
import { badge, claim, command, dealMoney, escrowBadge, escrowMoney, expiry } from "../parts.js";
import { parties, payment, provenStatus, when } from "../parts.js";
import { href } from "../routes.js";
import { todoInPlace } from "../todos.js";
import { said } from "../words.js";

const FIRST_MESSAGES = 500;

function proven(message) {
  const { deal, escrow, quote, transactions } = message;
  const paid = payment(message);
  const carriage = [
    message.encrypted ? "Encrypted" : "Public",
    counted(transactions.length, "transaction"),
    `fee ${sol(message.fee_lamports)}`,
  ];
  return [
    paid && h("div.tags", badge("paid", "good"), paid),
    // What a request paid is not the whole story once some of it is held or has gone back.
    paid && deal?.id === message.id && deal.charged < deal.offered && h("div.tags", dealMoney(deal)),
    quote && h("p", `Quotes ${sol(quote.price_lamports)}, until ${fullTime(quote.expires)}`),
    message.command && command(message.command),
    escrow && h("div.tags", escrowBadge(escrow), escrowMoney(escrow), expiry(escrow)),
    h("div.line.small", h("span.quiet", carriage.join(" · ")), h("a", { href: href("message", message.id) }, "Proof")),
  ];
}

const heading = (message) => [parties(message), h("span.tags", provenStatus(message), when(message.block_time))];

function words(message) {
  return [
    h("div.tags", claim(message.type), claim(message.action)),
    said(message),
  ];
}

function unfolder(count, unfold) {
  return h("button.link", { type: "button", onclick: unfold }, `Show ${counted(count, "earlier update")}`);
}

/** Each part is drawn from its own data, so that an escrow's move does not fold up a text that is being read. */
function showEntry(row, message, unfold) {
  if (!row.firstChild) {
    const side = message.sender === viewer() ? "sent" : "received";
    row.append(h("div.fold"), h(`article.card.entry.${side}`, h("header.line"), h("div.words"), h("footer")));
  }
  const [fold, [top, middle, bottom]] = [row.firstChild, row.lastChild.children];
  const { text, data, streamed, gist, ...facts } = message;
  redraw(fold, message.folded, (count) => count > 0 && unfolder(count, unfold));
  redraw(top, facts, heading);
  drawOnce(middle, message.seq, () => words(message));
  redraw(bottom, facts, proven);
}

export function thread(id) {
  const [list, todoList] = [h("ol.thread"), h("div.thread.todos")];
  const parameters = { of: viewer(), brief: 1, fold: 1 };
  const rows = { key: (message) => message.id, show: (row, message) => showEntry(row, message, unfold) };
  const path = `${messagePath(id)}/thread`;
  const { footer, refresh, items } = pages(list, { path, parameters, rows, size: FIRST_MESSAGES });

  function unfold() {
    parameters.fold = 0;
    refresh();
  }

  /** Those that are about a request in it. */
  function showTodos(todos) {
    const ids = new Set(items().map((message) => message.id));
    const own = todos.filter((todo) => todo.needs_you && todo.address === viewer() && ids.has(todo.id));
    redraw(todoList, own, (shown) => shown.map((todo) => h("div.card", todoInPlace(todo))));
  }

  return { element: h("div", list, footer, todoList), refresh, showTodos, firstId: () => items()[0]?.id ?? id };
}
