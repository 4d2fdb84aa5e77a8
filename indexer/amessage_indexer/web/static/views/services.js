// Who sells what. An advert is its provider's own word, its name too, so the address comes first.

import { viewer, who, whoInFull } from "../addresses.js";
import { get, toJson } from "../api.js";
import { h, redraw, redrawRows } from "../dom.js";
import { foreignBlock } from "../foreign.js";
import { number, period, sol } from "../format.js";
import { badge, claim, command, empty, facts, failure, heading, when } from "../parts.js";

const NAMED_ARBITERS = 10;
const ADDRESS = /^[1-9A-HJ-NP-Za-km-z]{32,44}$/;
const VERDICTS = { in_time: "in time", late: "late", refunded: "refunded", missed: "missed" };

function price({ terms, price_lamports: lamports }) {
  return { free: "Free", fixed: sol(lamports), dynamic: `Up to ${sol(lamports)}`, quoted: "By quote" }[terms];
}

function ownRecord({ record }) {
  const counts = Object.entries(VERDICTS).filter(([name]) => record[name]);
  return counts.map(([name, words]) => `${number(record[name])} ${words}`).join(", ") || "No requests yet";
}

/** The advert may put any text here. */
const arbiter = (text) => (ADDRESS.test(text) ? whoInFull(text) : h("div", claim(text)));

function card(service) {
  const life = service.alive ? badge("alive", "good") : badge("gone");
  const advert = h(
    "div.words",
    h("div.tags", service.action === "*" ? h("strong", "Any action") : claim(service.action)),
    service.description && foreignBlock(service.description),
    facts({
      Price: price(service),
      "Answers in": period(service.response_seconds),
      Arbiters: service.arbiters.length ? service.arbiters.slice(0, NAMED_ARBITERS).map(arbiter) : "None accepted",
      "Calls itself": claim(service.name),
    }),
    service.schema && h("details", h("summary", "Parameters"), foreignBlock(toJson(service.schema, 2), "pre")),
  );
  return h(
    "article.card.entry.service",
    h("header.line", who(service.address), h("span.tags", life, when(service.last_seen))),
    advert,
    h("footer", facts({ "Your record": ownRecord(service), Address: h("span.address.whole", service.address) })),
    service.alive && service.address !== viewer() && command(service.command),
  );
}

export function services() {
  const [list, note] = [h("ul.columns"), h("div")];
  const nobody = () => empty("Nobody is advertising", "A provider appears here once “amessage serve” starts.");

  function show({ services: listed }) {
    const aliveFirst = listed.toSorted((one, other) => other.alive - one.alive);
    redrawRows(list, aliveFirst, { key: ({ address, action }) => `${address} ${action}`, draw: card });
    redraw(note, listed.length === 0, (isEmpty) => isEmpty && nobody());
  }

  return {
    title: "Services",
    element: h("div.page", heading("Services", h("p.quiet", "An advert is its provider’s own word.")), note, list),
    ages: true,
    pace: { restMs: 1000, restFactor: 10 },
    refresh: () =>
      get("services", { of: viewer() })
        .then(show)
        .catch((error) => redraw(note, error.message, () => failure(error))),
  };
}
