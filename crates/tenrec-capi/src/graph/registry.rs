//! The ops and kernels that there are, and the plug-ins that there cannot be.

use std::path::Path;
use std::ptr;

use tenrec_formats::{function_to_def, op_to_def, op_to_kernel_def};
use tenrec_ops::OpDef;
use tenrec_proto::{KernelList, Message, OpList};

use super::{TF_Graph, graph_arg};
use crate::buffer::TF_GetBuffer;
use crate::prelude::*;

/// A plug-in whose ops are built in.
pub struct TF_Library;

/// The libraries of TensorFlow Text whose ops are all there.
const BUILT_IN: &[&str] = &[
    "_fast_bert_normalizer",
    "_fast_sentencepiece_tokenizer",
    "_fast_wordpiece_tokenizer",
    "_normalize_ops",
    "_regex_split_ops",
    "_sentencepiece_tokenizer",
    "_trimmer_ops",
    "_unicode_script_tokenizer",
    "_whitespace_tokenizer",
    "_whitespace_tokenizer_v2",
    "_wordpiece_tokenizer",
];

fn buffer(message: &impl Message) -> *mut TF_Buffer {
    create(TF_Buffer::new(message.encode_to_vec()))
}

fn kernel_list(ops: impl IntoIterator<Item = &'static OpDef>) -> Result<*mut TF_Buffer> {
    Ok(buffer(&KernelList {
        kernel: ops.into_iter().map(op_to_kernel_def).collect::<Result<_>>()?,
    }))
}

/// An `OpList` of every op. The caller deletes the buffer.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_GetAllOpList() -> *mut TF_Buffer {
    quietly(|| {
        Ok(buffer(&OpList {
            op: tenrec_ops::all().into_iter().map(op_to_def).collect::<Result<_>>()?,
        }))
    })
}

/// A `KernelList`. The caller deletes the buffer.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_GetAllRegisteredKernels(status: *mut TF_Status) -> *mut TF_Buffer {
    guard(status, || kernel_list(tenrec_ops::all()))
}

/// A `KernelList`, which is empty for an unknown op. The caller deletes the buffer.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_GetRegisteredKernelsForOp(
    name: *const c_char,
    status: *mut TF_Status,
) -> *mut TF_Buffer {
    guard(status, || kernel_list(tenrec_ops::find(text(name, "the op's name")?)))
}

/// Fills an empty buffer with the `OpDef` of an op, or of a function of the graph.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_GraphGetOpDef(
    graph: *mut TF_Graph,
    op_name: *const c_char,
    output_op_def: *mut TF_Buffer,
    status: *mut TF_Status,
) {
    guard(status, || {
        let (name, library) =
            (text(op_name, "the op's name")?, graph_arg(graph)?.state().draft.library().clone());
        let def = match (tenrec_ops::find(name), library.get(name)) {
            (Some(op), _) => op_to_def(op)?,
            (_, Some(function)) => {
                function_to_def(function, &library)?.signature.unwrap_or_default()
            }
            _ => bail!(NotFound, "Op type not registered '{name}'"),
        };
        TF_Buffer::fill(output_op_def, def.encode_to_vec())
    })
}

fn no_plugins<T>() -> Result<T> {
    bail!(Unimplemented, "Tenrec cannot load plug-ins, which link against TensorFlow's C++ code")
}

/// Succeeds, without opening the file, for the name of one of TensorFlow Text's libraries whose ops
/// Tenrec has. Any other is `TF_UNIMPLEMENTED`: plug-ins link against TensorFlow's C++ code.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_LoadLibrary(
    library_filename: *const c_char,
    status: *mut TF_Status,
) -> *mut TF_Library {
    guard(status, || {
        let path = Path::new(text(library_filename, "the library's name")?);
        let is_built_in =
            path.file_stem().is_some_and(|name| BUILT_IN.iter().any(|it| name == *it));
        if is_built_in { Ok(ptr::dangling_mut()) } else { no_plugins() }
    })
}

/// Always `TF_UNIMPLEMENTED`: plug-ins link against TensorFlow's C++ code.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_LoadPluggableDeviceLibrary(
    _library_filename: *const c_char,
    status: *mut TF_Status,
) -> *mut TF_Library {
    guard(status, no_plugins)
}

/// Always `TF_UNIMPLEMENTED`: plug-ins link against TensorFlow's C++ code.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_RegisterFilesystemPlugin(
    _plugin_filename: *const c_char,
    status: *mut TF_Status,
) {
    guard(status, no_plugins)
}

/// Always empty, since no plug-in adds an op.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_GetOpList(_lib_handle: *mut TF_Library) -> TF_Buffer {
    TF_GetBuffer(ptr::null_mut())
}

#[unsafe(no_mangle)]
pub extern "C" fn TF_DeleteLibraryHandle(_lib_handle: *mut TF_Library) {}

#[unsafe(no_mangle)]
pub extern "C" fn TF_DeletePluggableDeviceLibraryHandle(_lib_handle: *mut TF_Library) {}
