// The lag in the header, and the banner that says why the page is not live.

import { isFollowed } from "./addresses.js";
import { setText } from "./dom.js";
import { counted, duration } from "./format.js";

const pill = document.querySelector("#health");
const banner = document.querySelector("#banner");

const LOSSES = {
  bad_token: ["No access", "The token is missing or wrong. Open the link that “amessage indexer link” prints."],
  unreachable: ["Offline", "The indexer does not answer, so this may be out of date. Reconnecting…"],
  restarting: ["Restarting", "The node’s ledger was reset. Waiting for the indexer to start on the new one…"],
  no_stream: ["Not live", "The stream of events was cut or refused. Reconnecting…"],
};

const RESET_NOTICE_MS = 30_000;
let resetAt = -Infinity;

export function showReset() {
  resetAt = performance.now();
}

/** What the user should know while all is well with the node. */
function notice() {
  if (performance.now() - resetAt < RESET_NOTICE_MS) {
    return "The node’s ledger was reset, so this shows the new one. The old mail is kept in the home.";
  }
  if (isFollowed()) return "";
  return "This address is not followed, so its mail and totals are not complete. “amessage indexer watch” adds it.";
}

function show(state, label, warning = notice()) {
  pill.dataset.state = state;
  setText(pill, label);
  setText(banner, warning);
  banner.hidden = !warning;
}

export function lag(seconds) {
  if (seconds === null) return "not read yet";
  return seconds < 10 ? `${seconds.toFixed(1)}s` : duration(seconds);
}

export function showHealth(status) {
  const behind = status.lag_seconds === null ? "Catching up" : `Lag ${lag(status.lag_seconds)}`;
  if (status.trouble) show("bad", "Node failing", `The node is failing, so new mail may be missing. ${status.trouble}`);
  else if (status.gaps.length) show("warn", `${behind} · ${counted(status.gaps.length, "gap")}`);
  else show(status.healthy && status.lag_seconds !== null ? "good" : "warn", behind);
}

export function showLoss(error) {
  show("bad", ...(LOSSES[error.code] ?? ["Not live", error.message]));
}
