"""What the two backends share: the handle on a running node, and its pair of ports."""

import socket
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass

from amessage.errors import AMessageError

HOST = "127.0.0.1"
PORT_ATTEMPTS = 100


@dataclass(frozen=True)
class LocalNode:
    """A running local chain: where to reach it, and how to wait for it to stop."""

    port: int
    wait: Callable[[], None]
    """Block for as long as the node runs.

    If it stops by itself, raise an `AMessageError` that says why.
    """

    @property
    def url(self) -> str:
        """Where JSON-RPC is served: what to give to --url."""
        return f"http://{HOST}:{self.port}"

    @property
    def websocket_url(self) -> str:
        """Where subscriptions are served, on the next port."""
        return f"ws://{HOST}:{self.port + 1}"


def listen(port: int) -> tuple[socket.socket, socket.socket]:
    """Listen on a port and on the next, where clients look for the websocket.

    Port 0 finds a free pair.
    """
    attempts = 1 if port else PORT_ATTEMPTS
    for _ in range(attempts):
        with ExitStack() as stack:
            try:
                first = stack.enter_context(socket.create_server((HOST, port)))
                second = socket.create_server((HOST, first.getsockname()[1] + 1))
            except (OSError, OverflowError) as error:
                reason = str(error).partition(" (while")[0]
            else:
                stack.pop_all()
                return first, second
    ports = f"ports {port} and {port + 1}" if port else "two ports in a row"
    raise AMessageError(
        "port_busy",
        f"Cannot listen on {ports}: {reason}.",
        "Stop the node that is running there, or choose another --port.",
    )
