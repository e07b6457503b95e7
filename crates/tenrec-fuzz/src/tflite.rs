//! TensorFlow Lite files: read, set up and run.

use std::fs;
use std::path::Path;

use tenrec_core::{Result, Values};
use tenrec_formats::{Endpoint, tflite};
use tenrec_runtime::Session;

use crate::models::zeros;
use crate::{Input, in_repository, sound};

/// The sound models of the tests, except those that are mostly weights.
pub(crate) fn seeds() -> Result<Vec<Input>> {
    let folder = fs::read_dir(in_repository("crates/tenrec/tests/tflite/recorded"))?;
    let mut paths = Vec::from_iter(folder.flatten().map(|entry| entry.path()));
    paths.sort();
    let files = paths.iter().map(fs::read).collect::<Result<Vec<_>, _>>()?.into_iter();
    let models = files.filter(|file| file.len() < 20_000 && tflite::parse(file).is_ok());
    Ok(models.map(|file| Input::new("model.tflite", [file])).collect())
}

pub(crate) fn check(input: &Input, folder: &Path) -> Result<()> {
    let mut model = tflite::parse(input.file(0))?;
    let session = Session::load(crate::engine(folder), &mut model)?;
    for signature in model.signatures.values() {
        let tensors = |side: &[Endpoint]| Vec::from_iter(side.iter().map(|it| it.tensor));
        let (feeds, fetches) = (tensors(&signature.inputs), tensors(&signature.outputs));
        let values = signature.inputs.iter().map(zeros).collect::<Result<Values>>()?;
        _ = sound(session.run(&feeds, values, &fetches, &[]).wait());
    }
    Ok(())
}
