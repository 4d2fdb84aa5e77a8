use bytemuck::{Pod, Zeroable};
use pinocchio::{AccountView, ProgramResult};

use crate::{
    accounts::Call,
    error::{Error, require},
    state::{Claim, Id, lease_end},
};

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, packed)]
pub struct Renew {
    /// Only keeps equal transactions from merging into one.
    operation: Id,
    claim: Claim,
    lease_seconds: u32,
}

/// The holder extends its lease, even a lapsed one. No revision changes: the cell's is a lock's fencing number.
pub fn renew(call: &Call, accounts: &mut [AccountView], arguments: &Renew) -> ProgramResult {
    let [space, cell, ..] = accounts else { return Err(Error::MissingAccounts.into()) };
    let space_address = *space.address();
    let space = call.space_as_member(space)?;
    let cell = call.cell(cell, &space_address, &space)?;

    let mut cell = cell.filter(|cell| !cell.is_expired(call.now)).ok_or(Error::NoCell)?;
    require(cell.names_holder(call.caller.address(), &arguments.claim), Error::NotHolder)?;

    // Renewals can land out of order, and a late short one must not take back what a long one promised.
    cell.hold.lease_ends_at = lease_end(call.now, arguments.lease_seconds)?.max(cell.hold.lease_ends_at);
    Ok(())
}
