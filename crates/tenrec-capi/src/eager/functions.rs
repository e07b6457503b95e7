//! The messages that eager clients exchange: functions, attrs and run metadata.

use std::sync::Arc;

use tenrec_formats::{attrs_to_proto, function_from_def, graph_to_def};
use tenrec_graph::{Function, Library};
use tenrec_proto::{FunctionDef, FunctionGraphs, Message, NameAttrList, RunMetadata};

use super::attrs::{TFE_OpAttrs, try_set};
use super::context::{TFE_Context, context, with_context};
use super::op::{TFE_Op, operation};
use crate::attr_values::serialized;
use crate::graph::function::TF_Function;
use crate::prelude::*;

/// Takes a serialized `FunctionDef`. One that is added twice must be removed twice.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TFE_ContextAddFunctionDef(
    ctx: *mut TFE_Context,
    serialized_function_def: *const c_char,
    size: usize,
    status: *mut TF_Status,
) {
    guard(status, || {
        let (context, def) = (context(ctx)?, message(serialized_function_def.cast(), size)?);
        let function = function_from_def(def, &context.engine().library())?;
        context.add_function(Arc::new(function))
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TFE_ContextAddFunction(
    ctx: *mut TFE_Context,
    function: *mut TF_Function,
    status: *mut TF_Status,
) {
    guard(status, || {
        let (context, def) = (context(ctx)?, arg(function, "the function")?.def.clone());
        context.add_function(Arc::new(function_from_def(def, &context.engine().library())?))
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TFE_ContextRemoveFunction(
    ctx: *mut TFE_Context,
    name: *const c_char,
    status: *mut TF_Status,
) {
    guard(status, || context(ctx)?.remove_function(text(name, "the function's name")?))
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TFE_ContextHasFunction(
    ctx: *mut TFE_Context,
    name: *const c_char,
) -> c_uchar {
    quietly(|| Ok(context(ctx)?.engine().function(text(name, "the name")?).is_some().into()))
}

/// Fills an empty buffer with the function's `FunctionDef`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TFE_ContextGetFunctionDef(
    ctx: *mut TFE_Context,
    function_name: *const c_char,
    buf: *mut TF_Buffer,
    status: *mut TF_Status,
) {
    guard(status, || TF_Buffer::fill(buf, definition(ctx, function_name)?.encode_to_vec()))
}

unsafe fn definition(ctx: *mut TFE_Context, name: *const c_char) -> Result<FunctionDef> {
    let library = context(ctx)?.engine().library();
    tenrec_formats::function_to_def(library.require(text(name, "the name")?)?, &library)
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TFE_ContextEnableRunMetadata(ctx: *mut TFE_Context) {
    with_context(ctx, |context| context.record_functions(true))
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TFE_ContextDisableRunMetadata(ctx: *mut TFE_Context) {
    with_context(ctx, |context| context.record_functions(false))
}

/// Fills an empty buffer with a `RunMetadata` that has the graph of each function called since the
/// last export.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TFE_ContextExportRunMetadata(
    ctx: *mut TFE_Context,
    buf: *mut TF_Buffer,
    status: *mut TF_Status,
) {
    guard(status, || {
        ensure!(arg(buf, "the buffer")?.data.is_null(), "the buffer to fill must be empty");
        let graphs = |function: &Arc<Function>| {
            let graph = graph_to_def(&function.body, &Library::default())?;
            Ok(FunctionGraphs {
                partition_graphs: vec![graph.clone()],
                pre_optimization_graph: Some(graph),
            })
        };
        let functions = context(ctx)?.take_recorded_functions();
        let function_graphs = functions.iter().map(graphs).collect::<Result<_>>()?;
        TF_Buffer::fill(buf, RunMetadata { function_graphs, ..Default::default() }.encode_to_vec())
    })
}

/// Takes a serialized `AttrValue`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TFE_OpSetAttrValueProto(
    op: *const TFE_Op,
    attr_name: *const c_char,
    proto: *const c_void,
    proto_len: usize,
    status: *mut TF_Status,
) {
    try_set(op.cast_mut(), attr_name, status, || serialized(proto, proto_len))
}

/// Fills an empty buffer with a `NameAttrList` of the op's name and attrs.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TFE_OpAttrsSerialize(
    attrs: *const TFE_OpAttrs,
    buf: *mut TF_Buffer,
    status: *mut TF_Status,
) {
    guard(status, || {
        let op = operation(attrs.cast())?;
        let list =
            NameAttrList { name: op.callee().name().into(), attr: attrs_to_proto(&op.attrs())? };
        TF_Buffer::fill(buf, list.encode_to_vec())
    })
}

/// The same as `TFE_ContextEnableRunMetadata`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TFE_ContextEnableGraphCollection(ctx: *mut TFE_Context) {
    TFE_ContextEnableRunMetadata(ctx)
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TFE_ContextDisableGraphCollection(ctx: *mut TFE_Context) {
    TFE_ContextDisableRunMetadata(ctx)
}

/// The caller deletes it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TFE_ContextGetFunction(
    ctx: *mut TFE_Context,
    name: *const c_char,
    status: *mut TF_Status,
) -> *mut TF_Function {
    guard(status, || definition(ctx, name).map(TF_Function::create))
}

/// Fills an empty buffer with a `GraphDebugInfo`. That is empty, since no stack traces are kept.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TFE_ContextGetGraphDebugInfo(
    ctx: *mut TFE_Context,
    function_name: *const c_char,
    buf: *mut TF_Buffer,
    status: *mut TF_Status,
) {
    guard(status, || definition(ctx, function_name).and_then(|_| TF_Buffer::fill(buf, Vec::new())))
}
