//! The functions that a graph can call.

use std::ops::{Deref, DerefMut};
use std::sync::Arc;

use rustc_hash::FxHashMap;
use tenrec_core::{Result, err};
use tenrec_ops::Flow;

use crate::{Function, Node};

type ByName = FxHashMap<String, Arc<Function>>;

/// Functions by name. It derefs to a map.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Library(ByName);

impl Library {
    /// The function called `name`, or `NotFound`.
    pub fn require(&self, name: &str) -> Result<&Arc<Function>> {
        self.get(name).ok_or_else(|| err!(NotFound, "there is no function '{name}'"))
    }

    /// The function that `node` calls, through an op for calls or by naming it as its op.
    pub(crate) fn callee(&self, node: &Node) -> Option<&Arc<Function>> {
        match tenrec_ops::find(&node.op) {
            Some(op) if op.flow == Some(Flow::Call) => match node.attrs.function("f") {
                Ok(callee) => self.get(&callee.name),
                Err(_) => self.get(&op.bind(&node.attrs).ok()?.callee().ok()?.name),
            },
            Some(_) => None,
            None => self.get(&node.op),
        }
    }
}

impl Deref for Library {
    type Target = ByName;

    fn deref(&self) -> &ByName {
        &self.0
    }
}

impl DerefMut for Library {
    fn deref_mut(&mut self) -> &mut ByName {
        &mut self.0
    }
}

impl FromIterator<(String, Arc<Function>)> for Library {
    fn from_iter<I: IntoIterator<Item = (String, Arc<Function>)>>(entries: I) -> Library {
        Library(entries.into_iter().collect())
    }
}

impl IntoIterator for Library {
    type Item = (String, Arc<Function>);
    type IntoIter = <ByName as IntoIterator>::IntoIter;

    fn into_iter(self) -> Self::IntoIter {
        self.0.into_iter()
    }
}
