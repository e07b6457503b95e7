//! `TF_Function`.

use std::hash::{DefaultHasher, Hasher};
use std::ptr;
use std::sync::Arc;

use tenrec_formats::{callers_resolved, function_from_def, function_to_def, library_to_def};
use tenrec_graph::edit::{Draft, Extraction};
use tenrec_proto::{FunctionDef, Message};

use super::{TF_Graph, TF_Operation, TF_Output, copy_out, graph_arg};
use crate::prelude::*;

/// A function that can be added to graphs and contexts.
pub struct TF_Function {
    pub(crate) def: FunctionDef,
    name: CString,
}

/// Always null: there are no options.
pub struct TF_FunctionOptions;

impl TF_Function {
    pub(crate) fn create(def: FunctionDef) -> *mut TF_Function {
        let name = c_string(def.signature.as_ref().map_or("", |signature| &signature.name));
        create(TF_Function { def, name })
    }
}

unsafe fn names<'a>(names: *const *const c_char, count: c_int) -> Result<Option<Vec<&'a str>>> {
    let read =
        || slice(names, count, "the names")?.iter().map(|&name| text(name, "a name")).collect();
    (!names.is_null()).then(read).transpose()
}

/// Makes a function of `opers`, or with `num_opers` at -1 of all operations but the inputs.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_GraphToFunction(
    fn_body: *const TF_Graph,
    fn_name: *const c_char,
    append_hash_to_fn_name: c_uchar,
    num_opers: c_int,
    opers: *const *const TF_Operation,
    ninputs: c_int,
    inputs: *const TF_Output,
    noutputs: c_int,
    outputs: *const TF_Output,
    output_names: *const *const c_char,
    opts: *const TF_FunctionOptions,
    description: *const c_char,
    status: *mut TF_Status,
) -> *mut TF_Function {
    TF_GraphToFunctionWithControlOutputs(
        fn_body,
        fn_name,
        append_hash_to_fn_name,
        num_opers,
        opers,
        ninputs,
        inputs,
        noutputs,
        outputs,
        output_names,
        0,
        ptr::null(),
        ptr::null(),
        opts,
        description,
        status,
    )
}

/// Like `TF_GraphToFunction`. The control outputs run in every call, and keep their own names.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_GraphToFunctionWithControlOutputs(
    fn_body: *const TF_Graph,
    fn_name: *const c_char,
    append_hash_to_fn_name: c_uchar,
    num_opers: c_int,
    opers: *const *const TF_Operation,
    ninputs: c_int,
    inputs: *const TF_Output,
    noutputs: c_int,
    outputs: *const TF_Output,
    output_names: *const *const c_char,
    ncontrol_outputs: c_int,
    control_outputs: *const *const TF_Operation,
    _control_output_names: *const *const c_char,
    _opts: *const TF_FunctionOptions,
    description: *const c_char,
    status: *mut TF_Status,
) -> *mut TF_Function {
    guard(status, || {
        let graph = graph_arg(fn_body)?;
        let nodes: Option<Vec<_>> =
            (num_opers != -1).then(|| graph.node_ids(opers, num_opers)).transpose()?;
        let draft = &graph.state().draft;
        let function = draft.extract_function(Extraction {
            name: text(fn_name, "the function's name")?,
            nodes: nodes.as_deref(),
            inputs: &graph.tensors::<Vec<_>>(inputs, ninputs)?,
            outputs: &graph.tensors::<Vec<_>>(outputs, noutputs)?,
            output_names: names(output_names, noutputs)?.as_deref(),
            effects: &graph.node_ids::<Vec<_>>(control_outputs, ncontrol_outputs)?,
        })?;
        let mut def = function_to_def(&function, draft.library())?;
        let suffix = if append_hash_to_fn_name != 0 { hash_suffix(&def) } else { String::new() };
        let signature = def.signature.get_or_insert_default();
        signature.name += &suffix;
        if !description.is_null() {
            signature.description = text(description, "the description")?.into();
        }
        Ok(TF_Function::create(def))
    })
}

fn hash_suffix(def: &FunctionDef) -> String {
    let mut hasher = DefaultHasher::new();
    hasher.write(&def.encode_to_vec());
    format!("_{:016x}", hasher.finish())
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_FunctionName(func: *mut TF_Function) -> *const c_char {
    func.as_ref().map_or(c"", |func| &func.name).as_ptr()
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_DeleteFunction(func: *mut TF_Function) {
    delete(func)
}

/// Takes a serialized `FunctionDef`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_FunctionImportFunctionDef(
    proto: *const c_void,
    proto_len: usize,
    status: *mut TF_Status,
) -> *mut TF_Function {
    guard(status, || message(proto, proto_len).map(TF_Function::create))
}

/// Fills an empty buffer with a `FunctionDef`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_FunctionToFunctionDef(
    func: *mut TF_Function,
    output_func_def: *mut TF_Buffer,
    status: *mut TF_Status,
) {
    guard(status, || {
        TF_Buffer::fill(output_func_def, arg(func, "the function")?.def.encode_to_vec())
    })
}

/// Takes a serialized `AttrValue`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_FunctionSetAttrValueProto(
    func: *mut TF_Function,
    attr_name: *const c_char,
    proto: *const c_void,
    proto_len: usize,
    status: *mut TF_Status,
) {
    guard(status, || {
        let (name, value) = (text(attr_name, "the attr's name")?, message(proto, proto_len)?);
        arg_mut(func, "the function")?.def.attr.insert(name.into(), value);
        Ok(())
    })
}

/// Fills an empty buffer with an `AttrValue`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_FunctionGetAttrValueProto(
    func: *mut TF_Function,
    attr_name: *const c_char,
    output_attr_value: *mut TF_Buffer,
    status: *mut TF_Status,
) {
    guard(status, || {
        let (func, name) = (arg(func, "the function")?, text(attr_name, "the attr's name")?);
        let value = func
            .def
            .attr
            .get(name)
            .ok_or_else(|| err!("function {:?} has no attr '{name}'", func.name))?;
        TF_Buffer::fill(output_attr_value, value.encode_to_vec())
    })
}

fn add_function(draft: &mut Draft, def: &FunctionDef, gradient: Option<String>) -> Result<()> {
    let mut function = function_from_def(def.clone(), draft.library())?;
    function.gradient = gradient;
    let function = Arc::new(function);
    draft.add_function(function.clone())?;
    callers_resolved(draft.library(), &function.name)?
        .into_iter()
        .for_each(|f| draft.set_function(f));
    Ok(())
}

/// Adds `func`, so that operations can call it by name. Unless `grad` is null it is added too, as
/// the gradient of `func`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_GraphCopyFunction(
    g: *mut TF_Graph,
    func: *const TF_Function,
    grad: *const TF_Function,
    status: *mut TF_Status,
) {
    guard(status, || {
        let (func, grad) = (arg(func, "the function")?, grad.as_ref().map(|grad| &grad.def));
        let name = grad.and_then(|grad| Some(grad.signature.as_ref()?.name.clone()));
        graph_arg(g)?.edit(|state| {
            grad.map_or(Ok(()), |grad| add_function(&mut state.draft, grad, None))?;
            add_function(&mut state.draft, &func.def, name)
        })
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_GraphNumFunctions(g: *mut TF_Graph) -> c_int {
    g.as_ref().map_or(0, |graph| graph.state().draft.library().len() as c_int)
}

/// Gives the number of functions written, which the caller deletes.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_GraphGetFunctions(
    g: *mut TF_Graph,
    funcs: *mut *mut TF_Function,
    max_func: c_int,
    status: *mut TF_Status,
) -> c_int {
    guard_or(status, 0, || {
        let defs = library_to_def(graph_arg(g)?.state().draft.library())?.function;
        copy_out(
            defs.into_iter().take(max_func.max(0) as usize).map(TF_Function::create),
            funcs,
            max_func,
        )
    })
}
