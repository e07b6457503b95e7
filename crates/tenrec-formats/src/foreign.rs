//! Files that get mistaken for models: what they are, and how to get a model from them.

use std::path::Path;

use tenrec_core::{Error, Result, ensure, err};

use crate::file::has_extension;

pub(crate) const ACCEPTED: &str = "Tenrec reads SavedModel folders, frozen GraphDefs (.pb, .pbtxt), \
                                   .tflite files and TensorFlow.js graph models (model.json)";

/// No Git LFS pointer is longer.
pub(crate) const MAX_LFS_POINTER: u64 = 1024;

/// Fails if `content` is what Git checks out in place of a large file.
pub fn refuse_lfs_pointer(content: &[u8]) -> Result<()> {
    ensure!(
        !content.starts_with(b"version https://git-lfs"),
        FailedPrecondition,
        "this is a Git LFS pointer, not the file that it stands for. In its repository, run:\n  \
         git lfs install && git lfs pull"
    );
    Ok(())
}

#[derive(Clone, Copy)]
pub(crate) enum Foreign {
    Keras,
    /// The `model.weights.h5` of a Keras model that was saved as a folder.
    UnzippedKeras,
    KerasHdf5,
    KerasWeights,
    Onnx,
    TfjsLayers,
    /// Anything that no one command converts.
    Other(&'static str),
}

use Foreign::*;

/// It starts only with a Protobuf that its own dependencies exclude, so that is a second step.
const TENSORFLOWJS: &str = "tensorflowjs && pip install protobuf==6.31.1 'setuptools<81'";

const WEB_PAGE: Foreign = Other("a web page, perhaps from a failed download");

const EXTENSIONS: &[(&[&str], Foreign)] = &[
    (&["keras"], Keras),
    (&["h5", "hdf5"], KerasHdf5),
    (&["onnx"], Onnx),
    (&["pt", "pth"], Other("a PyTorch file")),
    (&["safetensors"], Other("a safetensors file, which has weights but no graph")),
    (&["ckpt", "index", "meta"], Other("part of a training checkpoint; export a SavedModel")),
];

/// What a file holds at an offset.
const MAGIC: &[(usize, &[u8], Foreign)] = &[
    (0, b"\x89HDF\r\n", KerasHdf5),
    (
        0,
        b"PK\x03\x04",
        Other("a zip archive; unpack it, unless it is a .keras file that was renamed"),
    ),
    (0, b"GGUF", Other("a GGUF model")),
    (0, b"\x93NUMPY", Other("a NumPy array")),
    (0, b"\x1f\x8b", Other("a gzip archive; unpack it first")),
    (0, b"<!DOCTYPE", WEB_PAGE),
    (0, b"<!doctype", WEB_PAGE),
];

impl Foreign {
    pub(crate) fn by_name(path: &Path) -> Option<Foreign> {
        if path.ends_with("model.weights.h5") && path.with_file_name("config.json").exists() {
            return Some(UnzippedKeras);
        }
        // Hugging Face's Transformers library saves weights alone as `tf_model.h5`.
        if path.to_string_lossy().ends_with(".weights.h5") || path.ends_with("tf_model.h5") {
            return Some(KerasWeights);
        }
        let has_it = |names: &[&str]| names.iter().any(|name| has_extension(path, name));
        EXTENSIONS.iter().find(|(names, _)| has_it(names)).map(|&(_, kind)| kind)
    }

    pub(crate) fn by_content(start: &[u8]) -> Option<Foreign> {
        // The IR version and the producer's name. A SavedModel begins the same way, with 1.
        if let [0x08, 3..0x20, 0x12, ..] = start {
            return Some(Onnx);
        }
        let holds = |at: usize, magic| start.get(at..).is_some_and(|rest| rest.starts_with(magic));
        MAGIC.iter().find(|(at, magic, _)| holds(*at, magic)).map(|&(.., kind)| kind)
    }

    /// Whether there is advice on how to get a model from it.
    pub(crate) fn is_convertible(self) -> bool {
        !matches!(self, Other(_))
    }

    /// Says what the file at `path` is, with a command that can be pasted into a shell.
    pub(crate) fn refusal(self, path: &Path) -> Error {
        let path = match (self, path.parent()) {
            (UnzippedKeras, Some(folder)) => &Path::new(".").join(folder),
            _ => path,
        };
        let path = path.to_string_lossy();
        let path = shlex::try_quote(&path).unwrap_or_default();
        let keras = format!(
            "python -c \"import keras, sys; keras.models.load_model(sys.argv[1], compile=False)\
             .export(sys.argv[2])\" {path} converted"
        );
        let (what, packages, command) = match self {
            Keras | UnzippedKeras => ("a Keras model", "tensorflow", keras),
            KerasHdf5 => ("a Keras HDF5 file", "tensorflow", keras),
            Onnx => return err!("this is an ONNX model. {ACCEPTED}"),
            TfjsLayers => (
                "a TensorFlow.js layers model",
                TENSORFLOWJS,
                format!(
                    "tensorflowjs_converter --input_format tfjs_layers_model \
                     --output_format tfjs_graph_model {path} converted"
                ),
            ),
            KerasWeights => {
                return err!(
                    "this is a Keras HDF5 file with weights but no model. Build the model in \
                     Python, load them, and write a SavedModel with `model.export(folder)`"
                );
            }
            Other(what) => return err!("this is {what}. {ACCEPTED}"),
        };
        err!(
            "this is {what}. After `pip install {packages}`, this writes a folder 'converted' that \
             Tenrec reads:\n  {command}"
        )
    }
}
