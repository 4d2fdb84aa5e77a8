//! Holds the payment for one request until it is answered or runs out of time.
//!
//! Every state expires, and anyone may then end it, so no party can keep the money locked by staying away. The program
//! has no id of its own, no administrator and no fee: all deployments of these bytes behave alike.
#![no_std]

mod accounts;
mod error;
mod instructions;
mod state;

use bytemuck::Pod;
use pinocchio::{AccountView, Address, ProgramResult};

use crate::{
    accounts::Accounts,
    error::Error,
    instructions::{dispute, open, refund, release, resolve, settle},
};

pinocchio::program_entrypoint!(process, 6);
pinocchio::no_allocator!();
pinocchio::nostd_panic_handler!();

// Anchor's discriminators: how the SHA-256 of "global:<name>" begins.
const OPEN: u64 = 0xe4dc_9b47_c7bd_3c2d;
const SETTLE: u64 = 0xaf2a_b957_9083_66d4;
const REFUND: u64 = 0x0260_b7fb_3fd0_2e2e;
const RELEASE: u64 = 0xfdf9_0fce_1c7f_c1f1;
const DISPUTE: u64 = 0xd85c_8092_ca55_8749;
const RESOLVE: u64 = 0xf696_ecce_6c3f_3a0a;

fn process(program: &Address, accounts: &mut [AccountView], data: &[u8]) -> ProgramResult {
    let (discriminator, data) = data.split_first_chunk().ok_or(Error::UnknownInstruction)?;
    let accounts = Accounts::new(program, accounts)?;
    let discriminator = u64::from_be_bytes(*discriminator);
    if discriminator == OPEN {
        return open(accounts, arguments(data)?);
    }
    // The other instructions only decide. `advance` proves the escrow genuine first, and moves the money afterwards.
    accounts.advance(|escrow, call| match discriminator {
        SETTLE => settle(escrow, call, arguments(data)?),
        REFUND => refund(escrow, call, arguments(data)?),
        RELEASE => release(escrow, call, arguments(data)?),
        DISPUTE => dispute(escrow, call, arguments(data)?),
        RESOLVE => resolve(escrow, call, arguments(data)?),
        _ => Err(Error::UnknownInstruction),
    })
}

/// All arguments have a fixed size, so their Borsh encoding is the packed little-endian struct.
fn arguments<T: Pod>(data: &[u8]) -> Result<T, Error> {
    bytemuck::try_pod_read_unaligned(data).map_err(|_| Error::WrongDataLength)
}
