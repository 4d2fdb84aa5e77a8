"""Signals reach a blocking caller, whichever of the process's threads receives them."""

import asyncio
import signal
import sys
import threading

import pytest

from amessage.engine.loop_thread import LoopThread
from tests.support import eventually


def main_thread_is_waiting():
    frame = sys._current_frames()[threading.main_thread().ident]
    return frame.f_code.co_name == "wait"


def test_ctrl_c_that_the_loops_thread_receives_interrupts_the_caller():
    has_finished = False

    async def interrupted():
        nonlocal has_finished
        await eventually(main_thread_is_waiting)
        signal.pthread_kill(threading.get_ident(), signal.SIGINT)
        await asyncio.sleep(20)  # Work that the signal must cut short.
        has_finished = True

    loop = LoopThread()
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            loop.run(interrupted())
    finally:
        signal.signal(signal.SIGINT, previous)
        loop.close(lambda: asyncio.sleep(0))
    assert not has_finished
