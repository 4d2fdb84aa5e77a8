"""A space's locks."""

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


def _show(call: Invocation, held: "Lock") -> None:
    call.result(held.to_json(), str(held.fence))


@lock.action(example="lock acquire deploy --lease 10m")
def acquire(
    call: Invocation,
    name: Name,
    lease: Lease = "5m",
    wait: Annotated[str, Option(metavar="TIME", help="How long to wait for it.")] = "0",
    agent: AsAgent = None,
    which: InSpace = None,
) -> None:
    """Take a lock, and print its fencing number. If it is held, the exit code is 1."""
    with opened(call, which) as here:
        _show(call, here.locks.acquire(name, agent=agent, lease=lease, wait=wait))


@lock.action(example="lock renew deploy --lease 10m")
def renew(
    call: Invocation,
    name: Name,
    lease: Lease = "5m",
    fence: Fence = None,
    agent: AsAgent = None,
    which: InSpace = None,
) -> None:
    """Extend your lease. The fencing number stays."""
    with opened(call, which) as here:
        _show(call, here.locks.renew(name, agent=agent, fence=fence, lease=lease))


@lock.action(example="lock release deploy")
def release(
    call: Invocation, name: Name, fence: Fence = None, agent: AsAgent = None, which: InSpace = None
) -> None:
    """Give up a lock that this key and agent hold."""
    with opened(call, which) as here:
        here.locks.release(name, agent=agent, fence=fence)
    call.result({"released": name}, "")


@lock.action("list", example="lock list")
def list_locks(call: Invocation, which: InSpace = None) -> None:
    """List the locks that are held."""
    with opened(call, which) as here:
        held, names = here.locks.list(), call.home().names()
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
    call.result(
        [each.to_json() for each in held],
        render.table(("NAME", "AGENT", "KEY", "FENCE", "LEFT"), rows, "No locks."),
    )


@lock.action(example="lock run deploy -- make deploy")
def run(
    call: Invocation,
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

    The lease is renewed meanwhile, and if it may run out the command is killed. AMESSAGE_FENCE has the fencing number.
    """
    from amessage.spaces.running import LockedProgram

    program = LockedProgram(words)

    def pass_on(number: int, _: object) -> None:
        if not program.send_signal(number):
            raise KeyboardInterrupt

    for number in signal.SIGINT, signal.SIGTERM, signal.SIGHUP:
        signal.signal(number, pass_on)
    with opened(call, which) as here:
        status = here.run(
            program.run(here.asynchronous.locks, name, agent=agent, lease=lease, wait=wait)
        )
    raise Exit(status)
