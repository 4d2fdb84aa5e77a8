// Messages that hold some words.

import { viewer } from "../addresses.js";
import { queryString } from "../api.js";
import { h } from "../dom.js";
import { filterForm, filtersIn } from "../filters.js";
import { pages } from "../pages.js";
import { empty, heading, summary } from "../parts.js";
import { recent } from "../recent.js";
import { go, href } from "../routes.js";

const SYNTAX = 'Give words, a "phrase in quotes" or a prefix*.';

function newListing(query) {
  if (!query.q) return { element: empty("Search this address’s mail", SYNTAX), refresh() {} };
  const list = h("ul.rows");
  const filters = filtersIn(query);
  const { footer, refresh } = pages(list, {
    path: "search",
    parameters: { ...filters, q: query.q, of: viewer(), brief: 1 },
    rows: { key: ({ id }) => id, draw: (message) => summary(message, href("message", message.id)) },
    whenEmpty: () => empty("No message has all of these words", queryString(filters) ? "Loosen the filters." : SYNTAX),
  });
  return { element: h("div", list, footer), refresh };
}

export function search() {
  let words, listing;
  const listings = recent(5);
  const [form, showFilters] = filterForm((filters) => go("search", "", { q: words, ...filters }));
  const results = h("div");

  function navigate({ query }) {
    words = query.q;
    listing = listings(queryString(query), () => newListing(query));
    results.replaceChildren(listing.element);
    showFilters(filtersIn(query));
  }

  const element = h("div.page", heading("Search"), h("div.card.flush", form, results));
  return { title: "Search", element, navigate, refresh: () => listing.refresh() };
}
