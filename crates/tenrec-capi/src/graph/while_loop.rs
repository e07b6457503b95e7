//! Building a loop from a condition graph and a body graph.

use std::ptr;
use std::sync::Arc;

use tenrec_graph::Output;
use tenrec_graph::edit::LoopPart;

use super::{TF_DeleteGraph, TF_Graph, TF_Output, copy_out, graph_arg};
use crate::guard::Failure;
use crate::prelude::*;

/// Where an unfinished loop goes.
pub(super) struct LoopParent {
    parent: Arc<TF_Graph>,
    inputs: Vec<Output>,
}

/// A loop under construction. The client builds the two graphs from their inputs, and sets
/// `cond_output`, `body_outputs` and `name`.
#[repr(C)]
pub struct TF_WhileParams {
    pub ninputs: c_int,
    pub cond_graph: *mut TF_Graph,
    pub cond_inputs: *const TF_Output,
    pub cond_output: TF_Output,
    pub body_graph: *mut TF_Graph,
    pub body_inputs: *const TF_Output,
    pub body_outputs: *mut TF_Output,
    pub name: *const c_char,
}

impl Failure for TF_WhileParams {
    const FAILURE: Self = TF_WhileParams {
        ninputs: 0,
        cond_graph: ptr::null_mut(),
        cond_inputs: ptr::null(),
        cond_output: TF_Output::FAILURE,
        body_graph: ptr::null_mut(),
        body_inputs: ptr::null(),
        body_outputs: ptr::null_mut(),
        name: ptr::null(),
    };
}

fn array(outputs: impl Iterator<Item = TF_Output>) -> *mut TF_Output {
    Box::into_raw(outputs.collect::<Box<[_]>>()).cast()
}

fn loop_variables(graph: &TF_Graph, name: &str, dtypes: &[DType]) -> Result<*const TF_Output> {
    let variables = graph.edit(|state| state.draft.add_loop_variables(name, dtypes))?;
    let state = graph.state();
    Ok(array(variables.into_iter().map(|variable| state.output(variable))))
}

/// Starts a loop whose variables begin as `inputs`. End it with `TF_FinishWhile` or `TF_AbortWhile`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_NewWhile(
    g: *mut TF_Graph,
    inputs: *mut TF_Output,
    ninputs: c_int,
    status: *mut TF_Status,
) -> TF_WhileParams {
    guard(status, || {
        let parent = TF_Graph::share(g)?;
        let inputs: Vec<_> = parent.tensors(inputs, ninputs)?;
        ensure!(!inputs.is_empty(), "a loop needs at least one variable");
        let dtypes = inputs.iter().map(|&input| parent.state().draft.dtype(input));
        let dtypes = dtypes.collect::<Result<Vec<_>>>()?;
        let cond_graph = TF_Graph::create(Some(LoopParent { parent, inputs }));
        let body_graph = TF_Graph::create(None);
        Ok(TF_WhileParams {
            ninputs,
            cond_graph,
            cond_inputs: loop_variables(&*cond_graph, "cond_input", &dtypes)?,
            body_graph,
            body_inputs: loop_variables(&*body_graph, "body_input", &dtypes)?,
            body_outputs: array(dtypes.iter().map(|_| TF_Output::FAILURE)),
            ..TF_WhileParams::FAILURE
        })
    })
}

unsafe fn finish(params: &TF_WhileParams, outputs: *mut TF_Output) -> Result<()> {
    let (condition, body) = (graph_arg(params.cond_graph)?, graph_arg(params.body_graph)?);
    let site = condition.unfinished_loop.as_ref().ok_or_else(|| err!("this is no loop"))?;
    let name = text(params.name, "the loop's name")?;
    let goes_on = condition.tensor(params.cond_output).map_err(|e| e.within("cond_output"))?;
    let results: Vec<_> =
        body.tensors(params.body_outputs, params.ninputs).map_err(|e| e.within("body_outputs"))?;
    arg(outputs, "the list of outputs")?;
    let exits = site.parent.edit(|state| {
        let condition = LoopPart { draft: &condition.state().draft, results: &[goes_on] };
        let body = LoopPart { draft: &body.state().draft, results: &results };
        state.draft.add_while_loop(name, &site.inputs, condition, body)
    })?;
    let state = site.parent.state();
    copy_out(exits.into_iter().map(|exit| state.output(exit)), outputs, params.ninputs).map(drop)
}

/// Adds the loop to its graph, and gives the final values of its variables. What `params` holds is
/// released either way.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_FinishWhile(
    params: *const TF_WhileParams,
    status: *mut TF_Status,
    outputs: *mut TF_Output,
) {
    guard(status, || finish(arg(params, "the loop")?, outputs));
    TF_AbortWhile(params)
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_AbortWhile(params: *const TF_WhileParams) {
    let Some(params) = params.as_ref() else { return };
    TF_DeleteGraph(params.cond_graph);
    TF_DeleteGraph(params.body_graph);
    for array in [params.cond_inputs.cast_mut(), params.body_inputs.cast_mut(), params.body_outputs]
    {
        if !array.is_null() {
            drop(Box::from_raw(ptr::slice_from_raw_parts_mut(array, params.ninputs as usize)));
        }
    }
}
