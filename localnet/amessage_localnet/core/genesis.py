"""The accounts that a new chain starts with."""

import struct
from collections.abc import Mapping

from solders import system_program
from solders.account import Account
from solders.epoch_schedule import EpochSchedule
from solders.litesvm import LiteSVM
from solders.pubkey import Pubkey
from solders.rent import Rent

from amessage_localnet.core.budget import U64_MAX
from amessage_localnet.core.memo import MEMO_V3, MEMO_V4, V3_CODE_BYTES

UPGRADEABLE_LOADER = Pubkey.from_string("BPFLoaderUpgradeab1e11111111111111111111111")
NATIVE_LOADER = Pubkey.from_string("NativeLoader1111111111111111111111111111111")
FEATURE_PROGRAM = Pubkey.from_string("Feature111111111111111111111111111111111111")
V1_GATE = Pubkey.from_string("txv1aq4pp281K9um3tnPgkfX8UqtFT6wcVW3hNezGLL")

LAMPORTS_PER_SOL = 10**9
FAUCET_SOL = 500_000_000
AIRDROP_CAP_SOL = 10_000
RENT = Rent.with_lamports_per_byte(5_080)
EPOCHS = EpochSchedule.without_warmup()

# The upgradeable loader's two kinds of account: a tag and the code's address; a tag, a slot and an
# optional authority.
PROGRAM = struct.Struct("<I32s")
PROGRAM_DATA = struct.Struct("<IQ?32s")
PROGRAM_TAG, PROGRAM_DATA_TAG = 2, 3


def genesis_svm(faucet: Pubkey, programs: Mapping[Pubkey, bytes], *, v1: bool) -> LiteSVM:
    """A LiteSVM that holds a funded faucet, the Memo programs and the code of `programs`."""
    # The chain checks signatures, blockhashes and repeats itself, since LiteSVM knows only its
    # latest blockhash.
    svm = LiteSVM().with_sigverify(False).with_blockhash_check(False).with_transaction_history(0)
    svm.set_rent(RENT)
    svm.set_epoch_schedule(EPOCHS)
    # LiteSVM's own faucet is emptied. Its address is random, where ours follows from the seed.
    svm.set_account(svm.airdrop_pubkey(), Account.default())
    funds = Account(FAUCET_SOL * LAMPORTS_PER_SOL, b"", system_program.ID, rent_epoch=U64_MAX)
    svm.set_account(faucet, funds)
    # A builtin's account holds its name, which counts as loaded data. LiteSVM's name for this one
    # is shorter.
    system = Account(1, b"solana_system_program", NATIVE_LOADER, executable=True)
    svm.set_account(system_program.ID, system)
    if v1:
        svm.set_account(V1_GATE, _rent_exempt(struct.pack("<?Q", True, 0), FEATURE_PROGRAM))

    memo = svm.get_account(MEMO_V3)
    assert memo is not None, "LiteSVM keeps the Memo v4 binary at the v3 address"
    # Padded, so that it counts toward the loaded-data limit as the real v3 does.
    padded = memo.data.ljust(V3_CODE_BYTES, b"\0")
    svm.set_account(MEMO_V3, _rent_exempt(padded, memo.owner, executable=True))
    for address, code in {MEMO_V4: memo.data, **programs}.items():
        _preload(svm, address, code)
    return svm


def _preload(svm: LiteSVM, address: Pubkey, code: bytes) -> None:
    """Install a program as solana-test-validator does: at slot 0, with an all-zero authority."""
    code_address, _ = Pubkey.find_program_address([bytes(address)], UPGRADEABLE_LOADER)
    header = PROGRAM_DATA.pack(PROGRAM_DATA_TAG, 0, True, bytes(32))
    pointer = PROGRAM.pack(PROGRAM_TAG, bytes(code_address))
    svm.set_account(code_address, _rent_exempt(header + code, UPGRADEABLE_LOADER))
    svm.set_account(address, _rent_exempt(pointer, UPGRADEABLE_LOADER, executable=True))


def _rent_exempt(data: bytes, owner: Pubkey, *, executable: bool = False) -> Account:
    return Account(RENT.minimum_balance(len(data)), data, owner, executable, U64_MAX)
