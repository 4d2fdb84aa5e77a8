"""`amessage demo`: a tour of paid messages that needs no set-up."""

from contextlib import suppress
from typing import Annotated

from typer import Option

from amessage.cli.base import Invocation, command
from amessage.cli.terminal import interrupt_on_signals


@command(example="demo --web")
def app(
    invocation: Invocation,
    web: Annotated[
        bool, Option("--web", help="Then keep the explorer open on its data, until interrupted.")
    ] = False,
) -> None:
    """Run the main job on a chain of its own, or on --url. Your keys and mail are not touched."""
    from amessage_localnet.demo import performed

    say = invocation.note if invocation.json else invocation.say
    performance = performed(invocation.url, say)
    if not web:
        with performance as (_, summary):
            invocation.result(summary, "")
        return

    from amessage_localnet.demo_web import exploring, open_browser

    interrupt_on_signals()
    with suppress(KeyboardInterrupt), performance as (demo, summary), exploring(demo) as explorer:
        places = {"url": explorer.url, "node_url": demo.url, "homes": explorer.homes}
        invocation.result(summary | places, f"\nThe explorer is at {explorer.url}")
        invocation.note("Ctrl-C stops it, and deletes its keys and mail.")
        if not invocation.json:
            open_browser(explorer.url)
        explorer.wait()
