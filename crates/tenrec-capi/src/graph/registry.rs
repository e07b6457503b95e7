//! The ops and kernels that there are, and the plug-ins that there cannot be.

use std::collections::BTreeMap;
use std::path::Path;
use std::ptr;

use parking_lot::Mutex;
use tenrec_formats::{function_to_def, op_to_def, op_to_kernel_def};
use tenrec_ops::{AttrValue, Attrs, OpDef};
use tenrec_proto::{KernelList, Message, OpList};

use super::{TF_Graph, graph_arg};
use crate::attr_values::list;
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

fn kernel_list(ops: impl IntoIterator<Item = &'static OpDef>) -> Result<*mut TF_Buffer> {
    Ok(TF_Buffer::of(&KernelList {
        kernel: ops.into_iter().map(op_to_kernel_def).collect::<Result<_>>()?,
    }))
}

/// An `OpList` of every op. The caller deletes the buffer.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_GetAllOpList() -> *mut TF_Buffer {
    quietly(|| {
        Ok(TF_Buffer::of(&OpList {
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

fn registered(name: &str) -> Result<&'static OpDef> {
    tenrec_ops::find(name).ok_or_else(|| err!(NotFound, "Op type not registered '{name}'"))
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_OpIsStateful(op_type: *const c_char, status: *mut TF_Status) -> c_int {
    guard_or(status, 0, || Ok(registered(text(op_type, "the op's name")?)?.is_stateful.into()))
}

/// The attr that says how many tensors an input has. The text stays valid for ever.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_GetNumberAttrForOpListInput(
    op_name: *const c_char,
    input_index: c_int,
    status: *mut TF_Status,
) -> *const c_char {
    static NAMES: Mutex<BTreeMap<&str, CString>> = Mutex::new(BTreeMap::new());
    guard(status, || {
        let op = registered(text(op_name, "the op's name")?)?;
        let attr = item(&op.signature().inputs, input_index, "input")?.repeat;
        let attr = attr.ok_or_else(|| err!(NotFound, "that input of {} is no list", op.name))?;
        Ok(NAMES.lock().entry(attr).or_insert_with(|| c_string(attr)).as_ptr())
    })
}

/// An op and some of its types, to ask whether it can run.
pub struct TF_AttrBuilder {
    op: String,
    types: Result<Attrs>,
}

unsafe fn set_types(builder: *mut TF_AttrBuilder, name: *const c_char, value: Result<AttrValue>) {
    let Some(TF_AttrBuilder { types, .. }) = builder.as_mut() else { return };
    let name = text(name, "the attr's name");
    *types = types.clone().and_then(|types| Ok(types.with(name?.to_owned(), value?)));
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_NewAttrBuilder(op_name: *const c_char) -> *mut TF_AttrBuilder {
    quietly(|| {
        Ok(create(TF_AttrBuilder {
            op: text(op_name, "the op's name")?.into(),
            types: Ok(Attrs::default()),
        }))
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_DeleteAttrBuilder(builder: *mut TF_AttrBuilder) {
    delete(builder)
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_AttrBuilderSetType(
    builder: *mut TF_AttrBuilder,
    attr_name: *const c_char,
    value: TF_DataType,
) {
    set_types(builder, attr_name, dtype(value).map(Into::into))
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_AttrBuilderSetTypeList(
    builder: *mut TF_AttrBuilder,
    attr_name: *const c_char,
    values: *const TF_DataType,
    num_values: c_int,
) {
    set_types(builder, attr_name, list(values, num_values, dtype))
}

/// `GPU` gives the same answer as `CPU`, which runs what a GPU cannot.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_AttrBuilderCheckCanRunOnDevice(
    builder: *mut TF_AttrBuilder,
    device_type: *const c_char,
    status: *mut TF_Status,
) {
    guard(status, || {
        let (TF_AttrBuilder { op, types }, device) =
            (arg(builder, "the builder")?, text(device_type, "the device type")?);
        let signature = registered(op)?.signature();
        ensure!(matches!(device, "CPU" | "GPU"), NotFound, "there are no kernels for {device}");
        for (name, value) in types.clone()?.iter() {
            let allowed = signature.attr(name).map_or(&[][..], |attr| &attr.allowed);
            let fits = match value {
                AttrValue::List(items) => items.iter().all(|item| allowed.contains(item)),
                _ => allowed.contains(value),
            };
            ensure!(fits || allowed.is_empty(), NotFound, "{op} has no kernel for that '{name}'");
        }
        Ok(())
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
