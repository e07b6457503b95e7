//! How large a graph may be. `docs/limits.md` states these for users.

use rustc_hash::FxHashMap;
use tenrec_core::{Result, ensure};
use tenrec_ops::{ArgDef, Attrs, OpDef};

use crate::{Function, Library, Node};

/// In a file with all its functions, and in a run once its calls are inlined.
pub const MAX_NODES: usize = 4_000_000;
/// Of calls that are inlined.
pub(crate) const MAX_CALL_DEPTH: usize = 64;
/// Of TF1 loops.
pub(crate) const MAX_LOOP_DEPTH: usize = 32;
/// Of TF1 branches. Each node keeps a list of those that it is in.
pub(crate) const MAX_BRANCH_DEPTH: usize = 1024;
/// The name of a call, with those of the calls around it. Each node of the body gets a copy.
pub(crate) const MAX_CALL_NAME: usize = 16 << 10;

pub fn check_node_count(count: usize) -> Result<()> {
    ensure!(count <= MAX_NODES, ResourceExhausted, "the graph has more than {MAX_NODES} nodes");
    Ok(())
}

/// For how many nodes `node` counts. A few bytes of attr can ask for a long list of outputs, and
/// each of those costs about as much memory as a node.
pub fn weight(node: &Node) -> usize {
    tenrec_ops::find(&node.op).map_or(1, |op| weight_of_op(op, &node.attrs))
}

pub(crate) fn weight_of_op(op: &OpDef, attrs: &Attrs) -> usize {
    let listed = |arg: &ArgDef| arg.repeat.and_then(|_| arg.length(attrs).ok());
    op.signature().outputs.iter().filter_map(listed).sum::<usize>().max(1)
}

/// Tells how large inlining would make a graph, so that one whose calls multiply is refused before
/// it has filled the memory.
#[derive(Default)]
pub(crate) struct InlinedSizes<'a>(FxHashMap<&'a str, usize>);

impl<'a> InlinedSizes<'a> {
    /// It is too low where calls recurse or nest too deeply, which inlining refuses by itself.
    pub fn of(&mut self, function: &'a Function, library: &'a Library, depth: usize) -> usize {
        if let Some(&size) = self.0.get(&*function.name) {
            return size;
        }
        if depth > MAX_CALL_DEPTH {
            return 0;
        }
        self.0.insert(&function.name, 0);
        let size_of = |node: &Node| match library.callee(node) {
            Some(callee) => self.of(callee, library, depth + 1).saturating_add(1),
            None => weight(node),
        };
        let size = function.body.nodes().iter().map(size_of).fold(0, usize::saturating_add);
        self.0.insert(&function.name, size);
        size
    }
}
