// Small pieces that several views share.

import { viewer, who } from "./addresses.js";
import { countdown } from "./clock.js";
import { h } from "./dom.js";
import { foreignLine, foreignPassage } from "./foreign.js";
import { counted, fullTime, number, shortened, shortTime, sol } from "./format.js";

const TONES = {
  answered: "good",
  settled: "good",
  released: "good",
  open: "warn",
  unanswered: "warn",
  delivered: "warn",
  disputed: "bad",
  taken: "bad",
};
const DEAL_WORDS = { open: "unanswered", expired: "refunded" }; // As the filters have them.
const AT_EXPIRY = { open: "until refund", delivered: "until release", disputed: "until a split" };

/** Filled and round, for what the indexer has established. A sender's words never get this shape. */
export const badge = (word, tone = TONES[word] ?? "plain") => h(`span.badge.${tone}`, word);

export const escrowBadge = ({ state }) => badge(`escrow ${state}`, TONES[state]);

/** Plain and in quotes, for a word that the sender chose. */
export const claim = (word) => word && h("span.claim", { title: "The sender’s word" }, foreignLine(word, 64));

export const amount = (lamports) => h("span.amount", sol(lamports));

/** A command of ours, with a button that copies it. */
export function command(text) {
  const code = h("code", text);
  const button = h("button", { type: "button", onclick: copy }, "Copy");

  function copy() {
    getSelection().selectAllChildren(code); // If the browser refuses, the user can still press its own keys.
    navigator.clipboard.writeText(text).then(() => (button.textContent = "Copied"), () => {});
  }

  return h("div.command", code, button);
}

export const empty = (title, advice) => h("div.empty", h("strong", title), h("p", advice));

export function failure(error) {
  return h("div.empty", { role: "alert" }, h("strong", foreignLine(error.message)), h("p", error.resolution));
}

export const heading = (title, ...controls) => h("div.heading", h("h1", title), controls);

/** Terms with their values. Those without a value are left out. */
export function facts(values) {
  return h("dl.facts", Object.entries(values).map(([term, value]) => value && [h("dt", term), h("dd", value)]));
}

/** Links of which one is current. Each choice is [label, href, isCurrent]. */
export function switcher(choices) {
  const link = ([label, href, isCurrent]) => h("a", { href, "aria-current": isCurrent && "true" }, label);
  return h("div.switcher", choices.map(link));
}

export function table(titles, body) {
  return h("div.scrolls", h("table", h("thead", h("tr", titles.map((title) => h("th", title)))), body));
}

export function when(unixSeconds) {
  if (!unixSeconds) return h("time", "just now");
  return h("time", { title: fullTime(unixSeconds) }, shortTime(unixSeconds));
}

export function transactionLink({ signature, explorer_url: href }) {
  const label = h("span.address", { title: signature }, shortened(signature, 10));
  return href ? h("a", { href, target: "_blank", rel: "noreferrer" }, label, " ↗") : label;
}

export function parties({ sender, recipients, topic }) {
  const others = recipients.length > 1 && ` +${recipients.length - 1}`;
  const first = recipients.includes(viewer()) ? viewer() : recipients[0];
  const to = topic === null ? first && [who(first), others] : ["topic ", claim(topic)];
  return h("span.parties", who(sender), h("span.quiet", " → "), to);
}

const dealBadge = ({ state }) => badge(DEAL_WORDS[state] ?? state);

/** Only a request's status is worked out by the indexer. Any other's is what its sender wrote. */
export function provenStatus({ id, type, status, deal }) {
  if (deal?.id === id) return dealBadge(deal);
  return type === "request" && status && badge(status);
}

export function payment({ sender, recipients, paid_lamports: lamports }) {
  if (!lamports) return null;
  if (sender === viewer()) return h("span.amount.spent", "−", sol(lamports));
  return recipients.includes(viewer()) ? h("span.amount.earned", "+", sol(lamports)) : amount(lamports);
}

export function expiry({ state, expires_at: until }) {
  return until && h("span.expiry", countdown(until), h("span.quiet", ` ${AT_EXPIRY[state]}`));
}

/** Where an escrow's money is, in a few words. */
export function escrowMoney({ state, max_lamports: most, charged_lamports: charged, refunded_lamports: refunded }) {
  if (state === "open") return h("span", amount(most), " held");
  if (state in AT_EXPIRY) return h("span", amount(charged), " asked of ", amount(most), " held");
  return h("span", charged > 0 && [amount(charged), " charged, "], amount(refunded), " returned");
}

/** What has become of a deal's money. */
export function dealMoney(deal) {
  const named = ["charged", "returned", "held"].filter((name) => deal[name] > 0);
  const onTrust = deal.funding === "trust" && deal.held > 0 && " on trust";
  return h("span", named.map((name, at) => [at > 0 && ", ", amount(deal[name]), ` ${name}`]), onTrust);
}

/** Money in one figure: what is still held, or else how it ended. `kind` is "spent" or "earned". */
function figure({ charged, returned, held }, kind, state) {
  if (held > 0) return h("span.amount", `${sol(held)} held`);
  if (charged === 0 || (state === "declined" && returned > charged)) {
    return h("span.quiet", `${sol(returned)} returned`);
  }
  if (returned > 0) return h("span.quiet", `${sol(charged)} charged`);
  return h(`span.amount.${kind}`, kind === "spent" ? "−" : "+", sol(charged));
}

function escrowFigure(escrow) {
  if (escrow.state in AT_EXPIRY) return `${sol(escrow.max_lamports)} held`;
  if (escrow.charged_lamports > 0) return `${sol(escrow.charged_lamports)} charged`;
  return `${sol(escrow.refunded_lamports)} returned`;
}

/** A request's money is its deal's, since some of what it paid may have gone back. */
function moneyOf(message) {
  const { deal, escrow } = message;
  if (deal?.id === message.id && deal.offered > 0) {
    return figure(deal, deal.buyer === viewer() ? "spent" : "earned", deal.state);
  }
  return payment(message) || (escrow && h("span.quiet", escrowFigure(escrow)));
}

const ticking = (escrow) => escrow?.expires_at && [escrowBadge(escrow), countdown(escrow.expires_at)];

function row(message, href, { time, lines, tags, money }) {
  return h(
    "a.summary",
    { href, "data-id": message.id },
    h("div.line", parties(message), when(time)),
    lines,
    h("div.line.small", h("span.tags", tags), h("span.tags", money)),
  );
}

const gistOf = ({ gist }) => h("div.gist", foreignLine(gist || "(no text)"));

/** A message as a row of a list. */
export function summary(message, href) {
  return row(message, href, {
    time: message.block_time,
    lines: message.passage ? h("div.gist", foreignPassage(message.passage)) : gistOf(message),
    tags: ticking(message.escrow) || provenStatus(message),
    money: moneyOf(message),
  });
}

function openMoney(open, deal) {
  if (open.deals > 1) return h("span.amount", `${sol(open.offered)} in ${number(open.deals)} open deals`);
  return figure(open, deal.buyer === viewer() ? "spent" : "earned", deal.state);
}

/** A thread as a row of a list: how it began, its latest words, and the deal in it that is most pressing. */
export function conversationSummary(first, href) {
  const { latest, deal, request, escrow, open, bought, sold } = first.thread;
  const due = deal?.state === "open" && deal.offered > 0 && deal.deadline;
  const standing = deal ? [dealBadge(deal), due && countdown(due)] : provenStatus(first);
  const replies = first.replies > 0 && h("span.quiet", counted(first.replies, "reply", "replies"));
  const sums = [bought && figure(bought, "spent", deal.state), sold && figure(sold, "earned", deal.state)];
  // While money is open, the row names who asked for it, since others may have written to the thread since.
  const second = request && request.id !== first.id ? request : latest;
  const lastWords = second.id !== first.id && h("div.latest.quiet", who(second.sender), foreignLine(second.gist));
  return row(first, href, {
    time: latest.block_time,
    lines: [gistOf(first), lastWords],
    tags: [ticking(escrow) || standing, replies],
    money: open ? openMoney(open, deal) : bought || sold ? sums : moneyOf(first),
  });
}
