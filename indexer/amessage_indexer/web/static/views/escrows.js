// Escrows, newest first, with the time that each has left.

import { viewer, who } from "../addresses.js";
import { h } from "../dom.js";
import { foreignLine } from "../foreign.js";
import { fullTime } from "../format.js";
import { pages } from "../pages.js";
import { badge, command, empty, escrowMoney, expiry, heading, switcher } from "../parts.js";
import { href } from "../routes.js";

function row(escrow) {
  const { id, gist, todo } = escrow;
  const link = gist !== null && h("a", { href: href("conversations", id) }, foreignLine(gist || "(no text)"));
  const arbiter = escrow.arbiter && [" · arbiter ", who(escrow.arbiter)];
  const isLive = escrow.expires_at !== null;
  return h(
    "div.escrow",
    h("div", badge(escrow.state)),
    h(
      "div",
      h("div.parties", who(escrow.requester), h("span.quiet", " → "), who(escrow.provider)),
      h("div", link || "No request"),
      h("div.small.quiet", escrow.opened_at && [fullTime(escrow.opened_at), " · "], h("span.address.whole", id), arbiter),
    ),
    escrowMoney(escrow),
    expiry(escrow) || h("span.expiry.quiet.closed", "Closed"),
    isLive && h("div.next", todo?.needs_you && h("div.sentence", todo.summary), command(escrow.command)),
  );
}

export function escrows({ query: { live } }) {
  const list = h("ul.rows");
  const { footer, refresh } = pages(list, {
    path: "escrows",
    parameters: { of: viewer(), live },
    field: "escrows",
    rows: { key: (escrow) => escrow.transactions[0], draw: row },
    whenEmpty: () => empty(live ? "No escrow holds money" : "No escrows yet", "A request with --max opens one."),
  });
  const choices = switcher([
    ["All", href("escrows"), !live],
    ["Holding money", href("escrows", "", { live: 1 }), Boolean(live)],
  ]);
  const element = h("div.page", heading("Escrows", choices), h("div.card.flush", list, footer));
  return { title: "Escrows", element, refresh, ages: true };
}
