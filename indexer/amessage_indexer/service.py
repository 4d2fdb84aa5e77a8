"""The daemon as a process: its signals, its settings file and its HTTP server."""

import asyncio
import signal
from collections.abc import Callable, Coroutine
from contextlib import AsyncExitStack, suppress
from pathlib import Path
from typing import Any, NoReturn

from amessage.engine.supervisor import alongside, patiently
from amessage.errors import AMessageError
from amessage_indexer.daemon import Daemon
from amessage_indexer.settings import Settings
from amessage_indexer.web import access

RELOAD_SECONDS = 1


async def until_stopped(daemon: Daemon, work: Coroutine[Any, Any, None]) -> None:
    """Do the work until it ends, or SIGINT or SIGTERM comes. Then close the daemon's session.

    A signal cancels the work. Every write is one database transaction, so none is cut short.
    """
    task = asyncio.create_task(work)
    for number in signal.SIGINT, signal.SIGTERM:
        asyncio.get_running_loop().add_signal_handler(number, task.cancel)
    async with daemon.session:
        try:
            await task
        except asyncio.CancelledError:
            daemon.log("stopped", "Stopped.")


async def serve(
    daemon: Daemon,
    port: int | None,
    announce: Callable[[str], None],
    config: Path | None,
    load_settings: Callable[[], Settings],
) -> None:
    """Run the daemon until it is cancelled, with an HTTP server if there is a `port`.

    `announce` is given the explorer's link once the server listens. `load_settings` is called
    whenever the file `config` changes.
    """
    async with AsyncExitStack() as stack:
        with daemon.alone_on_last_cluster():
            await stack.enter_async_context(alongside(daemon.bridges.attend(daemon.trouble)))
            await patiently(daemon.start, daemon.session.notice)
        if config:
            await stack.enter_async_context(alongside(_reload(daemon, config, load_settings)))
        bound_port = 0
        while True:  # `follow` returns when the ledger is reset. The new store has its own lock.
            with daemon.alone():
                link = None
                if port is not None and not bound_port:
                    from amessage_indexer.web.server import serving  # Slow to import.

                    bound_port = await stack.enter_async_context(serving(daemon, port))
                    link = access.link(daemon.session.home, bound_port)
                daemon.link.index.set(access.PORT_SETTING, bound_port)
                if link:
                    announce(link)
                await daemon.follow()


async def _reload(daemon: Daemon, config: Path, load_settings: Callable[[], Settings]) -> NoReturn:
    """Take up changes to the settings file. Only `watch` can change while the daemon runs."""
    seen_mtime_ns = config.stat().st_mtime_ns
    while True:
        await asyncio.sleep(RELOAD_SECONDS)
        with suppress(OSError):  # An editor may be just replacing it.
            mtime_ns = config.stat().st_mtime_ns
            if mtime_ns == seen_mtime_ns:
                continue
            seen_mtime_ns = mtime_ns
            try:
                daemon.watch(load_settings().watch)
            except AMessageError as error:
                daemon.log.notice(f"The addresses stay as they were. {error}")
            else:
                watched = len(daemon.watched_addresses())
                daemon.log("reloaded", f"Read {config} again.", watched=watched)
