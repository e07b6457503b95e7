//! The safetensors format: the length of a JSON header, that header, and the tensors' bytes.
//!
//! It has no checksums, so Tenrec keeps one for each tensor among the metadata.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::ops::Range;
use std::path::{Path, PathBuf};

use serde_json::{Map, Value as Json, json};
use tenrec_core::{DType, Result, Shape, Value, ensure, err, try_filled};
use tenrec_fs::{Location, Locks, StagedFile};

use crate::file::{self, about, damaged};

const METADATA: &str = "__metadata__";
/// The format's own limit.
const MAX_HEADER_LENGTH: u64 = 100_000_000;
const LENGTH_SIZE: u64 = size_of::<u64>() as u64;

const DTYPES: [(DType, &str); 14] = [
    (DType::Bool, "BOOL"),
    (DType::U8, "U8"),
    (DType::I8, "I8"),
    (DType::U16, "U16"),
    (DType::I16, "I16"),
    (DType::U32, "U32"),
    (DType::I32, "I32"),
    (DType::U64, "U64"),
    (DType::I64, "I64"),
    (DType::F16, "F16"),
    (DType::BF16, "BF16"),
    (DType::F32, "F32"),
    (DType::F64, "F64"),
    (DType::C64, "C64"),
];

fn checksum_key(name: &str) -> String {
    format!("crc32c/{name}")
}

fn checksum(value: &Value) -> Result<String> {
    Ok(format!("{:08x}", crc32c::crc32c(value.bytes()?)))
}

/// Saves tensors that are on the host, replacing the file in one step.
pub(crate) fn write(
    path: &Path,
    tensors: &BTreeMap<String, Value>,
    note: (&str, &str),
) -> Result<()> {
    // With the widest first, every tensor is aligned.
    let mut tensors = Vec::from_iter(tensors);
    tensors.sort_by_key(|(_, value)| std::cmp::Reverse(value.dtype().size()));
    let (mut header, mut metadata, mut end) = (Map::new(), Map::new(), 0);
    for &(name, value) in &tensors {
        ensure!(name != METADATA, "a tensor cannot be called '{METADATA}'");
        let known = DTYPES.iter().find(|(dtype, _)| *dtype == value.dtype());
        let (_, dtype) =
            known.ok_or_else(|| err!("safetensors cannot hold '{name}', which is {value}"))?;
        let offsets = [end, end + value.bytes()?.len()];
        end = offsets[1];
        header.insert(
            name.clone(),
            json!({"dtype": dtype, "shape": value.shape()[..], "data_offsets": offsets}),
        );
        metadata.insert(checksum_key(name), checksum(value)?.into());
    }
    metadata.insert(note.0.into(), note.1.into());
    header.insert(METADATA.into(), metadata.into());
    let mut header = Json::from(header).to_string().into_bytes();
    header.resize(header.len().next_multiple_of(8), b' ');
    let location = Location::from(path);
    let _turn = Locks::of(&location);
    StagedFile::sweep(&location);
    let staged = StagedFile::write(location, |out| {
        out.write_all(&(header.len() as u64).to_le_bytes())?;
        out.write_all(&header)?;
        tensors.iter().try_for_each(|(_, value)| Ok(out.write_all(value.bytes()?)?))
    });
    staged?.publish()
}

struct Entry {
    dtype: String,
    shape: Shape,
    /// Counted from the end of the header.
    bytes: Range<u64>,
}

impl Entry {
    fn parse(json: &Json) -> Option<Entry> {
        let numbers =
            |key| json[key].as_array()?.iter().map(Json::as_i64).collect::<Option<Vec<_>>>();
        let [start, end] = numbers("data_offsets")?[..] else { return None };
        let (dtype, shape) =
            (json["dtype"].as_str()?.into(), Shape::from_i64s(&numbers("shape")?).ok()?);
        (0..=end).contains(&start).then_some(Entry {
            dtype,
            shape,
            bytes: start as u64..end as u64,
        })
    }
}

/// An open file, whose tensors are read one at a time.
pub(crate) struct Safetensors {
    path: PathBuf,
    file: File,
    data_start: u64,
    entries: BTreeMap<String, Entry>,
    metadata: Json,
}

impl Safetensors {
    pub fn open(path: &Path) -> Result<Safetensors> {
        let (file, length) = file::open(path)?;
        Safetensors::parse(path, file, length).map_err(damaged).map_err(about(path))
    }

    fn parse(path: &Path, mut file: File, length: u64) -> Result<Safetensors> {
        let mut header_length = [0; LENGTH_SIZE as usize];
        file.read_exact(&mut header_length)?;
        let header_length = u64::from_le_bytes(header_length);
        let fits = header_length <= MAX_HEADER_LENGTH.min(length.saturating_sub(LENGTH_SIZE));
        ensure!(fits, "its header claims {header_length} bytes");
        let mut header = try_filled(0, header_length as usize)?;
        file.read_exact(&mut header)?;
        let mut header: Map<String, Json> =
            serde_json::from_slice(&header).map_err(|error| err!("{error}"))?;
        let metadata = header.remove(METADATA).unwrap_or_default();
        let mut entries = BTreeMap::new();
        for (name, json) in header {
            let entry =
                Entry::parse(&json).ok_or_else(|| err!("the entry of '{name}' is malformed"))?;
            entries.insert(name, entry);
        }
        let mut ranges =
            Vec::from_iter(entries.values().map(|entry| (entry.bytes.start, entry.bytes.end)));
        ranges.sort_unstable();
        let end = ranges.iter().try_fold(0, |at, &(start, end)| (start == at).then_some(end));
        let data_start = LENGTH_SIZE + header_length;
        ensure!(end == Some(length - data_start), "its tensors do not fill its {length} bytes");
        Ok(Safetensors { path: path.into(), file, data_start, entries, metadata })
    }

    pub fn keys(&self) -> impl Iterator<Item = &str> {
        self.entries.keys().map(String::as_str)
    }

    pub fn note(&self, key: &str) -> Option<&str> {
        self.metadata[key].as_str()
    }

    pub fn tensor(&self, name: &str) -> Result<Value> {
        self.read(name)
            .map_err(|error| error.within(format_args!("tensor '{name}': {}", self.path.display())))
    }

    fn read(&self, name: &str) -> Result<Value> {
        let Entry { dtype, shape, bytes } =
            self.entries.get(name).ok_or_else(|| err!(NotFound, "it is not in the checkpoint"))?;
        let known = DTYPES.iter().find(|(_, known)| known == dtype);
        let &(dtype, _) = known.ok_or_else(|| err!(Unimplemented, "its type is {dtype}"))?;
        let (size, wanted) = (
            bytes.end - bytes.start,
            shape.checked_count().ok().and_then(|count| count.checked_mul(dtype.size())),
        );
        ensure!(
            wanted.is_some_and(|wanted| wanted as u64 == size),
            DataLoss,
            "{size} bytes do not hold a {dtype}{shape}"
        );
        let (mut value, mut file) = (Value::zeros(dtype, shape)?, &self.file);
        file.seek(SeekFrom::Start(self.data_start + bytes.start))?;
        file.read_exact(value.bytes_mut()?)?;
        if let Some(saved) = self.note(&checksum_key(name)) {
            ensure!(
                saved == checksum(&value)?,
                DataLoss,
                "the file is corrupt: a checksum does not match"
            );
        }
        let is_valid = dtype != DType::Bool || value.bytes()?.iter().all(|&byte| byte <= 1);
        ensure!(is_valid, DataLoss, "the file is corrupt: a bool is neither 0 nor 1");
        Ok(value)
    }
}
