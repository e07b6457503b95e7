//! Checkpoints in TensorFlow's bundle format.
//!
//! `PREFIX.index` is a sorted table. Its empty key holds a header, and every other key the type,
//! shape, checksum and place of a tensor in one of the files `PREFIX.data-0000i-of-0000N`.
//!
//! Writers take turns, and never touch a shard that the current index names. Readers need no lock:
//! the shards that they opened while one index stayed in place belong to that index.

mod read;
mod slices;
mod table;
#[cfg(test)]
mod tests;
mod write;

pub use read::Bundle;
use tenrec_core::{Bytes, Result, err};
use tenrec_fs::Location;
use tenrec_proto::masked_crc as masked;
pub(crate) use write::merge_bundles;
pub use write::write_bundle;

fn index_file(prefix: &Location) -> Location {
    prefix.with_suffix(".index")
}

fn shard_file(prefix: &Location, shard: i32, shards: i32) -> Location {
    prefix.with_suffix(&format!(".data-{shard:05}-of-{shards:05}"))
}

fn shard_files(prefix: &Location, count: i32) -> impl Iterator<Item = Location> {
    (0..count).map(move |shard| shard_file(prefix, shard, count))
}

/// The checksum of a string tensor's lengths, which are summed as numbers of fixed width.
fn lengths_crc(lengths: impl Iterator<Item = usize>) -> u32 {
    lengths.fold(0, |crc, length| {
        let width = if u32::try_from(length).is_ok() { 4 } else { 8 };
        crc32c::crc32c_append(crc, &(length as u64).to_le_bytes()[..width])
    })
}

fn take_varint(bytes: &mut Bytes) -> Result<usize> {
    tenrec_proto::decode_length_delimiter(bytes).map_err(|_| err!("a number is malformed"))
}

fn put_varint(bytes: &mut Vec<u8>, mut number: usize) {
    while number >= 0x80 {
        bytes.push(number as u8 | 0x80);
        number >>= 7;
    }
    bytes.push(number as u8);
}
