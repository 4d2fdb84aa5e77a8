"""JSON-RPC 2.0: framing, batches, errors, and parameters checked by each method's annotations."""

import inspect
import logging
from collections.abc import Callable
from typing import Annotated, Any, Literal, TypeAlias

import msgspec
from solders.hash import Hash
from solders.pubkey import Pubkey
from solders.signature import Signature

log = logging.getLogger(__name__)

Json: TypeAlias = dict[str, Any]

PARSE_ERROR = -32700
INVALID_REQUEST = -32600
METHOD_NOT_FOUND = -32601
INVALID_PARAMS = -32602
INTERNAL_ERROR = -32603
MAX_BATCH_REPLY_BYTES = 64 << 20


class MethodError(Exception):
    """What a method raises to answer with a JSON-RPC error. `body` is that error's JSON."""

    def __init__(self, code: int, message: str, data: object = None) -> None:
        super().__init__(message)
        self.body: Json = {"code": code, "message": message}
        if data is not None:
            self.body["data"] = data


class InvalidParams(MethodError):
    """The error for parameters that are missing, malformed or out of range."""

    def __init__(self, message: str) -> None:
        super().__init__(INVALID_PARAMS, message)


class _Frame(msgspec.Struct):
    """The least that a node asks of a request.

    Anything less is a parse error, for the whole of a batch.
    """

    id: Annotated[int, msgspec.Meta(ge=0)] | str | msgspec.UnsetType | None = msgspec.UNSET


class _Request(_Frame, kw_only=True, forbid_unknown_fields=True):
    """A well-formed request. One that has no id is a notification, and gets no reply."""

    jsonrpc: Literal["2.0"]
    method: str
    params: list[Any] | dict[str, Any] | None = None


def _from_base58(kind: type[Pubkey | Signature | Hash], value: object) -> object:
    if not isinstance(value, str):
        raise TypeError("Expected `str`")
    try:
        return kind.from_string(value)
    except Exception:  # Each of the three raises an error class of its own.
        raise InvalidParams(f"Invalid param: not a base58 {kind.__name__.lower()}") from None


def _to_base58(value: object) -> str:
    if not isinstance(value, Pubkey | Signature | Hash):
        raise NotImplementedError(f"{type(value)} has no JSON form")
    return str(value)


encode = msgspec.json.Encoder(enc_hook=_to_base58).encode


class _Method:
    """A function that is called with a request's `params`, converted to its annotated types."""

    def __init__(self, function: Callable[..., object]) -> None:
        self._function = function
        self._parameters = list(inspect.signature(function).parameters.values())

    def __call__(self, params: list[Any]) -> object:
        if len(params) > len(self._parameters):
            raise InvalidParams(f"Invalid params: expected at most {len(self._parameters)}.")
        arguments = {}
        for index, parameter in enumerate(self._parameters):
            value = params[index] if index < len(params) else None
            if value is None and parameter.default is not parameter.empty:
                continue
            # msgspec cannot state a bound this high.
            if isinstance(value, int) and value >= 1 << 64:
                raise InvalidParams(f"Invalid params: {parameter.name}: expected u64.")
            try:
                arguments[parameter.name] = msgspec.convert(
                    value, parameter.annotation, dec_hook=_from_base58
                )
            except msgspec.ValidationError as error:
                raise InvalidParams(f"Invalid params: {parameter.name}: {error}.") from None
        return self._function(**arguments)


class Dispatcher:
    """Serves the public methods of some objects: `get_slot` answers to "getSlot"."""

    def __init__(self, *services: object) -> None:
        self.methods = {
            _camel_case(name): _Method(function)
            for service in services
            for name, function in inspect.getmembers(service, inspect.ismethod)
            if not name.startswith("_")
        }

    def __call__(self, body: bytes) -> bytes:
        """Answer a request or a batch, whatever it holds. A notification has an empty answer."""
        try:
            requests = msgspec.json.decode(body)
            msgspec.convert(requests, _Frame | list[_Frame])
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
            return _failure(None, MethodError(PARSE_ERROR, "Parse error"))
        if not isinstance(requests, list):
            return self._answer(requests)
        replies = []
        size_bytes = 0
        for request in requests:
            reply = self._answer(request, overflowing=size_bytes > MAX_BATCH_REPLY_BYTES)
            if reply:
                replies.append(reply)
                size_bytes += len(reply)
        return b"[%b]" % b",".join(replies) if replies else b""

    def _answer(self, raw: Json, *, overflowing: bool = False) -> bytes:
        try:
            request = msgspec.convert(raw, _Request)
        except msgspec.ValidationError:
            return _failure(raw.get("id"), MethodError(INVALID_REQUEST, "Invalid request"))
        if request.id is msgspec.UNSET:  # A notification is carried out, and its reply dropped.
            self._answer(msgspec.structs.asdict(request) | {"id": None}, overflowing=overflowing)
            return b""
        try:
            if overflowing:
                raise MethodError(INVALID_REQUEST, "The batch's reply is too large")
            return encode({"jsonrpc": "2.0", "result": self._call(request), "id": request.id})
        except MethodError as error:
            return _failure(request.id, error)
        except (KeyboardInterrupt, SystemExit):
            raise
        except BaseException:  # A panic in solders is not an Exception.
            log.exception("%s failed", request.method)
            return _failure(request.id, MethodError(INTERNAL_ERROR, "Internal error"))

    def _call(self, request: _Request) -> object:
        if request.method not in self.methods:
            raise MethodError(METHOD_NOT_FOUND, "Method not found")
        if isinstance(request.params, dict):
            raise InvalidParams("`params` should be an array")
        return self.methods[request.method](request.params or [])


def _failure(request_id: int | str | None, error: MethodError) -> bytes:
    return encode({"jsonrpc": "2.0", "error": error.body, "id": request_id})


def _camel_case(name: str) -> str:
    first, *rest = name.split("_")
    return first + "".join(word.title() for word in rest)
