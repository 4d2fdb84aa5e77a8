use bytemuck::{Pod, Zeroable};
use pinocchio::{AccountView, Address, ProgramResult, Resize};

use crate::{
    accounts::{Call, members, pay, position, rent_lamports},
    error::{Error, require},
    state::{Id, Member},
};

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, packed)]
pub struct Remove {
    salt: Id,
    member: Address,
    epoch: u32,
}

/// The owner removes a member, and moves the space to a key that all the others have and that member was not given.
pub fn remove(call: &mut Call, accounts: &mut [AccountView], arguments: &Remove) -> ProgramResult {
    let [account, ..] = accounts else { return Err(Error::MissingAccounts.into()) };
    let mut space = call.space_as_owner(account, &arguments.salt)?;
    require(arguments.member != space.owner, Error::OwnerStays)?;
    space.epoch = arguments.epoch;
    space.member_count = space.member_count.checked_sub(1).ok_or(Error::Overflow)?;
    space.next_revision()?;
    drop(space);

    close_gap(&mut members(account)?, arguments)?;
    let size_bytes = account.data_len().checked_sub(size_of::<Member>()).ok_or(Error::Overflow)?;
    account.resize(size_bytes)?;
    let freed_lamports = account.lamports().saturating_sub(rent_lamports(size_bytes)?);
    Ok(pay(account, &mut call.caller, freed_lamports)?)
}

/// No member's epoch is below the space's, so an epoch above the leaver's is above the space's too.
fn close_gap(members: &mut [Member], arguments: &Remove) -> Result<(), Error> {
    let leaver_at = position(members, &arguments.member).ok_or(Error::NoSuchMember)?;
    for (at, member) in members.iter().enumerate() {
        let has_key = member.epoch >= arguments.epoch;
        require(has_key == (at != leaver_at), Error::StaleKey)?;
    }
    if let Some(rest @ [_, ..]) = members.get_mut(leaver_at..) {
        rest.copy_within(1.., 0);
    }
    Ok(())
}
