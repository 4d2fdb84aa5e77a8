"""The token that guards the HTTP server. It outlasts a restart, so that a bookmark or a scraper goes on working."""

import secrets
from urllib.parse import quote

from amessage.store.files import create_private, exclusive, read_limited
from amessage.store.home import Home

FILE_NAME = "indexer.token"
PORT_SETTING = "http_port"


def token(home: Home) -> str:
    with exclusive((path := home.path / FILE_NAME).with_name(".token.lock"), wait_seconds=5):
        if not path.exists() or len(read_limited(path, 1000).strip()) < 16:
            path.unlink(missing_ok=True)
            create_private(path, secrets.token_urlsafe(24).encode())
        return read_limited(path, 1000).strip().decode("latin-1")


def link(home: Home, port: int) -> str:
    return f"http://127.0.0.1:{port}/?token={quote(token(home))}"
