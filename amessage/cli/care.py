"""Looking after a home."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit

from amessage.cli.base import Invocation, command

File = Annotated[Path, Argument(metavar="FILE")]


@command(example="doctor --url devnet")
def doctor(call: Invocation) -> None:
    """Check the set-up. It covers the keys, the node, the escrow program, the balance and the stores."""
    with call.client() as client:
        findings = client.doctor()
    lines = (
        f"{each.status:<9}{each.check:<11}{each.detail}\n{'':<20}{each.advice}".rstrip()
        for each in findings
    )
    call.result([asdict(each) for each in findings], "\n".join(lines))
    if any(each.status == "failed" for each in findings):
        raise Exit(1)


@command(example="backup amessage.zip")
def backup(call: Invocation, file: File) -> None:
    """Write the whole home to a new file. The indexer may keep running."""
    from amessage.store import backups

    members = backups.back_up(call.home(), file, call.note)
    call.result({"file": str(file), "members": members}, f"Wrote {len(members)} files to {file}.")
    call.note("It holds your secret keys and your mail, unencrypted: keep it as safe as the keys.")


@command(example="restore amessage.zip")
def restore(call: Invocation, file: File) -> None:
    """Bring a backup into this home. Nothing that the home has is overwritten or rolled back."""
    from amessage.store import backups

    restored = backups.restore(call.home(), file)
    call.result(
        asdict(restored),
        f"Restored {len(restored.keys)} keys and {len(restored.databases)} databases.",
    )
    for name in restored.kept:
        call.note(
            f"Kept this home's own {name}. To open the backup's, restore into an empty AMESSAGE_HOME."
        )
