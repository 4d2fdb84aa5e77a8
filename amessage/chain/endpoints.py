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
    """One node's URL. As a string it leaves out whatever may be secret."""

    url: str = field(repr=False)
    given_socket_url: str = field(default="", repr=False, compare=False)

    def __str__(self) -> str:
        parts = urlsplit(self.url)
        hidden = "/…" if parts.path.strip("/") or parts.query else ""
        return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{hidden}"

    @property
    def is_local(self) -> bool:
        """Whether the node runs on the same machine as we do."""
        return urlsplit(self.url).hostname in ("127.0.0.1", "localhost", "::1")

    @property
    def place(self) -> str:
        """The node's machine and port, the same however they are spelt."""
        parts = urlsplit(self.url)
        return f"{'localhost' if self.is_local else parts.hostname}:{parts.port or parts.scheme}"

    @property
    def is_encrypted(self) -> bool:
        """Whether it is reached over TLS, so that its name proves who answers."""
        return urlsplit(self.url).scheme == "https"

    @property
    def socket_url(self) -> str:
        """The URL of the node's websocket: the one that was given, or else the usual one.

        A validator serves it one port above its RPC. A hosted node serves both on the default port.
        """
        if self.given_socket_url:
            return urlsplit(self.given_socket_url).geturl()
        parts = urlsplit(self.url)
        netloc = parts.netloc
        if parts.port is not None and parts.port not in (80, 443):
            netloc = f"{netloc.rpartition(':')[0]}:{parts.port + 1}"
        return parts._replace(scheme=parts.scheme.replace("http", "ws"), netloc=netloc).geturl()

    def scrub(self, text: str) -> str:
        """Remove this URL's secrets from words that a node may have echoed them in."""
        parts = urlsplit(self.url)
        values = [pair.partition("=")[2] for pair in parts.query.split("&")]
        pieces = parts.query, *values, *parts.path.split("/"), parts.username, parts.password
        for written in filter(None, pieces):
            for secret in written, unquote(written), unquote_plus(written):
                if len(secret) >= _SHORTEST_SECRET:
                    text = text.replace(secret, "…")
        return text


def parse_endpoints(setting: str) -> list[Endpoint]:
    """The nodes that a setting names: one URL or cluster name, or several between commas.

    A ws(s) URL is the websocket of the node before it. Anything else raises `UsageError`.
    """
    endpoints: list[Endpoint] = []
    for item in map(str.strip, setting.split(",")):
        name = _ALIASES.get(item.lower(), item.lower())
        url = NAMED_URLS.get(name, item)
        if _has_scheme(url, "http", "https"):
            endpoints.append(Endpoint(url))
        elif _has_scheme(url, "ws", "wss") and endpoints and not endpoints[-1].given_socket_url:
            endpoints[-1] = replace(endpoints[-1], given_socket_url=url)
        elif _has_scheme(url, "ws", "wss"):
            description = "A websocket's URL must follow the URL of its own node."
            resolution = "Give both, as in https://HOST,wss://HOST/PATH."
            raise UsageError("bad_url", description, resolution)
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
    """The name of the public cluster that has this genesis hash. None for any other cluster."""
    for name, known in PUBLIC_GENESIS.items():
        if known == genesis:
            return name
    return None


def url_hash(endpoint: Endpoint) -> str:
    """What is stored in place of a URL, since the URL may hold an API key."""
    return sha256(endpoint.url.rstrip("/").encode()).hexdigest()[:32]
