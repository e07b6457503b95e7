//! TensorFlow Lite files: read, set up and run.

use std::fs;
use std::path::Path;

use tenrec_core::{Bytes, Result};
use tenrec_formats::{ModelFile, tflite};

use crate::{Input, in_repository, models};

fn parse(file: &[u8]) -> Result<ModelFile> {
    tflite::parse(&Bytes::copy_from_slice(file))
}

/// The sound models of the tests, except those that are mostly weights.
pub(crate) fn seeds() -> Result<Vec<Input>> {
    let folder = fs::read_dir(in_repository("crates/tenrec/tests/tflite/recorded"))?;
    let mut paths = Vec::from_iter(folder.flatten().map(|entry| entry.path()));
    paths.sort();
    let files = paths.iter().map(fs::read).collect::<Result<Vec<_>, _>>()?.into_iter();
    let models = files.filter(|file| file.len() < 20_000 && parse(file).is_ok());
    Ok(models.map(|file| Input::new("model.tflite", [file])).collect())
}

pub(crate) fn check(input: &Input, folder: &Path) -> Result<()> {
    models::run(parse(input.file(0))?, folder)
}
