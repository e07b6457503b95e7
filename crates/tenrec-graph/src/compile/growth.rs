//! Finding the nodes whose shapes follow a growing cache of keys and values.
//!
//! A decoder appends to its caches for each token, so no two of its runs have the same shapes. If
//! those nodes have stretches of their own, only they need a plan for each length.

use super::flat::{Flat, Kind, reachable};
use crate::NodeId;

/// With fewer other nodes, their planning costs less than more stretches would.
const FEWEST_OTHERS: usize = 32;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Stage {
    Outside,
    Cache,
    /// After a softmax.
    Weights,
    /// The product that sums over the cache, and so has the same shape for every length.
    Sum,
}

/// Marks the nodes from each concatenation that lengthens an argument and is handed back, up to the
/// end of the attention that reads it. `order` has the nodes after their inputs.
pub(super) fn mark(flat: &Flat, order: &[NodeId]) -> Vec<bool> {
    let op = |id: NodeId| flat.nodes[id].call().map_or("", |call| call.op.name);
    let results = flat.results.iter().map(|result| result.node);
    let is_result = reachable(flat.nodes.len(), results, |id, stack| {
        if matches!(flat.nodes[id].kind, Kind::Forward) || op(id) == "Pack" {
            stack.extend(flat.nodes[id].inputs.iter().map(|input| input.node));
        }
    });
    let mut stages = vec![Stage::Outside; flat.nodes.len()];
    for &id in order {
        let inputs = &flat.nodes[id].inputs;
        let open = inputs.iter().map(|input| stages[input.node]).filter(|&it| it != Stage::Sum);
        let extends = || matches!(flat.nodes[inputs[0].node].kind, Kind::Parameter(_));
        stages[id] = match (open.max().unwrap_or(Stage::Outside), op(id)) {
            (Stage::Outside, "ConcatV2") if is_result[id] && extends() => Stage::Cache,
            (Stage::Cache, "Softmax") => Stage::Weights,
            (Stage::Weights, op) if op == "Einsum" || op.contains("MatMul") => Stage::Sum,
            (stage, _) => stage,
        };
    }
    let others = order.iter().filter(|&&id| stages[id] == Stage::Outside && !op(id).is_empty());
    let pays = stages.contains(&Stage::Sum) && others.count() >= FEWEST_OTHERS;
    stages.into_iter().map(|stage| pays && stage != Stage::Outside).collect()
}
