"""What a node's refusals (429, too many requests) have taught us about its rate limits.

A node does not say how many calls it allows, nor over how long, and other programs may use up a
part. So after a refusal, we take its limit to be the number of calls that it accepted in the last
second. If there were none, we count over ten seconds instead. Now and then one call goes beyond the
limit as a trial, and each trial that passes raises it.

Time is an argument, so nothing here waits: `scheduler` does that.
"""

import math
import threading
from bisect import bisect_right, insort
from collections import defaultdict
from dataclasses import dataclass
from enum import IntEnum

SHORT_WINDOW_SECONDS, LONG_WINDOW_SECONDS = 1, 10
MARGIN_SECONDS = 0.03
"""One call may travel this much faster than an earlier one.

It must still arrive after that one has left the window.
"""
FIRST_PLACES, MOST_PLACES = 4, 8
"""Calls of one method that are on their way at once. All of them may be refused together."""
LONGEST_PAUSE_SECONDS = 60
HEAD_START_SECONDS = 0.25
"""How long after a refused call is tried again the less urgent ones still wait."""


class Urgency(IntEnum):
    """Who goes first when calls have to wait."""

    MONEY = 0
    """Sending, confirming, and renewing a lease."""
    ORDINARY = 1
    WAITING = 2
    """Looking again, in case something was not announced."""
    WATCHED = 3
    """Reading other people's addresses."""


@dataclass(frozen=True)
class Permit:
    """One call that was let through."""

    method: str
    urgency: Urgency
    at: float
    is_trial: bool
    """It goes beyond the known limit, to find out whether the node allows more."""


class _Limit:
    """The limit on one method."""

    def __init__(self) -> None:
        self.calls = math.inf
        """How many the node allows in one window."""
        self.window_seconds = SHORT_WINDOW_SECONDS
        self.taken: list[float] = []
        """When each recent call went out, unless it was refused."""
        self.places = FIRST_PLACES
        self.held_until = self.trial_at = self.refused_at = -math.inf
        self.pause_seconds = 1.0
        """From a refusal to the next trial."""
        self.wanted_until = dict.fromkeys(Urgency, -math.inf)
        """Until when a waiting call of each urgency holds back the less urgent ones."""

    def count_since(self, moment: float) -> int:
        """How many calls have gone out after this moment, leaving out those that were refused."""
        return len(self.taken) - bisect_right(self.taken, moment)

    def spare(self, now: float) -> float:
        """How many more calls fit in the window that ends now."""
        return self.calls - self.count_since(now - self.window_seconds - MARGIN_SECONDS)

    def opens_at(self, now: float) -> float:
        """When the next call may go, either within the limit or as a trial."""
        if self.spare(now) > 0:
            return self.held_until
        frees_at = math.inf
        if self.calls:
            oldest_in_window = self.taken[-int(self.calls)]
            frees_at = oldest_in_window + self.window_seconds + MARGIN_SECONDS
        return max(self.held_until, min(frees_at, self.trial_at))


class RateLimits:
    """One node's limits, shared by every client of a process.

    It has a lock, since blocking clients call it from threads of their own.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._methods: defaultdict[str, _Limit] = defaultdict(_Limit)
        self._next_tries: dict[Urgency, float] = {}
        """When a refused call of each urgency goes out again."""

    def wait_seconds(self, method: str, urgency: Urgency, now: float) -> float:
        """How long a call must wait. Until then, less urgent calls of the method wait too."""
        with self._lock:
            return self._wait_seconds(self._methods[method], urgency, now)

    def _wait_seconds(self, limit: _Limit, urgency: Urgency, now: float) -> float:
        claims = [until for other, until in limit.wanted_until.items() if other < urgency]
        # The limit may be on all methods together.
        # So a more urgent call gets the whole window before its next try.
        for other, try_at in self._next_tries.items():
            if other < urgency and now >= try_at - SHORT_WINDOW_SECONDS - HEAD_START_SECONDS:
                claims.append(try_at + HEAD_START_SECONDS)
        opens_at = max([limit.opens_at(now), *claims])
        if opens_at <= now:
            return 0
        limit.wanted_until[urgency] = opens_at + MARGIN_SECONDS
        return opens_at - now

    def room(self, method: str, now: float) -> int:
        """How many calls can go out together once the wait is over. It is at least one."""
        with self._lock:
            limit = self._methods[method]
            return int(max(min(limit.places, limit.spare(now)), 1))

    def places(self, method: str) -> int:
        """How many calls of this method may be unanswered at once. A refusal cuts it to one."""
        with self._lock:
            return self._methods[method].places

    def take(self, method: str, urgency: Urgency, now: float) -> Permit | None:
        """Count a call as going out now, and return its permit. None if it must wait."""
        with self._lock:
            limit = self._methods[method]
            if self._wait_seconds(limit, urgency, now):
                return None
            is_trial = limit.spare(now) <= 0
            if is_trial:
                limit.trial_at = now + limit.pause_seconds
            del limit.taken[: bisect_right(limit.taken, now - 2 * LONG_WINDOW_SECONDS)]
            insort(limit.taken, now)
            return Permit(method, urgency, now, is_trial)

    def accepted(self, permit: Permit, now: float) -> None:
        """Learn from a call that the node took. A trial that passes raises the limit."""
        with self._lock:
            limit = self._methods[permit.method]
            if permit.at < limit.refused_at:
                return  # It says nothing about the time since.
            limit.places = min(limit.places + 1, MOST_PLACES)
            if not permit.is_trial:
                return
            count = limit.count_since(permit.at - limit.window_seconds)
            if count > limit.calls:
                limit.calls = count
                limit.trial_at = now
                limit.pause_seconds = 1

    def refused(self, permit: Permit, now: float, retry_after_seconds: float) -> None:
        """Learn from a call that came too soon: lower the limit, and put off the next trial."""
        with self._lock:
            limit = self._methods[permit.method]
            if permit.at in limit.taken:
                limit.taken.remove(permit.at)
            if not permit.is_trial:
                self._lower(limit, permit, now, retry_after_seconds)
            limit.held_until = max(limit.held_until, now + retry_after_seconds)
            if permit.at >= limit.refused_at:  # Calls that were refused together count as one.
                # With no call allowed, only a trial can show that the node takes any again.
                longest_seconds = LONGEST_PAUSE_SECONDS if limit.calls else LONG_WINDOW_SECONDS / 2
                limit.pause_seconds = min(2 * limit.pause_seconds, longest_seconds)
            pause_seconds = limit.pause_seconds if limit.calls else limit.pause_seconds / 2
            limit.trial_at = now + max(retry_after_seconds, pause_seconds) + 2 * MARGIN_SECONDS
            limit.refused_at = now
            limit.places = 1
            if not permit.is_trial or not limit.calls:
                self._next_tries[permit.urgency] = limit.opens_at(now)

    def _lower(self, limit: _Limit, permit: Permit, now: float, retry_after_seconds: float) -> None:
        calls_just_before = limit.count_since(permit.at - SHORT_WINDOW_SECONDS)
        is_short = retry_after_seconds <= SHORT_WINDOW_SECONDS and calls_just_before > 0
        limit.window_seconds = SHORT_WINDOW_SECONDS if is_short else LONG_WINDOW_SECONDS
        limit.calls = limit.count_since(permit.at - limit.window_seconds)
        limit.held_until = max(limit.held_until, permit.at + SHORT_WINDOW_SECONDS + MARGIN_SECONDS)
