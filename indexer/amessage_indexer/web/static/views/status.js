// How the indexer is doing, in full.

import { who } from "../addresses.js";
import { h, redrawRows } from "../dom.js";
import { foreignLine } from "../foreign.js";
import { counted, fullTime, number } from "../format.js";
import { lag } from "../health.js";
import { heading } from "../parts.js";

function lines(status) {
  const slots = status.lag_slots === null ? "" : `, ${counted(status.lag_slots, "slot")}`;
  const watched = counted(status.watched, "address", "addresses");
  return Object.entries({
    Health: status.trouble ?? (status.healthy ? "Healthy" : "Behind"),
    Lag: lag(status.lag_seconds) + slots,
    Node: status.node,
    Cluster: status.cluster,
    "Chain time": fullTime(status.chain_time),
    Messages: number(status.messages),
    Watched: status.watched ? `${watched}, lag ${lag(status.watched_lag_seconds)}` : "None",
    "Still to read": counted(status.pending_transactions, "transaction"),
    Incomplete: counted(status.incomplete_messages, "message"),
    Dropped: counted(status.dropped_transactions, "transaction"),
    Gaps: status.gaps.length ? status.gaps : "None",
  });
}

const gap = (each) => h("div", `Slots ${number(each.first_slot)} to ${number(each.last_slot)} of `, who(each.address));

function line([term, value]) {
  return [h("dt", term), h("dd", Array.isArray(value) ? value.map(gap) : foreignLine(value, 500))];
}

export function status() {
  const list = h("dl.facts");
  return {
    title: "Indexer",
    element: h("div.page", heading("Indexer"), h("section.card", list)),
    refresh() {},
    onStatus: (latest) => redrawRows(list, lines(latest), { key: ([term]) => term, draw: line, tag: "div" }),
  };
}
