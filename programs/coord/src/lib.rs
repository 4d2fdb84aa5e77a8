//! A small key-value store with revisions and leases, from which clients build locks, claims and counters.
//!
//! A space has an owner, members and a revision that only grows. Its cells hold values that members compare and set.
//! The program has no id of its own, no administrator and no fee: all deployments of these bytes behave alike.
#![no_std]

mod accounts;
mod arguments;
mod error;
mod instructions;
mod state;

use pinocchio::{AccountView, Address, ProgramResult};

use crate::{
    accounts::Call,
    arguments::{exact, with_list},
    error::Error,
    instructions::{add, admit, create_space, delete, delete_space, put, remove, renew},
};

pinocchio::program_entrypoint!(process, 5);
pinocchio::no_allocator!();
pinocchio::nostd_panic_handler!();

// Anchor's discriminators: how the SHA-256 of "global:<name>" begins.
const CREATE_SPACE: u64 = 0x4516_f522_2177_64ac;
const ADMIT: u64 = 0xc0a9_048a_f85a_b82f;
const REMOVE: u64 = 0xc7ba_094f_6081_186a;
const DELETE_SPACE: u64 = 0x3921_3a37_dd8e_ee96;
const PUT: u64 = 0x8fcc_c4eb_2f82_1560;
const ADD: u64 = 0x29f9_f992_c56f_38b5;
const RENEW: u64 = 0x2bef_0f2e_1b07_a349;
const DELETE: u64 = 0xa5cc_3c62_860f_5386;

fn process(program: &Address, accounts: &mut [AccountView], data: &[u8]) -> ProgramResult {
    let (discriminator, data) = data.split_first_chunk().ok_or(Error::UnknownInstruction)?;
    let (caller, accounts) = accounts.split_first_mut().ok_or(Error::MissingAccounts)?;
    let call = &mut Call::new(program, *caller)?;
    match u64::from_be_bytes(*discriminator) {
        CREATE_SPACE => create_space(call, accounts, exact(data)?),
        ADMIT => admit(call, accounts, with_list(data)?),
        REMOVE => remove(call, accounts, exact(data)?),
        DELETE_SPACE => delete_space(call, accounts, exact(data)?),
        PUT => put(call, accounts, with_list(data)?),
        ADD => add(call, accounts, exact(data)?),
        RENEW => renew(call, accounts, exact(data)?),
        DELETE => delete(call, accounts, exact(data)?),
        _ => Err(Error::UnknownInstruction.into()),
    }
}
