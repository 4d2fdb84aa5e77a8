"""Spending and earnings by day, from the same books as a statement."""

import asyncio
import time
from datetime import date, datetime, timedelta
from typing import NoReturn

from aiohttp import web

from amessage.engine.connection import Link
from amessage.errors import AMessageError
from amessage.money import wallet
from amessage.protocol.canonical import Json
from amessage.store.index import LAST, accounts, deals, selecting, subtotals
from amessage.store.index.accounts import Flows, Period
from amessage_indexer.daemon import Daemon
from amessage_indexer.web.monitoring import Monitor
from amessage_indexer.web.replies import command_options, json_response, viewer_of, whole_number

MOST_DAYS = 366
PAUSE_SECONDS = 0.001
"""After each stretch that took work, so that mail and other programs get a turn at the store."""
CHECK_SECONDS = 1
READY_ADDRESSES = 20
"""So many are added up before anyone asks, our own first. Any other waits until it is shown."""


class Activity:
    """Serves `/api/activity`, and does its slow sums ahead of time."""

    def __init__(self, daemon: Daemon, monitor: Monitor) -> None:
        self._daemon = daemon
        self._monitor = monitor

    async def get(self, request: web.Request) -> web.Response:
        """One address's money on each of the last `days`, and what is held and owed now."""
        link = self._daemon.link
        address = viewer_of(self._daemon, request)
        days = whole_number(request.query, "days", 30, range(1, MOST_DAYS + 1))
        by_day = await self._by_day(link, address, days)
        first_day = min(by_day)
        first_slot, _ = selecting.slots_between(link.index, _start_of(first_day), LAST)
        owes_lamports, owed_lamports = deals.owed_now(link.index, address)
        options = command_options(self._daemon, address)
        shown: Json = {
            "command": f"amessage statement --since {first_day} --of {address}{options}",
            "total": sum(by_day.values(), Flows()).to_json(),
            "held_lamports": accounts.held_lamports(link.index, address, LAST - 1),
            "owes_lamports": owes_lamports,
            "owed_lamports": owed_lamports,
            "since": _start_of(first_day),
            "zone": datetime.now().astimezone().strftime("%Z (UTC%z)"),
            "has_gap": link.index.has_gap_in(address, first_slot),
            "days": [{"day": str(day), **by_day[day].to_json()} for day in sorted(by_day)],
        }
        return json_response(shown)

    async def keep_ready(self) -> NoReturn:
        """Add up what has come before anyone asks, so that a request finds little left to do."""
        daemon = self._daemon
        added_up: tuple[Link, int] | None = None
        while True:
            link = daemon.link
            if not daemon.is_restarting and not link.index.is_catching_up():
                stretches = link.index.last_transaction_seq() // subtotals.STRETCH_TRANSACTIONS
                if stretches > 0 and (link, stretches) != added_up:
                    added_up = (link, stretches)
                    await self._add_up_ahead(link)
            await asyncio.sleep(CHECK_SECONDS)

    async def _add_up_ahead(self, link: Link) -> None:
        try:
            addresses = [*self._daemon.own_addresses(), *self._daemon.watched_addresses()]
            for address in addresses[:READY_ADDRESSES]:
                await self._by_day(link, address, MOST_DAYS)
        except AMessageError as error:
            self._daemon.session.notice(f"Could not add up the activity ahead of time. {error}")

    async def _by_day(self, link: Link, address: str, days: int) -> dict[date, Flows]:
        """Add up the latest days. The newest go first, since they are most often asked for."""
        today = date.fromtimestamp(max(self._monitor.chain_time, time.time()))
        faucets = wallet.faucets(link)
        by_day = {}
        last_slot = LAST
        for days_ago in range(days):
            day = today - timedelta(days_ago)
            first_slot, _ = selecting.slots_between(link.index, _start_of(day), LAST)
            period = Period(address, first_slot, last_slot)
            by_day[day] = Flows()
            for flows, took_work in subtotals.stretches(link.index, period, faucets):
                by_day[day] += flows
                if took_work:
                    await asyncio.sleep(PAUSE_SECONDS)
                    self._daemon.require_link(link)
            last_slot = min(last_slot, first_slot - 1)
        return by_day


def _start_of(day: date) -> int:
    """The Unix time of a day's midnight, in the local time zone, as a statement has it."""
    return int(datetime(day.year, day.month, day.day).timestamp())
