"""`amessage demo`."""

import signal
from contextlib import suppress
from typing import Annotated

from typer import Option

from amessage.cli.base import Invocation, command


@command(example="demo --web")
def app(
    call: Invocation,
    web: Annotated[
        bool, Option("--web", help="Then keep the explorer open on its data, until interrupted.")
    ] = False,
) -> None:
    """Run the main job on a chain of its own, or on --url. Your keys and mail are not touched."""
    from amessage_localnet.demo import performed

    performance = performed(call.url, call.note if call.json else call.say)
    if not web:
        with performance as (_, summary):
            call.result(summary, "")
        return

    from amessage_localnet.demo_web import exploring, open_browser

    # SIGINT too: a shell starts its background jobs with that signal ignored.
    for stop in signal.SIGINT, signal.SIGTERM:
        signal.signal(stop, signal.default_int_handler)
    with suppress(KeyboardInterrupt), performance as (demo, summary), exploring(demo) as explorer:
        places = {"url": explorer.url, "node_url": demo.url, "homes": explorer.homes}
        call.result(summary | places, f"\nThe explorer is at {explorer.url}")
        call.note("Ctrl-C stops it, and deletes its keys and mail.")
        if not call.json:
            open_browser(explorer.url)
        explorer.wait()
