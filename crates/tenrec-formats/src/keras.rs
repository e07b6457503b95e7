//! Keras files and TensorFlow.js layers models, which `tenrec-keras` makes graphs of.

use std::fs::File;
use std::path::{Path, PathBuf};

use serde_json::Value as Json;
use tenrec_core::{Code, Result, Value, err};
use tenrec_keras::{Imported, Port, Saved, Version};

use crate::file::{self, has_extension};
use crate::{Endpoint, Format, ModelFile, ModelFolder, SetupRun, SignatureDef};

const ZIP: &[u8] = b"PK\x03\x04";
const HDF5: &[u8] = b"\x89HDF\r\n";

pub(crate) fn is_named_so(path: &Path) -> bool {
    ["keras", "h5", "hdf5"].iter().any(|extension| has_extension(path, extension))
}

/// By its content, since Keras 2 wrote HDF5 under the name `.keras` too.
pub(crate) fn is_meant(start: &[u8]) -> bool {
    start.starts_with(ZIP) || start.starts_with(HDF5)
}

/// Whether it is the HDF5 file of a model that was saved as a folder.
pub(crate) fn is_in_folder(path: &Path) -> bool {
    path.ends_with("model.weights.h5") && path.with_file_name("config.json").exists()
}

/// That file, given the configuration.
pub(crate) fn weights_beside(path: &Path) -> Option<PathBuf> {
    let weights = path.with_file_name("model.weights.h5");
    (path.ends_with("config.json") && weights.exists()).then_some(weights)
}

pub(crate) fn read(file: File, size: u64, path: &Path, folder: &ModelFolder) -> Result<ModelFile> {
    let start = file::start_of(path)?;
    let is_zip = start.starts_with(ZIP) || !start.starts_with(HDF5) && has_extension(path, "keras");
    let (saved, path) = match path.parent().filter(|_| is_in_folder(path)) {
        Some(parent) => {
            let read_file = |name: &str| file::read(folder.file(name.as_ref())?);
            (Saved::folder(file, size, read_file)?, &*Path::new(".").join(parent))
        }
        None if is_zip => (Saved::archive(file, size)?, path),
        None => (Saved::hdf5(file, size)?, path),
    };
    let (packages, module) = match saved.version {
        Version::Keras3(_) => ("tensorflow", "keras"),
        _ => ("tensorflow tf_keras", "tf_keras as keras"),
    };
    let imported = saved.import().map_err(|error| match error.code() {
        Code::Unimplemented => err!(
            Unimplemented,
            "{error}. Keras can export it, which runs the file's code, so do that only if you \
             trust it. Import any custom layers first. After `pip install {packages}`, this writes \
             a folder 'converted' that Tenrec reads:\n  python -c \"import sys, {module}; \
             keras.models.load_model(sys.argv[1], compile=False, safe_mode=False)\
             .export(sys.argv[2])\" {} converted",
            shlex::try_quote(&path.to_string_lossy()).unwrap_or_default()
        ),
        _ => error,
    })?;
    Ok(ModelFile { size_on_disk: size, ..model(Format::Keras, imported) })
}

pub(crate) fn layers_model(topology: &Json, weights: Vec<(String, Value)>) -> Result<ModelFile> {
    let imported = Saved::layers_model(topology, weights)?.import();
    let imported = imported.map_err(|error| match error.code() {
        Code::Unimplemented => err!(
            Unimplemented,
            "{error}. Where those layers are defined, export the model as a SavedModel, and \
             convert that with `tensorflowjs_converter --input_format tf_saved_model`"
        ),
        _ => error,
    })?;
    Ok(model(Format::LayersModel, imported))
}

fn model(format: Format, imported: Imported) -> ModelFile {
    let Imported { graph, library, inputs, outputs, feeds, targets } = imported;
    let endpoint = |Port { name, tensor, dtype, shape }| Endpoint { name, tensor, dtype, shape };
    let [inputs, outputs] = [inputs, outputs].map(|side| side.into_iter().map(endpoint).collect());
    let model = ModelFile::new(format, graph, library, SignatureDef::new(inputs, outputs));
    let setup = (!targets.is_empty()).then_some(SetupRun { feeds, targets });
    ModelFile { setup: setup.into_iter().collect(), ..model }
}
