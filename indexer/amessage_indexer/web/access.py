"""The token that guards the HTTP server.

It outlasts a restart, so that a browser's bookmark or a scraper goes on working.
"""

import secrets
from urllib.parse import quote

from amessage.store.files import create_private, exclusive, read_limited
from amessage.store.home import Home

FILE_NAME = "indexer.token"
PORT_SETTING = "http_port"
"""Where the index keeps the running server's port, for `indexer link`. It is 0 with no server."""
MIN_TOKEN_BYTES = 16
MAX_FILE_BYTES = 1000


def token(home: Home) -> str:
    """The home's token. A new one is made if its file is missing, or too short to be safe."""
    path = home.path / FILE_NAME
    with exclusive(path.with_name(".token.lock"), wait_seconds=5):
        if not path.exists() or len(read_limited(path, MAX_FILE_BYTES).strip()) < MIN_TOKEN_BYTES:
            path.unlink(missing_ok=True)
            create_private(path, secrets.token_urlsafe(24).encode())
        return read_limited(path, MAX_FILE_BYTES).strip().decode("latin-1")


def link(home: Home, port: int) -> str:
    """The explorer's URL. It carries the token, so whoever has it can read the home's mail."""
    return f"http://127.0.0.1:{port}/?token={quote(token(home))}"
