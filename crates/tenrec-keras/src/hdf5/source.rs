//! Checked reads from the file, and of the fields in what was read.

use std::io::{Read, Seek, SeekFrom};
use std::ops::Range;

use tenrec_core::{Bytes, Error, Result, check_cancellation, ensure, err, try_filled};

/// The address of what does not exist.
pub(super) const NOWHERE: u64 = u64::MAX;

pub(crate) trait ReadSeek: Read + Seek {}

impl<T: Read + Seek> ReadSeek for T {}

pub(super) fn damaged(what: &str) -> Error {
    err!(DataLoss, "the HDF5 file is truncated or corrupt ({what})")
}

pub(super) fn outside() -> Error {
    err!(PermissionDenied, "the HDF5 file links to another file or place, which is never followed")
}

pub(super) struct Source<'a> {
    file: Box<dyn ReadSeek + 'a>,
    span: Range<u64>,
    /// How many more bytes may be read, and how many more may come of unpacking.
    budget: u64,
    room: u64,
}

impl<'a> Source<'a> {
    pub fn new(file: Box<dyn ReadSeek + 'a>, span: Range<u64>, room: u64) -> Source<'a> {
        let budget = (span.end - span.start).saturating_mul(4).saturating_add(1 << 20);
        Source { file, span, budget, room }
    }

    pub fn size(&self) -> u64 {
        self.span.end - self.span.start
    }

    pub fn charge(&mut self, bytes: u64) -> Result<()> {
        let left = self.budget.checked_sub(bytes);
        self.budget = left.ok_or_else(|| damaged("its parts overlap or form a loop"))?;
        check_cancellation()
    }

    pub fn charge_unpacked(&mut self, bytes: u64) -> Result<()> {
        let room = self.room;
        let fits = bytes <= room;
        ensure!(fits, ResourceExhausted, "it unpacks to {bytes} bytes, over the limit of {room}");
        self.room -= bytes;
        Ok(())
    }

    /// Goes to `address`, from where `length` bytes can then be had with [`fill`](Self::fill).
    pub fn seek(&mut self, address: u64, length: u64) -> Result<()> {
        if address.saturating_add(length) > self.size() {
            return Err(damaged("a part lies past its end"));
        }
        self.charge(length.max(16))?;
        Ok(self.file.seek(SeekFrom::Start(self.span.start + address)).map(drop)?)
    }

    pub fn fill(&mut self, buffer: &mut [u8]) -> Result<()> {
        Ok(self.file.read_exact(buffer)?)
    }

    pub fn read(&mut self, address: u64, length: u64) -> Result<Fields> {
        self.seek(address, length)?;
        let mut buffer = try_filled(0, length as usize)?;
        self.fill(&mut buffer)?;
        Ok(Fields(buffer.into()))
    }
}

/// Bytes that are taken from the front.
#[derive(Clone)]
pub(super) struct Fields(pub Bytes);

impl Fields {
    pub fn take(&mut self, length: u64) -> Result<Fields> {
        match length <= self.0.len() as u64 {
            true => Ok(Fields(self.0.split_to(length as usize))),
            false => Err(damaged("a record ends early")),
        }
    }

    pub fn skip(&mut self, length: u64) -> Result<&mut Fields> {
        self.take(length).map(|_| self)
    }

    /// Skips `length` bytes if `flags` has `bit`.
    pub fn skip_if(&mut self, flags: u64, bit: u32, length: u64) -> Result<&mut Fields> {
        self.skip(length * (flags >> bit & 1))
    }

    /// A little-endian number.
    pub fn int(&mut self, width: u64) -> Result<u64> {
        Ok(self.take(width)?.0.iter().rev().fold(0, |number, &byte| number << 8 | u64::from(byte)))
    }

    /// Skips the signature that a structure must start with.
    pub fn signed(&mut self, signature: &[u8]) -> Result<&mut Fields> {
        match self.0.starts_with(signature) {
            true => self.skip(signature.len() as u64),
            false => Err(damaged("a signature is wrong")),
        }
    }
}
