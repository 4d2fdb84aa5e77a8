"""How the daemon is doing: for the explorer, for a health check and for Prometheus."""

import asyncio
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import asdict
from typing import NoReturn

from aiohttp import web
from prometheus_client import (
    CONTENT_TYPE_LATEST,
    CollectorRegistry,
    Metric,
    ProcessCollector,
    generate_latest,
)
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily

from amessage.chain.endpoints import cluster_name
from amessage.engine.adverts import LOOKBACK_SLOTS
from amessage.engine.connection import Link
from amessage.errors import AMessageError
from amessage.protocol.canonical import Json
from amessage.protocol.envelope import topic_address
from amessage.protocol.talk import SERVICES_TOPIC
from amessage_indexer import maintenance
from amessage_indexer.daemon import Daemon
from amessage_indexer.web.replies import json_response

CLOCK_SECONDS = 600
"""How old a reading of the chain's clock may get.

Following reads the clock too, so this matters only to a daemon that has nothing to sweep.
"""
HEALTHY_LAG_SECONDS = 60
GAUGES = {
    "lag_seconds": "Time since the keys' histories were last known to be current.",
    "lag_slots": "Slots from that reading to the newest known.",
    "watched": "Watched addresses.",
    "watched_unread": "Watched addresses that were never read to the end.",
    "watched_lag_seconds": "Time since the most neglected watched address was read.",
    "pending_transactions": "Transactions that are listed and not read yet.",
    "incomplete_messages": "Messages that lack chunks.",
    "dropped_transactions": "Transactions whose mail a limit dropped.",
    "healthy": "1 if the node answers and the lag is under a minute.",
    "messages": "Messages in the store.",
}
COUNTERS = {"messages": "stored_messages", "delivered": "delivered_files", "sent": "sent_files"}
"""The metric's name for each of the daemon's `Counts`."""


class Monitor:
    """Serves the daemon's status, health and metrics, and knows the chain's time for the API."""

    def __init__(self, daemon: Daemon) -> None:
        self._daemon = daemon
        self._clock_ahead_seconds = 0.0
        self._registry = CollectorRegistry()
        self._registry.register(self)
        ProcessCollector(registry=self._registry)

    def routes(self) -> list[web.RouteDef]:
        """The paths that it answers, for the server to add."""
        paths = {
            "/api/status": self._status,
            "/health": self._health,
            "/api/health": self._health,
            "/metrics": self._metrics,
        }
        return [web.get(path, handler) for path, handler in paths.items()]

    async def follow_the_clock(self) -> NoReturn:
        """Keep `chain_time` right, and have the daemon follow the adverts of services.

        Requests never reach the node, so countdowns and the list of services go by this.
        """
        daemon = self._daemon
        timed_link = None  # The last link whose clock was learnt.
        while True:
            if not daemon.is_restarting:
                link = daemon.link
                await _read_clock_if_stale(link)
                if chain_time := link.cluster.known_time():
                    self._clock_ahead_seconds = chain_time + 0.5 - time.time()
                    if timed_link is not link:
                        timed_link = link
                        services = str(topic_address(SERVICES_TOPIC))
                        daemon.also_follow = {services: first_advert_slot(link)}
            is_well = timed_link is not None and not daemon.link.follower.trouble
            await asyncio.sleep(1 if is_well else 5)

    @property
    def chain_time(self) -> float:
        """The Unix time by the chain's clock, worked out without asking the node."""
        return time.time() + self._clock_ahead_seconds

    def status(self) -> Json:
        """What `/api/status` says. Its `version` changes whenever a page may have more to show."""
        daemon = self._daemon
        link = daemon.link
        own = daemon.own_addresses()
        watched = daemon.watched_addresses()
        progress = maintenance.progress(link.index, own, watched, link.node.seen_slot)
        was_read = progress["lag_seconds"] is not None
        if own and was_read and all(map(link.follower.is_covered, own)):
            progress |= {"lag_seconds": 0.0, "lag_slots": 0}
        listed = link.index.last_transaction_seq()
        trouble = link.follower.trouble
        lag_seconds = progress["lag_seconds"] if own else 0
        keeps_up = lag_seconds is not None and lag_seconds < HEALTHY_LAG_SECONDS
        return {
            "cluster": cluster_name(str(link.genesis)) or str(link.genesis),
            "node": str(link.node.endpoint),
            "trouble": trouble,
            "healthy": keeps_up and not trouble,
            "chain_time": round(self.chain_time, 1),
            "messages": link.index.count(),
            "last_seq": link.index.last_seq(),
            "version": f"{link.index.last_seq()}.{listed}.{progress['pending_transactions']}",
            **progress,
        }

    async def _status(self, _: web.Request) -> web.Response:
        return json_response(self.status())

    async def _health(self, _: web.Request) -> web.Response:
        status = self.status()
        shown = {name: status[name] for name in ("healthy", "trouble", "lag_seconds")}
        return json_response(shown, 200 if status["healthy"] else 503)

    async def _metrics(self, _: web.Request) -> web.Response:
        return web.Response(
            body=generate_latest(self._registry), headers={"Content-Type": CONTENT_TYPE_LATEST}
        )

    def collect(self) -> Iterator[Metric]:
        """Every metric as it stands. Prometheus's registry calls this for each scrape."""
        status = self.status()
        for name, words in GAUGES.items():
            if status[name] is not None:
                yield GaugeMetricFamily(f"amessage_{name}", words, status[name])
        words = "Stretches that the node pruned before they were read."
        yield GaugeMetricFamily("amessage_gaps", words, len(status["gaps"]))
        words = "Since the daemon started."
        for name, count in asdict(self._daemon.tally).items():
            yield CounterMetricFamily(f"amessage_{COUNTERS[name]}", words, count)
        yield self._rpc_calls()

    def _rpc_calls(self) -> Metric:
        metric = CounterMetricFamily(
            "amessage_rpc_calls", "Calls to the node.", labels=["method", "purpose"]
        )
        node = self._daemon.link.node
        watched = Counter(getSignaturesForAddress=node.watched_allowance.calls)
        by_purpose = {"own": node.calls - watched, "watched": watched}
        for purpose, counts in by_purpose.items():
            for method, count in counts.items():
                metric.add_metric([method, purpose], count)
        return metric


def first_advert_slot(link: Link) -> int:
    """The oldest slot in which an advert still counts towards the list of services."""
    return max(link.node.seen_slot - LOOKBACK_SLOTS, 0)


async def _read_clock_if_stale(link: Link) -> None:
    last = link.node.last_clock
    if last is None or abs(time.time() - last.read_at) > CLOCK_SECONDS:
        with suppress(AMessageError):
            await link.node.now()
