"""`amessage state`: the values and counters that the members of a space share."""

from typing import Annotated

from typer import Argument, Option

from amessage.cli.base import App, Invocation
from amessage.cli.inputs import text_or_stdin
from amessage.cli.spaces import InSpace, opened
from amessage.cli.tasks import Timeout
from amessage.cli.terminal import write_verbatim
from amessage.errors import AMessageError, UsageError
from amessage.protocol.text import one_line

Key = Annotated[str, Argument(metavar="KEY")]
Value = Annotated[str, Argument(metavar="VALUE", help="Text, or - for standard input.")]
Ttl = Annotated[str | None, Option(metavar="TIME", help="Let it expire after this long.")]

state = App("Share values and counters in a space.", example="state set phase ready")


def _print_value(invocation: Invocation, key: str, value: str) -> None:
    if invocation.json:
        invocation.result({"key": key, "value": value}, "")
    else:
        write_verbatim(value)


@state.action(example="state get phase")
def get(invocation: Invocation, key: Key, which: InSpace = None) -> None:
    """Print a value. If there is none, the exit code is 1."""
    with opened(invocation, which) as here:
        value = here.state.get(key)
        if value is None:
            description = f"'{one_line(key, 60)}' has no value."
            raise AMessageError("not_found", description, "See `amessage state list`.")
    _print_value(invocation, key, value)


@state.action("set", example="state set phase ready")
def set_value(
    invocation: Invocation, key: Key, value: Value, ttl: Ttl = None, which: InSpace = None
) -> None:
    """Set a value."""
    with opened(invocation, which) as here:
        text = text_or_stdin(value) or ""
        here.state.set(key, text, ttl=ttl)
    invocation.result({"key": key, "value": text}, "")


@state.action(example="state cas phase done --expect ready")
def cas(
    invocation: Invocation,
    key: Key,
    value: Value,
    expect: Annotated[
        str | None, Option(metavar="VALUE", help="Only if it has this value now.")
    ] = None,
    absent: Annotated[bool, Option("--absent", help="Only if it has none.")] = False,
    ttl: Ttl = None,
    which: InSpace = None,
) -> None:
    """Compare and set.

    If the value is not the expected one, nothing changes and the exit code is 1.
    """
    expects_a_value = expect is not None
    if expects_a_value == absent:
        raise UsageError("usage", "It takes either --expect or --absent.", "Give one of them.")
    with opened(invocation, which) as here:
        text = text_or_stdin(value) or ""
        if not here.state.compare_and_set(key, expect, text, ttl=ttl):
            description = f"'{one_line(key, 60)}' is not as expected, so it was left as it is."
            raise AMessageError("conflict", description, "Read it again with `amessage state get`.")
    invocation.result({"key": key, "value": text}, "")


@state.action(example="state increment builds")
def increment(
    invocation: Invocation,
    key: Key,
    by: Annotated[int, Option(metavar="N", help="What to add. It may be negative.")] = 1,
    once: Annotated[
        str | None,
        Option("--id", metavar="KEY", help="Running again with the same KEY adds nothing."),
    ] = None,
    which: InSpace = None,
) -> None:
    """Add to a counter, and print the sum. Counters are public."""
    with opened(invocation, which) as here:
        total = here.state.increment(key, by, id=once)
    invocation.result({"key": key, "value": total}, str(total))


@state.action(example="state delete phase")
def delete(invocation: Invocation, key: Key, which: InSpace = None) -> None:
    """Delete a value. The rent goes back to who paid it."""
    with opened(invocation, which) as here:
        invocation.result({"deleted": here.state.delete(key)}, "")


@state.action("list", example="state list build/")
def list_keys(
    invocation: Invocation,
    prefix: Annotated[str, Argument(metavar="PREFIX")] = "",
    which: InSpace = None,
) -> None:
    """List the keys."""
    with opened(invocation, which) as here:
        keys = here.state.keys(prefix)
    invocation.result(keys, "\n".join(keys))


@state.action(example="state wait phase ready --timeout 5m")
def wait(
    invocation: Invocation,
    key: Key,
    value: Annotated[str | None, Argument(metavar="VALUE", help="Any, if left out.")] = None,
    timeout: Timeout = None,
    which: InSpace = None,
) -> None:
    """Wait until a key has a value, and print it."""
    with opened(invocation, which) as here:
        _print_value(invocation, key, here.state.wait(key, value, timeout=timeout))
