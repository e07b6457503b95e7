//! Writing and merging bundles.

use std::collections::btree_map::{BTreeMap, Entry};
use std::fs;
use std::io::Write;
use std::path::Path;

use tenrec_core::{DType, Result, Value, ensure};
use tenrec_ops::SavedTensor;
use tenrec_proto::{BundleEntryProto, BundleHeaderProto, Message, VersionDef};

use super::table::{self, Table};
use super::{Bundle, index_path, lengths_crc, masked, put_varint, shard_path, slices};
use crate::file::{self, about};
use crate::staged::{StagedFile, sweep};

type Entries = BTreeMap<Vec<u8>, BundleEntryProto>;

/// Saves tensors that are on the host. Wherever it is stopped, the old bundle or the new one is whole.
pub fn write_bundle(prefix: impl AsRef<Path>, tensors: &[SavedTensor<'_>]) -> Result<()> {
    let (prefix, mut entries) = (prefix.as_ref(), Entries::new());
    let data = StagedFile::write(&shard_path(prefix, 0, 1), |out| {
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
    let mut old_shards = Bundle::open(prefix).map_or(0, |old| old.shards);
    if old_shards == 1 {
        publish_as_two_shards(prefix, &data, &entries)?;
        old_shards = 2;
    }
    data.publish()?;
    index.publish()?;
    // No index names these any more.
    let stale = |shards| (0..shards).map(move |shard| shard_path(prefix, shard, shards));
    for shards in [old_shards, 2] {
        stale(shards).take_while(|path| fs::remove_file(path).is_ok()).for_each(drop);
    }
    Ok(())
}

/// Two files cannot be replaced in one step, but a shard's name includes the number of shards. So
/// the new bundle first takes over as one of two shards, which frees the name of the old one's data.
fn publish_as_two_shards(prefix: &Path, data: &StagedFile, entries: &Entries) -> Result<()> {
    let empty = StagedFile::write(&shard_path(prefix, 1, 2), |_| Ok(()))?;
    let index = stage_index(prefix, 2, entries)?;
    data.duplicate(&shard_path(prefix, 0, 2))?;
    empty.publish()?;
    index.publish()
}

/// Removes the temporary files that a writer left if it was killed.
pub(crate) fn sweep_bundle(prefix: &Path) {
    let paths = [index_path(prefix), shard_path(prefix, 0, 1), shard_path(prefix, 1, 2)];
    paths.iter().for_each(|path| sweep(path));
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

fn stage_index(prefix: &Path, num_shards: i32, entries: &Entries) -> Result<StagedFile> {
    let version = Some(VersionDef { producer: 1, min_consumer: 0 });
    let header = BundleHeaderProto { num_shards, endianness: 0, version };
    let mut table: Table =
        entries.iter().map(|(key, entry)| (key.clone(), entry.encode_to_vec().into())).collect();
    table.insert(Vec::new(), header.encode_to_vec().into());
    StagedFile::write(&index_path(prefix), |out| Ok(out.write_all(&table::encode(&table))?))
}

/// Moves the bundles at `sources` into one at `prefix`, and removes the folders that this empties.
pub fn merge_bundles(sources: &[impl AsRef<Path>], prefix: impl AsRef<Path>) -> Result<()> {
    let prefix = prefix.as_ref();
    let (mut entries, mut shards) = (Entries::new(), Vec::new());
    for source in sources {
        let (bundle, first_shard) = (Bundle::open(source)?, shards.len() as i32);
        for shard in 0..bundle.shards {
            let path = shard_path(&bundle.prefix, shard, bundle.shards);
            file::open(&path)?;
            shards.push(path);
        }
        for key in bundle.entries.keys() {
            let mut entry = bundle.entry(key)?;
            entry.shard_id = entry.shard_id.saturating_add(first_shard);
            add_entry(&mut entries, key, entry)?;
        }
    }
    let count = shards.len() as i32;
    let index = stage_index(prefix, count, &entries)?;
    let moves: Vec<_> =
        (0..).zip(shards).map(|(i, old)| (old, shard_path(prefix, i, count))).collect();
    let mut moved = 0;
    let mut move_all = || {
        moves.iter().try_for_each(|(old, new)| {
            fs::rename(old, new).map(|()| moved += 1).map_err(about(old))
        })
    };
    if let Err(error) = move_all().and_then(|()| index.publish()) {
        for (old, new) in &moves[..moved] {
            let _ = fs::rename(new, old);
        }
        return Err(error);
    }
    // What is left behind here is only litter.
    for source in sources.iter().map(AsRef::as_ref).filter(|source| *source != prefix) {
        let _ = fs::remove_file(index_path(source));
        let _ = source.parent().map(fs::remove_dir);
    }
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
