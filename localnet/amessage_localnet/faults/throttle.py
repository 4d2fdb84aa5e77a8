"""Rate limits like those of the public endpoints: for each caller and method, so many calls in any ten seconds."""

import math
from collections import OrderedDict, deque
from collections.abc import Callable

WINDOW_SECONDS = 10
CALLS = 40
HISTORY_CALLS = 10
HISTORY_METHODS = frozenset({"getSignaturesForAddress", "getTransaction", "getBlock", "getBlocks"})
MAX_WINDOWS = 10_000


class Throttle:
    def __init__(self, clock: Callable[[], float]) -> None:
        self._clock = clock
        self._windows: OrderedDict[tuple[str, str], deque[float]] = OrderedDict()

    def wait_seconds(self, caller: str, method: str) -> int:
        """Zero if the call may pass, which counts it."""
        limit = HISTORY_CALLS if method in HISTORY_METHODS else CALLS
        window = self._windows.setdefault((caller, method), deque(maxlen=limit))
        if len(self._windows) > MAX_WINDOWS:
            self._windows.popitem(last=False)
        now = self._clock()
        if len(window) == limit and now < window[0] + WINDOW_SECONDS:
            return math.ceil(window[0] + WINDOW_SECONDS - now)
        window.append(now)
        return 0
