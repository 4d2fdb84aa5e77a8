use pinocchio::error::ProgramError;

/// Clients rely on these numbers: add to the end and never renumber. The IDL repeats each sentence as its `msg`.
pub enum Error {
    /// The coordination program has no such instruction.
    UnknownInstruction = 7000,
    /// The instruction's data has the wrong length.
    WrongDataLength = 7001,
    /// A true-or-false argument must be 0 or 1.
    InvalidFlag = 7002,
    /// The instruction lists too few accounts.
    MissingAccounts = 7003,
    /// The caller did not sign the transaction.
    CallerNotSigner = 7004,
    /// An account that must be writable was passed as read-only.
    NotWritable = 7005,
    /// This instruction needs the System program as its last account.
    MissingSystemProgram = 7006,
    /// The address does not derive from this name, or the space was made anew.
    WrongAddress = 7007,
    /// This owner already has a space with this name.
    SpaceExists = 7008,
    /// There is no such space: it was deleted, made anew or never created.
    NoSpace = 7009,
    /// Only the space's owner can do this.
    NotOwner = 7010,
    /// Only a member of the space can do this.
    NotMember = 7011,
    /// That address is not a member of the space.
    NoSuchMember = 7012,
    /// The owner cannot be removed from its space.
    OwnerStays = 7013,
    /// A space can have at most 128 members.
    TooManyMembers = 7014,
    /// The key's epoch does not fit the present keys of the space and its members.
    StaleKey = 7015,
    /// A space cannot be deleted while it has cells.
    NotEmpty = 7016,
    /// That account is not a cell of this space.
    WrongCell = 7017,
    /// There is no such cell: it expired, was deleted or was never written.
    NoCell = 7018,
    /// The cell's revision is not the one that was expected.
    Conflict = 7019,
    /// Someone holds the cell, and the lease has not run out.
    Held = 7020,
    /// The caller does not hold the cell under this claim.
    NotHolder = 7021,
    /// A lease must last from 1 second to 7 days.
    InvalidLease = 7022,
    /// The payer is not the account that paid the cell's rent.
    WrongPayer = 7023,
    /// A cell has room for at most 10,000 bytes.
    TooLarge = 7024,
    /// The cell does not hold a number.
    NotANumber = 7025,
    /// A number or a time does not fit in 64 bits.
    Overflow = 7026,
}

impl From<Error> for ProgramError {
    fn from(error: Error) -> Self {
        Self::Custom(error as u32)
    }
}

pub fn require(holds: bool, otherwise: Error) -> Result<(), Error> {
    if holds { Ok(()) } else { Err(otherwise) }
}
