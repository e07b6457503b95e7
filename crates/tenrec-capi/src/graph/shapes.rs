//! What is known of a graph's tensors before it runs.

use std::ptr;

use tenrec_core::{PartialShape, Values};
use tenrec_runtime::Session;

use super::{TF_Graph, TF_Output, copy_out, graph_arg};
use crate::prelude::*;

unsafe fn shape_of(graph: *const TF_Graph, output: TF_Output) -> Result<PartialShape> {
    let graph = graph_arg(graph)?;
    Ok(graph.state().draft.tensor(graph.tensor(output)?)?.shape.clone())
}

fn rank_number(shape: &PartialShape) -> c_int {
    shape.rank().map_or(-1, |rank| rank as c_int)
}

/// -1 if the rank is unknown.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_GraphGetTensorNumDims(
    graph: *mut TF_Graph,
    output: TF_Output,
    status: *mut TF_Status,
) -> c_int {
    guard(status, || Ok(rank_number(&shape_of(graph, output)?)))
}

/// `num_dims` must be the rank. An unknown dimension is -1.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_GraphGetTensorShape(
    graph: *mut TF_Graph,
    output: TF_Output,
    dims: *mut i64,
    num_dims: c_int,
    status: *mut TF_Status,
) {
    guard(status, || {
        let shape = shape_of(graph, output)?;
        ensure!(
            num_dims == rank_number(&shape),
            "expected rank {num_dims}, but the shape is {shape}"
        );
        copy_out(shape.to_i64s().unwrap_or_default(), dims, num_dims.max(0)).map(drop)
    })
}

/// Adds to what is known of a shape, and must agree with it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_GraphSetTensorShape(
    graph: *mut TF_Graph,
    output: TF_Output,
    dims: *const i64,
    num_dims: c_int,
    status: *mut TF_Status,
) {
    guard(status, || {
        let graph = graph_arg(graph)?;
        graph.state().draft.refine(graph.tensor(output)?, &partial_shape(dims, num_dims)?)
    })
}

/// If no feed and no state can change `output`, gives true and a tensor that the caller deletes.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_TryEvaluateConstant(
    graph: *mut TF_Graph,
    output: TF_Output,
    result: *mut *mut TF_Tensor,
    status: *mut TF_Status,
) -> c_uchar {
    guard(status, || {
        let (result, graph) = (arg_mut(result, "the place for the result")?, graph_arg(graph)?);
        *result = ptr::null_mut();
        let (tensor, draft) = (graph.tensor(output)?, &mut graph.state().draft);
        let Some(sources) = draft.constant_sources(tensor)? else { return Ok(0) };
        let (feeds, values): (Vec<_>, Values) = sources.into_iter().unzip();
        let session = Session::for_constants(draft.graph().clone(), draft.library().clone());
        let value = session.run(&feeds, values, &[tensor], &[]).wait()?.remove(0);
        *result = create(TF_Tensor::from_value(value)?);
        Ok(1)
    })
}
