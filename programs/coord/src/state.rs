use bytemuck::{Pod, Zeroable};
use pinocchio::Address;

use crate::error::{Error, require};

/// What a write may expect instead of a revision. Revisions start at 1.
const ABSENT: u64 = 0;
const ANY: u64 = u64::MAX;
const NEVER: i64 = 0;
/// Bounds how long a holder that has died keeps others waiting.
const MAX_LEASE_SECONDS: u32 = 7 * 86_400;

/// A salt, an operation's id or an agent's tag.
pub type Id = [u8; 16];

/// How a space's data begins. Packed, and with its members after it, it is also its own Borsh encoding.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, packed)]
pub struct Space {
    pub discriminator: [u8; 8],
    pub owner: Address,
    pub settings: Settings,
    /// Of the key that values must be sealed with. No removed member was given it.
    pub epoch: u32,
    pub revision: u64,
    /// Counts accounts, so expired cells too.
    pub cells: u64,
    pub member_count: u32,
}

/// What the owner fixes for the life of a space.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, packed)]
pub struct Settings {
    pub name: [u8; 32],
    /// Tells this space from an earlier one at the same address.
    pub salt: Id,
    /// Only stored, like `public`.
    pub proof: [u8; 64],
    pub public: u8,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, packed)]
pub struct Member {
    pub address: Address,
    pub epoch: u32,
    pub wrapped_key: [u8; 48],
}

impl Space {
    /// Anchor's: how the SHA-256 of "account:Space" begins.
    pub const DISCRIMINATOR: [u8; 8] = 0x782d_a304_d868_26d7_u64.to_be_bytes();

    /// Cells take their revisions from here, so one that is deleted and written again never repeats a revision.
    pub fn next_revision(&mut self) -> Result<u64, Error> {
        self.revision = self.revision.checked_add(1).ok_or(Error::Overflow)?;
        Ok(self.revision)
    }
}

/// With the caller's address, this is a holder: processes share keys, and may share an agent's tag too.
#[derive(Clone, Copy, PartialEq, Pod, Zeroable)]
#[repr(C, packed)]
pub struct Claim {
    pub agent: Id,
    pub operation: Id,
}

/// How a cell's data begins. The value follows, then zeros.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, packed)]
pub struct Cell {
    pub discriminator: [u8; 8],
    pub space: Address,
    pub salt: Id,
    pub group: [u8; 8],
    pub payer: Address,
    pub created_revision: u64,
    pub revision: u64,
    pub created_at: i64,
    pub updated_at: i64,
    pub expires_at: i64,
    /// Of the last `put` or `add`.
    pub operation: Id,
    pub hold: Hold,
    pub is_number: u8,
    pub number: i64,
    pub value_bytes: u32,
}

/// All zeros if there is none. Nobody can sign for that address.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, packed)]
pub struct Hold {
    pub holder: Address,
    pub claim: Claim,
    pub lease_ends_at: i64,
}

impl Cell {
    /// Anchor's: how the SHA-256 of "account:Cell" begins.
    pub const DISCRIMINATOR: [u8; 8] = 0x6920_f323_c927_a48a_u64.to_be_bytes();

    /// The clock shows whole seconds, so the last one counts: a lease is never shorter than was asked.
    pub fn is_held(&self, now: i64) -> bool {
        now <= self.hold.lease_ends_at
    }

    pub fn is_expired(&self, now: i64) -> bool {
        self.expires_at != NEVER && now > self.expires_at && !self.is_held(now)
    }

    /// True after the lease has lapsed too, until the next `put`.
    pub fn names_holder(&self, caller: &Address, claim: &Claim) -> bool {
        &self.hold.holder == caller && &self.hold.claim == claim
    }

    /// Record a `put` or an `add`, and tell the caller the revision and the number.
    ///
    /// This must come after any CPI, which would clear the return data.
    pub fn commit(&mut self, space: &mut Space, operation: &Id, now: i64) -> Result<(), Error> {
        self.revision = space.next_revision()?;
        self.operation = *operation;
        self.updated_at = now;
        pinocchio::cpi::set_return_data([self.revision.to_le_bytes(), self.number.to_le_bytes()].as_flattened());
        Ok(())
    }
}

/// A cell that has no account or has expired is absent.
pub fn check_revision(cell: Option<&Cell>, expected: u64, now: i64) -> Result<(), Error> {
    let revision = cell.filter(|cell| !cell.is_expired(now)).map_or(ABSENT, |cell| cell.revision);
    require(expected == ANY || expected == revision, Error::Conflict)
}

pub fn lease_end(now: i64, lease_seconds: u32) -> Result<i64, Error> {
    require((1..=MAX_LEASE_SECONDS).contains(&lease_seconds), Error::InvalidLease)?;
    now.checked_add(lease_seconds.into()).ok_or(Error::Overflow)
}
