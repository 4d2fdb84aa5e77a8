use crate::{
    error::{Error, require},
    state::{Call, Escrow, Outcome, State},
};

/// The requester objects within the review period, which freezes the money and starts the ruling period.
pub fn dispute(escrow: &mut Escrow, call: Call, (): ()) -> Result<Outcome, Error> {
    require(escrow.state == State::DELIVERED, Error::WrongState)?;
    require(call.caller == &escrow.requester, Error::NotRequester)?;
    require(!escrow.has_expired(call.now), Error::TooLate)?;

    escrow.enter(State::DISPUTED, call.now, escrow.terms.ruling_seconds)?;
    Ok(Outcome::Hold)
}
