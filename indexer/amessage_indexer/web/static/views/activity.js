// Spending and earnings: the totals, a chart by day, and the same days as a table.

import { viewer } from "../addresses.js";
import { get } from "../api.js";
import { chart } from "../chart.js";
import { h, redraw } from "../dom.js";
import { dayName, decimalSol, fullTime } from "../format.js";
import { command, empty, failure, heading, switcher, table } from "../parts.js";
import { href } from "../routes.js";

const PERIODS = ["7", "30", "90", "365"];
const FLOWS = { earned: "Earned", spent: "Spent", fee: "Fees", refunded: "Came back" };
// Mail that this home cannot read may be a price or a refund, so it counts as neither earned nor spent.
const RARE_FLOWS = {
  airdrop: "Airdrops",
  transferred_in: "Transfers in",
  transferred_out: "Transfers out",
  sealed_in: "Sealed mail, in",
  sealed_out: "Sealed mail, out",
};
const NOW = { held: "In escrow now", owes: "You owe", owed: "Owed to you" };

const hasAny = (day, flows) => flows.some((flow) => day[`${flow}_lamports`] !== 0);

function totals(books) {
  const amounts = { ...books, ...books.total };
  const rare = Object.entries(RARE_FLOWS).filter(([name]) => hasAny(amounts, [name]));
  const figure = ([name, label]) =>
    h("div.card.total", h("dt", label), h("dd", decimalSol(amounts[`${name}_lamports`]), h("span.quiet", " SOL")));
  const period = `From ${books.days[0].day} until now. Days are in the indexer’s zone, ${books.zone}.`;
  return [
    h("p.quiet.period", { title: fullTime(books.since) }, period),
    books.has_gap && h("p.warning", "The node had pruned some of this period, so these figures may fall short."),
    h("dl.totals", [...Object.entries(FLOWS), ...rare, ...Object.entries(NOW)].map(figure)),
  ];
}

function fullStatement(books) {
  const words = "A statement also fetches rent and failed transactions’ fees, and checks it all against the chain.";
  return h("div.card.figures.statement", h("p.quiet", words), command(books.command));
}

function figures(days) {
  const cells = (day) => Object.keys(FLOWS).map((flow) => h("td", decimalSol(day[`${flow}_lamports`])));
  const active = days.filter((day) => hasAny(day, Object.keys(FLOWS))).reverse();
  const rows = active.map((day) => h("tr", h("td", dayName(day.day)), cells(day)));
  return rows.length > 0 && h("div.card.figures", table(["Day", ...Object.values(FLOWS)], h("tbody", rows)));
}

export function activity({ query }) {
  const count = query.days ?? "30";
  const [problem, top, plot, bottom] = [h("div"), h("div"), h("div.chart", h("p.empty", "Adding up…")), h("div")];
  const legend = h("div.tags.small", h("span.key.earned", "Earned"), h("span.key.spent", "Spent"));
  const choices = switcher(PERIODS.map((days) => [`${days} days`, href("activity", "", { days }), days === count]));
  const frame = h("section.card", h("header.line", h("h2", "SOL by day"), legend), plot);
  let books = null;

  function drawChart() {
    if (!books || !plot.clientWidth) return;
    redraw(plot, [books.days, plot.clientWidth], ([days, width]) =>
      days.some((day) => hasAny(day, ["earned", "spent"]))
        ? chart(days, width)
        : empty("Nothing earned or spent", "Payments and charges in this period will be drawn here."),
    );
  }

  function show(latest) {
    books = latest;
    problem.replaceChildren();
    redraw(top, books, totals);
    redraw(bottom, books, () => [figures(books.days), fullStatement(books)]);
    drawChart();
  }

  // In the next frame, since drawing changes the height of what is observed.
  new ResizeObserver(() => requestAnimationFrame(drawChart)).observe(plot);
  return {
    title: "Activity",
    element: h("div.page", heading("Activity", choices), problem, top, frame, bottom),
    pace: { restMs: 1000, restFactor: 10 },
    refresh: () =>
      get("activity", { of: viewer(), days: count })
        .then(show)
        .catch((error) => problem.replaceChildren(failure(error))),
  };
}
