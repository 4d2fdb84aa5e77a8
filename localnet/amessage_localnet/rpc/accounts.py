"""Methods that read accounts."""

from base64 import b64decode, b64encode
from collections.abc import Callable
from typing import Literal

from base58 import b58decode, b58encode
from msgspec import Struct
from solders.account import Account
from solders.pubkey import Pubkey

from amessage_localnet.rpc.common import DEFAULTS, Methods, Options, Unsigned, at_most
from amessage_localnet.rpc.jsonrpc import INVALID_REQUEST, InvalidParams, Json, MethodError

MAX_ADDRESSES = 100
MAX_FILTERS = 4
MAX_BASE58_BYTES = 128
MAX_PATTERN_CHARACTERS = 175

AccountEncoding = Literal["binary", "base58", "base64", "base64+zstd", "jsonParsed"]


class DataSlice(Struct, frozen=True):
    """The part of an account's data that a caller wants, in bytes."""

    offset: Unsigned
    length: Unsigned


class Memcmp(Struct, frozen=True):
    """Bytes that an account's data must have at an offset."""

    offset: Unsigned
    bytes: str
    encoding: Literal["binary", "base58", "base64"] | None = None


class Filter(Struct, frozen=True, rename="camel", forbid_unknown_fields=True):
    """One test of an account's data: either its size, or some of its bytes."""

    data_size: Unsigned | None = None
    memcmp: Memcmp | None = None

    def __post_init__(self) -> None:
        if (self.data_size is None) == (self.memcmp is None):
            raise ValueError("Expected either `dataSize` or `memcmp`")


class AccountOptions(Options, frozen=True):
    """How a caller wants an account's data: in which encoding, and which part."""

    encoding: AccountEncoding | None = None
    data_slice: DataSlice | None = None


class ProgramOptions(AccountOptions, frozen=True):
    """Which of a program's accounts a caller wants, and in what form."""

    filters: tuple[Filter, ...] | None = None
    with_context: bool | None = None


ACCOUNT_DEFAULTS = AccountOptions()
PROGRAM_DEFAULTS = ProgramOptions()


def render_account(
    account: Account, encoding: AccountEncoding | None, part: DataSlice | None = None
) -> Json:
    """An account as a node shows it. Raises `MethodError` if its data is too long for base58."""
    whole = account.data
    data = whole[part.offset : part.offset + part.length] if part else whole
    shown: str | list[str]
    if encoding in (None, "binary", "base58"):
        if len(data) > MAX_BASE58_BYTES:
            message = f"Encoded binary (base 58) data should be less than {MAX_BASE58_BYTES} bytes"
            raise MethodError(INVALID_REQUEST, f"{message}, please use Base64 encoding.")
        text = b58encode(data).decode()
        shown = [text, "base58"] if encoding == "base58" else text
    else:  # A node also answers in base64 when it cannot parse or compress an account.
        shown = [b64encode(data).decode(), "base64"]
    return {
        "data": shown,
        "executable": account.executable,
        "lamports": account.lamports,
        "owner": account.owner,
        "rentEpoch": account.rent_epoch,
        "space": len(whole),
    }


def matcher(options: ProgramOptions) -> Callable[[bytes], bool]:
    """Turn filters into a test of an account's data."""
    filters = options.filters or ()
    at_most(MAX_FILTERS, len(filters), "filters")
    sizes = [each.data_size for each in filters if each.data_size is not None]
    patterns = [(each.memcmp.offset, _pattern(each.memcmp)) for each in filters if each.memcmp]

    def matches(data: bytes) -> bool:
        has_sizes = all(len(data) == size for size in sizes)
        return has_sizes and all(data.startswith(pattern, at) for at, pattern in patterns)

    return matches


def _pattern(memcmp: Memcmp) -> bytes:
    if len(memcmp.bytes) > MAX_PATTERN_CHARACTERS:
        raise InvalidParams("Invalid param: DataTooLarge")
    try:
        if memcmp.encoding == "base64":
            pattern = b64decode(memcmp.bytes, validate=True)
        else:
            pattern = b58decode(memcmp.bytes)
    except ValueError as error:
        raise InvalidParams(f"Invalid param: {error}") from None
    if len(pattern) > MAX_BASE58_BYTES:
        raise InvalidParams("Invalid param: DataTooLarge")
    return pattern


class AccountMethods(Methods):
    """The RPC methods that read accounts, as of the latest block."""

    def get_balance(self, address: Pubkey, options: Options = DEFAULTS) -> Json:
        """The lamports at an address, which are 0 if it has no account."""
        account = self._chain.account(address)
        return self._in_context(account.lamports if account else 0, options)

    def get_account_info(self, address: Pubkey, options: AccountOptions = ACCOUNT_DEFAULTS) -> Json:
        """One account, or null if there is none. Its data is in base58 unless asked otherwise."""
        account = self._chain.account(address)
        shown = render_account(account, options.encoding, options.data_slice) if account else None
        return self._in_context(shown, options)

    def get_multiple_accounts(
        self, addresses: list[Pubkey], options: AccountOptions = ACCOUNT_DEFAULTS
    ) -> Json:
        """Several accounts, with null for a missing one. Data is base64 unless asked otherwise."""
        at_most(MAX_ADDRESSES, len(addresses))
        encoding = options.encoding or "base64"
        shown = [
            render_account(account, encoding, options.data_slice) if account else None
            for account in map(self._chain.account, addresses)
        ]
        return self._in_context(shown, options)

    def get_program_accounts(
        self, program: Pubkey, options: ProgramOptions = PROGRAM_DEFAULTS
    ) -> object:
        """The accounts that a program owns and that pass the filters, in order of address."""
        matches = matcher(options)
        shown = [
            {
                "pubkey": address,
                "account": render_account(account, options.encoding, options.data_slice),
            }
            for address, account in self._chain.accounts_owned_by(program)
            if matches(account.data)
        ]
        reply = self._in_context(shown, options)  # Either way, this checks `minContextSlot`.
        return reply if options.with_context else shown
