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
from amessage.errors import AMessageError
from amessage.protocol.canonical import Json
from amessage.protocol.envelope import topic_address
from amessage.protocol.talk import SERVICES_TOPIC
from amessage_indexer import maintenance
from amessage_indexer.daemon import Daemon
from amessage_indexer.web.replies import json_response

CLOCK_SECONDS = 600
"""Following reads the chain's clock too, so this is only for a daemon that has nothing to sweep."""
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


class Monitor:
    def __init__(self, daemon: Daemon) -> None:
        self._daemon = daemon
        self._clock_ahead_seconds = 0.0
        self._registry = CollectorRegistry()
        self._registry.register(self)
        ProcessCollector(registry=self._registry)

    def routes(self) -> list[web.RouteDef]:
        paths = {
            "/api/status": self._status,
            "/health": self._health,
            "/api/health": self._health,
            "/metrics": self._metrics,
        }
        return [web.get(path, handler) for path, handler in paths.items()]

    async def follow_the_clock(self) -> NoReturn:
        """Requests never reach the node: countdowns and the list of services go by what this has learnt."""
        daemon, known = self._daemon, None
        while True:
            if not daemon.is_restarting:
                link = daemon.link
                with suppress(AMessageError):
                    if (
                        link.node.last_clock is None
                        or abs(time.time() - link.node.last_clock.read_at) > CLOCK_SECONDS
                    ):
                        await link.node.now()
                if chain_time := link.cluster.known_time():
                    self._clock_ahead_seconds = chain_time + 0.5 - time.time()
                    if known is not link:
                        from_slot = max(link.node.seen_slot - LOOKBACK_SLOTS, 0)
                        known, daemon.also_follow = (
                            link,
                            {str(topic_address(SERVICES_TOPIC)): from_slot},
                        )
            await asyncio.sleep(1 if known and not daemon.link.follower.trouble else 5)

    @property
    def chain_time(self) -> float:
        return time.time() + self._clock_ahead_seconds

    def status(self) -> Json:
        daemon, link = self._daemon, self._daemon.link
        own, watched = daemon.own_addresses(), daemon.watched_addresses()
        shown = maintenance.progress(link.index, own, watched, link.node.seen_slot)
        if own and shown["lag_seconds"] is not None and all(map(link.follower.is_covered, own)):
            shown |= {"lag_seconds": 0.0, "lag_slots": 0}
        listed = link.index.last_transaction_seq()
        trouble = link.follower.trouble
        lag_seconds = shown["lag_seconds"] if own else 0
        return {
            "cluster": cluster_name(str(link.genesis)) or str(link.genesis),
            "node": str(link.node.endpoint),
            "trouble": trouble,
            "healthy": not trouble
            and lag_seconds is not None
            and lag_seconds < HEALTHY_LAG_SECONDS,
            "chain_time": round(self.chain_time, 1),
            "messages": link.index.count(),
            "last_seq": link.index.last_seq(),
            "version": f"{link.index.last_seq()}.{listed}.{shown['pending_transactions']}",
            **shown,
        }

    async def _status(self, _: web.Request) -> web.Response:
        return json_response(self.status())

    async def _health(self, _: web.Request) -> web.Response:
        status = self.status()
        return json_response(
            {name: status[name] for name in ("healthy", "trouble", "lag_seconds")},
            200 if status["healthy"] else 503,
        )

    async def _metrics(self, _: web.Request) -> web.Response:
        return web.Response(
            body=generate_latest(self._registry), headers={"Content-Type": CONTENT_TYPE_LATEST}
        )

    def collect(self) -> Iterator[Metric]:
        status, daemon = self.status(), self._daemon
        for name, words in GAUGES.items():
            if status[name] is not None:
                yield GaugeMetricFamily(f"amessage_{name}", words, status[name])
        yield GaugeMetricFamily(
            "amessage_gaps",
            "Stretches that the node pruned before they were read.",
            len(status["gaps"]),
        )
        for name, count in asdict(daemon.tally).items():
            noun = {
                "messages": "stored_messages",
                "delivered": "delivered_files",
                "sent": "sent_files",
            }[name]
            yield CounterMetricFamily(f"amessage_{noun}", "Since the daemon started.", count)
        calls = CounterMetricFamily(
            "amessage_rpc_calls", "Calls to the node.", labels=["method", "purpose"]
        )
        node = daemon.link.node
        watched = Counter(getSignaturesForAddress=node.watched.calls)
        for purpose, counts in ("own", node.calls - watched), ("watched", watched):
            for method, count in counts.items():
                calls.add_metric([method, purpose], count)
        yield calls
