use pinocchio::{
    Address, ProgramResult,
    cpi::{Seed, Signer},
    sysvars::{Sysvar, clock::Clock},
};
use pinocchio_system::{create_account_with_minimum_balance_signed, instructions::Transfer};

use crate::{
    accounts::{Accounts, as_escrow},
    error::{Error, require},
    state::{Escrow, NO_ARBITER, State, Terms},
};

/// Bounds every period, so that a slip in the terms cannot lock money for years.
const MAX_PERIOD_SECONDS: u32 = 30 * 86_400;

/// The requester deposits the most it will pay, and the account's rent.
pub fn open(mut accounts: Accounts, terms: Terms) -> ProgramResult {
    let escrow = Escrow {
        discriminator: Escrow::DISCRIMINATOR,
        requester: *accounts.requester.address(),
        provider: *accounts.provider.address(),
        arbiter: *accounts.arbiter.address(),
        terms,
        state: State::OPEN,
        price_lamports: 0,
        response_hash: [0; 32],
        expires_at: terms.deadline,
    };
    let system = accounts.remaining.first().map(|account| account.address());
    require(system == Some(&pinocchio_system::ID), Error::MissingSystemProgram)?;
    require(accounts.caller.address() == &escrow.requester, Error::NotRequester)?;
    require(accounts.requester.is_writable(), Error::NotWritable)?;
    check_parties(&escrow, accounts.program)?;
    check_terms(&escrow, Clock::get()?.unix_timestamp)?;

    create_account(&mut accounts, &escrow)?;
    Transfer { from: &accounts.requester, to: &accounts.escrow, lamports: terms.max_lamports }.invoke()?;
    *as_escrow(&mut accounts.escrow)? = escrow;
    Ok(())
}

fn check_parties(Escrow { requester, provider, arbiter, .. }: &Escrow, program: &Address) -> Result<(), Error> {
    require(provider != requester, Error::InvalidProvider)?;
    // The deployer can sign for the program's address, which the runtime keeps read-only when the program is called.
    // As a provider it could deliver, and then block every payout.
    require(provider != program, Error::InvalidProvider)?;
    require(*arbiter == NO_ARBITER || (arbiter != requester && arbiter != provider), Error::InvalidArbiter)
}

fn check_terms(Escrow { terms, arbiter, .. }: &Escrow, now: i64) -> Result<(), Error> {
    require(terms.max_lamports > 0, Error::ZeroMaximum)?;
    let latest = now.checked_add(MAX_PERIOD_SECONDS.into()).ok_or(Error::Overflow)?;
    require(now < terms.deadline && terms.deadline <= latest, Error::InvalidDeadline)?;
    let allowed_seconds = if *arbiter == NO_ARBITER { 0..=0 } else { 1..=MAX_PERIOD_SECONDS };
    let Terms { review_seconds, ruling_seconds, .. } = *terms;
    require(allowed_seconds.contains(&review_seconds), Error::InvalidPeriod)?;
    require(allowed_seconds.contains(&ruling_seconds), Error::InvalidPeriod)
}

/// The address commits to the parties and all the terms. Lamports already there count toward the rent.
fn create_account(accounts: &mut Accounts, escrow: &Escrow) -> ProgramResult {
    let Accounts { program, requester, escrow: account, .. } = accounts;
    // A seed holds 32 bytes at most, so the terms make two.
    let (request_hash, numbers) = bytemuck::bytes_of(&escrow.terms).split_at(32);
    let seeds: [&[u8]; 6] = [
        b"escrow",
        escrow.requester.as_ref(),
        escrow.provider.as_ref(),
        escrow.arbiter.as_ref(),
        request_hash,
        numbers,
    ];
    let (address, bump) = Address::try_find_program_address(&seeds, program).ok_or(Error::WrongAddress)?;
    require(account.address() == &address, Error::WrongAddress)?;
    require(!account.owned_by(program), Error::AlreadyOpen)?;

    let ([a, b, c, d, e, f], bump) = (seeds, [bump]);
    let seeds = [a, b, c, d, e, f, &bump].map(Seed::from);
    let signers = [Signer::from(&seeds)];
    create_account_with_minimum_balance_signed(account, size_of::<Escrow>(), program, requester, None, &signers)
}
