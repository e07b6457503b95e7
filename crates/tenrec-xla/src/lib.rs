//! The StableHLO modules of `XlaCallModule` nodes, to functions of TensorFlow ops.
//!
//! ```text
//! bytecode ─► ops and regions ─► nodes, with calls inlined ─► a function, and one for each region
//! ```
//!
//! A graph keeps its nodes as they are. The translation of a module is a function with the name
//! that [`Call::callee`] gives, so the compiler inlines it like any other.
//!
//! This crate is internal. Its interface may change in any release; use the `tenrec` crate.

mod bytecode;
mod dependence;
mod entry;
mod operation;
mod ops;
mod outline;
mod sizes;
mod spelling;
mod tensor;
mod translator;

use std::sync::Arc;

use rustc_hash::FxHashSet;
use tenrec_graph::compile::functions_named_in;
use tenrec_graph::{Library, Node};
use tenrec_ops::Call;

/// The modules that have been translated.
#[derive(Default)]
pub struct Modules {
    functions: Library,
    has_refusal: bool,
}

impl Modules {
    /// `library`, and the translations of all modules that `nodes` may run.
    pub fn link(&mut self, library: Arc<Library>, nodes: &[Node]) -> Arc<Library> {
        let (mut pending, mut seen) = (vec![nodes], FxHashSet::default());
        while let Some(nodes) = pending.pop() {
            for node in nodes {
                module_call(node).inspect(|call| self.add(call));
                let names = functions_named_in(&node.attrs).chain([&*node.op]);
                let callees = names.filter_map(|name| library.get(name));
                pending.extend(callees.filter(|f| seen.insert(&f.name)).map(|f| f.body.nodes()));
            }
        }
        if self.functions.is_empty() {
            return library;
        }
        Arc::new(Library::clone(&library).into_iter().chain(self.functions.clone()).collect())
    }

    /// Whether a module could not be translated. Its function then fails to compile, and says why.
    pub fn has_refusal(&self) -> bool {
        self.has_refusal
    }

    fn add(&mut self, call: &Call) {
        let Ok(callee) = call.callee() else { return };
        if !self.functions.contains_key(&callee.name) {
            let functions = entry::translate(&callee.name, call).unwrap_or_else(|refusal| {
                self.has_refusal = true;
                Vec::from_iter(refusal.stand_in(&callee.name, call))
            });
            self.functions.extend(functions.into_iter().map(|f| (f.name.clone(), Arc::new(f))));
        }
    }
}

/// A node whose attrs are wrong is left to the compiler, which reports it.
fn module_call(node: &Node) -> Option<Call> {
    (node.op == "XlaCallModule").then(|| tenrec_ops::find(&node.op)?.bind(&node.attrs).ok())?
}
