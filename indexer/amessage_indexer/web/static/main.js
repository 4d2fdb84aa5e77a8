// Puts the route's view on the page, and keeps it and the header current.
//
// A view is a function of the route that gives {title, element, refresh}, and may add:
//   navigate(route)  to take any route of this view in place, the first one too
//   pace             for `paced`, if refreshing is costly
//   onStatus(status) to see every status, and null when the daemon is gone
//   ages             if it changes with time alone

import { loadAddresses, viewer, viewerOptions } from "./addresses.js";
import { get, keepToken } from "./api.js";
import { setChainTime } from "./clock.js";
import { filtersIn } from "./filters.js";
import { showHealth, showLoss, showReset } from "./health.js";
import { follow, paced } from "./live.js";
import { empty } from "./parts.js";
import { recent } from "./recent.js";
import { currentRoute, go, href } from "./routes.js";
import { activity } from "./views/activity.js";
import { conversations } from "./views/conversations.js";
import { escrows } from "./views/escrows.js";
import { message } from "./views/message.js";
import { search } from "./views/search.js";
import { services } from "./views/services.js";
import { status } from "./views/status.js";

const VIEWS = new Map(Object.entries({ activity, conversations, escrows, message, search, services, status }));
const SLOW_REFRESH_MS = 10_000;
const REMEMBERED_VISITS = 20;

const main = document.querySelector("main");
const searchBox = document.querySelector("#search input");
const viewerMenu = document.querySelector("#viewer");

let shown = null; // The view on the page.
let visit = null; // This entry of the browser's history: its view, and how far each part of that was scrolled.
let visits = recent(REMEMBERED_VISITS);
let latestStatus = null;
let isLive = true;
let stopFollowing = () => {};

function unknown() {
  return { title: "Not found", element: empty("There is no such page", "Choose a view above."), refresh() {} };
}

function showRoute() {
  const route = currentRoute();
  showHeader(route);
  if (shown?.viewer !== viewer()) {
    stopFollowing();
    stopFollowing = follow(viewer(), { onStatus, onLost, onMessage: () => shown.refresh() });
  }
  if (visit) visit.scrolled = [main, ...main.querySelectorAll(".pane")].map((pane) => [pane, pane.scrollTop]);
  if (!history.state) history.replaceState(Math.random(), "");
  visit = visits(history.state, () => ({ shown: canTake(route) ? shown : make(route), scrolled: [] }));
  if (visit.shown !== shown) mount(visit.shown);
  shown.view.navigate?.(route);
  for (const [pane, top] of visit.scrolled) pane.scrollTop = top;
  shown.view.refresh();
}

const canTake = (route) => shown?.viewer === viewer() && shown.name === route.view && shown.view.navigate;

function make(route) {
  const view = (VIEWS.get(route.view) ?? unknown)(route);
  const refresh = paced(() => shown.view === view && view.refresh(), view.pace);
  return { name: route.view, viewer: viewer(), view, refresh };
}

function mount(next) {
  const hadFocus = main.contains(document.activeElement);
  shown = next;
  document.title = `${next.view.title} · aMessage`;
  main.replaceChildren(next.view.element);
  main.scrollTop = 0;
  if (hadFocus) main.focus();
  next.view.onStatus?.(isLive ? latestStatus : null);
}

/** Nothing of the old ledger may stay on the page, or come back with the Back button. */
function startAfresh() {
  [shown, visit, visits] = [null, null, recent(REMEMBERED_VISITS)];
  const { view, query } = currentRoute();
  history.replaceState(null, "", href(view === "message" ? "conversations" : view, "", query));
  showReset();
  showRoute();
}

function showHeader(route) {
  for (const link of document.querySelectorAll(".top [data-view]")) {
    link.href = href(link.dataset.view);
    link.ariaCurrent = link.dataset.view === route.view ? "page" : null;
  }
  searchBox.value = route.query.q ?? "";
  viewerMenu.replaceChildren(...viewerOptions());
}

function onStatus(latest) {
  const isStale = !isLive || latest.version !== latestStatus?.version;
  const wasReset = shown && latest.cluster !== latestStatus.cluster;
  [latestStatus, isLive] = [latest, true];
  if (wasReset) startAfresh();
  setChainTime(latest.chain_time);
  showHealth(latest);
  shown?.view.onStatus?.(latest);
  if (isStale) shown?.refresh();
}

function onLost(error) {
  isLive = false;
  showLoss(error);
  shown?.view.onStatus?.(null);
}

/** For what no event announces: a new contact or watched address, or a provider that has gone quiet. */
async function refreshSlowly() {
  if (document.hidden || !isLive) return;
  const renamed = await loadAddresses().catch(() => false);
  if (renamed) viewerMenu.replaceChildren(...viewerOptions());
  if (renamed || shown.view.ages) shown.refresh();
}

function listen() {
  addEventListener("hashchange", showRoute);
  addEventListener("keydown", (event) => {
    if (event.key !== "/" || event.ctrlKey || event.metaKey || event.target.matches("input, select")) return;
    event.preventDefault();
    searchBox.select();
    searchBox.focus();
  });
  viewerMenu.addEventListener("change", () => {
    const { view, query } = currentRoute();
    go(view === "message" ? "conversations" : view, "", { ...query, of: viewerMenu.value });
  });
  setInterval(refreshSlowly, SLOW_REFRESH_MS);
}

async function start() {
  try {
    const [first] = await Promise.all([get("status"), loadAddresses()]);
    onStatus(first);
  } catch (error) {
    onLost(error);
    if (error.code !== "bad_token") setTimeout(start, 1000);
    return;
  }
  keepToken();
  listen();
  showRoute();
}

searchBox.form.addEventListener("submit", (event) => {
  event.preventDefault();
  go("search", "", { q: searchBox.value.trim(), ...filtersIn(currentRoute().query) });
});
start();
