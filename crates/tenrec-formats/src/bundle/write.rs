//! Writing and merging bundles.

use std::collections::btree_map::{BTreeMap, Entry};
use std::fs;
use std::io::Write;

use tenrec_core::{DType, Result, Value, ensure};
use tenrec_fs::{Location, Locks, StagedFile, about};
use tenrec_ops::SavedTensor;
use tenrec_proto::{BundleEntryProto, BundleHeaderProto, Message, VersionDef};

use super::table::{self, Table};
use super::{Bundle, index_file, lengths_crc, masked, put_varint, shard_file, shard_files, slices};
use crate::file;

type Entries = BTreeMap<Vec<u8>, BundleEntryProto>;

/// Saves tensors that are on the host. Wherever it is stopped, the old bundle or the new one is whole.
pub fn write_bundle(prefix: impl Into<Location>, tensors: &[SavedTensor<'_>]) -> Result<()> {
    let (prefix, mut entries) = (&prefix.into(), Entries::new());
    let _turn = Locks::of(prefix);
    sweep(prefix);
    let data = StagedFile::write(shard_file(prefix, 0, 1), |out| {
        let mut offset = 0;
        for SavedTensor { key, value, block } in tensors {
            ensure!(!key.is_empty(), "a tensor has no name");
            let entry = write_tensor(out, value, offset);
            let entry = entry.map_err(|error| error.within(format_args!("tensor '{key}'")))?;
            offset += entry.size;
            let mut place = key.as_bytes().to_vec();
            if let Some((shape, ranges)) = block {
                let slice = slices::describe(ranges);
                let own_place = slices::key(key, &slice);
                let (dtype, shape, slices) = (entry.dtype, Some(shape.into()), vec![slice]);
                let whole =
                    BundleEntryProto { dtype, shape, slices, ..BundleEntryProto::default() };
                add_entry(&mut entries, &std::mem::replace(&mut place, own_place), whole)?;
            }
            ensure!(entries.insert(place, entry).is_none(), "two tensors are called '{key}'");
        }
        Ok(())
    })?;
    let index = stage_index(prefix, 1, &entries)?;
    let old_shards = shards_at(prefix);
    if old_shards == 1 {
        take_over(prefix, &[data.temporary().clone()], 2, &entries)?;
    }
    data.publish()?;
    index.publish()?;
    remove_stale_shards(prefix, old_shards, 1);
    Ok(())
}

/// How many shards the bundle at `prefix` has, which is 0 without one.
fn shards_at(prefix: &Location) -> i32 {
    Bundle::unmapped(prefix.clone()).map_or(0, |bundle| bundle.shards)
}

/// Replaces the bundle at `prefix` in one step by one of `count` shards: those in `contents`, and
/// then empty ones. The old bundle must have another number of shards.
///
/// Several files cannot be replaced in one step, but a shard's name includes the number of shards.
/// So a new bundle that has as many as the old one first takes over with one more, which frees the
/// names that it needs.
fn take_over(
    prefix: &Location,
    contents: &[Location],
    count: i32,
    entries: &Entries,
) -> Result<()> {
    let index = stage_index(prefix, count, entries)?;
    let place = |(shard, file): (usize, Location)| match contents.get(shard) {
        Some(content) => content.duplicate(&file).map_err(about(file.path())),
        None => StagedFile::write(file, |_| Ok(()))?.publish(),
    };
    let published = shard_files(prefix, count).enumerate().try_for_each(place).and_then(|()| {
        prefix.sync_folder();
        index.publish()
    });
    published.inspect_err(|_| remove_shards(prefix, count))
}

fn remove_shards(prefix: &Location, count: i32) {
    // A damaged index may claim any number.
    shard_files(prefix, count).take_while(|file| file.remove().is_ok()).for_each(drop);
}

/// Removes what no index names any more, now that a bundle of `count` shards has replaced the old.
fn remove_stale_shards(prefix: &Location, old_count: i32, count: i32) {
    for stale in [old_count, count + 1].into_iter().filter(|&stale| stale != count) {
        remove_shards(prefix, stale);
    }
}

/// Removes the temporary files that a writer left if it was killed.
fn sweep(prefix: &Location) {
    let files = [index_file(prefix), shard_file(prefix, 0, 1), shard_file(prefix, 1, 2)];
    files.iter().for_each(StagedFile::sweep);
}

fn write_tensor(out: &mut dyn Write, value: &Value, offset: i64) -> Result<BundleEntryProto> {
    let dtype = value.dtype();
    let (mut size, mut crc) = (0, 0);
    let lengths_checksum;
    let parts: Vec<&[u8]> = if dtype == DType::String {
        let (strings, mut varints) = (value.strings()?, Vec::new());
        strings.iter().for_each(|string| put_varint(&mut varints, string.len()));
        out.write_all(&varints)?;
        (size, crc) = (varints.len(), lengths_crc(strings.iter().map(|string| string.len())));
        lengths_checksum = masked(crc).to_le_bytes();
        [&lengths_checksum[..]].into_iter().chain(strings.iter().map(|s| &s[..])).collect()
    } else {
        ensure!(!dtype.is_opaque(), Unimplemented, "a {dtype} tensor cannot be saved");
        vec![value.bytes()?]
    };
    for part in parts {
        out.write_all(part)?;
        (size, crc) = (size + part.len(), crc32c::crc32c_append(crc, part));
    }
    Ok(BundleEntryProto {
        dtype: dtype as i32,
        shape: Some(value.shape().into()),
        offset,
        size: size as i64,
        crc32c: masked(crc),
        ..BundleEntryProto::default()
    })
}

fn stage_index(prefix: &Location, num_shards: i32, entries: &Entries) -> Result<StagedFile> {
    let version = Some(VersionDef { producer: 1, min_consumer: 0 });
    let header = BundleHeaderProto { num_shards, endianness: 0, version };
    let mut table: Table =
        entries.iter().map(|(key, entry)| (key.clone(), entry.encode_to_vec().into())).collect();
    table.insert(Vec::new(), header.encode_to_vec().into());
    StagedFile::write(index_file(prefix), |out| Ok(out.write_all(&table::encode(&table))?))
}

/// Moves the bundles at `sources` into one at `prefix`, and removes the folders that this empties.
/// Wherever it is stopped, the new bundle is whole, or else the old one and the sources are.
/// `locks` are those that the caller has for the purpose, if any.
pub(crate) fn merge_bundles(
    sources: &[Location],
    prefix: &Location,
    mut locks: Locks,
) -> Result<()> {
    // A lock would make the folder of a source that is missing.
    sources.iter().try_for_each(|source| file::open(index_file(source)).map(drop))?;
    locks.hold(sources.iter().chain([prefix]));
    sweep(prefix);
    let (mut entries, mut shards, mut counts) = (Entries::new(), Vec::new(), Vec::new());
    for source in sources {
        let (bundle, first_shard) = (Bundle::unmapped(source.clone())?, shards.len() as i32);
        for shard in shard_files(source, bundle.shards) {
            file::open(shard.clone())?;
            shards.push(shard);
        }
        for key in bundle.entries.keys() {
            let mut entry = bundle.entry(key)?;
            entry.shard_id = entry.shard_id.saturating_add(first_shard);
            add_entry(&mut entries, key, entry)?;
        }
        counts.push(bundle.shards);
    }
    let (count, old_count) = (shards.len() as i32, shards_at(prefix));
    if old_count == count {
        take_over(prefix, &shards, count + 1, &entries)?;
        // The old bundle may have been the source.
        shards = shard_files(prefix, count + 1).collect();
    }
    take_over(prefix, &shards, count, &entries)?;
    remove_stale_shards(prefix, old_count, count);
    // The merge is complete, whatever fails from here on.
    let place_of = |prefix: &Location| fs::canonicalize(index_file(prefix).path()).ok();
    let merged = place_of(prefix);
    for (source, count) in sources.iter().zip(counts).filter(|(it, _)| place_of(it) != merged) {
        let _ = index_file(source).remove();
        remove_shards(source, count);
    }
    // The files of the sources' locks are in those folders.
    locks.hold([prefix]);
    sources.iter().for_each(|source| _ = source.remove_folder());
    Ok(())
}

fn add_entry(entries: &mut Entries, key: &[u8], entry: BundleEntryProto) -> Result<()> {
    match entries.entry(key.into()) {
        Entry::Vacant(place) => drop(place.insert(entry)),
        Entry::Occupied(known) => {
            let known = known.into_mut();
            let are_parts = !known.slices.is_empty() && !entry.slices.is_empty();
            ensure!(
                are_parts && (known.dtype, &known.shape) == (entry.dtype, &entry.shape),
                "two tensors are called '{}'",
                String::from_utf8_lossy(key)
            );
            known.slices.extend(entry.slices);
        }
    }
    Ok(())
}
