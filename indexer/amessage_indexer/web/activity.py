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
from amessage_indexer.web.replies import json_response, option_for, viewer_of, whole_number

MOST_DAYS = 366
PAUSE_SECONDS = 0.001
"""After each stretch that took work, so that mail and other programs get their turn at the store."""
CHECK_SECONDS = 1
KEPT_READY = 20
"""So many addresses are added up before anyone asks, own ones first. Any other is when it is first shown."""


class Activity:
    def __init__(self, daemon: Daemon, monitor: Monitor) -> None:
        self._daemon, self._monitor = daemon, monitor

    async def get(self, request: web.Request) -> web.Response:
        link, address = self._daemon.link, viewer_of(self._daemon, request)
        count = whole_number(request.query, "days", 30, range(1, MOST_DAYS + 1))
        by_day = await self._by_day(link, address, count)
        first_day = min(by_day)
        first_slot, _ = selecting.slots_between(link.index, _start_of(first_day), LAST)
        owes_lamports, owed_lamports = deals.owed_now(link.index, address)
        shown: Json = {
            "command": f"amessage statement --since {first_day} --of {address}{option_for(self._daemon, address)}",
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
        done: tuple[Link, int] | None = None
        while True:
            daemon = self._daemon
            if not daemon.is_restarting and not daemon.link.index.is_catching_up():
                reached = (
                    daemon.link,
                    daemon.link.index.last_transaction_seq() // subtotals.STRETCH_TRANSACTIONS,
                )
                if reached != done and reached[1] > 0:
                    done = reached
                    await self._add_up_ahead(daemon.link)
            await asyncio.sleep(CHECK_SECONDS)

    async def _add_up_ahead(self, link: Link) -> None:
        try:
            for address in [*self._daemon.own_addresses(), *self._daemon.watched_addresses()][
                :KEPT_READY
            ]:
                await self._by_day(link, address, MOST_DAYS)
        except AMessageError as error:
            self._daemon.session.notice(f"Could not add up the activity ahead of time. {error}")

    async def _by_day(self, link: Link, address: str, count: int) -> dict[date, Flows]:
        """The latest days, newest first, so that those which are most often asked for are ready first."""
        today, faucets = (
            date.fromtimestamp(max(self._monitor.chain_time, time.time())),
            wallet.faucets(link),
        )
        by_day, last_slot = {}, LAST
        for day in (today - timedelta(back) for back in range(count)):
            first_slot, _ = selecting.slots_between(link.index, _start_of(day), LAST)
            by_day[day] = Flows()
            for flows, took_work in subtotals.stretches(
                link.index, Period(address, first_slot, last_slot), faucets
            ):
                by_day[day] += flows
                if took_work:
                    await asyncio.sleep(PAUSE_SECONDS)
                    self._daemon.require_link(link)
            last_slot = min(last_slot, first_slot - 1)
        return by_day


def _start_of(day: date) -> int:
    """In this machine's time zone, as a statement has it."""
    return int(datetime(day.year, day.month, day.day).timestamp())
