// Escrows, newest first, with the time that each has left.

import { viewer, who } from "../addresses.js";
import { h } from "../dom.js";
import { shortened } from "../format.js";
import { pages } from "../pages.js";
import { badge, empty, escrowMoney, expiry, heading, switcher } from "../parts.js";
import { href } from "../routes.js";

function row(escrow) {
  const hasRequest = escrow.id !== escrow.address;
  const address = h("span.address", { title: escrow.address }, shortened(escrow.address));
  const arbiter = escrow.arbiter && [" · arbiter ", who(escrow.arbiter)];
  return h(
    hasRequest ? "a.escrow" : "div.escrow",
    { href: hasRequest && href("conversations", escrow.id) },
    h("div", badge(escrow.state)),
    h(
      "div",
      h("div.parties", who(escrow.requester), h("span.quiet", " → "), who(escrow.provider)),
      h("div.small.quiet", address, arbiter),
    ),
    escrowMoney(escrow),
    expiry(escrow) || h("span.expiry.quiet.closed", "Closed"),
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
  return { title: "Escrows", element, refresh };
}
