//! How versions 2 and 3 of Zarr describe an array.

use std::path::Path;

use serde::Deserialize;
use serde_json::Value as Json;
use tenrec::Result;
use tenrec_core::{bail, ensure, err};

use super::array::{Array, Keys, Shards};
use super::codec::Codec;
use super::items;
use crate::image::sample::{Kind, Sample};

const MAX_RANK: usize = 32;
/// A chunk is decoded whole, and so is a shard's index.
const MAX_CHUNK_BYTES: u64 = 1 << 31;

fn sizes(json: &Json, what: &str) -> Result<Vec<usize>> {
    let sizes = Vec::<usize>::deserialize(json).ok().filter(|it| it.len() <= MAX_RANK);
    sizes.ok_or_else(|| err!(DataLoss, "the array has {what} {json}"))
}

fn sample(kind: Option<Kind>, bits: Option<usize>, name: &Json) -> Result<Sample> {
    let sample = kind.zip(bits).map(|(kind, bits)| Sample { kind, bits });
    let sample = sample.filter(|it| it.is_supported() && matches!(it.bits, 8 | 16 | 32 | 64));
    sample.ok_or_else(|| err!(Unimplemented, "arrays of {name} are not supported"))
}

fn kind(initial: Option<char>) -> Option<Kind> {
    match initial? {
        'u' | 'b' => Some(Kind::Unsigned),
        'i' => Some(Kind::Signed),
        'f' => Some(Kind::Float),
        _ => None,
    }
}

fn fill(json: &Json) -> Result<f32> {
    let value = match json {
        Json::Null => Some(0.0),
        Json::Bool(value) => Some(f64::from(*value)),
        Json::String(text) => text.parse().ok(),
        _ => json.as_f64(),
    };
    Ok(value.ok_or_else(|| err!(Unimplemented, "the fill value {json} is not supported"))? as f32)
}

pub(super) fn version_2(folder: &Path, json: &Json) -> Result<Array> {
    // Such as `<u2`.
    let dtype = json["dtype"].as_str().unwrap_or_default();
    let bytes = dtype.get(2..).and_then(|bytes| bytes.parse::<u8>().ok());
    let shape = sizes(&json["shape"], "the shape")?;
    let mut order = Vec::from_iter(0..shape.len());
    if json["order"] == "F" {
        order.reverse();
    }
    let codecs =
        items(&json["filters"]).chain(Some(&json["compressor"]).filter(|it| !it.is_null()));
    let array = Array {
        folder: folder.into(),
        keys: Keys { is_prefixed: false, is_nested: json["dimension_separator"] == "/" },
        chunk: sizes(&json["chunks"], "the chunks")?,
        shape,
        shards: None,
        order,
        sample: sample(
            kind(dtype.chars().nth(1)),
            bytes.map(|it| 8 * usize::from(it)),
            &json["dtype"],
        )?,
        is_big_endian: dtype.starts_with('>'),
        codecs: codecs.map(|it| Codec::named(&it["id"])).collect::<Result<_>>()?,
        fill: fill(&json["fill_value"])?,
        plane: [0; 2],
    };
    // OME-Zarr 0.2 nested its chunks before Zarr had a way to say so.
    let has_folders =
        || folder.read_dir().into_iter().flatten().flatten().any(|it| it.path().is_dir());
    let is_nested = array.keys.is_nested || json["dimension_separator"].is_null() && has_folders();
    checked(Array { keys: Keys { is_nested, ..array.keys }, ..array })
}

pub(super) fn version_3(folder: &Path, json: &Json) -> Result<Array> {
    let (grid, encoding) = (&json["chunk_grid"], &json["chunk_key_encoding"]);
    ensure!(grid["name"] == "regular", Unimplemented, "a {} grid is not supported", grid["name"]);
    let is_plain = items(&json["storage_transformers"]).next().is_none();
    ensure!(is_plain, Unimplemented, "storage transformers are not supported");
    let is_prefixed = name(encoding) == "default";
    ensure!(
        is_prefixed || name(encoding) == "v2",
        Unimplemented,
        "the keys {encoding} are not supported"
    );
    let separator = encoding["configuration"]["separator"].as_str();
    // Such as `uint16`.
    let dtype = json["data_type"].as_str().unwrap_or_default();
    let bits = dtype.trim_start_matches(char::is_alphabetic).parse().ok();
    let (kind, bits) = match dtype.trim_end_matches(char::is_numeric) {
        "bool" => (Some(Kind::Unsigned), Some(8)),
        "uint" | "int" | "float" => (kind(dtype.chars().next()), bits),
        _ => (None, None),
    };
    let shape = sizes(&json["shape"], "the shape")?;
    let mut array = Array {
        folder: folder.into(),
        keys: Keys { is_prefixed, is_nested: separator.map_or(is_prefixed, |it| it == "/") },
        chunk: sizes(&grid["configuration"]["chunk_shape"], "the chunks")?,
        order: Vec::from_iter(0..shape.len()),
        shape,
        shards: None,
        sample: sample(kind, bits, &json["data_type"])?,
        is_big_endian: false,
        codecs: Vec::new(),
        fill: fill(&json["fill_value"])?,
        plane: [0; 2],
    };
    let mut codecs = &json["codecs"];
    if let Some([only]) = codecs.as_array().map(Vec::as_slice)
        && only["name"] == "sharding_indexed"
    {
        let settings = &only["configuration"];
        let shard =
            std::mem::replace(&mut array.chunk, sizes(&settings["chunk_shape"], "the chunks")?);
        (array.shards, codecs) =
            (Some(shards(&shard, &array.chunk, settings)?), &settings["codecs"]);
    }
    for codec in items(codecs) {
        let settings = &codec["configuration"];
        if name(codec) == "bytes" {
            array.is_big_endian = settings["endian"] == "big";
        } else if name(codec) == "transpose" {
            let order = sizes(&settings["order"], "the order")?;
            array.order =
                order.iter().map(|&at| *array.order.get(at).unwrap_or(&MAX_RANK)).collect();
        } else {
            array.codecs.push(Codec::named(name(codec))?);
        }
    }
    checked(array)
}

/// A codec or an encoding without settings may be just its name.
fn name(json: &Json) -> &Json {
    json.get("name").unwrap_or(json)
}

fn shards(shard: &[usize], chunk: &[usize], settings: &Json) -> Result<Shards> {
    let divides = |(&shard, &chunk): (&usize, &usize)| shard > 0 && shard.is_multiple_of(chunk);
    let fits = shard.len() == chunk.len() && shard.iter().zip(chunk).all(divides);
    ensure!(fits, DataLoss, "chunks of {chunk:?} do not divide shards of {shard:?}");
    let counts = Vec::from_iter(shard.iter().zip(chunk).map(|(shard, chunk)| shard / chunk));
    ensure!(bytes(&counts, 16) <= MAX_CHUNK_BYTES, Unimplemented, "a shard has too many chunks");
    let mut has_checksum = false;
    for codec in items(&settings["index_codecs"]) {
        match name(codec).as_str() {
            Some("bytes") if codec["configuration"]["endian"] != "big" => {}
            Some("crc32c") => has_checksum = true,
            _ => bail!(Unimplemented, "a shard index with {codec} is not supported"),
        }
    }
    Ok(Shards { counts, has_checksum, is_index_first: settings["index_location"] == "start" })
}

fn bytes(shape: &[usize], width: usize) -> u64 {
    shape.iter().fold(width as u64, |bytes, &size| bytes.saturating_mul(size as u64))
}

fn checked(array: Array) -> Result<Array> {
    let Array { shape, chunk, order, sample, .. } = &array;
    let fits = chunk.len() == shape.len() && !chunk.contains(&0);
    ensure!(fits, DataLoss, "chunks of {chunk:?} do not fit the shape {shape:?}");
    let is_order = order.len() == shape.len() && (0..shape.len()).all(|axis| order.contains(&axis));
    ensure!(is_order, DataLoss, "its transposition is no order of its axes");
    let is_small = bytes(chunk, sample.bits / 8) <= MAX_CHUNK_BYTES;
    ensure!(
        is_small,
        Unimplemented,
        "chunks of {chunk:?} are larger than 2 GiB: write smaller ones"
    );
    Ok(array)
}
