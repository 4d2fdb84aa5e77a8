// One conversation, oldest first. What the chain proves frames each message, and its sender's words are inside.

import { viewer } from "../addresses.js";
import { messagePath } from "../api.js";
import { h } from "../dom.js";
import { foreignBlock } from "../foreign.js";
import { counted, sol } from "../format.js";
import { pages } from "../pages.js";
import { badge, claim, dealMoney, escrowBadge, escrowMoney, expiry } from "../parts.js";
import { parties, payment, provenStatus, when } from "../parts.js";
import { href } from "../routes.js";

const NAMED_FILES = 5;

function proven(message) {
  const { deal, escrow, transactions } = message;
  const paid = payment(message);
  const carriage = [
    message.encrypted ? "Encrypted" : "Public",
    counted(transactions.length, "transaction"),
    `fee ${sol(message.fee_lamports)}`,
  ];
  return h(
    "footer",
    paid && h("div.tags", badge("paid", "good"), paid),
    // What a request paid is not the whole story once some of it is held or has gone back.
    paid && deal?.id === message.id && deal.charged < deal.offered && h("div.tags", dealMoney(deal)),
    escrow && h("div.tags", escrowBadge(escrow), escrowMoney(escrow), expiry(escrow)),
    h("div.line.small", h("span.quiet", carriage.join(" · ")), h("a", { href: href("message", message.id) }, "Proof")),
  );
}

function entry(message) {
  const side = message.sender === viewer() ? "sent" : "received";
  const head = h("header.line", parties(message), h("span.tags", provenStatus(message), when(message.block_time)));
  const files = message.attachments.slice(0, NAMED_FILES).map(({ name }) => claim(name));
  const words = h(
    "div.words",
    h("div.tags", claim(message.type), claim(message.action)),
    message.type !== "ack" && foreignBlock(message.text ?? message.gist),
    message.quote && h("p.quiet", `Quotes ${sol(message.quote.price_lamports)}`),
    files.length > 0 && h("div.tags.small", h("span.quiet", counted(message.attachments.length, "file")), files),
  );
  return h(`article.card.entry.${side}`, head, words, proven(message));
}

export function thread(id) {
  const list = h("ol.thread");
  const { footer, refresh } = pages(list, {
    path: `${messagePath(id)}/thread`,
    parameters: { of: viewer(), brief: 1 },
    rows: { key: (message) => message.id, draw: entry },
  });
  return { element: h("div", list, footer), refresh };
}
