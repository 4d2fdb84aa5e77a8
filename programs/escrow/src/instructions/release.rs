use pinocchio::ProgramResult;

use crate::{
    accounts::Accounts,
    error::{Error, require},
    state::{State, now},
};

/// The provider gets its price: when the requester accepts the answer, or for anyone after the review period.
pub fn release(accounts: Accounts, provider_lamports: u64) -> ProgramResult {
    let escrow = accounts.load(State::DELIVERED)?;
    require(accounts.called_by(&escrow.requester) || escrow.has_expired(now()?), Error::TooEarly)?;
    accounts.close_as_stated(escrow.price_lamports, provider_lamports)
}
