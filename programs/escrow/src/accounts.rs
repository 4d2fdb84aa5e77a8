use pinocchio::{
    AccountView, Address, ProgramResult,
    error::ProgramError,
    sysvars::{Sysvar, rent::Rent},
};

use crate::{
    error::{Error, require},
    state::{Escrow, State},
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

    pub fn called_by(&self, party: &Address) -> bool {
        self.caller.address() == party
    }

    /// The escrow, provided that it is live, is between these parties and is in this state.
    ///
    /// Its address needs no second derivation: only `open` writes the discriminator into an account of this program.
    pub fn load(&self, state: State) -> Result<Escrow, ProgramError> {
        require(self.escrow.owned_by(self.program), Error::NoEscrow)?;
        let data = self.escrow.try_borrow()?;
        let escrow: &Escrow = bytemuck::try_from_bytes(&data).map_err(|_| Error::NoEscrow)?;
        require(escrow.discriminator == Escrow::DISCRIMINATOR, Error::NoEscrow)?;
        require(self.requester.address() == &escrow.requester, Error::WrongParty)?;
        require(self.provider.address() == &escrow.provider, Error::WrongParty)?;
        require(self.arbiter.address() == &escrow.arbiter, Error::WrongParty)?;
        require(escrow.state == state, Error::WrongState)?;
        Ok(*escrow)
    }

    pub fn store(&mut self, escrow: &Escrow) -> ProgramResult {
        let mut data = self.escrow.try_borrow_mut()?;
        *bytemuck::try_from_bytes_mut(&mut data).map_err(|_| Error::NoEscrow)? = *escrow;
        Ok(())
    }

    /// Pay the provider what it is due and close, if `stated_lamports` is that payout.
    ///
    /// The runtime fails a transaction that leaves an account funded but below the rent minimum, so a provider could
    /// lock the requester's money by emptying its own account. It forfeits such a payout instead. The caller states
    /// the outcome so that history shows the split without anyone having to know that account's balance at the time.
    pub fn close_as_stated(self, due_lamports: u64, stated_lamports: u64) -> ProgramResult {
        let payout_lamports = if self.provider_can_receive(due_lamports)? { due_lamports } else { 0 };
        require(stated_lamports == payout_lamports, Error::WrongPayout)?;
        self.close(payout_lamports)
    }

    /// Pay the provider and give the requester all the rest: the change, the rent and any stray lamports.
    ///
    /// The escrow's own rent is above an empty account's minimum, so the requester can always receive its part.
    pub fn close(mut self, provider_lamports: u64) -> ProgramResult {
        if provider_lamports > 0 {
            require(self.provider_can_receive(provider_lamports)?, Error::ProviderBelowRent)?;
            credit(&mut self.provider, provider_lamports)?;
        }
        let rest_lamports = self.escrow.lamports().checked_sub(provider_lamports).ok_or(Error::Overflow)?;
        credit(&mut self.requester, rest_lamports)?;
        // This clears the owner and the data too, so lamports sent later in the transaction cannot revive it.
        self.escrow.close()
    }

    /// Looks at nothing the caller chooses: a provider passed as read-only is an error in `credit`, not a forfeit.
    fn provider_can_receive(&self, lamports: u64) -> Result<bool, ProgramError> {
        let minimum_lamports = Rent::get()?.try_minimum_balance(self.provider.data_len())?;
        Ok(self.provider.lamports().saturating_add(lamports) >= minimum_lamports)
    }
}

fn credit(account: &mut AccountView, lamports: u64) -> ProgramResult {
    require(account.is_writable(), Error::NotWritable)?;
    account.set_lamports(account.lamports().checked_add(lamports).ok_or(Error::Overflow)?);
    Ok(())
}
