"""A test that takes `node` is a case: it is written once, and runs in two ways.

`[embedded]` runs it on the embedded chain. `[compared]` runs it there and on the real validator, with the same keys,
and fails if any two replies differ in a way that `differences.ALLOWED` does not name.
"""

import inspect
from urllib.parse import urlsplit

import pytest
from solders.keypair import Keypair

from amessage_localnet.launch import running
from tests.conformance.differences import unexplained
from tests.conformance.witness import Witness
from tests.localnet.probe import SOL, Remote, pay

PAYERS_PER_TRANSACTION = 20


@pytest.fixture(scope="package")
def embedded_port(has_v1):
    with running("embedded", slot_ms=20, v1=has_v1) as node:
        yield node.port


@pytest.fixture(
    scope="package", params=["embedded", pytest.param("compared", marks=pytest.mark.validator)]
)
def ports(request, embedded_port):
    if request.param == "embedded":
        return [embedded_port]
    return [embedded_port, urlsplit(request.getfixturevalue("node_url")).port]


@pytest.fixture(scope="package")
def payers(ports):
    """New keys with 10 SOL on each node. They are funded in bulk, since waiting for a block is most of a case."""

    def supply():
        banks = [(probe, probe.funded(10_000 * SOL)) for probe in map(Remote, ports)]
        while True:
            keys = [Keypair() for _ in range(PAYERS_PER_TRANSACTION)]
            for probe, bank in banks:
                probe.land(probe.sign(bank, [pay(bank, key.pubkey(), 10 * SOL) for key in keys]))
            yield from keys

    return supply()


@pytest.fixture
def payer(payers):
    return next(payers)


@pytest.fixture
def bob():
    """An address that neither node has seen."""
    return Keypair().pubkey()


@pytest.fixture
def needs_v1(has_v1):
    if not has_v1:
        pytest.skip("needs transaction v1")


@pytest.fixture(params=["legacy", 0, 1])
def version(request):
    if request.param == 1:
        request.getfixturevalue("needs_v1")
    return request.param


@pytest.fixture
def node(ports):
    """A witness for each node. The case gets one at a time."""
    seed = bytes(Keypair())
    return [Witness(port, seed) for port in ports]


def pytest_pyfunc_call(pyfuncitem):
    case = pyfuncitem.obj
    arguments = {name: pyfuncitem.funcargs[name] for name in inspect.signature(case).parameters}
    if "node" not in arguments:
        return None
    for witness, name in zip(arguments["node"], ["embedded chain", "validator"], strict=False):
        print(f"On the {name}")  # Shown with a failure.
        case(**arguments | {"node": witness})
    if len(arguments["node"]) == 2:
        embedded, validator = (witness.transcript for witness in arguments["node"])
        assert validator, "The case asked nothing that could be compared."
        if found := unexplained(pyfuncitem.name, embedded, validator):
            pytest.fail("\n".join(map(str, found)), pytrace=False)
    return True
