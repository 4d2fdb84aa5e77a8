use bytemuck::{Pod, Zeroable};

use crate::{
    error::{Error, require},
    state::{Call, Escrow, NO_ARBITER, Outcome, State},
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
pub fn settle(escrow: &mut Escrow, call: Call, delivery: Delivery) -> Result<Outcome, Error> {
    require(escrow.state == State::OPEN, Error::WrongState)?;
    require(call.caller == &escrow.provider, Error::NotProvider)?;
    require(!escrow.has_expired(call.now), Error::TooLate)?;
    require(delivery.price_lamports <= escrow.terms.max_lamports, Error::PriceAboveMaximum)?;

    if escrow.arbiter == NO_ARBITER {
        return Ok(Outcome::Pay { provider_lamports: delivery.price_lamports });
    }
    escrow.price_lamports = delivery.price_lamports;
    escrow.response_hash = delivery.response_hash;
    escrow.enter(State::DELIVERED, call.now, escrow.terms.review_seconds)?;
    Ok(Outcome::Hold)
}
