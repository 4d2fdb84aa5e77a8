use bytemuck::{Pod, Zeroable};
use pinocchio::{AccountView, ProgramResult};

use crate::{
    accounts::{Call, close},
    arguments::flag,
    error::{Error, require},
    state::{Claim, Id, check_revision},
};

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, packed)]
pub struct Delete {
    /// Only keeps equal transactions from merging into one.
    operation: Id,
    expected: u64,
    claim: Claim,
    force: u8,
}

/// A member closes a cell, and its lamports go to its payer. With `force`, the owner overrides a hold.
pub fn delete(call: &Call, accounts: &mut [AccountView], arguments: &Delete) -> ProgramResult {
    let [space, account, payer, ..] = accounts else { return Err(Error::MissingAccounts.into()) };
    let force = flag(arguments.force)?;
    let (caller, space_address) = (call.caller.address(), *space.address());
    let mut space = call.space_as_member(space)?;
    require(!force || caller == &space.owner, Error::NotOwner)?;
    let Some(cell) = call.cell(account, &space_address, &space)? else {
        return Ok(check_revision(None, arguments.expected, call.now)?);
    };

    require(force || !cell.is_held(call.now) || cell.names_holder(caller, &arguments.claim), Error::Held)?;
    check_revision(Some(&cell), arguments.expected, call.now)?;
    require(&cell.payer == payer.address(), Error::WrongPayer)?;
    drop(cell);

    space.cells = space.cells.checked_sub(1).ok_or(Error::Overflow)?;
    space.next_revision()?;
    close(account, payer)
}
