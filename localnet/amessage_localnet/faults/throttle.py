"""Rate limits: for each caller, so many calls in any window of time."""

import math
from collections import OrderedDict, deque
from collections.abc import Callable, Mapping

from amessage_localnet.faults.hosts import EACH_METHOD, EVERY_METHOD, Rate

WINDOW_SECONDS = 10
HISTORY_METHODS = "getSignaturesForAddress", "getTransaction", "getBlock", "getBlocks"
MAINNET_RATES = {
    EACH_METHOD: Rate(40, WINDOW_SECONDS),
    **{method: Rate(10, WINDOW_SECONDS) for method in HISTORY_METHODS},
}
"""As users of the public mainnet node report them."""
MAX_WINDOWS = 10_000


class Throttle:
    """Holds each caller to some rates, by counting the calls that it lets through."""

    def __init__(
        self, clock: Callable[[], float], rates: Mapping[str, Rate] = MAINNET_RATES
    ) -> None:
        self._clock = clock
        self._rates = rates
        self._windows: OrderedDict[tuple[str, str], deque[float]] = OrderedDict()

    def wait_seconds(self, caller: str, method: str) -> int:
        """How long a caller must wait to make this call. Zero lets it pass, and counts it."""
        rates = {
            method: self._rates.get(method, self._rates.get(EACH_METHOD)),
            EVERY_METHOD: self._rates.get(EVERY_METHOD),
        }
        now = self._clock()
        free_at = 0.0
        windows = []  # For each rate that applies, the times of the latest calls.
        for scope, rate in rates.items():
            if rate:
                window = self._windows.setdefault((caller, scope), deque(maxlen=rate.calls))
                windows.append(window)
                if len(window) == rate.calls:
                    free_at = max(free_at, window[0] + rate.seconds)
        while len(self._windows) > MAX_WINDOWS:
            self._windows.popitem(last=False)
        if now < free_at:
            return math.ceil(free_at - now)
        for window in windows:
            window.append(now)
        return 0
