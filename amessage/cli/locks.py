"""`amessage lock`: locks in a space, each held for as long as its lease lasts."""

import signal
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit, Option

from amessage.cli import render
from amessage.cli.base import App, Invocation
from amessage.cli.spaces import AsAgent, InSpace, opened
from amessage.protocol.text import one_line

if TYPE_CHECKING:
    from amessage.spaces.locks import Lock

Name = Annotated[str, Argument(metavar="NAME")]
Lease = Annotated[str, Option(metavar="TIME", help="How long it stays yours unless it is renewed.")]
Fence = Annotated[
    int | None, Option(metavar="N", help="Only if it is still the hold with this fencing number.")
]

lock = App("Take leased locks in a space.", example="lock run deploy -- make deploy")


def _show(invocation: Invocation, held: "Lock") -> None:
    invocation.result(held.to_json(), str(held.fence))


@lock.action(example="lock acquire deploy --lease 10m")
def acquire(
    invocation: Invocation,
    name: Name,
    lease: Lease = "5m",
    wait: Annotated[str, Option(metavar="TIME", help="How long to wait for it.")] = "0",
    agent: AsAgent = None,
    which: InSpace = None,
) -> None:
    """Take a lock, and print its fencing number. If it is held, the exit code is 1."""
    with opened(invocation, which) as here:
        _show(invocation, here.locks.acquire(name, agent=agent, lease=lease, wait=wait))


@lock.action(example="lock renew deploy --lease 10m")
def renew(
    invocation: Invocation,
    name: Name,
    lease: Lease = "5m",
    fence: Fence = None,
    agent: AsAgent = None,
    which: InSpace = None,
) -> None:
    """Extend your lease. The fencing number stays."""
    with opened(invocation, which) as here:
        _show(invocation, here.locks.renew(name, agent=agent, fence=fence, lease=lease))


@lock.action(example="lock release deploy")
def release(
    invocation: Invocation,
    name: Name,
    fence: Fence = None,
    agent: AsAgent = None,
    which: InSpace = None,
) -> None:
    """Give up a lock that this key and agent hold."""
    with opened(invocation, which) as here:
        here.locks.release(name, agent=agent, fence=fence)
    invocation.result({"released": name}, "")


@lock.action("list", example="lock list")
def list_locks(invocation: Invocation, which: InSpace = None) -> None:
    """List the locks that are held."""
    with opened(invocation, which) as here:
        held = here.locks.list()
        names = invocation.home().names()
    rows = (
        (
            each.name,
            one_line(each.agent, 64),
            render.brief(each.holder, names),
            each.fence,
            f"{each.seconds_left} s",
        )
        for each in held
    )
    text = render.table(("NAME", "AGENT", "KEY", "FENCE", "LEFT"), rows, "No locks.")
    invocation.result([each.to_json() for each in held], text)


@lock.action(example="lock run deploy -- make deploy")
def run(
    invocation: Invocation,
    name: Name,
    words: Annotated[list[str], Argument(metavar="COMMAND", help="Put -- before it.")],
    lease: Lease = "30s",
    wait: Annotated[
        str | None, Option(metavar="TIME", help="Give up after this long. By default it waits.")
    ] = None,
    agent: AsAgent = None,
    which: InSpace = None,
) -> None:
    """Run a command under a lock, and exit with its status.

    The lease is renewed meanwhile, and if it may run out the command is killed. AMESSAGE_FENCE has
    the fencing number.
    """
    from amessage.spaces.running import LockedProgram

    program = LockedProgram(words)

    def pass_on(number: int, _: object) -> None:
        if not program.send_signal(number):
            raise KeyboardInterrupt

    for number in signal.SIGINT, signal.SIGTERM, signal.SIGHUP:
        signal.signal(number, pass_on)
    with opened(invocation, which) as here:
        locks = here.asynchronous.locks
        status = here.run(program.run(locks, name, agent=agent, lease=lease, wait=wait))
    raise Exit(status)
