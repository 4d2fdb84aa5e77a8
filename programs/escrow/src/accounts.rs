use pinocchio::{
    AccountView, Address, ProgramResult,
    account::RefMut,
    error::ProgramError,
    sysvars::{Sysvar, clock::Clock, rent::Rent},
};

use crate::{
    error::{Error, require},
    state::{Call, Escrow, Outcome},
};

/// Every instruction takes the same accounts, so each party finds every move in its own address's history.
pub struct Accounts<'a> {
    pub program: &'a Address,
    /// Has signed. Usually the same account as one of the parties.
    pub caller: AccountView,
    pub escrow: AccountView,
    pub requester: AccountView,
    pub provider: AccountView,
    pub arbiter: AccountView,
    pub remaining: &'a [AccountView],
}

impl<'a> Accounts<'a> {
    pub fn new(program: &'a Address, accounts: &'a [AccountView]) -> Result<Self, ProgramError> {
        let &[caller, escrow, requester, provider, arbiter, ref remaining @ ..] = accounts else {
            return Err(Error::MissingAccounts.into());
        };
        require(caller.is_signer(), Error::CallerNotSigner)?;
        require(escrow.is_writable(), Error::NotWritable)?;
        Ok(Self { program, caller, escrow, requester, provider, arbiter, remaining })
    }

    /// Let an instruction decide on the live escrow, then carry out its decision.
    pub fn advance(mut self, decide: impl FnOnce(&mut Escrow, Call) -> Result<Outcome, Error>) -> ProgramResult {
        let caller = self.caller;
        let call = Call { caller: caller.address(), now: Clock::get()?.unix_timestamp };
        let outcome = decide(&mut *self.load()?, call)?;
        let provider_lamports = match outcome {
            Outcome::Hold => return Ok(()),
            Outcome::Pay { provider_lamports } => {
                require(self.provider_can_receive(provider_lamports)?, Error::ProviderBelowRent)?;
                provider_lamports
            }
            Outcome::PayOrForfeit { due_lamports, stated_lamports } => {
                let payable_lamports = if self.provider_can_receive(due_lamports)? { due_lamports } else { 0 };
                require(stated_lamports == payable_lamports, Error::WrongPayout)?;
                payable_lamports
            }
        };
        self.close(provider_lamports)
    }

    /// The address needs no second derivation: only `open` writes the discriminator into an account of this program.
    fn load(&mut self) -> Result<RefMut<'_, Escrow>, ProgramError> {
        require(self.escrow.owned_by(self.program), Error::NoEscrow)?;
        let escrow = as_escrow(&mut self.escrow)?;
        require(escrow.discriminator == Escrow::DISCRIMINATOR, Error::NoEscrow)?;
        require(self.requester.address() == &escrow.requester, Error::WrongParty)?;
        require(self.provider.address() == &escrow.provider, Error::WrongParty)?;
        require(self.arbiter.address() == &escrow.arbiter, Error::WrongParty)?;
        Ok(escrow)
    }

    /// The runtime fails a transaction that leaves an account funded but below the rent minimum for its size.
    ///
    /// This looks at nothing the caller chooses: a provider passed as read-only is an error in `credit`, not a forfeit.
    fn provider_can_receive(&self, lamports: u64) -> Result<bool, ProgramError> {
        let minimum_lamports = Rent::get()?.try_minimum_balance(self.provider.data_len())?;
        Ok(lamports == 0 || self.provider.lamports().saturating_add(lamports) >= minimum_lamports)
    }

    /// Pay the provider and give the requester all the rest: the change, the rent and any stray lamports.
    ///
    /// The escrow's own rent is above an empty account's minimum, so even an emptied requester can receive its part.
    fn close(mut self, provider_lamports: u64) -> ProgramResult {
        let rest_lamports = self.escrow.lamports().checked_sub(provider_lamports).ok_or(Error::Overflow)?;
        if provider_lamports > 0 {
            credit(&mut self.provider, provider_lamports)?;
        }
        credit(&mut self.requester, rest_lamports)?;
        // This clears the owner and the data too, so lamports sent later in the transaction cannot revive it.
        self.escrow.close()
    }
}

/// View an account's data in place. Only its size is checked.
pub fn as_escrow(account: &mut AccountView) -> Result<RefMut<'_, Escrow>, ProgramError> {
    RefMut::try_map(account.try_borrow_mut()?, bytemuck::try_from_bytes_mut).map_err(|_| Error::NoEscrow.into())
}

fn credit(account: &mut AccountView, lamports: u64) -> ProgramResult {
    require(account.is_writable(), Error::NotWritable)?;
    account.set_lamports(account.lamports().checked_add(lamports).ok_or(Error::Overflow)?);
    Ok(())
}
