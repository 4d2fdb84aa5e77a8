// The chain's clock, and the countdowns that tick by it. Deadlines are the chain's, whatever this computer's time is.

import { h, setText } from "./dom.js";
import { duration, fullTime } from "./format.js";

const TICK_MS = 250;
let aheadSeconds = 0;

export function setChainTime(unixSeconds) {
  aheadSeconds = unixSeconds - performance.now() / 1000;
}

function tick(element) {
  const left = Number(element.dataset.until) - aheadSeconds - performance.now() / 1000;
  setText(element, left > 0 ? duration(Math.ceil(left)) : "time is up");
  element.classList.toggle("expired", left <= 0);
  return element;
}

export function countdown(unixSeconds) {
  return tick(h("span.countdown", { role: "timer", "data-until": unixSeconds, title: fullTime(unixSeconds) }));
}

setInterval(() => document.querySelectorAll(".countdown").forEach(tick), TICK_MS);
