// The list of conversations, beside the thread that is chosen.

import { viewer } from "../addresses.js";
import { queryString } from "../api.js";
import { h } from "../dom.js";
import { filterForm, filtersIn } from "../filters.js";
import { pages } from "../pages.js";
import { empty, summary } from "../parts.js";
import { go, href } from "../routes.js";
import { thread } from "./thread.js";

export function conversations(firstRoute) {
  let chosenId, filters, listing, chosen;
  const [form, showFilters] = filterForm((wanted) => go("conversations", chosenId, wanted));
  const listPane = h("div.pane");
  const threadPane = h("section.pane.thread-pane", { "aria-label": "Thread" });
  const element = h("div.split", h("section.side", h("h1.unseen", "Conversations"), form, listPane), threadPane);

  function row(message) {
    const link = summary(message, href("conversations", message.id, filters));
    link.ariaCurrent = message.id === chosenId ? "true" : null;
    return link;
  }

  function whenEmpty() {
    if (queryString(filters)) return empty("Nothing matches", "Loosen the filters.");
    return empty("No conversations yet", "Mail appears here as it lands.");
  }

  function showList() {
    const list = h("ul.rows");
    const parameters = { ...filters, of: viewer(), brief: 1 };
    listing = pages(list, { path: "conversations", parameters, rows: { key: ({ id }) => id, draw: row }, whenEmpty });
    listPane.replaceChildren(list, listing.footer);
    showFilters(filters);
  }

  function showThread() {
    chosen = chosenId ? thread(chosenId) : null;
    const back = h("a.back", { href: href("conversations", "", filters) }, "← Conversations");
    threadPane.replaceChildren(back, chosen?.element ?? empty("Choose a conversation", "Its thread is shown here."));
    threadPane.scrollTop = 0;
    element.classList.toggle("has-thread", Boolean(chosenId));
    for (const link of listPane.querySelectorAll(".summary")) {
      link.ariaCurrent = link.dataset.id === chosenId ? "true" : null;
    }
  }

  /** Choosing a thread leaves the list as it is. Tells whether the list is a new one. */
  function take(route) {
    const isNewList = !filters || queryString(filters) !== queryString(filtersIn(route.query));
    [chosenId, filters] = [route.id, filtersIn(route.query)];
    if (isNewList) showList();
    showThread();
    return isNewList;
  }

  take(firstRoute);
  return {
    title: "Conversations",
    element,
    refresh: () => Promise.all([listing.refresh(), chosen?.refresh()]),
    navigate(route) {
      if (take(route)) listing.refresh();
      chosen?.refresh();
    },
  };
}
