//! Graphs and functions as text, for people.

use tenrec_formats::{attr_from_proto, graph_to_def};
use tenrec_proto::{FunctionDef, NodeDef};

use super::function::TF_Function;
use super::{TF_Graph, graph_arg};
use crate::prelude::*;

/// Such as `sum = AddV2[T=float32](a, b)`.
fn line(NodeDef { name, op, input, attr, .. }: &NodeDef) -> String {
    let attrs =
        attr.iter().map(|(name, value)| format!("{name}={}", attr_from_proto(value.clone())));
    format!("{name} = {op}[{}]({})\n", Vec::from_iter(attrs).join(", "), input.join(", "))
}

fn function(def: &FunctionDef) -> String {
    let signature = def.signature.clone().unwrap_or_default();
    let inputs = Vec::from_iter(signature.input_arg.into_iter().map(|arg| arg.name)).join(", ");
    let body = String::from_iter(def.node_def.iter().map(|node| format!("  {}", line(node))));
    let results = def.ret.iter().map(|(name, source)| format!("  return {name} = {source}\n"));
    format!("{}({inputs}) {{\n{body}{}}}\n", signature.name, String::from_iter(results))
}

unsafe fn hand_over(listing: &str, len: *mut usize) -> Result<*mut c_char> {
    *arg_mut(len, "the place for the length")? = listing.len();
    malloced(listing)
}

/// A line for each operation. The caller releases the text with `free`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_GraphDebugString(
    graph: *mut TF_Graph,
    len: *mut usize,
) -> *const c_char {
    quietly(|| {
        let draft = &graph_arg(graph)?.state().draft;
        let def = graph_to_def(draft.graph(), draft.library())?;
        let functions = def.library.iter().flat_map(|library| &library.function).map(function);
        Ok(hand_over(&String::from_iter(def.node.iter().map(line).chain(functions)), len)?
            .cast_const())
    })
}

/// The caller releases the text with `free`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_FunctionDebugString(
    func: *mut TF_Function,
    len: *mut usize,
) -> *mut c_char {
    quietly(|| hand_over(&function(&arg(func, "the function")?.def), len))
}
