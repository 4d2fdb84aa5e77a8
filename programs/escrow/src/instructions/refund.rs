use crate::{
    error::{Error, require},
    state::{Call, Escrow, Outcome, State},
};

/// Everything goes back to the requester: when the provider declines, or for anyone after the deadline.
///
/// The requester cannot cancel early, or it could read an answer in flight and keep the money.
pub fn refund(escrow: &Escrow, call: Call, (): ()) -> Result<Outcome, Error> {
    require(escrow.state == State::OPEN, Error::WrongState)?;
    require(call.caller == &escrow.provider || escrow.has_expired(call.now), Error::TooEarly)?;

    Ok(Outcome::Pay { provider_lamports: 0 })
}
