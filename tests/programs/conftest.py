import pytest

from tests.programs import coord_world


@pytest.fixture(scope="session")
def loaded_coord():
    return coord_world.World()


@pytest.fixture
def coord(loaded_coord):
    """A space that Alice and Bob are members of, at revision 1."""
    return loaded_coord.reset(*coord_world.FOUNDING)
