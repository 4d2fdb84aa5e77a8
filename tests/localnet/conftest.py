from contextlib import closing

import pytest

from tests.localnet.probe import Direct

BACKENDS = ["embedded", pytest.param("validator", marks=pytest.mark.validator)]


def pytest_collection_modifyitems(items):
    # A validator keeps a core busy, so the test that starts its own goes before any that starts the shared one.
    items.sort(
        key=lambda item: (
            "test_a_chain_resumes_and_leaves_nothing_running[validator]" not in item.nodeid
        )
    )


@pytest.fixture
def direct():
    """A new embedded chain whose slots the test produces."""
    with closing(Direct()) as probe:
        yield probe
