use pinocchio::error::ProgramError;

/// Clients rely on these numbers: add to the end and never renumber. The IDL repeats each sentence as its `msg`.
pub enum Error {
    /// The escrow program has no such instruction.
    UnknownInstruction = 6000,
    /// The instruction's data has the wrong length.
    WrongDataLength = 6001,
    /// The instruction must list the caller, the escrow, the requester, the provider and the arbiter.
    MissingAccounts = 6002,
    /// The caller did not sign the transaction.
    CallerNotSigner = 6003,
    /// An account that this instruction changes was passed as read-only.
    NotWritable = 6004,
    /// Opening an escrow needs the System program as the sixth account.
    MissingSystemProgram = 6005,
    /// The escrow's address does not derive from these parties and terms.
    WrongAddress = 6006,
    /// An escrow with these terms is already open.
    AlreadyOpen = 6007,
    /// There is no escrow at this address: it has been closed, or was never opened.
    NoEscrow = 6008,
    /// The requester, provider or arbiter is not the one that the escrow names.
    WrongParty = 6009,
    /// Only the requester can do this.
    NotRequester = 6010,
    /// Only the provider can do this.
    NotProvider = 6011,
    /// The maximum price must be above zero.
    ZeroMaximum = 6012,
    /// The deadline must be in the future by the chain's clock, and at most 30 days away.
    InvalidDeadline = 6013,
    /// The provider cannot be the requester or the escrow program.
    InvalidProvider = 6014,
    /// The arbiter cannot be the requester or the provider.
    InvalidArbiter = 6015,
    /// The review and ruling periods must each be 1 second to 30 days with an arbiter, and zero without one.
    InvalidPeriod = 6016,
    /// The escrow's present state does not allow this.
    WrongState = 6017,
    /// The time for this has run out.
    TooLate = 6018,
    /// This caller must wait until the escrow's deadline, review period or ruling period has passed.
    TooEarly = 6019,
    /// The price is above the escrow's maximum.
    PriceAboveMaximum = 6020,
    /// The arbiter cannot award the provider more than the price.
    AwardAbovePrice = 6021,
    /// The stated payout is not what the provider is due.
    WrongPayout = 6022,
    /// This payout would leave the provider's account below the rent minimum. Fund that account first.
    ProviderBelowRent = 6023,
    /// An amount or a time does not fit in 64 bits.
    Overflow = 6024,
}

impl From<Error> for ProgramError {
    fn from(error: Error) -> Self {
        Self::Custom(error as u32)
    }
}

pub fn require(holds: bool, otherwise: Error) -> Result<(), Error> {
    if holds { Ok(()) } else { Err(otherwise) }
}
