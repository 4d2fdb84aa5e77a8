use bytemuck::{Pod, Zeroable};
use pinocchio::{AccountView, Address, ProgramResult};

use crate::{
    accounts::{Call, body, check_system_program, header, pay},
    arguments::flag,
    error::{Error, require},
    state::{Cell, Claim, Hold, Id, Space, check_revision, lease_end},
};

/// The runtime lets one instruction add 10,240 bytes to an account, the header included.
const MAX_CAPACITY_BYTES: usize = 10_000;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, packed)]
pub struct Put {
    operation: Id,
    expected: u64,
    claim: Claim,
    name_hash: [u8; 32],
    epoch: u32,
    group: [u8; 8],
    expires_at: i64,
    lease_seconds: u32,
    is_number: u8,
    number: i64,
    capacity: u16,
}

/// A member compares and sets a cell. With a lease it holds the cell afterwards; without one, any hold ends.
pub fn put(call: &Call, accounts: &mut [AccountView], (put, value): (&Put, &[u8])) -> ProgramResult {
    let [space, account, payer, system, ..] = accounts else { return Err(Error::MissingAccounts.into()) };
    check_system_program(system)?;
    flag(put.is_number)?;
    let space_address = *space.address();
    let mut space = call.space_as_member(space)?;
    let cell = call.cell(account, &space_address, &space)?;

    require(put.epoch == space.epoch, Error::StaleKey)?;
    let lease_ends_at = if put.lease_seconds > 0 { Some(lease_end(call.now, put.lease_seconds)?) } else { None };
    let capacity = value.len().max(put.capacity.into());
    require(capacity <= MAX_CAPACITY_BYTES, Error::TooLarge)?;
    let size_bytes = capacity.checked_add(size_of::<Cell>()).ok_or(Error::Overflow)?;
    if let Some(cell) = &cell {
        require(!cell.is_held(call.now) || cell.names_holder(call.caller.address(), &put.claim), Error::Held)?;
    }
    check_revision(cell.as_deref(), put.expected, call.now)?;
    let was_absent = cell.as_ref().is_none_or(|cell| cell.is_expired(call.now));
    drop(cell);

    if account.is_data_empty() {
        create(call, account, size_bytes, &space_address, &mut space, &put.name_hash)?;
    } else if value.len() > account.data_len().saturating_sub(size_of::<Cell>()) {
        grow(call, account, size_bytes, payer)?;
    }
    write_value(account, value).ok_or(Error::WrongCell)?;

    let mut cell = header::<Cell>(account).ok_or(Error::WrongCell)?;
    cell.group = put.group;
    cell.expires_at = put.expires_at;
    cell.hold = match lease_ends_at {
        Some(lease_ends_at) => Hold { holder: *call.caller.address(), claim: put.claim, lease_ends_at },
        None => Hold::zeroed(),
    };
    cell.is_number = put.is_number;
    cell.number = put.number;
    cell.value_bytes = value.len() as u32;
    cell.commit(&mut space, &put.operation, call.now)?;
    if was_absent {
        cell.created_revision = cell.revision;
        cell.created_at = call.now;
    }
    Ok(())
}

fn create(
    call: &Call,
    account: &mut AccountView,
    size_bytes: usize,
    space_address: &Address,
    space: &mut Space,
    name_hash: &[u8; 32],
) -> ProgramResult {
    call.adopt(account, [b"cell", space_address.as_ref(), &space.settings.salt, name_hash])?;
    call.fund(account, size_bytes, account.lamports())?;
    space.cells = space.cells.checked_add(1).ok_or(Error::Overflow)?;

    let mut cell = header::<Cell>(account).ok_or(Error::WrongCell)?;
    cell.discriminator = Cell::DISCRIMINATOR;
    cell.space = *space_address;
    cell.salt = space.settings.salt;
    cell.payer = *call.caller.address();
    Ok(())
}

/// A cell has one payer, so whoever grows it buys the last one out. Otherwise deleting it would move rent between them.
fn grow(call: &Call, account: &mut AccountView, size_bytes: usize, payer: &mut AccountView) -> ProgramResult {
    let mut cell = header::<Cell>(account).ok_or(Error::WrongCell)?;
    require(&cell.payer == payer.address(), Error::WrongPayer)?;
    cell.payer = *call.caller.address();
    drop(cell);

    let paid_lamports = account.lamports();
    if payer.address() == call.caller.address() {
        return call.fund(account, size_bytes, paid_lamports);
    }
    call.fund(account, size_bytes, 0)?;
    Ok(pay(account, payer, paid_lamports)?)
}

fn write_value(account: &mut AccountView, value: &[u8]) -> Option<()> {
    let mut room = body::<Cell, u8>(account)?;
    let (used, spare) = room.split_at_mut_checked(value.len())?;
    used.copy_from_slice(value);
    spare.fill(0);
    Some(())
}
