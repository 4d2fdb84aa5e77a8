"""Executes one transaction under a cluster's rules.

LiteSVM runs the programs. It is only ever asked to simulate, and its result is written back
afterwards. That leaves room for the rules it lacks: the v1 config, the loaded-data limit, the fee
of a transaction that fails to load, the slot that a new program must wait, and the cost of Memo v3.
"""

import struct
from collections.abc import Iterable, Mapping
from itertools import compress

import msgspec
from solders import system_program
from solders.account import Account
from solders.address_lookup_table_account import ID as LOOKUP_TABLE_PROGRAM
from solders.address_lookup_table_account import LOOKUP_TABLE_META_SIZE
from solders.clock import Clock
from solders.compute_budget import ID as COMPUTE_BUDGET_PROGRAM
from solders.compute_budget import ComputeBudget
from solders.hash import Hash
from solders.litesvm import LiteSVM
from solders.message import MessageAddressTableLookup, MessageV0
from solders.pubkey import Pubkey
from solders.sysvar import RECENT_BLOCKHASHES
from solders.transaction import VersionedTransaction
from solders.transaction_metadata import FailedTransactionMetadata, SimulateResult

from amessage_localnet.core.budget import (
    LAMPORTS_PER_SIGNATURE,
    U64_MAX,
    RequestedBudget,
    budget_from_instructions,
    budget_of,
    fee_lamports,
)
from amessage_localnet.core.failures import (
    BadTransaction,
    NotIncluded,
    TransactionError,
    describe,
    failed_instruction,
    instruction_error,
)
from amessage_localnet.core.genesis import (
    EPOCHS,
    PROGRAM,
    PROGRAM_DATA,
    PROGRAM_TAG,
    RENT,
    UPGRADEABLE_LOADER,
)
from amessage_localnet.core.memo import MEMO_V3, text_of, v3_surcharge_units
from amessage_localnet.core.stand_ins import restore_logs, with_stand_ins
from amessage_localnet.core.transaction import (
    Execution,
    ExecutionMeta,
    InnerCall,
    Received,
    writable_flags,
)

MAX_ACCOUNTS = 64
SLOT_HASHES = 512
ACCOUNT_OVERHEAD_BYTES = 64
LOOKUP_TABLE_LOADED_BYTES = 8_248
# A tag, the slot it was deactivated in, the slot it last grew in, and its length before that.
_LOOKUP_TABLE = struct.Struct("<IQQB")
_SIGNATURE_FEE = LAMPORTS_PER_SIGNATURE.to_bytes(8, "little")
_SYSVAR_OWNER = Pubkey.from_string("Sysvar1111111111111111111111111111111111111")


class _Failure(msgspec.Struct):
    """The one field that is read from the JSON of LiteSVM's report of a failure."""

    err: TransactionError


class Bank:
    """The accounts as of the latest block, and the rules by which a transaction changes them."""

    def __init__(self, svm: LiteSVM) -> None:
        self.svm = svm
        self._slot = 0
        self._compute = ComputeBudget(False)

    def enter_slot(self, slot: int, unix_time: int, epoch_start_unix_time: int) -> None:
        """Set the slot and the time that programs read from the Clock sysvar."""
        self._slot = slot
        epoch = EPOCHS.get_epoch(slot)
        schedule_epoch = EPOCHS.get_leader_schedule_epoch(slot)
        self.svm.set_clock(Clock(slot, epoch_start_unix_time, epoch, schedule_epoch, unix_time))

    def list_blockhashes(self, newest_first: Iterable[Hash]) -> None:
        """Keep the RecentBlockhashes sysvar, in which LiteSVM has only its own latest."""
        entries = [bytes(blockhash) + _SIGNATURE_FEE for blockhash in newest_first]
        data = len(entries).to_bytes(8, "little") + b"".join(entries)
        sysvar = Account(RENT.minimum_balance(len(data)), data, _SYSVAR_OWNER)
        self.svm.set_account(RECENT_BLOCKHASHES, sysvar)

    def store(self, accounts: Mapping[Pubkey, Account]) -> None:
        """Write accounts, so that later transactions see them."""
        # Storing a program compiles it, so the account that holds its code must be in place first.
        for address, account in sorted(accounts.items(), key=lambda item: item[1].executable):
            self.svm.set_account(address, account)

    def execute(self, received: Received) -> Execution:
        """Work out what a transaction would do now, and change nothing. Raises `NotIncluded`."""
        message = received.message
        lookups = _lookups(received)
        writable, readonly = self._look_up(lookups)
        keys = message.account_keys + writable + readonly
        if len(keys) > MAX_ACCOUNTS:
            raise NotIncluded("TooManyAccountLocks")
        before = {key: self.svm.get_account(key) for key in keys}
        if len(before) < len(keys):
            raise NotIncluded("AccountLoadedTwice")
        budget = budget_of(message, received.calls)
        fee = fee_lamports(message, received.calls, budget)
        payer = _fee_payer(before[keys[0]], fee)

        code = self._code_of(before)
        loaded = [account for account in (before | dict(code.values())).values() if account]
        loaded_bytes = sum(ACCOUNT_OVERHEAD_BYTES + len(account.data) for account in loaded)
        loaded_bytes += LOOKUP_TABLE_LOADED_BYTES * len(lookups)
        meta = ExecutionMeta(
            fee_lamports=fee,
            loaded_bytes=min(loaded_bytes, budget.loaded_bytes),
            pre_balances=_balances(before),
            loaded_writable=[str(key) for key in writable],
            loaded_readonly=[str(key) for key in readonly],
        )
        over_limit = loaded_bytes > budget.loaded_bytes
        meta.error = self._load_error(received, before, code, over_limit=over_limit)
        after = {} if meta.error else self._run(received, budget, payer, meta)
        if meta.error:  # Whether it failed to load or to run, only the fee is taken.
            after = {keys[0]: _with_lamports(payer, payer.lamports - fee)}
        changes = _changes(before, after)
        meta.post_balances = _balances(before | changes)
        locked = [*compress(keys, writable_flags(message)), *writable]
        return Execution(received, keys, locked, budget.micro_lamports_per_unit, meta, changes)

    def sanitize(self, received: Received) -> None:
        """Raise `NotIncluded` for a bad lookup or budget, which a node checks before all else."""
        self._look_up(_lookups(received))
        budget_of(received.message, received.calls)

    def refusal(self, received: Received, error: TransactionError) -> ExecutionMeta:
        """What a simulation reports of a transaction that no block can include."""
        writable, readonly = self._look_up(_lookups(received))
        keys = received.message.account_keys + writable + readonly
        balances = [self.svm.get_balance(key) or 0 for key in keys]
        return ExecutionMeta(
            error=error,
            pre_balances=balances,
            post_balances=balances,
            loaded_writable=[str(key) for key in writable],
            loaded_readonly=[str(key) for key in readonly],
        )

    def _look_up(
        self, lookups: list[MessageAddressTableLookup]
    ) -> tuple[list[Pubkey], list[Pubkey]]:
        """The writable and the read-only addresses that a message takes from lookup tables."""
        writable: list[Pubkey] = []
        readonly: list[Pubkey] = []
        for lookup in lookups:
            addresses = self._lookup_table(lookup.account_key)
            if max(lookup.writable_indexes + lookup.readonly_indexes) >= len(addresses):
                raise BadTransaction("InvalidAddressLookupTableIndex")
            writable += [Pubkey(addresses[index]) for index in lookup.writable_indexes]
            readonly += [Pubkey(addresses[index]) for index in lookup.readonly_indexes]
        return writable, readonly

    def _lookup_table(self, address: Pubkey) -> list[bytes]:
        table = self.svm.get_account(address)
        if table is None:
            raise BadTransaction("AddressLookupTableNotFound")
        if table.owner != LOOKUP_TABLE_PROGRAM:
            raise BadTransaction("InvalidAddressLookupTableOwner")
        data = table.data
        if len(data) < LOOKUP_TABLE_META_SIZE or data[0] != 1:
            raise BadTransaction("InvalidAddressLookupTableData")
        _, deactivated_slot, extended_slot, earlier_length = _LOOKUP_TABLE.unpack_from(data)
        if self._slot > deactivated_slot + SLOT_HASHES:
            raise BadTransaction("AddressLookupTableNotFound")
        addresses = [data[at : at + 32] for at in range(LOOKUP_TABLE_META_SIZE, len(data), 32)]
        return addresses if self._slot > extended_slot else addresses[:earlier_length]

    def _code_of(
        self, accounts: Mapping[Pubkey, Account | None]
    ) -> dict[Pubkey, tuple[Pubkey, Account]]:
        """For each upgradeable program among these, the address and the account of its code."""
        found = {}
        for key, account in accounts.items():
            if not account or account.owner != UPGRADEABLE_LOADER:
                continue
            if len(account.data) < PROGRAM.size:
                continue
            tag, address = PROGRAM.unpack_from(account.data)
            if tag != PROGRAM_TAG:
                continue
            if code := self.svm.get_account(Pubkey(address)):
                found[key] = Pubkey(address), code
        return found

    def _load_error(
        self,
        received: Received,
        accounts: Mapping[Pubkey, Account | None],
        code: Mapping[Pubkey, tuple[Pubkey, Account]],
        *,
        over_limit: bool,
    ) -> TransactionError | None:
        """Why a transaction pays its fee without running. None if it can run."""
        if over_limit:
            return "MaxLoadedAccountsDataSizeExceeded"
        for index, (program, _, _) in enumerate(received.calls):
            account = accounts[program]
            if account is None:
                return "ProgramAccountNotFound"
            if not account.executable:
                return "InvalidProgramForExecution"
            if program in code:
                _, code_account = code[program]
                _, deployed_slot, _, _ = PROGRAM_DATA.unpack_from(code_account.data)
                if deployed_slot == self._slot:  # A new program must wait for the next slot.
                    return instruction_error(index, "UnsupportedProgramId")
        return None

    def _run(
        self, received: Received, budget: RequestedBudget, payer: Account, meta: ExecutionMeta
    ) -> dict[Pubkey, Account]:
        """Run the instructions, fill in `meta`, and return the writable accounts' new states."""
        try:
            asked = budget_from_instructions(received.calls)
        except NotIncluded:  # Only a v1 transaction gets this far with such instructions.
            after = self._run(with_stand_ins(received), budget, payer, meta)
            restore_logs(meta.logs, received.calls)
            return after
        self._compute.compute_unit_limit = budget.units
        self._compute.heap_size = budget.heap_bytes
        self.svm.with_compute_budget(self._compute)
        # LiteSVM takes only the priority fee that instructions ask for. Programs must see the payer
        # without the rest.
        uncharged_lamports = budget.priority_lamports - asked.priority_lamports
        payer_address = received.message.account_keys[0]
        try:
            if uncharged_lamports:
                charged_payer = _with_lamports(payer, payer.lamports - uncharged_lamports)
                self.svm.set_account(payer_address, charged_payer)
            result = self.svm.simulate_transaction(received.transaction)
            _copy_result(result, meta)
            self._imitate_memo_v3(received, budget, meta)
        finally:
            if uncharged_lamports:
                self.svm.set_account(payer_address, payer)
        if isinstance(result, FailedTransactionMetadata):
            return {}
        return dict(result.post_accounts())

    def _imitate_memo_v3(
        self, received: Received, budget: RequestedBudget, meta: ExecutionMeta
    ) -> None:
        """Correct `meta` to what the real Memo v3 would have cost, and how it would have failed."""
        ran = received.calls
        failed = failed_instruction(meta.error)
        if failed is not None:
            ran = received.calls[: failed + 1]
            program, _, data = ran[failed]
            crashed = meta.error == instruction_error(failed, "ProgramFailedToComplete")
            # v4 crashes on what v3 turns down.
            if crashed and program == MEMO_V3 and text_of(data) is None:
                meta.error = instruction_error(failed, "InvalidInstructionData")
        surcharges = [v3_surcharge_units(call) for call in ran]
        meta.units += sum(surcharges)
        if meta.units <= budget.units:
            return
        # The budget ran out on the way. Running ever longer prefixes shows at which instruction.
        for index, (program, _, data) in enumerate(ran):
            result = self.svm.simulate_transaction(_first_instructions(received, index + 1))
            used_units = result.meta().compute_units_consumed() + sum(surcharges[: index + 1])
            short_units = used_units - budget.units
            if short_units > 0:
                _copy_result(result, meta)
                # Native code has an error of its own. A memo ends in native code: the log, at a
                # unit a byte.
                is_builtin = program in (system_program.ID, COMPUTE_BUDGET_PROGRAM)
                native = is_builtin or short_units <= len(data)
                cause = "ComputationalBudgetExceeded" if native else "ProgramFailedToComplete"
                meta.error = instruction_error(index, cause)
                meta.logs[-1:] = [f"Program {program} failed: {describe(cause)}"]
                meta.units = budget.units
                return


def _lookups(received: Received) -> list[MessageAddressTableLookup]:
    if isinstance(received.message, MessageV0):
        return received.message.address_table_lookups
    return []


def _fee_payer(account: Account | None, fee: int) -> Account:
    """The payer's account, if it may pay this fee. Otherwise raises `NotIncluded`."""
    if account is None:
        raise NotIncluded("AccountNotFound")
    if account.owner != system_program.ID or account.data:
        raise NotIncluded("InvalidAccountForFee")
    if account.lamports < fee:
        raise NotIncluded("InsufficientFundsForFee")
    if 0 < account.lamports - fee < RENT.minimum_balance(0):
        raise NotIncluded({"InsufficientFundsForRent": {"account_index": 0}})
    return account


def _with_lamports(account: Account, lamports: int) -> Account:
    return Account(lamports, account.data, account.owner, account.executable, U64_MAX)


def _balances(accounts: Mapping[Pubkey, Account | None]) -> list[int]:
    return [account.lamports if account else 0 for account in accounts.values()]


def _changes(
    before: Mapping[Pubkey, Account | None], after: Mapping[Pubkey, Account]
) -> dict[Pubkey, Account]:
    changes = {}
    for key, account in after.items():
        old = before[key]
        if not account.lamports:
            if old:
                changes[key] = Account.default()
        elif old is None:
            # The copy is marked as exempt from rent.
            changes[key] = _with_lamports(account, account.lamports)
        elif account != old:
            changes[key] = account
    return changes


def _copy_result(result: SimulateResult, meta: ExecutionMeta) -> None:
    if isinstance(result, FailedTransactionMetadata):
        meta.error = msgspec.json.decode(result.to_json(), type=_Failure).err
    report = result.meta()
    meta.units = report.compute_units_consumed()
    meta.logs = report.logs()
    meta.inner_calls = {}
    for index, group in enumerate(report.inner_instructions()):
        for inner in group:
            call = inner.instruction()
            entry = InnerCall(call.program_id_index, call.accounts, call.data, inner.stack_height())
            meta.inner_calls.setdefault(index, []).append(entry)
    returned = report.return_data()
    meta.return_data = (str(returned.program_id), returned.data) if returned.data else None


def _first_instructions(received: Received, count: int) -> VersionedTransaction:
    message = received.message
    # LiteSVM treats all versions alike, so v0 can carry the instructions of any.
    cut = MessageV0(
        message.header,
        message.account_keys,
        message.recent_blockhash,
        message.instructions[:count],
        _lookups(received),
    )
    return VersionedTransaction.populate(cut, received.transaction.signatures)
