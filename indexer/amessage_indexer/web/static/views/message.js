// One message: what the chain proves, what its sender says, and the transactions that carried it.

import { viewer, who, whoInFull } from "../addresses.js";
import { get, messagePath, toJson } from "../api.js";
import { drawOnce, h, redraw } from "../dom.js";
import { foreignBlock, foreignLine } from "../foreign.js";
import { counted, fullTime, number, sol } from "../format.js";
import * as parts from "../parts.js";
import { href } from "../routes.js";
import { said } from "../words.js";

const { amount, claim, facts } = parts;
const SOURCES = {
  row: "Rebuilt from the listing, signature checked",
  fetched: "Fetched, signature checked",
  sent: "Signed by this home",
};

const title = (words, remark) => h("header", h("h2", words), h("p.quiet", remark));

function provenFacts(message) {
  const { deal, escrow, acknowledged_by: acknowledgers } = message;
  const payments = Object.entries(message.payments).filter(([, lamports]) => lamports > 0);
  const paid = payments.map(([payee, lamports]) => h("div", amount(lamports), " to ", who(payee)));
  const landed = message.block_time ? fullTime(message.block_time) : "Just now";
  return [
    title("The chain proves", "Worked out from signed transactions."),
    facts({
      From: whoInFull(message.sender),
      To: message.topic === null ? message.recipients.map(whoInFull) : ["Topic ", claim(message.topic)],
      Landed: `${landed}, in slot ${number(message.slot)}`,
      Status: parts.provenStatus(message),
      Paid: paid.length ? paid : "Nothing with the message",
      Deal: deal?.offered > 0 && h("div.tags", parts.badge(deal.state), parts.dealMoney(deal)),
      Escrow: escrow && [
        h("div.tags", parts.badge(escrow.state), parts.escrowMoney(escrow), parts.expiry(escrow)),
        h("span.address.whole", escrow.address),
      ],
      Arbiter: escrow?.arbiter && whoInFull(escrow.arbiter),
      Owed: message.owed_lamports > 0 && [amount(message.owed_lamports), ", neither charged nor returned"],
      Fee: amount(message.fee_lamports),
      Privacy: message.encrypted ? "Encrypted" : "Public: anyone can read it",
      Envelope: `${message.signed ? "Signed by the sender" : "No signature of its own"}, in the ${message.wire} form`,
      "Heard from": acknowledgers.length > 0 && h("div.tags", acknowledgers.map(who)),
    }),
  ];
}

function statements(message) {
  const { envelope } = message;
  const head = title("The sender says", "Its own words. None of this moves money.");
  if (envelope === null) return [head, parts.empty("Sealed", "It is encrypted for keys that this home lacks.")];
  const stated = (value) => value != null && foreignLine(typeof value === "string" ? value : toJson(value));
  const { action, status, compensation } = envelope.content ?? {};
  return [
    head,
    facts({
      Type: stated(envelope.messageType),
      Action: stated(action),
      "Its status": stated(status),
      "Its price": stated(compensation?.amount),
      Terms: stated(compensation?.terms),
      "Its id": stated(envelope.messageId),
      "In reply to": stated(envelope.referenceId),
    }),
    h("div.words", said(message)),
  ];
}

function chunks({ body_hash: bodyHash, transactions }) {
  const row = (transaction, index) =>
    h(
      "tr",
      h("td.quiet", String(index + 1)),
      h("td", parts.transactionLink(transaction)),
      h("td", number(transaction.slot)),
      h("td", transaction.fee_lamports !== null && sol(transaction.fee_lamports)),
      h("td", SOURCES[transaction.source] ?? transaction.source),
    );
  const remark = transactions.length > 1 ? "The last ties the chunks together and carries any money." : "";
  return [
    title("Chunks and proof", `${counted(transactions.length, "transaction")}. ${remark}`),
    facts({ "Body hash": h("span.address.whole", bodyHash) }),
    parts.table(["#", "Transaction", "Slot", "Fee", "How it is known"], h("tbody", transactions.map(row))),
  ];
}

function envelopeJson(envelope) {
  return [title("Envelope", "All that the sender wrote."), h("div.words", foreignBlock(toJson(envelope, 2), "pre"))];
}

export function message({ id }) {
  const cards = ["proven", "stated", "chunks.wide", "envelope.wide"].map((name) => h(`section.card.${name}`));
  const [proven, stated, proof, json] = cards;
  const [problem, body] = [h("div"), h("div.columns", { hidden: true }, cards)];
  const head = parts.heading("Message", h("a", { href: href("conversations", id) }, "Open its conversation"));

  /** Each card is drawn from its own data, so that an escrow's move does not fold up a text that is being read. */
  function show(latest) {
    const { envelope, text, data, streamed, gist, attachments, ...rest } = latest;
    redraw(proven, rest, provenFacts);
    drawOnce(stated, latest.seq, () => statements(latest));
    redraw(proof, rest.proof, chunks);
    drawOnce(json, latest.seq, () => envelopeJson(envelope));
    json.hidden = envelope === null;
    body.hidden = false;
    problem.replaceChildren();
  }

  return {
    title: "Message",
    element: h("div.page", head, problem, body),
    refresh: () =>
      get(messagePath(id), { of: viewer() })
        .then(show)
        .catch((error) => problem.replaceChildren(parts.failure(error))),
  };
}
