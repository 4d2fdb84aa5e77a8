"""`amessage demo`."""

from amessage.cli.base import Invocation, command
from amessage.protocol.text import printable


@command(example="demo")
def app(call: Invocation) -> None:
    """Run the main job on a chain of its own, or on --url. Your keys and mail are not touched."""
    from amessage_localnet.demo import run

    summary = run(call.url, call.note if call.json else lambda line: print(printable(line), flush=True))
    call.result(summary, "")
