"""Node URLs. They often hold API keys, so only their host is ever shown."""

from dataclasses import dataclass, field
from urllib.parse import parse_qsl, urlsplit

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
_SHORTEST_SECRET = 6


@dataclass(frozen=True)
class Endpoint:
    url: str = field(repr=False)

    def __str__(self) -> str:
        parts = urlsplit(self.url)
        hidden = "/…" if parts.path.strip("/") or parts.query else ""
        return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{hidden}"

    @property
    def is_local(self) -> bool:
        return urlsplit(self.url).hostname in ("127.0.0.1", "localhost", "::1")

    @property
    def socket_url(self) -> str:
        """A validator serves its websocket one port above its RPC. A provider serves both on the default port."""
        parts = urlsplit(self.url)
        own_port = parts.port not in (None, 80, 443)
        netloc = f"{parts.netloc.rpartition(':')[0]}:{(parts.port or 0) + 1}" if own_port else parts.netloc
        return parts._replace(scheme=parts.scheme.replace("http", "ws"), netloc=netloc).geturl()

    def scrub(self, text: str) -> str:
        """Remove this URL's secrets from words that a node may have echoed them in."""
        parts = urlsplit(self.url)
        values = [value for _, value in parse_qsl(parts.query)]
        for secret in (parts.query, *values, *parts.path.split("/"), parts.username, parts.password):
            if secret and len(secret) >= _SHORTEST_SECRET:
                text = text.replace(secret, "…")
        return text


def parse_endpoints(setting: str) -> list[Endpoint]:
    """One URL or cluster name, or several between commas."""
    return [_parse(item.strip()) for item in setting.split(",")]


def _parse(item: str) -> Endpoint:
    url = NAMED_URLS.get(item.lower().removesuffix("-beta"), item)
    try:
        parts = urlsplit(url)
        if parts.scheme in ("http", "https") and parts.hostname and parts.port != 0 and url.isprintable():
            return Endpoint(url)
    except ValueError:
        pass
    raise UsageError(
        "bad_url",
        "The node's URL is neither an http(s) URL nor a cluster's name.",
        f"Give one like http://127.0.0.1:8899, or one of {', '.join(NAMED_URLS)}.",
    )


def cluster_name(genesis: str) -> str | None:
    return next((name for name, known in PUBLIC_GENESIS.items() if known == genesis), None)
