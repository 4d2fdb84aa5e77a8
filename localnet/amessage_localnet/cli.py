"""`amessage localnet`: runs a local chain until it is interrupted."""

import secrets
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Literal

import typer

from amessage.cli.base import App, Invocation
from amessage.cli.terminal import interrupt_on_signals
from amessage.errors import UsageError
from amessage_localnet.faults.profiles import NAMES

DEFAULT_PORT = 8899

app = App()


@app.action(example="localnet --ledger ./ledger")
def localnet(
    invocation: Invocation,
    port: Annotated[
        int,
        typer.Option(
            min=0,
            max=65534,
            help="The JSON-RPC port; the websocket is on the next. 0 picks free ones.",
        ),
    ] = DEFAULT_PORT,
    slot_ms: Annotated[int, typer.Option(min=1, max=60_000, help="How long a slot lasts.")] = 200,
    backend: Annotated[
        Literal["embedded", "validator"],
        typer.Option(help="The built-in chain, or a real solana-test-validator."),
    ] = "embedded",
    ledger: Annotated[
        Path | None,
        typer.Option(
            metavar="DIR", help="Keep the chain in this folder, and resume it from there."
        ),
    ] = None,
    v1: Annotated[bool, typer.Option(help="Accept transaction v1, as mainnet does.")] = True,
    faults: Annotated[
        str, typer.Option(metavar="PROFILE,...", help=f"Be a bad node: {', '.join(NAMES)}.")
    ] = "",
    seed: Annotated[
        int | None, typer.Option(min=0, help="Decides when faults strike. Random if not given.")
    ] = None,
) -> None:
    """Run a local Solana chain with a faucet and aMessage's programs, until interrupted."""
    from amessage_localnet.launch import running

    interrupt_on_signals()
    if seed is not None and not faults:
        raise UsageError(
            "bad_faults", "A seed decides only when faults strike.", "Add --faults PROFILE."
        )
    if seed is None:
        seed = secrets.randbelow(10**6)
    starting = running(
        backend, port=port, slot_ms=slot_ms, ledger=ledger, v1=v1, faults=faults, seed=seed
    )
    if backend == "validator" and not faults:
        invocation.note(
            "solana-test-validator listens on every network interface, and keeps one core busy."
        )
    with suppress(KeyboardInterrupt), starting as node:
        value: dict[str, object] = {
            "url": node.url,
            "websocket_url": node.websocket_url,
            "backend": backend,
            "ledger": str(ledger) if ledger else None,
        }
        if faults:
            value |= {"faults": faults, "seed": seed}
        invocation.result(value, node.url)
        if faults:
            invocation.note(
                f"Faults are on. To draw them alike again: --faults {faults} --seed {seed}"
            )
        url_option = "" if node.port == DEFAULT_PORT else f" --url {node.url}"
        invocation.note(
            f"Ready; Ctrl-C stops it. Next, in another terminal: amessage airdrop 10{url_option}"
        )
        node.wait()
