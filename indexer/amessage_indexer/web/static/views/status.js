// What `amessage status` says, and how the indexer is doing.

import { who } from "../addresses.js";
import { h, redraw, redrawRows } from "../dom.js";
import { foreignLine } from "../foreign.js";
import { counted, fullTime, number } from "../format.js";
import { lag } from "../health.js";
import { heading } from "../parts.js";
import { loadTodos, todoInFull, todoKey } from "../todos.js";

function health({ healthy, gaps }) {
  if (!healthy) return "Behind";
  return gaps.length ? "Current, but mail may be missing: see the gaps" : "Healthy";
}

function lines(status) {
  if (status === null) return [["Health", "Unknown: the indexer is not answering."]];
  const slots = status.lag_slots === null ? "" : `, ${counted(status.lag_slots, "slot")}`;
  const watched = counted(status.watched, "address", "addresses");
  return Object.entries({
    Health: status.trouble ?? health(status),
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

/** A titled list of things to do. Gives its element, and a function that fills it. */
function todoCard(title, whenEmpty) {
  const [list, note] = [h("ul.rows"), h("p.quiet")];
  const element = h("section.card", h("h2", title), list, note);

  function show(todos, count) {
    const unlisted = count - todos.length;
    redrawRows(list, todos, { key: todoKey, draw: todoInFull });
    redraw(note, count, () => (count ? unlisted > 0 && `And ${number(unlisted)} more.` : whenEmpty));
  }

  return [element, show];
}

export function status() {
  const list = h("dl.facts");
  const indexer = h("section.card", h("h2", "Indexer"), list);
  const [urgent, showUrgent] = todoCard("Needs you", "Nothing needs you.");
  const [underWay, showUnderWay] = todoCard("Under way", "Nothing is under way.");

  async function refresh() {
    const listed = await loadTodos();
    if (listed === null) return;
    showUrgent(listed.todos.filter((todo) => todo.needs_you), listed.needs_you);
    showUnderWay(listed.todos.filter((todo) => !todo.needs_you), listed.under_way);
  }

  return {
    title: "Status",
    element: h("div.page", heading("Status"), h("div.stack", urgent, underWay, indexer)),
    refresh,
    ages: true,
    onStatus: (latest) => redrawRows(list, lines(latest), { key: ([term]) => term, draw: line, tag: "div" }),
  };
}
