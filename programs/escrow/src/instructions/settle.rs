use bytemuck::{Pod, Zeroable};
use pinocchio::ProgramResult;

use crate::{
    accounts::Accounts,
    error::{Error, require},
    state::{NO_ARBITER, State, now},
};

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, packed)]
pub struct Delivery {
    price_lamports: u64,
    response_hash: [u8; 32],
}

/// The provider names its price. It is paid at once, unless there is an arbiter: then the review period starts.
///
/// A failed transaction still publishes the answer that it carries, so the requester must have no way to fail this.
/// Hence no CPI, whose cost grows with the size of the accounts passed.
pub fn settle(mut accounts: Accounts, delivery: Delivery) -> ProgramResult {
    let mut escrow = accounts.load(State::OPEN)?;
    let now = now()?;
    require(accounts.called_by(&escrow.provider), Error::NotProvider)?;
    require(!escrow.has_expired(now), Error::TooLate)?;
    require(delivery.price_lamports <= escrow.terms.max_lamports, Error::PriceAboveMaximum)?;

    if escrow.arbiter == NO_ARBITER {
        return accounts.close(delivery.price_lamports);
    }
    escrow.price_lamports = delivery.price_lamports;
    escrow.response_hash = delivery.response_hash;
    escrow.enter(State::DELIVERED, now, escrow.terms.review_seconds)?;
    accounts.store(&escrow)
}
