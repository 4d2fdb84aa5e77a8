use pinocchio::ProgramResult;

use crate::{
    accounts::Accounts,
    error::{Error, require},
    state::{State, now},
};

/// Everything goes back to the requester: when the provider declines, or for anyone after the deadline.
///
/// The requester cannot cancel early, or it could read an answer in flight and keep the money.
pub fn refund(accounts: Accounts, (): ()) -> ProgramResult {
    let escrow = accounts.load(State::OPEN)?;
    require(accounts.called_by(&escrow.provider) || escrow.has_expired(now()?), Error::TooEarly)?;
    accounts.close(0)
}
