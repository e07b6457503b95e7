//! The type and shape of what is behind a resource or variant handle.

use std::ptr;

use tenrec_proto::{Message, TensorShapeProto};

use super::{TF_Graph, TF_Output, graph_arg};
use crate::prelude::*;

/// TensorFlow's `CppShapeInferenceResult.HandleData`.
#[derive(prost::Message)]
struct HandleData {
    #[prost(bool, tag = "1")]
    is_set: bool,
    #[prost(message, repeated, tag = "2")]
    contents: Vec<ShapeAndType>,
}

#[derive(prost::Message)]
struct ShapeAndType {
    #[prost(message, optional, tag = "1")]
    shape: Option<TensorShapeProto>,
    #[prost(int32, tag = "2")]
    dtype: i32,
}

/// A `HandleData`, which the caller deletes: what was set, or else what a `VarHandleOp` declares.
/// Null if nothing is known.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_GetHandleShapeAndType(
    graph: *mut TF_Graph,
    output: TF_Output,
) -> *mut TF_Buffer {
    quietly(|| {
        let (mut handle, state) = (graph_arg(graph)?.tensor(output)?, (*graph).state());
        // A changed graph may have a cycle.
        for _ in state.nodes() {
            if let Some(set) = state.handle_data.get(&handle) {
                return Ok(create(TF_Buffer::new(set.clone())));
            }
            let node = state.draft.graph().node(handle.node)?;
            match (&*node.op, node.inputs.first()) {
                ("Identity", Some(&source)) => handle = source,
                ("VarHandleOp", _) => {
                    let (shape, dtype) = (node.attrs.shape("shape")?, node.attrs.dtype("dtype")?);
                    let contents =
                        vec![ShapeAndType { shape: Some(shape.into()), dtype: dtype as i32 }];
                    return Ok(create(TF_Buffer::new(
                        HandleData { is_set: true, contents }.encode_to_vec(),
                    )));
                }
                _ => break,
            }
        }
        Ok(ptr::null_mut())
    })
}

/// Takes a serialized `HandleData`. Operations that are added later know the variable's shape.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_SetHandleShapeAndType(
    graph: *mut TF_Graph,
    output: TF_Output,
    proto: *const c_void,
    proto_len: usize,
    status: *mut TF_Status,
) {
    guard(status, || {
        let (handle, mut state) = (graph_arg(graph)?.tensor(output)?, (*graph).state());
        let HandleData { contents, .. } = message(proto, proto_len)?;
        state.draft.dtype(handle)?;
        if let Some(shape) = contents.first().and_then(|content| content.shape.as_ref()) {
            state.draft.refine_content(handle, &shape.to_partial_shape()?)?;
        }
        state.handle_data.insert(handle, bytes(proto, proto_len, "the message")?.to_vec());
        Ok(())
    })
}
