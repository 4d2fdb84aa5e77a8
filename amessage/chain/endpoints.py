"""Node URLs. They often hold API keys, so only their host is ever shown."""

from dataclasses import dataclass, field, replace
from hashlib import sha256
from urllib.parse import unquote, unquote_plus, urlsplit

from amessage.errors import UsageError

NAMED_URLS = {
    "localnet": "http://127.0.0.1:8899",
    "devnet": "https://api.devnet.solana.com",
    "testnet": "https://api.testnet.solana.com",
    "mainnet": "https://api.mainnet-beta.solana.com",
}
PUBLIC_GENESIS = {
    "devnet": "EtWTRABZaYq6iMfeYKouRu166VU2xqa1wcaWoxPkrZBG",
    "testnet": "4uhcVJyU9pJkvQyS88uRDiswHXSCkY3zQawwpjk2NsNY",
    "mainnet": "5eykt4UsFv8P8NJdTREpY1vzqKqZKvdpKuc147dw2N9d",
}
_ALIASES = {
    "l": "localnet",
    "localhost": "localnet",
    "d": "devnet",
    "t": "testnet",
    "m": "mainnet",
    "mainnet-beta": "mainnet",
}
"""The Solana CLI's names."""
_SHORTEST_SECRET = 6


@dataclass(frozen=True)
class Endpoint:
    """One node."""

    url: str = field(repr=False)
    given_socket_url: str = field(default="", repr=False, compare=False)

    def __str__(self) -> str:
        parts = urlsplit(self.url)
        hidden = "/…" if parts.path.strip("/") or parts.query else ""
        return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{hidden}"

    @property
    def is_local(self) -> bool:
        return urlsplit(self.url).hostname in ("127.0.0.1", "localhost", "::1")

    @property
    def place(self) -> str:
        """Its machine and port, however they are spelt."""
        parts = urlsplit(self.url)
        return f"{'localhost' if self.is_local else parts.hostname}:{parts.port or parts.scheme}"

    @property
    def is_encrypted(self) -> bool:
        return urlsplit(self.url).scheme == "https"

    @property
    def socket_url(self) -> str:
        """A validator serves its websocket one port above its RPC. A provider serves both on the default port."""
        if self.given_socket_url:
            return urlsplit(self.given_socket_url).geturl()
        parts = urlsplit(self.url)
        own_port = parts.port not in (None, 80, 443)
        netloc = (
            f"{parts.netloc.rpartition(':')[0]}:{(parts.port or 0) + 1}"
            if own_port
            else parts.netloc
        )
        return parts._replace(scheme=parts.scheme.replace("http", "ws"), netloc=netloc).geturl()

    def scrub(self, text: str) -> str:
        """Remove this URL's secrets from words that a node may have echoed them in."""
        parts = urlsplit(self.url)
        values = [pair.partition("=")[2] for pair in parts.query.split("&")]
        for written in filter(
            None, (parts.query, *values, *parts.path.split("/"), parts.username, parts.password)
        ):
            for secret in written, unquote(written), unquote_plus(written):
                if len(secret) >= _SHORTEST_SECRET:
                    text = text.replace(secret, "…")
        return text


def parse_endpoints(setting: str) -> list[Endpoint]:
    """One URL or cluster name, or several between commas. A ws(s) URL is the websocket of the node before it."""
    endpoints: list[Endpoint] = []
    for item in map(str.strip, setting.split(",")):
        url = NAMED_URLS.get(_ALIASES.get(item.lower(), item.lower()), item)
        if _has_scheme(url, "http", "https"):
            endpoints.append(Endpoint(url))
        elif _has_scheme(url, "ws", "wss") and endpoints and not endpoints[-1].given_socket_url:
            endpoints[-1] = replace(endpoints[-1], given_socket_url=url)
        elif _has_scheme(url, "ws", "wss"):
            description = "A websocket's URL must follow the URL of its own node."
            raise UsageError(
                "bad_url", description, "Give both, as in https://HOST,wss://HOST/PATH."
            )
        else:
            description = "The node's URL is neither an http(s) URL nor a cluster's name."
            resolution = f"Give one like http://127.0.0.1:8899, or one of {', '.join(NAMED_URLS)}."
            raise UsageError("bad_url", description, resolution)
    return list(dict.fromkeys(endpoints))


def _has_scheme(url: str, *schemes: str) -> bool:
    try:
        parts = urlsplit(url)
        return (
            parts.scheme in schemes
            and bool(parts.hostname)
            and parts.port != 0
            and url.isprintable()
        )
    except ValueError:
        return False


def cluster_name(genesis: str) -> str | None:
    return next((name for name, known in PUBLIC_GENESIS.items() if known == genesis), None)


def url_hash(endpoint: Endpoint) -> str:
    """Stands for a URL wherever one is written down, since it may hold an API key."""
    return sha256(endpoint.url.rstrip("/").encode()).hexdigest()[:32]
