use std::fs;
use std::path::{Path, PathBuf};

use tenrec_core::{Code, DType, Value};
use tenrec_ops::{Checkpoint, SavedTensor};

use super::*;

fn merge(sources: &[impl AsRef<Path>], prefix: &Path) -> Result<()> {
    let sources = Vec::from_iter(sources.iter().map(Location::from));
    merge_bundles(&sources, &prefix.into(), Default::default())
}

fn samples() -> [(&'static str, Value); 3] {
    [
        ("weights", Value::from_slice([2, 2], &[1f32, 2.0, 3.0, 4.0]).unwrap()),
        ("names", Value::from_strings([3], vec!["a".into(), "".into(), "xyz".into()]).unwrap()),
        ("empty", Value::zeros(DType::I64, [0, 2]).unwrap()),
    ]
}

fn save(prefix: &Path, tensors: &[(&str, Value)]) {
    let tensors: Vec<_> =
        tensors.iter().map(|(key, value)| SavedTensor { key, value, block: None }).collect();
    write_bundle(prefix, &tensors).unwrap();
}

fn restore(prefix: &Path) -> Result<()> {
    let bundle = Bundle::open(prefix)?;
    for (key, value) in samples() {
        assert_eq!(bundle.tensor(key)?, value);
    }
    Ok(())
}

#[test]
fn saved_tensors_are_restored() {
    let folder = tempfile::tempdir().unwrap();
    let prefix = folder.path().join("new/ckpt");
    save(&prefix, &samples());
    restore(&prefix).unwrap();
    let bundle = Bundle::open(&prefix).unwrap();
    assert_eq!(bundle.keys().collect::<Vec<_>>(), ["empty", "names", "weights"]);
    assert_eq!(bundle.tensor("other").unwrap_err().code(), Code::NotFound);
}

#[test]
#[cfg(target_os = "linux")]
fn mapped_tensors_are_verified_and_outlive_a_save_to_their_prefix() {
    let folder = tempfile::tempdir().unwrap();
    let prefix = folder.path().join("ckpt");
    let large = |first| Value::vector(&Vec::from_iter(first..first + 50_000)).unwrap();
    // The single byte leaves the last tensor misaligned.
    save(&prefix, &[("a", large(0)), ("b", Value::scalar(1u8).unwrap()), ("c", large(1))]);
    let read = |key| {
        let mut bundle = Bundle::open(&prefix).unwrap();
        bundle.is_mapped = true;
        bundle.tensor(key)
    };
    let mappings = || {
        let maps = fs::read_to_string("/proc/self/maps").unwrap();
        maps.matches(folder.path().to_str().unwrap()).count()
    };
    let (mut a, c) = (read("a").unwrap(), read("c").unwrap());
    assert_eq!(mappings(), 1);
    let clients = a.clone().exposed().unwrap();
    assert_ne!(clients.bytes().unwrap().as_ptr(), a.bytes().unwrap().as_ptr());

    save(&prefix, &[("a", large(2))]);
    a.page_out();
    assert!((&a, &c) == (&large(0), &large(1)));
    a.as_mut_slice::<i32>().unwrap()[0] = 7;
    assert_eq!(mappings(), 0);

    let shard = folder.path().join("ckpt.data-00000-of-00001");
    fs::write(&shard, large(3).bytes().unwrap()).unwrap();
    assert_eq!(read("a").unwrap_err().code(), Code::DataLoss);
}

#[test]
fn merging_moves_the_shards() {
    let folder = tempfile::tempdir().unwrap();
    let parts = ["temp/a", "temp/b"].map(|name| folder.path().join(name));
    save(&parts[0], &samples()[..1]);
    save(&parts[1], &samples()[1..]);
    let prefix = folder.path().join("ckpt");
    assert!(merge(&[&parts[0], &parts[0]], &prefix).is_err());
    merge(&parts, &prefix).unwrap();
    restore(&prefix).unwrap();
    assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 3);
}

/// Saves `tensors` as two bundles in a folder of their own.
fn save_parts(folder: &Path, tensors: &[(&str, Value)]) -> [PathBuf; 2] {
    let parts = ["temp/a", "temp/b"].map(|name| folder.join(name));
    save(&parts[0], &tensors[..1]);
    save(&parts[1], &tensors[1..]);
    parts
}

#[test]
fn a_merge_that_is_stopped_leaves_the_old_bundle_and_the_sources() {
    let folder = tempfile::tempdir().unwrap();
    let prefix = folder.path().join("ckpt");
    merge(&save_parts(folder.path(), &samples()), &prefix).unwrap();
    let newer = [("first", Value::string("1")), ("second", Value::string("2"))];
    let parts = save_parts(folder.path(), &newer);
    for shard in 0..3 {
        let obstacle = shard_file(&Location::from(&prefix), shard, 3).path().to_owned();
        fs::create_dir(&obstacle).unwrap();
        assert!(merge(&parts, &prefix).is_err());
        fs::remove_dir(obstacle).unwrap();
        restore(&prefix).unwrap();
        assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 4);
    }
    merge(&parts, &prefix).unwrap();
    let bundle = Bundle::open(&prefix).unwrap();
    for (key, value) in newer {
        assert_eq!(bundle.tensor(key).unwrap(), value);
    }
    assert_eq!((bundle.shards, fs::read_dir(folder.path()).unwrap().count()), (2, 3));
}

#[test]
fn a_bundle_can_be_merged_into_itself_however_it_is_spelt() {
    let folder = tempfile::tempdir().unwrap();
    let [prefix, alias, other] =
        ["ckpt", "temp/../ckpt", "temp/other"].map(|name| folder.path().join(name));
    save(&prefix, &samples()[..1]);
    save(&other, &samples()[1..]);
    merge(&[&alias], &prefix).unwrap();
    merge(&[&alias, &other], &prefix).unwrap();
    restore(&prefix).unwrap();
    assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 3);
}

#[test]
fn any_damage_is_harmless_or_reported_with_the_file() {
    let folder = tempfile::tempdir().unwrap();
    let prefix = folder.path().join("ckpt");
    save(&prefix, &samples());
    for (extension, has_padding) in [("index", true), ("data-00000-of-00001", false)] {
        let path = prefix.with_extension(extension);
        let intact = fs::read(&path).unwrap();
        for at in 0..intact.len() {
            let mut flipped = intact.clone();
            flipped[at] ^= 0x81;
            for content in [&flipped, &intact[..at]] {
                fs::write(&path, content).unwrap();
                match restore(&prefix) {
                    Ok(()) => assert!(has_padding && content.len() == intact.len()),
                    Err(error) => {
                        assert_eq!(error.code(), Code::DataLoss, "{error}");
                        assert!(error.message().contains(path.to_str().unwrap()), "{error}");
                    }
                }
            }
        }
        fs::write(&path, intact).unwrap();
    }
}
