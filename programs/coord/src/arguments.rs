//! Borsh, read in place: fixed-size arguments are a packed little-endian struct, and only the last can be a list.

use bytemuck::Pod;

use crate::error::{Error, require};

pub fn exact<T: Pod>(data: &[u8]) -> Result<&T, Error> {
    bytemuck::try_from_bytes(data).map_err(|_| Error::WrongDataLength)
}

pub fn with_list<T: Pod, Item: Pod>(data: &[u8]) -> Result<(&T, &[Item]), Error> {
    let (fixed, list) = data.split_at_checked(size_of::<T>()).ok_or(Error::WrongDataLength)?;
    let (count, items) = list.split_first_chunk().ok_or(Error::WrongDataLength)?;
    let items: &[Item] = bytemuck::try_cast_slice(items).map_err(|_| Error::WrongDataLength)?;
    require(items.len() == u32::from_le_bytes(*count) as usize, Error::WrongDataLength)?;
    Ok((exact(fixed)?, items))
}

/// Any other byte, once stored, would make the account unreadable to a strict decoder.
pub fn flag(byte: u8) -> Result<bool, Error> {
    require(byte <= 1, Error::InvalidFlag)?;
    Ok(byte == 1)
}
