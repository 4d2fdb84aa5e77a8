from contextlib import closing

import pytest

from amessage_localnet.launch import running
from tests.localnet.probe import Direct, Remote

BACKENDS = ["embedded", pytest.param("validator", marks=pytest.mark.validator)]


@pytest.fixture
def direct():
    """A new embedded chain whose slots the test produces."""
    with closing(Direct()) as probe:
        yield probe


@pytest.fixture(scope="module", params=BACKENDS)
def served(request):
    """Each backend on the network. A test that uses this holds the embedded chain to what the validator does."""
    with running(request.param, slot_ms=20 if request.param == "embedded" else 100) as node:
        yield node


@pytest.fixture(scope="module")
def probe(served):
    return Remote(served.port)


@pytest.fixture
def payer(probe):
    return probe.funded()
