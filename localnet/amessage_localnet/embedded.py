"""Runs the embedded chain on a background thread, by the wall clock."""

import asyncio
import secrets
import sqlite3
import time
from collections.abc import Iterator, Mapping
from concurrent.futures import Future
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from threading import Thread

from solders.pubkey import Pubkey

from amessage.errors import AMessageError
from amessage_localnet.faults.gateway import Gateway
from amessage_localnet.faults.profiles import Plan
from amessage_localnet.node import LocalNode, listen
from amessage_localnet.server import Server

LEDGER_FILE = "ledger.sqlite"


@contextmanager
def running(
    *,
    port: int,
    slot_ms: int,
    ledger: Path | None,
    v1: bool,
    programs: Mapping[Pubkey, bytes],
    plan: Plan,
) -> Iterator[LocalNode]:
    """Serve the embedded chain for the length of a `with` block. See `launch.running`."""
    with ExitStack() as stack:
        # The sockets queue connections from here on, so nobody has to wait for the thread to start.
        http, websockets = map(stack.enter_context, listen(port))
        path = ledger / LEDGER_FILE if ledger else None
        with _ledger_errors(path):
            gateway = Gateway(
                plan,
                seed=secrets.token_bytes(32),
                clock=time.time,
                ledger=path,
                programs=programs,
                v1=v1,
            )
        stack.callback(gateway.close)
        server = Server(gateway, slot_seconds=slot_ms / 1000)
        loop = stack.enter_context(closing(asyncio.new_event_loop()))
        port = http.getsockname()[1]
        serving = loop.create_task(server.run(http, websockets))
        stopped: Future[None] = Future()

        def serve() -> None:
            try:
                with suppress(asyncio.CancelledError), _ledger_errors(path):
                    loop.run_until_complete(serving)
                stopped.set_result(None)
            except BaseException as error:
                stopped.set_exception(error)

        thread = Thread(target=serve, name="localnet", daemon=True)
        thread.start()
        try:
            yield LocalNode(port, stopped.result)
        finally:
            loop.call_soon_threadsafe(serving.cancel)
            thread.join()
        stopped.result()


@contextmanager
def _ledger_errors(path: Path | None) -> Iterator[None]:
    """Turn a failure of SQLite into an error that tells the user what to do."""
    try:
        yield
    except sqlite3.Error as error:
        raise AMessageError(
            "ledger_unusable",
            f"Cannot use the ledger {path or 'in the temporary folder'}: {error}.",
            "Check that the disk has room, or give --ledger an empty folder.",
        ) from error
