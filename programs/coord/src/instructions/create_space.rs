use bytemuck::{Pod, Zeroable};
use pinocchio::{AccountView, ProgramResult};

use crate::{
    accounts::{Call, check_system_program, header, members},
    arguments::flag,
    error::{Error, require},
    state::{Member, Settings, Space},
};

const SIZE_BYTES: usize = size_of::<Space>() + size_of::<Member>();

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, packed)]
pub struct CreateSpace {
    settings: Settings,
    wrapped_key: [u8; 48],
}

/// The caller becomes the owner and the first member, and pays the rent.
pub fn create_space(call: &Call, accounts: &mut [AccountView], arguments: &CreateSpace) -> ProgramResult {
    let [account, system, ..] = accounts else { return Err(Error::MissingAccounts.into()) };
    check_system_program(system)?;
    flag(arguments.settings.public)?;
    require(account.is_writable(), Error::NotWritable)?;
    require(!account.owned_by(call.program), Error::SpaceExists)?;

    let owner = call.caller.address();
    // Seeds are hashed end to end, so the empty one changes nothing.
    call.adopt(account, [b"space", owner.as_ref(), &arguments.settings.name, &[]])?;
    call.fund(account, SIZE_BYTES, account.lamports())?;

    // The epochs and the counters start at zero, as new data does.
    if let Some(member) = members(account)?.first_mut() {
        member.address = *owner;
        member.wrapped_key = arguments.wrapped_key;
    }
    let mut space = header::<Space>(account).ok_or(Error::NoSpace)?;
    space.discriminator = Space::DISCRIMINATOR;
    space.owner = *owner;
    space.settings = arguments.settings;
    space.member_count = 1;
    Ok(())
}
