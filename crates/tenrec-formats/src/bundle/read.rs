//! Reading a bundle.

use std::collections::btree_map::{BTreeMap, Entry};
use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::sync::Arc;

use parking_lot::Mutex;
use tenrec_core::environment::{switch, variable};
use tenrec_core::{
    Buffer, Bytes, DType, HostBuffer, Result, Shape, Value, check_cancellation, ensure, err,
    try_filled,
};
use tenrec_fs::Location;
use tenrec_ops::Checkpoint;
use tenrec_proto::{BundleEntryProto, BundleHeaderProto, decode, dtype_from_number};

use super::table::{self, Table};
use super::{index_file, lengths_crc, masked, shard_file, shard_files, slices, take_varint};
use crate::file::{self, about, damaged};

/// A tensor is read in pieces that are still in the cache when their checksum is taken.
const PIECE_SIZE: usize = 256 << 10;

/// Smaller tensors are always read, since a process can have only so many mappings.
const MIN_MAPPED_SIZE: usize = 128 << 10;

/// Shards past this many are opened when they are needed, since a process has few descriptors.
const MAX_EARLY_SHARDS: usize = 128;

/// An open checkpoint, which a later save to its prefix does not change. Every tensor is verified
/// against its checksum as it is read. Cloning shares it.
#[derive(Clone, Debug)]
pub struct Bundle {
    prefix: Location,
    pub(super) shards: i32,
    pub(super) entries: Arc<Table>,
    /// Whether the user has promised that nothing overwrites its files.
    pub(super) is_mapped: bool,
    /// The shards that have been opened, with their lengths.
    files: Arc<Mutex<BTreeMap<i32, (File, u64)>>>,
}

impl Bundle {
    /// Reads `PREFIX.index`. A shard that is missing is an error only when it is needed.
    pub fn open(prefix: impl Into<Location>) -> Result<Bundle> {
        let is_mapped = variable("TENREC_MAP_WEIGHTS", switch)?.unwrap_or(false);
        Ok(Bundle { is_mapped, ..Bundle::unmapped(prefix.into())? })
    }

    /// The same without the user's setting, which must not get in the way of a save.
    pub(super) fn unmapped(prefix: Location) -> Result<Bundle> {
        let index = index_file(&prefix);
        loop {
            let (file, _) = file::open(index.clone())?;
            let bundle = Bundle::parse(&prefix, &file).map_err(about(index.path()))?;
            let shards = shard_files(&prefix, bundle.shards).take(MAX_EARLY_SHARDS).zip(0..);
            bundle
                .files
                .lock()
                .extend(shards.flat_map(|(it, id)| Some((id, file::open(it).ok()?))));
            if !index.has_lost(&file) {
                return Ok(bundle);
            }
            check_cancellation()?;
        }
    }

    fn parse(prefix: &Location, index: &File) -> Result<Bundle> {
        let mut entries = table::parse(&file::read_rest(index)?).map_err(damaged)?;
        let header = entries.remove(&[][..]).ok_or_else(|| err!("it has no header"));
        let header: BundleHeaderProto = header.and_then(decode).map_err(damaged)?;
        ensure!(header.endianness == 0, Unimplemented, "it is big-endian");
        let (prefix, entries, files) = (prefix.clone(), Arc::new(entries), Arc::default());
        Ok(Bundle { prefix, shards: header.num_shards, entries, is_mapped: false, files })
    }

    /// The names of the tensors, in order.
    pub fn keys(&self) -> impl Iterator<Item = &str> {
        let names = self.entries.keys().filter(|key| !slices::is_key(key));
        names.filter_map(|key| str::from_utf8(key).ok())
    }

    /// The type and shape of a tensor, which is not read.
    pub fn describe(&self, key: &str) -> Result<(DType, Shape)> {
        describe(&self.entry(key.as_bytes())?)
    }

    pub(super) fn entry(&self, key: &[u8]) -> Result<BundleEntryProto> {
        let entry =
            self.entries.get(key).ok_or_else(|| err!(NotFound, "it is not in the checkpoint"));
        let entry = entry.and_then(|entry| decode(entry.clone()).map_err(damaged));
        entry.map_err(about(index_file(&self.prefix).path()))
    }

    fn read_whole(&self, key: &str) -> Result<Value> {
        let entry = self.entry(key.as_bytes())?;
        if entry.slices.is_empty() {
            return self.read(&entry);
        }
        let piece = |slice| Ok((slice, self.read(&self.entry(&slices::key(key, slice))?)?));
        let pieces = entry.slices.iter().map(piece).collect::<Result<Vec<_>>>()?;
        let assembled =
            describe(&entry).and_then(|(dtype, shape)| slices::join(dtype, shape, &pieces));
        assembled.map_err(damaged).map_err(about(index_file(&self.prefix).path()))
    }

    fn read(&self, entry: &BundleEntryProto) -> Result<Value> {
        let shard = || shard_file(&self.prefix, entry.shard_id, self.shards);
        let mut files = self.files.lock();
        let (file, length) = match files.entry(entry.shard_id) {
            Entry::Occupied(open) => open.into_mut(),
            Entry::Vacant(place) => place.insert(file::open(shard())?),
        };
        let value = read_tensor(file, *length, entry, self.is_mapped);
        value.map_err(|error| error.within(shard().path().display()))
    }
}

impl Checkpoint for Bundle {
    fn tensor(&self, key: &str) -> Result<Value> {
        self.read_whole(key).map_err(|error| error.within(format_args!("tensor '{key}'")))
    }
}

fn describe(entry: &BundleEntryProto) -> Result<(DType, Shape)> {
    let shape = entry.shape.as_ref().map_or(Ok(Shape::scalar()), |shape| shape.to_shape())?;
    Ok((dtype_from_number(entry.dtype)?, shape))
}

fn read_tensor(
    file: &mut File,
    length: u64,
    entry: &BundleEntryProto,
    is_mapped: bool,
) -> Result<Value> {
    let (dtype, shape) = describe(entry)?;
    // Negative numbers become too large for any file.
    let (offset, size) = (entry.offset as u64, entry.size as u64);
    let end = offset.saturating_add(size);
    ensure!(
        end <= length,
        DataLoss,
        "the file is truncated: it has {length} bytes of at least {end}"
    );
    let size = usize::try_from(size).map_err(|_| err!(ResourceExhausted, "it is too large"))?;
    file.seek(SeekFrom::Start(offset))?;
    let (value, crc) = if dtype == DType::String {
        let mut content = try_filled(0, size)?;
        file.read_exact(&mut content)?;
        parse_strings(content.into(), shape).map_err(damaged)?
    } else {
        ensure!(!dtype.is_opaque(), Unimplemented, "a {dtype} tensor cannot be restored");
        let fits = shape.count().checked_mul(dtype.size()) == Some(size);
        ensure!(fits, DataLoss, "{size} bytes do not hold a {dtype}{shape}");
        let maps = is_mapped && size >= MIN_MAPPED_SIZE && offset % dtype.size() as u64 == 0;
        // SAFETY: the bytes are there and aligned, and the user keeps them as they are.
        let mapped = maps.then(|| unsafe { HostBuffer::mapped(file, offset, size) }).flatten();
        let (buffer, crc) = match mapped.transpose()? {
            Some(buffer) => {
                let crc = crc32c::crc32c(buffer.bytes());
                buffer.page_out();
                (buffer, crc)
            }
            None => read_numbers(file, size)?,
        };
        (Value::from_buffer(dtype, shape, Buffer::Host(buffer))?, crc)
    };
    ensure!(
        masked(crc) == entry.crc32c,
        DataLoss,
        "the file is corrupt: a checksum does not match"
    );
    Ok(value)
}

fn read_numbers(file: &mut File, size: usize) -> Result<(HostBuffer, u32)> {
    let (mut buffer, mut crc) = (HostBuffer::zeroed(size)?, 0);
    for piece in buffer.bytes_mut().unwrap_or_default().chunks_mut(PIECE_SIZE) {
        file.read_exact(piece)?;
        crc = crc32c::crc32c_append(crc, piece);
    }
    Ok((buffer, crc))
}

/// The lengths as varints, a checksum of the lengths, and then the strings.
fn parse_strings(mut content: Bytes, shape: Shape) -> Result<(Value, u32)> {
    let lengths = (0..shape.count()).map(|_| take_varint(&mut content));
    let lengths = lengths.collect::<Result<Vec<_>>>()?;
    let total =
        lengths.iter().try_fold(size_of::<u32>(), |total, &length| total.checked_add(length));
    ensure!(total == Some(content.len()), "the lengths of the strings do not add up");
    let crc = crc32c::crc32c_append(lengths_crc(lengths.iter().copied()), &content);
    let mut text = content.slice(size_of::<u32>()..);
    let strings = lengths.into_iter().map(|length| text.split_to(length)).collect();
    Ok((Value::from_strings(shape, strings)?, crc))
}
