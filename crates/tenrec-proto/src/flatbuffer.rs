//! FlatBuffers tables, read by field number. Each access is verified, so none is `unsafe`.

use std::cell::Cell;

use bytemuck::Pod;
use flatbuffers::{InvalidFlatbuffer, Verifier, VerifierOptions, field_index_to_field_offset};
use tenrec_core::{Error, Result, err};

/// Offsets may point to the same place many times, which would let a small file stand for a vast
/// one. No writer shares so much that reading takes this many times the file's size.
const MAX_REREADING: usize = 16;

pub struct FlatBuffer<'a> {
    pub bytes: &'a [u8],
    /// How many more bytes may be read.
    budget: Cell<usize>,
}

#[derive(Clone, Copy)]
pub struct Table<'a> {
    file: &'a FlatBuffer<'a>,
    /// `None` for a table that is absent, and whose fields therefore all are.
    position: Option<usize>,
}

/// A vector of strings, of which only those that are asked for are read.
pub struct Strings<'a> {
    bytes: &'a [u8],
    start: usize,
    count: usize,
}

impl<'a> Strings<'a> {
    pub fn count(&self) -> usize {
        self.count
    }

    /// `None` if there is no such string, or it is damaged.
    pub fn get(&self, index: usize) -> Option<&'a [u8]> {
        let number = |bytes: &[u8]| Some(u32::from_le_bytes(*bytes.first_chunk()?) as usize);
        let offset = &self.bytes[(index < self.count).then(|| self.start + 4 * index)?..];
        let string = offset.get(number(offset)?..)?;
        string.get(4..)?.get(..number(string)?)
    }
}

fn invalid(error: InvalidFlatbuffer) -> Error {
    err!("{}", error.to_string().trim_end().trim_end_matches('.'))
}

impl<'a> FlatBuffer<'a> {
    pub fn new(bytes: &'a [u8]) -> FlatBuffer<'a> {
        FlatBuffer { bytes, budget: Cell::new(bytes.len().saturating_mul(MAX_REREADING)) }
    }

    pub fn root(&self) -> Result<Table<'_>> {
        Ok(Table { file: self, position: Some(self.follow(0)?) })
    }

    pub fn range(&self, start: usize, len: usize) -> Result<&'a [u8]> {
        let (end, size) = (start.saturating_add(len), self.bytes.len());
        let bytes = self.bytes.get(start..end);
        let bytes = bytes.ok_or_else(|| err!("it has {size} bytes, but refers to byte {end}"))?;
        let left = self.budget.get().checked_sub(len);
        self.budget.set(left.ok_or_else(|| err!("its parts overlap again and again"))?);
        Ok(bytes)
    }

    fn scalar<T: Pod>(&self, position: usize) -> Result<T> {
        self.range(position, size_of::<T>()).map(bytemuck::pod_read_unaligned)
    }

    fn follow(&self, position: usize) -> Result<usize> {
        Ok(position.saturating_add(self.scalar::<u32>(position)? as usize))
    }
}

impl<'a> Table<'a> {
    fn field(&self, field: u16) -> Result<Option<usize>> {
        let Some(position) = self.position else { return Ok(None) };
        self.file.range(position, size_of::<i32>())?;
        let options = VerifierOptions::default();
        let mut verifier = Verifier::new(&options, self.file.bytes);
        let mut table = verifier.visit_table(position).map_err(invalid)?;
        table.deref(field_index_to_field_offset(field)).map_err(invalid)
    }

    pub fn scalar_or<T: Pod>(&self, field: u16, default: T) -> Result<T> {
        self.field(field)?.map_or(Ok(default), |position| self.file.scalar(position))
    }

    /// A number whose default is 0.
    pub fn scalar<T: Pod>(&self, field: u16) -> Result<T> {
        self.scalar_or(field, T::zeroed())
    }

    pub fn int(&self, field: u16) -> Result<i32> {
        self.scalar(field)
    }

    pub fn flag(&self, field: u16) -> Result<bool> {
        Ok(self.scalar::<u8>(field)? != 0)
    }

    pub fn is_present(&self) -> bool {
        self.position.is_some()
    }

    pub fn table(&self, field: u16) -> Result<Table<'a>> {
        let position = self.field(field)?.map(|at| self.file.follow(at)).transpose()?;
        Ok(Table { position, ..*self })
    }

    /// Where a vector's items start, and their bytes. One that is absent is empty.
    fn items(&self, field: u16, item_size: usize) -> Result<(usize, &'a [u8])> {
        let Some(vector) = self.table(field)?.position else { return Ok((0, &[])) };
        let (len, start) = (self.file.scalar::<u32>(vector)? as usize, vector + size_of::<u32>());
        Ok((start, self.file.range(start, len.saturating_mul(item_size))?))
    }

    pub fn bytes(&self, field: u16) -> Result<&'a [u8]> {
        self.records(field, 1)
    }

    /// The bytes of a vector whose items have this `size`.
    pub fn records(&self, field: u16, size: usize) -> Result<&'a [u8]> {
        Ok(self.items(field, size)?.1)
    }

    /// The bytes of a vector of 32-bit numbers.
    pub fn words(&self, field: u16) -> Result<&'a [u8]> {
        self.records(field, size_of::<u32>())
    }

    pub fn strings(&self, field: u16) -> Result<Strings<'a>> {
        let (start, offsets) = self.items(field, size_of::<u32>())?;
        Ok(Strings { bytes: self.file.bytes, start, count: offsets.len() / size_of::<u32>() })
    }

    pub fn text(&self, field: u16) -> Result<String> {
        Ok(String::from_utf8_lossy(self.bytes(field)?).into())
    }

    /// Old writers did not align 64-bit items, so none need be.
    pub fn vector<T: Pod>(&self, field: u16) -> Result<Vec<T>> {
        let items = self.items(field, size_of::<T>())?.1.chunks_exact(size_of::<T>());
        Ok(items.map(bytemuck::pod_read_unaligned).collect())
    }

    /// What `read` makes of each table of a vector. Errors say which `kind` of table it was.
    pub fn each<T>(
        &self,
        field: u16,
        kind: &str,
        mut read: impl FnMut(Table<'a>) -> Result<T>,
    ) -> Result<Vec<T>> {
        let (start, offsets) = self.items(field, size_of::<u32>())?;
        let item = |(index, at): (usize, usize)| {
            let table = self.file.follow(at).map(|at| Table { position: Some(at), ..*self });
            table.and_then(&mut read).map_err(|error| error.within(format_args!("{kind} {index}")))
        };
        (start..start + offsets.len()).step_by(size_of::<u32>()).enumerate().map(item).collect()
    }
}
