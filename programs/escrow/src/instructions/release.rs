use crate::{
    error::{Error, require},
    state::{Call, Escrow, Outcome, State},
};

/// The provider gets its price: when the requester accepts the answer, or for anyone after the review period.
pub fn release(escrow: &Escrow, call: Call, provider_lamports: u64) -> Result<Outcome, Error> {
    require(escrow.state == State::DELIVERED, Error::WrongState)?;
    require(call.caller == &escrow.requester || escrow.has_expired(call.now), Error::TooEarly)?;

    Ok(Outcome::PayOrForfeit { due_lamports: escrow.price_lamports, stated_lamports: provider_lamports })
}
