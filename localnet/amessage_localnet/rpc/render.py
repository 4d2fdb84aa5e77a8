"""A transaction and its execution, in each encoding that a client can ask for."""

import struct
from base64 import b64encode
from typing import Literal

from base58 import b58encode
from solders import system_program
from solders.message import MessageV0, MessageV1
from solders.pubkey import Pubkey
from solders.transaction import VersionedTransaction

from amessage_localnet.core.budget import AnyMessage, overhead_units
from amessage_localnet.core.failures import TransactionError
from amessage_localnet.core.ledger import StoredTransaction
from amessage_localnet.core.memo import MEMO_PROGRAMS, text_of
from amessage_localnet.core.transaction import ExecutionMeta, InnerCall, writable_flags
from amessage_localnet.rpc.common import UNSUPPORTED_VERSION
from amessage_localnet.rpc.jsonrpc import Json, MethodError

TransactionEncoding = Literal["binary", "base58", "base64", "json", "jsonParsed"]

_TRANSFER = struct.Struct("<IQ")
_CREATE_ACCOUNT = struct.Struct("<IQQ32s")


def render_record(
    record: StoredTransaction, encoding: TransactionEncoding, max_version: int | None
) -> Json:
    """A stored transaction as `getTransaction` shows it.

    Raises `MethodError` if its version is newer than `max_version`, where None allows only legacy.
    """
    transaction = VersionedTransaction.from_bytes(record.wire)
    message = transaction.message
    meta = record.meta
    version = _version_of(message)
    if version is not None and (max_version is None or version > max_version):
        raise MethodError(
            UNSUPPORTED_VERSION,
            f"Transaction version ({version}) is not supported by the requesting client. "
            "Please try the request again with the following configuration parameter: "
            f'"maxSupportedTransactionVersion": {version}',
        )
    keys = all_keys(message, meta) if encoding == "jsonParsed" else None
    shown: object
    match encoding:
        case "base64":
            shown = [b64encode(record.wire).decode(), "base64"]
        case "base58":
            shown = [_base58(record.wire), "base58"]
        case "binary":
            shown = _base58(record.wire)
        case _:
            shown = {"signatures": transaction.signatures, "message": _message(message, meta, keys)}
    reply: Json = {"transaction": shown, "meta": _meta(message, meta, keys)}
    if max_version is not None:
        reply["version"] = "legacy" if version is None else version
    return reply


def _version_of(message: AnyMessage) -> int | None:
    """A message's version number, or None for a legacy message."""
    if isinstance(message, MessageV1):
        return 1
    if isinstance(message, MessageV0):
        return 0
    return None


def all_keys(message: AnyMessage, meta: ExecutionMeta) -> list[Pubkey]:
    """Every address that a transaction names: its own, and then those from lookup tables."""
    loaded = meta.loaded_writable + meta.loaded_readonly
    return message.account_keys + [Pubkey.from_string(key) for key in loaded]


def render_outcome(error: TransactionError | None) -> Json:
    """Success or failure, in both of the fields in which a node gives it."""
    return {"err": error, "status": {"Err": error} if error else {"Ok": None}}


def render_return_data(meta: ExecutionMeta) -> Json | None:
    """What a program returned, and which program that was. None if nothing was returned."""
    if meta.return_data is None:
        return None
    program, data = meta.return_data
    return {"programId": program, "data": [b64encode(data).decode(), "base64"]}


def render_loaded_addresses(meta: ExecutionMeta) -> Json:
    """The addresses that a transaction took from lookup tables."""
    return {"writable": meta.loaded_writable, "readonly": meta.loaded_readonly}


def render_inner_calls(meta: ExecutionMeta, keys: list[Pubkey] | None) -> list[Json]:
    """The instructions that programs issued. With `keys` they are parsed, and else keep indexes."""
    return [
        {"index": index, "instructions": [_instruction(call, keys) for call in calls]}
        for index, calls in meta.inner_calls.items()
    ]


def _meta(message: AnyMessage, meta: ExecutionMeta, keys: list[Pubkey] | None) -> Json:
    write_locks = sum(writable_flags(message)) + len(meta.loaded_writable)
    overhead = overhead_units(message, write_locks=write_locks, loaded_bytes=meta.loaded_bytes)
    # A transaction that fails to load has null logs and inner instructions.
    ran = meta.logs or not meta.error
    shown = render_outcome(meta.error) | {
        "fee": meta.fee_lamports,
        "preBalances": meta.pre_balances,
        "postBalances": meta.post_balances,
        "innerInstructions": render_inner_calls(meta, keys) if ran else None,
        "logMessages": meta.logs if ran else None,
        "preTokenBalances": [],
        "postTokenBalances": [],
        "rewards": [],
        "computeUnitsConsumed": meta.units,
        "costUnits": meta.units + overhead,
    }
    if keys is None:
        shown["loadedAddresses"] = render_loaded_addresses(meta)
    if meta.return_data:
        shown["returnData"] = render_return_data(meta)
    return shown


def _message(message: AnyMessage, meta: ExecutionMeta, keys: list[Pubkey] | None) -> Json:
    calls = [
        InnerCall(each.program_id_index, each.accounts, each.data, 1)
        for each in message.instructions
    ]
    shown: Json = {
        "accountKeys": message.account_keys if keys is None else _parsed_keys(message, meta, keys),
        "recentBlockhash": message.recent_blockhash,
        "instructions": [_instruction(call, keys) for call in calls],
    }
    if keys is None:
        shown["header"] = {
            "numRequiredSignatures": message.header.num_required_signatures,
            "numReadonlySignedAccounts": message.header.num_readonly_signed_accounts,
            "numReadonlyUnsignedAccounts": message.header.num_readonly_unsigned_accounts,
        }
    if isinstance(message, MessageV0):
        shown["addressTableLookups"] = [
            {
                "accountKey": lookup.account_key,
                "writableIndexes": list(lookup.writable_indexes),
                "readonlyIndexes": list(lookup.readonly_indexes),
            }
            for lookup in message.address_table_lookups
        ]
    if isinstance(message, MessageV1):
        shown["transactionConfig"] = {
            "priorityFee": message.config.priority_fee,
            "computeUnitLimit": message.config.compute_unit_limit,
            "loadedAccountsDataSizeLimit": message.config.loaded_accounts_data_size_limit,
            "heapSize": message.config.heap_size,
        }
    return shown


def _parsed_keys(message: AnyMessage, meta: ExecutionMeta, keys: list[Pubkey]) -> list[Json]:
    own = writable_flags(message)
    writable = own + [True] * len(meta.loaded_writable) + [False] * len(meta.loaded_readonly)
    return [
        {
            "pubkey": key,
            "signer": index < message.header.num_required_signatures,
            "writable": writable[index],
            "source": "transaction" if index < len(own) else "lookupTable",
        }
        for index, key in enumerate(keys)
    ]


def _instruction(call: InnerCall, keys: list[Pubkey] | None) -> Json:
    if keys is None:
        shown = {
            "programIdIndex": call.program_index,
            "accounts": list(call.accounts),
            "data": _base58(call.data),
        }
    else:
        program = keys[call.program_index]
        accounts = [keys[index] for index in call.accounts]
        details = _parse(program, accounts, call.data)
        if details is None:
            details = {"accounts": accounts, "data": _base58(call.data)}
        shown = {"programId": program} | details
    return shown | {"stackHeight": call.stack_height}


def _parse(program: Pubkey, accounts: list[Pubkey], data: bytes) -> Json | None:
    """A memo, a transfer or a new account in the `jsonParsed` form. None for anything else."""
    if program in MEMO_PROGRAMS:
        text = text_of(data)
        return None if text is None else {"program": "spl-memo", "parsed": text}
    if program != system_program.ID or len(accounts) < 2:
        return None
    if data.startswith(b"\2\0\0\0") and len(data) >= _TRANSFER.size:
        _, lamports = _TRANSFER.unpack_from(data)
        info = {"source": accounts[0], "destination": accounts[1], "lamports": lamports}
        return {"program": "system", "parsed": {"type": "transfer", "info": info}}
    if data.startswith(b"\0\0\0\0") and len(data) >= _CREATE_ACCOUNT.size:
        _, lamports, space, owner = _CREATE_ACCOUNT.unpack_from(data)
        info = {"source": accounts[0], "newAccount": accounts[1], "lamports": lamports}
        info |= {"space": space, "owner": Pubkey(owner)}
        return {"program": "system", "parsed": {"type": "createAccount", "info": info}}
    return None


def _base58(data: bytes) -> str:
    return b58encode(data).decode()
