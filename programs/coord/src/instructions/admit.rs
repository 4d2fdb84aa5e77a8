use pinocchio::{AccountView, ProgramResult, Resize};

use crate::{
    accounts::{Call, check_system_program, header, members, position},
    error::{Error, require},
    state::{Id, Member, Space},
};

/// Bounds the search that every write to a cell pays for.
const MAX_MEMBERS: u32 = 128;

/// The owner adds members or gives present ones a later key, and pays for the room.
pub fn admit(call: &Call, accounts: &mut [AccountView], (salt, admitted): (&Id, &[Member])) -> ProgramResult {
    let [account, system, ..] = accounts else { return Err(Error::MissingAccounts.into()) };
    check_system_program(system)?;
    let mut space = call.space_as_owner(account, salt)?;
    let epoch = space.epoch;
    space.next_revision()?;
    drop(space);

    for member in admitted {
        require(member.epoch >= epoch, Error::StaleKey)?;
        upsert(account, member)?;
    }
    call.fund(account, account.data_len(), account.lamports())
}

fn upsert(account: &mut AccountView, member: &Member) -> ProgramResult {
    let found = position(&members(account)?, &member.address);
    if found.is_none() {
        append_blank(account)?;
    }
    let mut members = members(account)?;
    let entry = match found {
        Some(at) => members.get_mut(at),
        None => members.last_mut(),
    };
    let entry = entry.ok_or(Error::NoSpace)?;
    require(member.epoch >= entry.epoch, Error::StaleKey)?;
    *entry = *member;
    Ok(())
}

fn append_blank(account: &mut AccountView) -> ProgramResult {
    let mut space = header::<Space>(account).ok_or(Error::NoSpace)?;
    require(space.member_count < MAX_MEMBERS, Error::TooManyMembers)?;
    space.member_count = space.member_count.checked_add(1).ok_or(Error::Overflow)?;
    drop(space);
    account.resize(account.data_len().checked_add(size_of::<Member>()).ok_or(Error::Overflow)?)
}
