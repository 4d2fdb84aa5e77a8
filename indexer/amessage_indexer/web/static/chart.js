// Earnings and spending by day, as pairs of bars. Positions are approximate, and every printed amount is exact.

import { svg } from "./dom.js";
import { dayName, decimalSol, sol } from "./format.js";

const HEIGHT = 260;
const MARGIN = { top: 12, right: 8, bottom: 28 };
const DIGIT_WIDTH = 7.5;
const DAY_LABEL_WIDTH = 72;
const WIDEST_BAR = 28;
const SERIES = ["earned", "spent"];

/** Round amounts of lamports that span the values and zero. A day with more paid back than earned is negative. */
function ticksFor(values) {
  const [least, most] = [Math.min(0, ...values), Math.max(1, ...values)];
  const rough = Math.max((most - least) / 5, 1);
  const power = 10 ** Math.floor(Math.log10(rough));
  const step = power * [1, 2, 5, 10].find((factor) => factor * power >= rough);
  const first = Math.floor(least / step);
  return Array.from({ length: Math.ceil(most / step) - first + 1 }, (_, index) => (first + index) * step);
}

export function chart(days, width) {
  const ticks = ticksFor(days.flatMap((day) => SERIES.map((name) => Number(day[`${name}_lamports`]))));
  const left = Math.max(...ticks.map((tick) => decimalSol(tick).length)) * DIGIT_WIDTH + 12;
  const [right, bottom] = [width - MARGIN.right, HEIGHT - MARGIN.bottom];
  const y = (lamports) => bottom - ((Number(lamports) - ticks[0]) / (ticks.at(-1) - ticks[0])) * (bottom - MARGIN.top);
  const dayWidth = (right - left) / days.length;
  const barWidth = Math.min(Math.max(dayWidth * 0.38, 1), WIDEST_BAR);
  const daysPerLabel = Math.ceil(DAY_LABEL_WIDTH / dayWidth);

  const gridLine = (tick) => [
    svg("line", { class: tick ? "grid" : "axis", x1: left, x2: right, y1: y(tick), y2: y(tick) }),
    svg("text", { x: left - 10, y: y(tick) + 4, "text-anchor": "end" }, decimalSol(tick)),
  ];

  function bar(name, lamports, x) {
    const height = Math.max(Math.abs(y(lamports) - y(0)), 1.5);
    const top = lamports > 0 ? y(0) - height : y(0);
    return lamports !== 0 && svg("rect", { class: `bar ${name}`, x, y: top, width: barWidth, height, rx: 1.5 });
  }

  function column(day, index) {
    const middle = left + (index + 0.5) * dayWidth;
    const isLabelled = (days.length - 1 - index) % daysPerLabel === 0;
    const label = { x: Math.min(middle, width - 24), y: HEIGHT - 8, "text-anchor": "middle" };
    return svg(
      "g",
      svg("title", `${dayName(day.day)}: earned ${sol(day.earned_lamports)}, spent ${sol(day.spent_lamports)}`),
      svg("rect", { class: "day", x: middle - dayWidth / 2, width: dayWidth, height: bottom }),
      SERIES.map((name, place) => bar(name, day[`${name}_lamports`], middle + (place - 1) * barWidth)),
      isLabelled && svg("text", label, dayName(day.day)),
    );
  }

  const description = { role: "img", "aria-label": "SOL earned and spent by day. The table below has the figures." };
  return svg("svg", { viewBox: `0 0 ${width} ${HEIGHT}`, ...description }, ticks.map(gridLine), days.map(column));
}
