use pinocchio::ProgramResult;

use crate::{
    accounts::Accounts,
    error::{Error, require},
    state::{State, now},
};

/// The requester objects within the review period, which freezes the money and starts the ruling period.
pub fn dispute(mut accounts: Accounts, (): ()) -> ProgramResult {
    let mut escrow = accounts.load(State::DELIVERED)?;
    let now = now()?;
    require(accounts.called_by(&escrow.requester), Error::NotRequester)?;
    require(!escrow.has_expired(now), Error::TooLate)?;

    escrow.enter(State::DISPUTED, now, escrow.terms.ruling_seconds)?;
    accounts.store(&escrow)
}
