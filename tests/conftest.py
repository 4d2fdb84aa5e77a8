import pytest


def pytest_addoption(parser):
    parser.addoption("--chain", choices=["embedded", "validator"], default="embedded", help="The node to test on.")


@pytest.fixture(autouse=True)
def private_home(tmp_path, monkeypatch):
    """Keep every test away from the real home folder and the real settings."""
    monkeypatch.setenv("AMESSAGE_HOME", str(tmp_path / "home"))
    monkeypatch.delenv("AMESSAGE_URL", raising=False)
    monkeypatch.delenv("AMESSAGE_AS", raising=False)
