//! The variables of a loaded model.

use std::collections::BTreeMap;

use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use tenrec_core::{Result, Stamp, Values};
use tenrec_graph::NodeId;
use tenrec_graph::edit::needed_nodes;
use tenrec_ops::Attrs;
use tenrec_runtime::eager::Handle;

use crate::{Context, Model, Tensor, Variable};

impl Model {
    /// The variables that the signatures use, by the names of their nodes. The next run sees what
    /// is assigned to one. Frozen graphs and TensorFlow.js models have none.
    pub fn variables(&self) -> Result<BTreeMap<String, Variable>> {
        self.variables_among(|_| true)
    }

    /// Those of the [variables](Self::variables) that the model's author marked for training, which
    /// leaves out frozen layers and the statistics of batch normalization.
    pub fn trainable_variables(&self) -> Result<BTreeMap<String, Variable>> {
        let trainable = self.0.trainable.nodes(&self.0.session.graph())?;
        self.variables_among(|node| trainable.contains(node))
    }

    fn variables_among(
        &self,
        pick: impl Fn(&NodeId) -> bool,
    ) -> Result<BTreeMap<String, Variable>> {
        let (graph, host) = (self.0.session.graph(), self.0.session.host()?);
        let outputs = self.0.file.signatures.values().flat_map(|signature| &signature.outputs);
        let outputs = Vec::from_iter(outputs.map(|output| output.tensor));
        let mut variables = BTreeMap::new();
        for id in needed_nodes(&graph, &outputs, &[], |_| false).into_iter().filter(pick) {
            let node = graph.node(id)?;
            let is_variable = tenrec_ops::Variable::is_declared_by(&node.op);
            let Some(op) = tenrec_ops::find(&node.op).filter(|_| is_variable) else { continue };
            let handle =
                op.bind(&node.attrs)?.run_on_host(&host, &node.name, Values::new())?.remove(0);
            let handle = Tensor::from_value(handle).in_context(&self.0.context).at_home()?;
            variables
                .insert(node.name.clone(), Variable { handle, dtype: node.attrs.dtype("dtype")? });
        }
        Ok(variables)
    }
}

impl Tensor {
    /// The tensor on its context's default device. For a resource, that is where its ops then run.
    pub(super) fn at_home(&self) -> Result<Tensor> {
        self.to_device("")
    }
}

/// Device copies of the weights that are still on the host, as those of frozen layers stay.
#[derive(Default)]
pub(super) struct Uploads(Mutex<FxHashMap<usize, (Stamp, Handle)>>);

impl Uploads {
    /// What reading the variable gives, if its content is on the host.
    pub fn read(&self, variable: &Tensor, context: &Context) -> Result<Option<Tensor>> {
        let variable = tenrec_ops::Variable::of(variable.handle.value()?)?;
        let (key, content) = (std::ptr::from_ref(variable).addr(), variable.read()?);
        let earlier = self.0.lock().remove(&key);
        let Some(stamp) = content.stamp().filter(|_| content.is_on_host()) else { return Ok(None) };
        let copy = match earlier.filter(|(old, _)| *old == stamp) {
            Some((_, copy)) => copy,
            None => context.0.copy_to(&content.into(), "")?,
        };
        self.0.lock().insert(key, (stamp, copy.clone()));
        // Each read is a tensor of its own to the tape.
        let handle = context.0.run("Identity", Attrs::default(), [copy])?.remove(0);
        Ok(Some(Tensor { handle, context: Some(context.clone()) }))
    }
}
