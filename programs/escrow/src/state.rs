use bytemuck::{Pod, Zeroable};
use pinocchio::Address;

use crate::error::Error;

/// The System program's address, for which nobody can sign.
pub const NO_ARBITER: Address = Address::new_from_array([0; 32]);

/// What the requester fixes besides the parties: the arguments of `open`.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, packed)]
pub struct Terms {
    pub request_hash: [u8; 32],
    pub max_lamports: u64,
    pub deadline: i64,
    pub review_seconds: u32,
    pub ruling_seconds: u32,
}

/// An escrow that has ended has no state: its account is closed.
#[derive(Clone, Copy, PartialEq, Pod, Zeroable)]
#[repr(transparent)]
pub struct State(u8);

impl State {
    pub const OPEN: Self = Self(0);
    pub const DELIVERED: Self = Self(1);
    pub const DISPUTED: Self = Self(2);
}

/// The account's data. Packed, it is also its own Borsh encoding.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, packed)]
pub struct Escrow {
    pub discriminator: [u8; 8],
    pub requester: Address,
    pub provider: Address,
    pub arbiter: Address,
    pub terms: Terms,
    pub state: State,
    /// Zero until delivery, like `response_hash`.
    pub price_lamports: u64,
    pub response_hash: [u8; 32],
    /// The first second at which anyone may end the present state.
    pub expires_at: i64,
}

impl Escrow {
    /// Anchor's: how the SHA-256 of "account:Escrow" begins.
    pub const DISCRIMINATOR: [u8; 8] = 0x1fd5_7bbb_ba16_da9b_u64.to_be_bytes();

    pub fn has_expired(&self, now: i64) -> bool {
        now >= self.expires_at
    }

    pub fn enter(&mut self, state: State, now: i64, period_seconds: u32) -> Result<(), Error> {
        self.state = state;
        self.expires_at = now.checked_add(period_seconds.into()).ok_or(Error::Overflow)?;
        Ok(())
    }
}

/// Who signed an instruction, and the chain's Unix time.
pub struct Call<'a> {
    pub caller: &'a Address,
    pub now: i64,
}

/// What an instruction decides about the money. Closing gives the requester all that the provider is not paid.
pub enum Outcome {
    Hold,
    /// Close, paying the provider exactly this or failing.
    Pay {
        provider_lamports: u64,
    },
    /// Close, paying the provider what it is due, or nothing if its account cannot receive that.
    ///
    /// Otherwise a provider could lock the requester's money by emptying its own account. The caller must state which
    /// it will be, so that history shows the split to a reader who does not know that account's balance at the time.
    PayOrForfeit {
        due_lamports: u64,
        stated_lamports: u64,
    },
}
