//! The checkpoints of a training run: named tensors with a version, in either of two formats.

use std::collections::BTreeMap;
use std::path::Path;

use tenrec_core::{Code, Error, Result, Value, ensure};
use tenrec_ops::{Checkpoint, SavedTensor};

use crate::bundle::Bundle;
use crate::safetensors::{self, Safetensors};
use crate::{file, write_bundle};

/// A string tensor in a bundle, and an item of the metadata in safetensors. Other writers have none.
const VERSION_KEY: &str = "_TENREC_CHECKPOINT_VERSION";
const VERSION: &str = "1";

fn is_safetensors(path: &Path) -> bool {
    file::has_extension(path, "safetensors")
}

/// Saves tensors that are on the host, to a `.safetensors` file or else as the bundle with that
/// prefix. Wherever it is stopped, the old checkpoint or the new one is whole.
pub fn write_snapshot(path: &Path, tensors: &BTreeMap<String, Value>) -> Result<()> {
    if is_safetensors(path) {
        return safetensors::write(path, tensors, (VERSION_KEY, VERSION));
    }
    let is_folder = path.is_dir()
        || path.as_os_str().is_empty()
        || path.to_string_lossy().ends_with(std::path::is_separator);
    ensure!(!is_folder, "'{}' is a folder: add a name for the checkpoint in it", path.display());
    let version = Value::string(VERSION);
    let named = tensors.iter().map(|(key, value)| (&**key, value)).chain([(VERSION_KEY, &version)]);
    write_bundle(
        path,
        &Vec::from_iter(named.map(|(key, value)| SavedTensor { key, value, block: None })),
    )
}

/// A missing shard is damage. `NotFound` would tell a program that it can start afresh.
fn read(bundle: &Bundle, key: &str) -> Result<Value> {
    bundle.tensor(key).map_err(|error| match error.code() {
        Code::NotFound => Error::new(Code::DataLoss, error.message()),
        _ => error,
    })
}

/// An open checkpoint.
pub struct Snapshot(Files);

enum Files {
    Bundle(Bundle),
    Safetensors(Safetensors),
}

impl Snapshot {
    pub fn open(path: &Path) -> Result<Snapshot> {
        let (version, files) = if is_safetensors(path) {
            let file = Safetensors::open(path)?;
            (file.note(VERSION_KEY).map(String::from), Files::Safetensors(file))
        } else {
            let bundle = Bundle::open(path)?;
            let text = |key| -> Result<String> { Ok(read(&bundle, key)?.to_str()?.into()) };
            let version = bundle.keys().find(|key| *key == VERSION_KEY).map(text).transpose()?;
            (version, Files::Bundle(bundle))
        };
        let (version, path) = (version.as_deref().unwrap_or(VERSION), path.display());
        ensure!(
            version == VERSION,
            Unimplemented,
            "{path} has version '{version}', and this Tenrec reads version {VERSION}"
        );
        Ok(Snapshot(files))
    }

    /// The names of the tensors, in order.
    pub fn keys(&self) -> Vec<&str> {
        match &self.0 {
            Files::Bundle(bundle) => bundle.keys().filter(|key| *key != VERSION_KEY).collect(),
            Files::Safetensors(file) => file.keys().collect(),
        }
    }

    /// One of the [keys](Self::keys).
    pub fn tensor(&self, key: &str) -> Result<Value> {
        match &self.0 {
            Files::Bundle(bundle) => read(bundle, key),
            Files::Safetensors(file) => file.tensor(key),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::{fs, thread};

    use super::*;

    /// Each save opens its lock anew, so threads meet just as processes do.
    #[test]
    fn one_of_several_saves_wins_whole_and_readers_get_one() {
        for (name, files) in [("run", 2), ("run.safetensors", 1)] {
            let folder = tempfile::tempdir().unwrap();
            let path = &folder.path().join(name);
            let save = |size: usize| {
                let value = Value::vector(&vec![size as i64; size]).unwrap();
                write_snapshot(path, &[("a".into(), value.clone()), ("b".into(), value)].into())
            };
            save(1).unwrap();
            thread::scope(|scope| {
                let saver = |size| scope.spawn(move || (0..20).try_for_each(|_| save(size)));
                let savers = [2, 300, 40_000].map(saver);
                while !savers.iter().all(|saver| saver.is_finished()) {
                    let snapshot = Snapshot::open(path).unwrap();
                    thread::yield_now();
                    assert_eq!(snapshot.tensor("a").unwrap(), snapshot.tensor("b").unwrap());
                }
                savers.into_iter().for_each(|saver| saver.join().unwrap().unwrap());
            });
            assert_eq!(fs::read_dir(&folder).unwrap().count(), files);
        }
    }
}
