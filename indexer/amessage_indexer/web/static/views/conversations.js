// What needs the user, and the list of conversations, beside the thread that is chosen.

import { viewer } from "../addresses.js";
import { queryString } from "../api.js";
import { h, redraw } from "../dom.js";
import { filterForm, filtersIn } from "../filters.js";
import { number } from "../format.js";
import { pages } from "../pages.js";
import { conversationSummary, empty } from "../parts.js";
import { recent } from "../recent.js";
import { go, href } from "../routes.js";
import { loadTodos, todoLink } from "../todos.js";
import { thread } from "./thread.js";

const SHOWN_TODOS = 3;

function needsYou({ first, count }) {
  const all = h("a", { href: href("status") }, count > 1 ? `All ${number(count)}` : "Command");
  return count > 0 && [h("header.line", h("h2", "Needs you"), all), first.map(todoLink)];
}

export function conversations() {
  let chosenId, filters, listing, chosen;
  const [listings, threads] = [recent(5), recent(10)];
  const [form, showFilters] = filterForm((wanted) => go("conversations", chosenId, wanted));
  const [urgent, rows] = [h("section.needs-you", { "aria-label": "Needs you" }), h("div")];
  const listPane = h("div.pane", urgent, form, rows);
  const threadPane = h("section.pane.thread-pane", { "aria-label": "Thread" });
  const element = h("div.split", h("section.side", h("h1.unseen", "Conversations"), listPane), threadPane);

  function row(first) {
    const link = conversationSummary(first, href("conversations", first.id, filters));
    link.ariaCurrent = first.id === chosen?.firstId() ? "true" : null;
    return link;
  }

  function whenEmpty() {
    if (queryString(filters)) return empty("Nothing matches", "Loosen the filters.");
    return empty("No conversations yet", "Mail appears here as it lands.");
  }

  function newListing() {
    const list = h("ul.rows");
    const parameters = { ...filters, of: viewer(), brief: 1 };
    const how = { key: ({ id }) => id, draw: row };
    const paged = pages(list, { path: "conversations", parameters, rows: how, whenEmpty });
    return { element: h("div", list, paged.footer), refresh: paged.refresh };
  }

  function markChosen() {
    for (const link of rows.querySelectorAll(".summary")) {
      link.ariaCurrent = link.dataset.id === chosen?.firstId() ? "true" : null;
    }
  }

  /** Choosing a thread leaves the list as it is. */
  function navigate(route) {
    [chosenId, filters] = [route.id, filtersIn(route.query)];
    listing = listings(queryString(filters), newListing);
    if (!rows.contains(listing.element)) rows.replaceChildren(listing.element);
    showFilters(filters);

    chosen = chosenId ? threads(chosenId, () => thread(chosenId)) : null;
    const back = h("a.back", { href: href("conversations", "", filters) }, "← Conversations");
    threadPane.replaceChildren(back, chosen?.element ?? empty("Choose a conversation", "Its thread is shown here."));
    threadPane.scrollTop = 0;
    element.classList.toggle("has-thread", Boolean(chosenId));
    markChosen();
  }

  async function refresh() {
    const open = chosen;
    const [listed] = await Promise.all([loadTodos(), listing.refresh(), open?.refresh()]);
    markChosen();
    if (listed === null) return;
    const first = listed.todos.filter((todo) => todo.needs_you).slice(0, SHOWN_TODOS);
    redraw(urgent, { first, count: listed.needs_you }, needsYou);
    open?.showTodos(listed.todos);
  }

  return { title: "Conversations", element, navigate, refresh, ages: true };
}
