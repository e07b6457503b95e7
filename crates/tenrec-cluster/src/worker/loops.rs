//! How TensorFlow tells apart the tensors that one node sends in each round of a loop.

use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use tenrec_core::{Result, ensure};
use tenrec_graph::edit::inputs_first;
use tenrec_graph::{Function, NodeId};

/// For each tensor that a piece sends or receives in a loop: the loop's id, and the next round.
#[derive(Default)]
pub(super) struct LoopIterations(Mutex<FxHashMap<String, (u64, u64)>>);

impl LoopIterations {
    pub fn of(piece: &Function) -> Result<LoopIterations> {
        let (nodes, mut rounds) = (piece.body.nodes(), FxHashMap::default());
        if !nodes.iter().any(|node| node.op == "Enter") {
            return Ok(LoopIterations::default());
        }
        // The loops around each node's outputs.
        let mut loops = vec![Vec::new(); nodes.len()];
        for id in inputs_first(&piece.body, 0).order {
            let node = &nodes[id];
            let sources = node.inputs.iter().map(|input| input.node).chain(node.control.clone());
            let around = sources.map(|source: NodeId| &loops[source]).max_by_key(|all| all.len());
            let mut around: Vec<&str> = around.cloned().unwrap_or_default();
            match (&*node.op, &around[..]) {
                ("Enter", _) => around.push(node.attrs.str("frame_name")?),
                ("Exit", _) => _ = around.pop(),
                ("_Send" | "_Recv" | "_HostSend" | "_HostRecv", [frame, inner @ ..]) => {
                    ensure!(inner.is_empty(), Unimplemented, "an inner loop cannot span devices");
                    // It is mixed with round 0 of the function's own frame, whose id is 0.
                    let id = combine(0, combine(0, tenrec_ops::legacy_hash(frame.as_bytes())));
                    rounds.insert(node.attrs.str("tensor_name")?.into(), (id, 0));
                }
                _ => {}
            }
            loops[id] = around;
        }
        Ok(LoopIterations(Mutex::new(rounds)))
    }

    /// The loop and the round of the tensor called `name`. Its node runs once in every round, even
    /// when it is dead.
    pub fn next(&self, name: &str) -> (u64, u64) {
        let mut rounds = self.0.lock();
        let Some((id, round)) = rounds.get_mut(name) else { return (0, 0) };
        *round += 1;
        (*id, *round - 1)
    }
}

fn combine(a: u64, b: u64) -> u64 {
    a ^ b.wrapping_add(0x9e37_79b9_7f4a_7800).wrapping_add(a << 10).wrapping_add(a >> 4)
}
