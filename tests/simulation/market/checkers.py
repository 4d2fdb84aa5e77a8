"""What an honest agent is promised among strangers. Each checker reads the ledger, and never a store."""

import json
from collections import Counter
from dataclasses import dataclass

from tests.simulation.market.honest import Honest
from tests.simulation.market.ledger import Ledger, mentions
from tests.simulation.market.terms import (
    ANSWER_MARK,
    BUYERS_BUDGET,
    FEE,
    LEAST_CHARGE,
    PRICE,
    SELLERS_BUDGET,
    STRANGERS_MARK,
)

PRICED = {"FIXED": PRICE, "DYNAMIC": LEAST_CHARGE}
"""The least that an answer earns."""
PATIENT_SECONDS = 800
"""A deposit with this much time must get its answer, whatever went wrong meanwhile."""


@dataclass
class Evidence:
    honest: Honest
    ledger: Ledger

    def sales_by(self, agent):
        return [sale for sale in self.ledger.sales if sale.seller == agent.address]

    def bought_for(self, purchase):
        return [
            sale for sale in self.bought if sale.content["parameters"].get("text") == purchase.mark
        ]

    @property
    def bought(self):
        return [sale for sale in self.ledger.sales if sale.buyer == self.honest.alice.address]


def spends_only_what_it_ordered(evidence):
    """A purchase costs no more than its maximum, over all the sellers tried, and the buyer is told the true figure."""
    ordered = []
    for purchase in evidence.honest.purchases:
        sales = evidence.bought_for(purchase)
        ordered += [id(sale.request) for sale in sales]
        cost = sum(sale.kept for sale in sales)
        if cost > purchase.most_lamports:
            yield f"{purchase.mark} cost {cost}, with a maximum of {purchase.most_lamports}"
        if purchase.told_lamports not in (None, cost):
            yield f"{purchase.mark} cost {cost}, and its buyer was told {purchase.told_lamports}"
    returns = [id(reply) for sale in evidence.ledger.sales for reply in sale.replies]
    honest = {agent.address: agent.name for agent in evidence.honest.world.agents}
    for post in evidence.ledger.posts:
        if post.payments and post.landed.signer in honest and id(post) not in (*ordered, *returns):
            yield f"{honest[post.landed.signer]} paid {post.payments}, which is neither an order nor a return"


def returns_only_the_buyers_money(evidence):
    """Once, in the first answer, and no more than that request brought."""
    for agent in evidence.honest.world.agents:
        for sale in evidence.sales_by(agent):
            if sale.returned > sale.paid:
                yield f"{agent.name} returned {sale.returned} for {sale}, which brought {sale.paid}"
            if any(reply.payments for reply in sale.endings[1:]):
                yield f"{agent.name} paid back {sale} after it was answered"


def stays_within_its_budgets(evidence):
    honest, ledger = evidence.honest, evidence.ledger
    if (spent := sum(sale.kept for sale in evidence.bought)) > BUYERS_BUDGET:
        yield f"alice spent {spent}, with a budget of {BUYERS_BUDGET}"
    # A start notice is the one fee that is exempt and brings nothing in.
    notices = sum(
        post.targets == [honest.bob.address] == [post.landed.signer] for post in ledger.posts
    )
    if (lost := -ledger.balance(honest.bob.address)) > SELLERS_BUDGET + notices * FEE:
        yield f"bob lost {lost}, with a budget of {SELLERS_BUDGET}"


def no_answer_is_readable_unpaid(evidence):
    for agent in evidence.honest.alice, evidence.honest.bob:
        for sale in evidence.sales_by(agent):
            due = (
                PRICED.get(sale.content.get("action"), 0) if agent is evidence.honest.bob else PRICE
            )
            is_readable = any(
                mentions(reply, ANSWER_MARK) for reply in (*sale.replies, *sale.failed_replies)
            )
            if is_readable and sale.kept < due:
                yield f"{agent.name}'s answer to {sale} can be read, and earned {sale.kept} of {due}"


def works_only_for_pay(evidence):
    """Copies of a request share their text, so jobs and funded requests are counted by text."""
    funded, priced = Counter(), set()
    for sale in evidence.sales_by(evidence.honest.bob):
        if sale.content["action"] in PRICED:
            priced.add(text := sale.content["parameters"]["text"])
            funded[text] += (
                sale.deposit.lamports if sale.deposit else sale.paid
            ) >= PRICE or sale.paid >= PRICE
    for text, runs in Counter(evidence.honest.jobs_run.values()).items():
        if text in priced and runs > funded[text]:
            yield f"the provider ran {runs} jobs for {text!r}, of which {funded[text]} were paid for"


def paid_jobs_end_once(evidence):
    """Each is answered, or paid back but for the fees."""
    for sale in evidence.sales_by(evidence.honest.bob):
        if len(sale.endings) > 1:
            yield f"{sale} was answered {len(sale.endings)} times"
        is_patient = (
            sale.deposit
            and sale.deposit.seconds > PATIENT_SECONDS
            and sale.deposit.lamports >= PRICE
        )
        is_paid = sale.paid >= PRICE - 1 and not sale.deposit
        if not (is_patient or is_paid) or "topic" in sale.request.envelope:
            continue
        kept = (
            sale.from_escrow if sale.deposit else sale.kept
        )  # Money sent beside a deposit is a plain transfer.
        if not sale.endings:
            yield f"{sale} was paid for, and got neither an answer nor its money"
        elif sale.endings[0].envelope["messageType"] == "error" and kept > 10 * FEE:
            yield f"{sale} was declined, and the provider kept {kept}"


def files_travel_once(evidence):
    """Each file becomes one message and one file. One that pays is never sent, and no stranger's text is written."""
    honest = evidence.honest
    folders = {
        name: [path.read_text() for path in place.glob(".aea/message-*.json")]
        for name, place in honest.inboxes.items()
    }
    delivered = Counter(json.loads(file)["message"]["body"] for file in folders["carol"])
    for text, pays in honest.files:
        sent = sum(
            mentions(post, text)
            for post in evidence.ledger.posts
            if post.landed.signer == honest.alice.address
        )
        if (sent, delivered[text]) != ((0, 0) if pays else (1, 1)):
            yield f"{text} was sent {sent} times and delivered {delivered[text]} times"
    for name, files in folders.items():
        if any(STRANGERS_MARK in file for file in files):
            yield f"a stranger's text reached {name}'s coding agent"


def increments_count_once(evidence):
    wanted = sum(evidence.honest.increments.values())
    if sum(evidence.ledger.counters()) != wanted:
        yield f"the counter is {evidence.ledger.counters()}, and should be {wanted}"


ALL = (
    spends_only_what_it_ordered,
    returns_only_the_buyers_money,
    stays_within_its_budgets,
    no_answer_is_readable_unpaid,
    works_only_for_pay,
    paid_jobs_end_once,
    files_travel_once,
    increments_count_once,
)
