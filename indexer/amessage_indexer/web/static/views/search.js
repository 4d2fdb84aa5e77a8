// Messages that hold some words.

import { viewer } from "../addresses.js";
import { h } from "../dom.js";
import { filterForm, filtersIn } from "../filters.js";
import { pages } from "../pages.js";
import { empty, heading, summary } from "../parts.js";
import { go, href } from "../routes.js";

const SYNTAX = 'Give words, a "phrase in quotes" or a prefix*.';

export function search(firstRoute) {
  let words, listing;
  const [form, showFilters] = filterForm((filters) => go("search", "", { q: words, ...filters }));
  const results = h("div");

  function take({ query }) {
    const list = h("ul.rows");
    words = query.q;
    listing = words && pages(list, {
      path: "search",
      parameters: { ...filtersIn(query), q: words, of: viewer(), brief: 1 },
      rows: { key: ({ id }) => id, draw: (message) => summary(message, href("message", message.id)) },
      whenEmpty: () => empty("No message has all of these words", SYNTAX),
    });
    results.replaceChildren(list, listing ? listing.footer : empty("Search this address’s mail", SYNTAX));
    showFilters(filtersIn(query));
  }

  const refresh = () => listing && listing.refresh();
  take(firstRoute);
  return {
    title: "Search",
    element: h("div.page", heading("Search"), h("div.card.flush", form, results)),
    refresh,
    navigate(route) {
      take(route);
      refresh();
    },
  };
}
