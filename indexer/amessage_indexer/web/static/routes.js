// Routes have the form #/VIEW/ID?PARAMETERS. They hold all of a view's state, so back and reload need nothing else.

import { queryString } from "./api.js";

export function currentRoute() {
  const [, view, id, query] = location.hash.match(/^#?\/?([^/?]*)\/?([^?]*)\??(.*)$/);
  return { view: view || "conversations", id, query: Object.fromEntries(new URLSearchParams(query)) };
}

/** It stays with the address that is being looked at, unless `query` has another `of`. */
export function href(view, id = "", query = {}) {
  return `#/${view}${id && "/"}${id}${queryString({ of: currentRoute().query.of, ...query })}`;
}

export function go(...route) {
  location.hash = href(...route);
}
