//! The variables of a loaded model.

use std::collections::BTreeMap;
use std::sync::Arc;

use tenrec_core::{Result, Values};
use tenrec_graph::NodeId;
use tenrec_graph::edit::needed_nodes;

use crate::{Model, Tensor, Variable};

impl Model {
    /// The variables that the signatures use, by the names of their nodes. The next run sees what
    /// is assigned to one. Frozen graphs and TensorFlow.js graph models have none.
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
            // Its ops then run on the context's default device.
            let handle = Tensor::from_value(handle).in_context(&self.0.context).to_device("")?;
            let (dtype, model) = (node.attrs.dtype("dtype")?, Arc::downgrade(&self.0));
            variables.insert(node.name.clone(), Variable { handle, dtype, model });
        }
        Ok(variables)
    }
}
