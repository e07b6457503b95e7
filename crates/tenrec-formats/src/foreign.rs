//! Files that get mistaken for models, and what they are.

use std::path::Path;

use tenrec_core::{Error, Result, ensure, err};

use crate::file::has_extension;
use crate::keras;

pub(crate) const ACCEPTED: &str = "Tenrec reads SavedModel folders, frozen GraphDefs (.pb, .pbtxt), \
                                   Keras models (.keras, .h5), TF1 checkpoints (.meta), \
                                   .tflite files and TensorFlow.js models (model.json)";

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

const ONNX: &str = "an ONNX model";
const CHECKPOINT: &str = "a checkpoint with weights alone: no .meta file beside it has its graph";
const WEB_PAGE: &str = "a web page, perhaps from a failed download";

const EXTENSIONS: &[(&[&str], &str)] = &[
    (&["onnx"], ONNX),
    (&["pt", "pth"], "a PyTorch file"),
    (&["safetensors"], "a safetensors file, which has weights but no graph"),
    (&["ckpt", "index"], CHECKPOINT),
];

/// What a file starts with.
const MAGIC: &[(&[u8], &str)] = &[
    (b"model_checkpoint_path:", CHECKPOINT),
    (b"GGUF", "a GGUF model"),
    (b"\x93NUMPY", "a NumPy array"),
    (b"\x1f\x8b", "a gzip archive; unpack it first"),
    (b"<!DOCTYPE", WEB_PAGE),
    (b"<!doctype", WEB_PAGE),
];

fn refusal(what: &str) -> Error {
    err!("this is {what}. {ACCEPTED}")
}

/// The error for a file whose name shows that it is no model.
pub(crate) fn by_name(path: &Path) -> Option<Error> {
    // Hugging Face's Transformers library saves weights alone as `tf_model.h5`.
    let is_weights =
        path.to_string_lossy().ends_with(".weights.h5") || path.ends_with("tf_model.h5");
    if is_weights && !keras::is_in_folder(path) {
        return Some(tenrec_keras::weights_alone());
    }
    let has_it = |names: &[&str]| names.iter().any(|name| has_extension(path, name));
    EXTENSIONS.iter().find(|(names, _)| has_it(names)).map(|(_, what)| refusal(what))
}

pub(crate) fn by_content(start: &[u8]) -> Option<Error> {
    // The IR version and the producer's name. A SavedModel begins the same way, with 1.
    if let [0x08, 3..0x20, 0x12, ..] = start {
        return Some(refusal(ONNX));
    }
    MAGIC.iter().find(|(magic, _)| start.starts_with(magic)).map(|(_, what)| refusal(what))
}
