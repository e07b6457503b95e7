//! Checkpoints, the files that the command line takes as inputs, and settings.

#[allow(dead_code, unused_imports, reason = "only its reading is fuzzed")]
#[path = "../../tenrec-cli/src/npy.rs"]
mod npy;

use std::fs;
use std::path::Path;

use tenrec_core::{DType, Result, Value, bail, err};
use tenrec_formats::json::Json;
use tenrec_formats::{Snapshot, write_bundle, write_npy};
use tenrec_gpu::Saved;
use tenrec_ops::SavedTensor;
use tenrec_runtime::eager::DeviceSpec;

use crate::{Input, in_repository, sound};

const BUNDLE: [&str; 2] = ["run.index", "run.data-00000-of-00001"];

pub(crate) fn seeds() -> Result<Vec<Input>> {
    let sample = |name| fs::read(in_repository("crates/tenrec/tests/training").join(name));
    let mut seeds = vec![
        Input::new("run.safetensors", [sample("samples/run.safetensors")?]),
        Input::new("run.safetensors", [sample("recorded/weights.safetensors")?]),
        Input::new("json", [b"[[1, 2.5e3], [-3, 4]]".to_vec()]),
        Input::new("text", [b"\xff\xfe\xe9\0\x3e\xd8\x94\xdd".to_vec()]),
        Input::new("device", [b"/job:worker/replica:0/task:1/device:GPU:0".to_vec()]),
        Input::new("size", [b"1.5 GiB".to_vec()]),
        Input::new("settings", [br#"{"version":1,"device":"gl","avoided":{"a":["b"]}}"#.to_vec()]),
    ];
    let numbers = Value::from_slice([2, 2], &[1f32, 2.0, 3.0, 4.0])?;
    let words = Value::from_strings([2], vec!["ab".into(), "".into()])?;
    for value in [&numbers, &words] {
        let mut file = Vec::new();
        write_npy(value, &mut file)?;
        seeds.push(Input::new("npy", [file]));
    }
    let half = |rows| SavedTensor {
        key: "split",
        value: &numbers,
        block: Some(([4, 2].into(), vec![Some(rows), None])),
    };
    let folder = tempfile::tempdir()?;
    let tensors =
        [half(0..2), half(2..4), SavedTensor { key: "words", value: &words, block: None }];
    write_bundle(folder.path().join("run"), &tensors)?;
    let [index, data] = BUNDLE.map(|name| fs::read(folder.path().join(name)));
    let (index, data) = (index?, data?);
    let is_sealed = |&end: &usize| index.starts_with(&sealed(&index[..end]));
    let block = &index[..(1..index.len()).find(is_sealed).ok_or_else(|| err!("no block"))?];
    // Twice, since that is where damage gets furthest.
    seeds.extend([0; 2].map(|_| Input::new("block", [block.to_vec(), data.clone()])));
    seeds.push(Input::new(BUNDLE[0], [index, data]));
    Ok(seeds)
}

pub(crate) fn check(input: &Input, folder: &Path) -> Result<()> {
    let file = input.file(0);
    match &*input.name {
        "run.safetensors" => restore(&input.write(folder, &["run.safetensors"])?),
        "run.index" => input.write(folder, &BUNDLE).and_then(|_| restore(&folder.join("run"))),
        // The entries of an index, which gets the checksums that would otherwise turn damage away.
        "block" => check(&Input::new(BUNDLE[0], [table(file), input.file(1).into()]), folder),
        "npy" => npy::read(file).map(drop),
        "npz" => npy::read_archive(file).map(drop),
        "json" => {
            let parsed = Json::parse(str::from_utf8(file).map_err(|error| err!("{error}"))?)?;
            DType::ALL.iter().for_each(|&dtype| _ = sound(parsed.tensor(dtype)));
            Ok(())
        }
        "text" => tenrec_formats::decode_text(file).map(drop),
        "device" => DeviceSpec::parse(&String::from_utf8_lossy(file)).map(drop),
        "size" => tenrec_core::parse_bytes(&String::from_utf8_lossy(file)).map(drop),
        "settings" => Saved::parse(file).map(drop),
        name => bail!("no file is called '{name}'"),
    }
}

fn restore(path: &Path) -> Result<()> {
    let snapshot = Snapshot::open(path)?;
    let read = |key| sound(snapshot.tensor(key)).map(drop);
    snapshot.keys().into_iter().map(read).fold(Ok(()), Result::and)
}

/// A block of a table, with the tag that says that it is not compressed, and its checksum.
fn sealed(content: &[u8]) -> Vec<u8> {
    let tagged = [content, &[0]].concat();
    [&tagged[..], &tenrec_proto::masked_crc(crc32c::crc32c(&tagged)).to_le_bytes()].concat()
}

/// A table with this one block of entries.
fn table(block: &[u8]) -> Vec<u8> {
    const MAGIC: u64 = 0xdb47_7524_8b80_fb57;
    let varint = |n: usize| [n as u8 | 0x80, (n >> 7) as u8 | 0x80, (n >> 14) as u8 & 0x7f];
    let handle = |offset, content: &[u8]| [varint(offset), varint(content.len())].concat();
    let (data, index) = (sealed(block), [&[0, 0, 6][..], &handle(0, block), &[0; 4]].concat());
    let mut footer = handle(data.len(), &index).repeat(2);
    footer.resize(40, 0);
    [data, sealed(&index), footer, MAGIC.to_le_bytes().into()].concat()
}
