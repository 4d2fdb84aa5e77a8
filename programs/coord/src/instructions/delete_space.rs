use pinocchio::{AccountView, ProgramResult};

use crate::{
    accounts::{Call, close},
    error::{Error, require},
    state::Id,
};

/// The owner closes its space. The cells must go first, or their payers could never get their rent back.
pub fn delete_space(call: &mut Call, accounts: &mut [AccountView], salt: &Id) -> ProgramResult {
    let [account, ..] = accounts else { return Err(Error::MissingAccounts.into()) };
    require(call.space_as_owner(account, salt)?.cells == 0, Error::NotEmpty)?;

    close(account, &mut call.caller)
}
