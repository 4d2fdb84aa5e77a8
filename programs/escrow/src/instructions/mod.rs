mod dispute;
mod open;
mod refund;
mod release;
mod resolve;
mod settle;

pub use self::{dispute::dispute, open::open, refund::refund, release::release, resolve::resolve, settle::settle};
