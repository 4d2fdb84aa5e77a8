"""The commands that look after a home: `doctor`, `backup` and `restore`."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit

from amessage.cli import render
from amessage.cli.base import Invocation, command

File = Annotated[Path, Argument(metavar="FILE")]


@command(example="doctor --url devnet")
def doctor(invocation: Invocation) -> None:
    """Check the set-up.

    It covers the keys, the node, the escrow program, the balance and the stores.
    """
    with invocation.client() as client:
        findings = client.doctor()
    lines = (
        f"{each.status:<9}{each.check:<11}{each.detail}\n{'':<20}{each.advice}".rstrip()
        for each in findings
    )
    invocation.result([asdict(each) for each in findings], "\n".join(lines))
    if any(each.status == "failed" for each in findings):
        raise Exit(1)


@command(example="backup amessage.zip")
def backup(invocation: Invocation, file: File) -> None:
    """Write the whole home to a new file. The indexer may keep running."""
    from amessage.store import backups

    members = backups.back_up(invocation.home(), file, invocation.note)
    files = render.count(len(members), "file")
    invocation.result({"file": str(file), "members": members}, f"Wrote {files} to {file}.")
    invocation.note(
        "It holds your secret keys and your mail, unencrypted: keep it as safe as the keys."
    )


@command(example="restore amessage.zip")
def restore(invocation: Invocation, file: File) -> None:
    """Bring a backup into this home. Nothing that the home has is overwritten or rolled back."""
    from amessage.store import backups

    restored = backups.restore(invocation.home(), file)
    keys = render.count(len(restored.keys), "key")
    databases = render.count(len(restored.databases), "database")
    invocation.result(asdict(restored), f"Restored {keys} and {databases}.")
    for name in restored.kept:
        invocation.note(
            f"Kept this home's own {name}. "
            "To open the backup's, restore into an empty AMESSAGE_HOME."
        )
