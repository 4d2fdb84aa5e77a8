use pinocchio::ProgramResult;

use crate::{
    accounts::Accounts,
    error::{Error, require},
    state::{State, now},
};

/// The arbiter splits the price as it sees fit. After the ruling period, anyone else can split it evenly.
///
/// Only the price is in dispute: the rest of the deposit is the requester's whatever the ruling.
pub fn resolve(accounts: Accounts, provider_lamports: u64) -> ProgramResult {
    let escrow = accounts.load(State::DISPUTED)?;
    if accounts.called_by(&escrow.arbiter) {
        require(provider_lamports <= escrow.price_lamports, Error::AwardAbovePrice)?;
        return accounts.close(provider_lamports);
    }
    require(escrow.has_expired(now()?), Error::TooEarly)?;
    accounts.close_as_stated(escrow.price_lamports / 2, provider_lamports)
}
