//! The guards that several instructions share are not inlined, because a deployment pays rent on every byte.

use bytemuck::Pod;
use pinocchio::{
    AccountView, Address, ProgramResult, Resize,
    account::RefMut,
    cpi::{Seed, Signer},
    error::ProgramError,
    sysvars::{Sysvar, clock::Clock, rent::Rent},
};
use pinocchio_system::instructions::{Assign, Transfer};

use crate::{
    error::{Error, require},
    state::{Cell, Id, Member, Space},
};

/// What every instruction has: a caller who signed, and the chain's Unix time.
pub struct Call<'a> {
    pub program: &'a Address,
    pub caller: AccountView,
    pub now: i64,
}

impl<'a> Call<'a> {
    pub fn new(program: &'a Address, caller: AccountView) -> Result<Self, ProgramError> {
        require(caller.is_signer(), Error::CallerNotSigner)?;
        require(caller.is_writable(), Error::NotWritable)?;
        Ok(Self { program, caller, now: Clock::get()?.unix_timestamp })
    }

    /// The address needs no second derivation: only `create_space` writes this discriminator.
    fn space<'b>(&self, account: &'b mut AccountView) -> Result<RefMut<'b, Space>, Error> {
        require(account.is_writable(), Error::NotWritable)?;
        require(account.owned_by(self.program), Error::NoSpace)?;
        let space = header::<Space>(account).ok_or(Error::NoSpace)?;
        require(space.discriminator == Space::DISCRIMINATOR, Error::NoSpace)?;
        Ok(space)
    }

    #[inline(never)]
    pub fn space_as_owner<'b>(&self, account: &'b mut AccountView, salt: &Id) -> Result<RefMut<'b, Space>, Error> {
        let space = self.space(account)?;
        require(&space.settings.salt == salt, Error::NoSpace)?;
        require(&space.owner == self.caller.address(), Error::NotOwner)?;
        Ok(space)
    }

    #[inline(never)]
    pub fn space_as_member<'b>(&self, account: &'b mut AccountView) -> Result<RefMut<'b, Space>, Error> {
        self.space(account)?;
        position(&members(account)?, self.caller.address()).ok_or(Error::NotMember)?;
        header(account).ok_or(Error::NoSpace)
    }

    /// The cell, expired or not. An address that holds nothing but lamports has none.
    #[inline(never)]
    pub fn cell<'b>(
        &self,
        account: &'b mut AccountView,
        space_address: &Address,
        space: &Space,
    ) -> Result<Option<RefMut<'b, Cell>>, Error> {
        require(account.is_writable(), Error::NotWritable)?;
        if account.owned_by(&pinocchio_system::ID) && account.is_data_empty() {
            return Ok(None);
        }
        require(account.owned_by(self.program), Error::WrongCell)?;
        let cell = header::<Cell>(account).ok_or(Error::WrongCell)?;
        require(cell.discriminator == Cell::DISCRIMINATOR, Error::WrongCell)?;
        require(&cell.space == space_address && cell.salt == space.settings.salt, Error::WrongCell)?;
        Ok(Some(cell))
    }

    /// Take over the empty account that the seeds derive. Unlike `CreateAccount`, this works if it holds lamports.
    pub fn adopt(&self, account: &AccountView, seeds: [&[u8]; 4]) -> ProgramResult {
        let (address, bump) = Address::try_find_program_address(&seeds, self.program).ok_or(Error::WrongAddress)?;
        require(account.address() == &address, Error::WrongAddress)?;
        let ([a, b, c, d], bump) = (seeds, [bump]);
        let seeds = [a, b, c, d, &bump].map(Seed::from);
        Assign { account, owner: self.program }.invoke_signed(&[Signer::from(&seeds)])
    }

    /// Resize an account. The caller pays its rent, less `counted_lamports` of those already there.
    pub fn fund(&self, account: &mut AccountView, size_bytes: usize, counted_lamports: u64) -> ProgramResult {
        let lamports = rent_lamports(size_bytes)?.saturating_sub(counted_lamports);
        if lamports > 0 {
            Transfer { from: &self.caller, to: account, lamports }.invoke()?;
        }
        account.resize(size_bytes)
    }
}

/// View the start of an account's data in place. Only its size is checked.
pub fn header<T: Pod>(account: &mut AccountView) -> Option<RefMut<'_, T>> {
    let data = account.try_borrow_mut().ok()?;
    RefMut::filter_map(data, |data| bytemuck::try_from_bytes_mut(data.get_mut(..size_of::<T>())?).ok()).ok()
}

/// View what follows the header.
pub fn body<Header, Item: Pod>(account: &mut AccountView) -> Option<RefMut<'_, [Item]>> {
    let data = account.try_borrow_mut().ok()?;
    RefMut::filter_map(data, |data| bytemuck::try_cast_slice_mut(data.get_mut(size_of::<Header>()..)?).ok()).ok()
}

pub fn members(space: &mut AccountView) -> Result<RefMut<'_, [Member]>, Error> {
    body::<Space, Member>(space).ok_or(Error::NoSpace)
}

pub fn position(members: &[Member], address: &Address) -> Option<usize> {
    members.iter().position(|member| &member.address == address)
}

#[inline(never)]
pub fn check_system_program(account: &AccountView) -> Result<(), Error> {
    require(account.address() == &pinocchio_system::ID, Error::MissingSystemProgram)
}

pub fn rent_lamports(size_bytes: usize) -> Result<u64, ProgramError> {
    Rent::get()?.try_minimum_balance(size_bytes)
}

/// Move lamports out of one of this program's accounts. The runtime refuses a CPI that sees only one side of this.
#[inline(never)]
pub fn pay(from: &mut AccountView, to: &mut AccountView, lamports: u64) -> Result<(), Error> {
    require(to.is_writable(), Error::NotWritable)?;
    from.set_lamports(from.lamports().checked_sub(lamports).ok_or(Error::Overflow)?);
    to.set_lamports(to.lamports().checked_add(lamports).ok_or(Error::Overflow)?);
    Ok(())
}

/// This clears the owner and the data too, so lamports sent later in the transaction cannot revive the account.
pub fn close(account: &mut AccountView, heir: &mut AccountView) -> ProgramResult {
    pay(account, heir, account.lamports())?;
    account.close()
}
