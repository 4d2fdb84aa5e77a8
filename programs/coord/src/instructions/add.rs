use bytemuck::{Pod, Zeroable};
use pinocchio::{AccountView, ProgramResult};

use crate::{
    accounts::Call,
    error::{Error, require},
    state::Id,
};

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, packed)]
pub struct Add {
    operation: Id,
    amount: i64,
}

/// A member adds to a cell's number. Numbers are public, so no key is involved.
pub fn add(call: &Call, accounts: &mut [AccountView], arguments: &Add) -> ProgramResult {
    let [space, cell, ..] = accounts else { return Err(Error::MissingAccounts.into()) };
    let space_address = *space.address();
    let mut space = call.space_as_member(space)?;
    let cell = call.cell(cell, &space_address, &space)?;

    let mut cell = cell.filter(|cell| !cell.is_expired(call.now)).ok_or(Error::NoCell)?;
    require(cell.is_number == 1, Error::NotANumber)?;
    require(!cell.is_held(call.now), Error::Held)?;

    cell.number = cell.number.checked_add(arguments.amount).ok_or(Error::Overflow)?;
    Ok(cell.commit(&mut space, &arguments.operation, call.now)?)
}
