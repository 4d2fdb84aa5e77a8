use crate::{
    error::{Error, require},
    state::{Call, Escrow, Outcome, State},
};

/// The arbiter splits the price as it sees fit. After the ruling period, anyone else can split it evenly.
///
/// Only the price is in dispute: the rest of the deposit is the requester's whatever the ruling.
pub fn resolve(escrow: &Escrow, call: Call, provider_lamports: u64) -> Result<Outcome, Error> {
    require(escrow.state == State::DISPUTED, Error::WrongState)?;

    if call.caller == &escrow.arbiter {
        require(provider_lamports <= escrow.price_lamports, Error::AwardAbovePrice)?;
        return Ok(Outcome::Pay { provider_lamports });
    }
    require(escrow.has_expired(call.now), Error::TooEarly)?;
    Ok(Outcome::PayOrForfeit { due_lamports: escrow.price_lamports / 2, stated_lamports: provider_lamports })
}
