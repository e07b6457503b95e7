//! Model files and checkpoints, to graphs and back.
//!
//! Reading is tolerant: an op that Tenrec lacks or an attr that it cannot represent is an error
//! only when its node runs. Damage is not tolerated, and the error names the file.
//!
//! This crate is internal. Its interface may change in any release; use the `tenrec` crate.

mod access;
mod annotation;
mod attr;
mod bundle;
mod custom_gradients;
mod file;
mod folder;
mod foreign;
mod frozen;
mod function_def;
mod graph_def;
pub mod json;
mod keras;
mod limits;
mod load;
mod locate;
mod meta_graph;
mod model;
mod npy;
mod op_def;
mod records;
mod safetensors;
mod saved_model;
mod snapshot;
#[cfg(test)]
mod testing;
#[cfg(test)]
mod tests;
mod text;
pub mod tfjs;
#[cfg(feature = "tflite")]
pub mod tflite;
mod trainable;
mod tuning;

pub use access::FileAccess;
pub use annotation::{Annotation, Normalization};
pub use attr::{AttrMap, attr_from_proto, attr_to_proto, attrs_from_proto, attrs_to_proto};
pub use bundle::{Bundle, write_bundle};
pub use folder::ModelFolder;
pub use foreign::refuse_lfs_pointer;
pub use function_def::{callers_resolved, function_from_def, function_to_def, library_to_def};
pub use graph_def::{VERSIONS, graph_from_def, graph_to_def, node_to_def};
pub use limits::check_encoded_graph;
pub use load::load;
#[cfg(feature = "tflite")]
pub use load::load_content;
pub use model::{DEFAULT_SIGNATURE, Endpoint, Format, ModelFile, SetupRun, SignatureDef};
pub use npy::{NPY_MAGIC, npy_kind, write_npy};
pub use op_def::{op_to_def, op_to_kernel_def};
pub use records::{framed_record, is_record_file, read_records};
pub use snapshot::{Snapshot, write_snapshot};
pub use text::decode_text;
pub use trainable::Trainable;
pub use tuning::Tuning;
