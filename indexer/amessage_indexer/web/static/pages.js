// A list that comes in pages and stays current.

import { get } from "./api.js";
import { h, redraw, redrawRows } from "./dom.js";
import { failure } from "./parts.js";

const PAGE_ITEMS = 50;
const MOST_ITEMS = 500; // The API's largest page, and how far a refresh looks for what was loaded.

const isScrolled = (element) => element !== null && (element.scrollTop > 0 || isScrolled(element.parentElement));

/**
 * `field` names the items in a reply, `rows` is for `redrawRows`, and `whenEmpty` draws what stands for no items.
 * `size` is how many it loads at a time. The caller places `footer` under `list`.
 */
export function pages(list, { path, parameters, field = "messages", rows, whenEmpty, size = PAGE_ITEMS }) {
  const note = h("div");
  const more = h("button.more", { type: "button", hidden: true, onclick: loadMore }, "Load more");
  let items = [];
  let cursor = null;
  let wasExtended = false;
  let queue = Promise.resolve();

  /** One at a time, or a slow refresh could undo a later "load more". */
  function inTurn(work) {
    const done = queue.then(work);
    queue = done.catch(() => {});
    return done;
  }

  async function fetchPage(from, count) {
    const limit = Math.min(Math.max(count, size), MOST_ITEMS);
    const page = await get(path, { ...parameters, cursor: from, limit });
    return [page[field], page.next_cursor];
  }

  function show(latest, next) {
    [items, cursor] = [latest, next];
    redrawRows(list, items, rows);
    redraw(note, items.length === 0, (isEmpty) => isEmpty && whenEmpty?.());
    more.hidden = cursor === null;
  }

  /** Old rows change too, as when a request is answered, so it reads again down to the last that is shown. */
  async function reload() {
    // A list that nobody is reading down stays one page long, however long the tab is open.
    const isInUse = wasExtended || list.contains(document.activeElement) || isScrolled(list);
    const last = isInUse && items.length ? rows.key(items.at(-1)) : null;
    const reachesLast = (found) => last === null || found.some((item) => rows.key(item) === last);
    // The last row may have moved to the top, so the count has to be reached too.
    const isEnough = (found) => reachesLast(found) && (!isInUse || found.length >= items.length);
    let [found, next] = await fetchPage(null, isInUse ? items.length : size);
    while (next !== null && !isEnough(found) && found.length < items.length + MOST_ITEMS) {
      const [page, after] = await fetchPage(next, items.length - found.length);
      [found, next] = [[...found, ...page], after];
    }
    show(found, next);
  }

  function loadMore() {
    inTurn(async () => {
      if (cursor === null) return;
      wasExtended = true;
      const [firstNew, known] = [items.length, new Set(items.map(rows.key))];
      const [page, next] = await fetchPage(cursor, size);
      show([...items, ...page.filter((item) => !known.has(rows.key(item)))], next);
      list.children[firstNew]?.querySelector("a")?.focus({ preventScroll: true });
    }).catch(showFailure);
  }

  function showFailure(error) {
    redraw(note, error.message, () => failure(error));
  }

  return { footer: h("div", note, more), refresh: () => inTurn(reload).catch(showFailure), items: () => items };
}
