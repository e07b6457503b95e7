//! The files that a graph may use if it came from a SavedModel.

use tenrec_core::{Value, Values};
use tenrec_graph::{NodeId, Output};
use tenrec_runtime::{FileAccess, Session};

/// A graph keeps this, so that it holds in all its sessions.
pub(crate) struct LoadedModel {
    files: FileAccess,
    allows_named_paths: bool,
    /// Those that follow are the program's.
    nodes: usize,
}

impl LoadedModel {
    pub fn new(session: &Session) -> LoadedModel {
        LoadedModel {
            files: session.files().clone(),
            allows_named_paths: crate::config::allows_named_paths(),
            nodes: session.graph().nodes().len(),
        }
    }

    /// The caller names a path by feeding it. A run of nodes that the program added may also use
    /// the constants that it added.
    pub fn files_for_run(
        &self,
        session: &Session,
        fed: &[Value],
        fetches: &[Output],
        targets: &[NodeId],
    ) -> FileAccess {
        if !self.allows_named_paths {
            return self.files.for_run([]);
        }
        let mut wanted = fetches.iter().map(|fetch| &fetch.node).chain(targets);
        let mut constants = Values::new();
        if wanted.any(|&node| node >= self.nodes) {
            let graph = session.graph();
            let added = graph.nodes().iter().skip(self.nodes).filter(|node| node.op == "Const");
            constants.extend(added.flat_map(|node| node.attrs.tensor("value")).cloned());
        }
        self.files.for_run(fed.iter().chain(&constants))
    }
}
