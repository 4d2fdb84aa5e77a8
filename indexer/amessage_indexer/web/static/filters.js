// The filters of a list of messages. They live in the route, under the API's own names.

import { h } from "./dom.js";

const CHOICES = {
  direction: { "": "Sent and received", sent: "Sent", received: "Received" },
  status: {
    "": "Any status",
    unanswered: "Unanswered",
    answered: "Answered",
    declined: "Declined",
    refunded: "Refunded",
    taken: "Taken",
  },
};
const FIELDS = {
  peer: ["Peer", "name or address"],
  terms: ["Terms", "fixed or dynamic"],
  type: ["Type", "request"],
  action: ["Action", "TRANSLATE"],
  min_amount: ["At least, in SOL", "0.001"],
  max_amount: ["At most, in SOL", "0.1"],
  since: ["Since", "2h or 2027-01-31"],
  until: ["Until", "1d"],
};

export function filtersIn(query) {
  return Object.fromEntries(Object.entries(query).filter(([name]) => name in CHOICES || name in FIELDS));
}

function select([name, labels]) {
  const options = Object.entries(labels).map(([value, label]) => h("option", { value }, label));
  return h("select", { name, "aria-label": name }, options);
}

function input([name, [label, placeholder]]) {
  return h("label", label, h("input", { name, placeholder, autocomplete: "off" }));
}

/** Gives the form, and a function that makes it show a route's filters. */
export function filterForm(onChange) {
  const fields = h("div.fields", { hidden: true }, Object.entries(FIELDS).map(input));
  const toggle = h("button", { type: "button", onclick: () => unfold(fields.hidden) }, "More");
  const form = h("form.filters", { "aria-label": "Filters" }, Object.entries(CHOICES).map(select), toggle, fields);
  form.addEventListener("change", () => {
    onChange(Object.fromEntries([...new FormData(form)].map(([name, value]) => [name, value.trim()])));
  });

  function unfold(isOpen) {
    fields.hidden = !isOpen;
    toggle.setAttribute("aria-expanded", isOpen);
  }

  function showFilters(filters) {
    for (const control of form.querySelectorAll("[name]")) {
      const value = filters[control.name] ?? "";
      control.value = control.name in CHOICES ? value.toLowerCase() : value;
    }
    unfold(!fields.hidden || Object.keys(filters).some((name) => name in FIELDS));
  }

  return [form, showFilters];
}
