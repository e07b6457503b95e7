//! Reading examples where they lie. A decoded message would cost several allocations for each
//! feature, also for those that nobody asks for.

use crate::prelude::*;

/// A field of a protobuf message.
pub(super) enum Field<'a> {
    Varint(u64),
    /// A fixed number of bytes.
    Fixed(&'a [u8]),
    /// A string, a message or a packed list.
    Delimited(&'a [u8]),
}

#[cold]
fn malformed() -> tenrec_core::Error {
    err!("the bytes are not a valid Example")
}

#[inline]
pub(super) fn varint(bytes: &mut &[u8]) -> Result<u64> {
    let mut number = 0;
    for (at, &byte) in bytes.iter().take(10).enumerate() {
        number |= u64::from(byte & 0x7f) << (7 * at);
        if byte < 0x80 {
            *bytes = &bytes[at + 1..];
            return Ok(number);
        }
    }
    Err(malformed())
}

/// Visits each field of a message, with its number.
#[inline]
pub(super) fn fields<'a>(
    mut message: &'a [u8],
    mut visit: impl FnMut(u64, Field<'a>) -> Result<()>,
) -> Result<()> {
    while !message.is_empty() {
        let key = varint(&mut message)?;
        let number = if key & 5 == 0 { varint(&mut message)? } else { 0 };
        let mut take = |len: u64| {
            let part = usize::try_from(len).ok().and_then(|len| message.split_off(..len));
            part.ok_or_else(malformed)
        };
        let field = match key & 7 {
            _ if key < 8 => return Err(malformed()),
            0 => Field::Varint(number),
            1 => Field::Fixed(take(8)?),
            2 => Field::Delimited(take(number)?),
            5 => Field::Fixed(take(4)?),
            _ => return Err(malformed()),
        };
        visit(key >> 3, field)?;
    }
    Ok(())
}

/// Visits the content of each field that has this number, which must be a string or a message.
#[inline]
pub(super) fn parts<'a>(
    message: &'a [u8],
    wanted: u64,
    mut visit: impl FnMut(&'a [u8]) -> Result<()>,
) -> Result<()> {
    fields(message, |number, field| match field {
        _ if number != wanted => Ok(()),
        Field::Delimited(part) => visit(part),
        _ => Err(malformed()),
    })
}

/// Visits the key and value of each entry of the map in one field of an example: 1 for its
/// features, and 2 for its sequences.
pub(super) fn entries<'a>(
    example: &'a [u8],
    field: u64,
    mut visit: impl FnMut(&'a [u8], &'a [u8]),
) -> Result<()> {
    parts(example, field, |map| {
        parts(map, 1, |entry| {
            let mut pair = [&entry[..0]; 2];
            fields(entry, |number, field| {
                match (number, field) {
                    (1 | 2, Field::Delimited(part)) => pair[number as usize - 1] = part,
                    (1 | 2, _) => return Err(malformed()),
                    _ => {}
                }
                Ok(())
            })?;
            visit(pair[0], pair[1]);
            Ok(())
        })
    })
}
