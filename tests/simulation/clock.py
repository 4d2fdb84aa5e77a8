"""An event loop that never waits: when nothing is ready, its clock jumps to the next timer."""

import asyncio
import selectors

TICK_SECONDS = 1e-5
"""What one turn of the loop takes, so that time passes even for code that only ever yields."""


class _Timeless(selectors.SelectSelector):
    elapsed_seconds = 0.0

    def select(self, timeout=None):
        assert timeout is not None, "every task waits for another"
        self.elapsed_seconds += max(timeout, TICK_SECONDS)
        return []


class VirtualLoop(asyncio.SelectorEventLoop):
    def __init__(self):
        self._timeless = _Timeless()
        self.slept_seconds = 0.0
        super().__init__(self._timeless)

    def time(self):
        return self._timeless.elapsed_seconds

    def wall_time(self):
        """Unlike a loop's own clock, it goes on while the machine sleeps."""
        return 1_800_000_000 + self.time() + self.slept_seconds
