//! The numbers, lists and sections that MLIR's bytecode is made of.

use tenrec_core::{Error, Result, err};

pub fn damaged(what: impl std::fmt::Display) -> Error {
    err!(DataLoss, "the bytecode is damaged: {what}")
}

/// The item of a table that the file refers to.
pub fn entry<T>(table: &[T], index: usize) -> Result<&T> {
    table.get(index).ok_or_else(|| damaged(format_args!("{index} is not below {}", table.len())))
}

/// What is left to read.
#[derive(Clone, Copy, Default)]
pub struct Cursor<'a>(pub &'a [u8]);

impl<'a> Cursor<'a> {
    pub fn bytes(&mut self, len: usize) -> Result<&'a [u8]> {
        self.0.split_off(..len).ok_or_else(|| damaged("it ends too early"))
    }

    pub fn byte(&mut self) -> Result<u8> {
        Ok(self.bytes(1)?[0])
    }

    /// The zeros at the low end of the first byte say how many bytes follow.
    pub fn number(&mut self) -> Result<u64> {
        let first = self.byte()?;
        let more = first.trailing_zeros() as usize;
        let rest = self.bytes(more)?.iter().rev().fold(0, |rest, &b| rest << 8 | u64::from(b));
        Ok(if more == 8 { rest } else { (rest << 8 | u64::from(first)) >> (more + 1) })
    }

    pub fn signed(&mut self) -> Result<i64> {
        self.number().map(|zigzag| (zigzag >> 1) as i64 ^ -(zigzag as i64 & 1))
    }

    pub fn index(&mut self) -> Result<usize> {
        self.number()?.try_into().map_err(damaged)
    }

    /// A number whose lowest bit is a flag.
    pub fn flagged(&mut self) -> Result<(usize, bool)> {
        self.index().map(|both| (both >> 1, both & 1 == 1))
    }

    /// A count, and that many items. Each takes a byte at least, which bounds the memory.
    pub fn list<T>(&mut self, mut item: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        (0..self.index()?).map(|_| item(self)).collect()
    }

    /// A length, and that many bytes.
    pub fn blob(&mut self) -> Result<&'a [u8]> {
        self.index().and_then(|len| self.bytes(len))
    }

    /// A section's id and content. `file` is what the alignment is counted from.
    pub fn section(&mut self, file: &[u8]) -> Result<(u8, Cursor<'a>)> {
        let (id, len) = (self.byte()?, self.index()?);
        if id & 0x80 != 0 {
            let (alignment, at) = (self.index()?, self.0.as_ptr().addr() - file.as_ptr().addr());
            let start = at.checked_next_multiple_of(alignment);
            self.bytes(start.ok_or_else(|| damaged("a section has no alignment"))? - at)?;
        }
        Ok((id & 0x7f, Cursor(self.bytes(len)?)))
    }
}
