"""Starts a local chain from Python, as tests, the demo and `amessage localnet` do."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Literal

from filelock import FileLock, Timeout

from amessage.chain.releases import PROGRAMS
from amessage.errors import AMessageError, UsageError
from amessage_localnet import embedded, validator
from amessage_localnet.faults import profiles
from amessage_localnet.node import LocalNode
from amessage_localnet.validator import find_validator

__all__ = ["Backend", "LocalNode", "find_validator", "running"]

Backend = Literal["embedded", "validator"]


@contextmanager
def running(
    backend: Backend = "embedded",
    *,
    port: int = 0,
    slot_ms: int = 200,
    ledger: Path | None = None,
    v1: bool = True,
    programs: bool = True,
    faults: str = "",
    seed: int = 0,
) -> Iterator[LocalNode]:
    """Run a chain for the length of a `with` block.

    It is ready for airdrops and program calls on entry.

    Port 0 picks free ports. With a `ledger` folder the chain resumes where it stopped; without one
    it leaves nothing behind. `v1=False` is a cluster without transaction v1, and `programs=False`
    one without aMessage's programs. `faults` names the profiles of a bad node, as in "lag,prune",
    and `seed` decides when they strike.
    """
    if slot_ms <= 0:
        raise UsageError(
            "bad_slot_time", f"A slot cannot last {slot_ms} ms.", "Give a positive number."
        )
    plan = profiles.parse(faults, seed)
    if (plan.active or plan.host) and backend == "validator":
        description = "Faults are part of the embedded chain, and cannot be added to a validator."
        raise UsageError("bad_faults", description, "Leave out --faults or --backend validator.")
    preloaded = PROGRAMS if programs else ()
    if backend == "embedded":
        code = {program.local_address: program.code for program in preloaded}
        node = embedded.running(
            port=port, slot_ms=slot_ms, ledger=ledger, v1=v1, programs=code, plan=plan
        )
    elif backend == "validator":
        paths = {program.local_address: program.path for program in preloaded}
        node = validator.running(port=port, slot_ms=slot_ms, ledger=ledger, v1=v1, programs=paths)
    else:
        raise UsageError(
            "bad_backend",
            f"There is no backend named {backend!r}.",
            "Choose embedded or validator.",
        )
    with ExitStack() as stack:
        if ledger:
            stack.callback(_lock(ledger).release)
        yield stack.enter_context(node)


def _lock(ledger: Path) -> FileLock:
    """Take a ledger's folder for this chain alone, and make it if it is missing."""
    lock = FileLock(ledger / "lock", blocking=False, thread_local=False)
    try:
        ledger.mkdir(parents=True, exist_ok=True)
        lock.acquire()
    except Timeout:
        raise AMessageError(
            "ledger_in_use",
            f"Another localnet is using the ledger {ledger}.",
            "Stop it, or choose another --ledger.",
        ) from None
    except OSError as error:
        raise AMessageError(
            "ledger_unusable",
            f"Cannot keep a ledger in {ledger}: {error.strerror}.",
            "Give --ledger a folder that you can write to.",
        ) from None
    return lock
