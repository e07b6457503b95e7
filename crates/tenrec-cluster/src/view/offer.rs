//! How a worker that has split a function gets a tensor to a peer: the peer fetches it.
//!
//! The peer may be TensorFlow's client, where `_Recv` works only in a piece of a function.

use std::sync::Arc;

use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use tenrec_core::{DType, Result, Value};
use tenrec_formats::function_to_def;
use tenrec_graph::{Function, Library, Node, Output, Parameter};
use tenrec_ops::Attrs;
use tenrec_runtime::eager::DeviceName;
use tokio::sync::SetOnce;

use super::TaskTensor;
use crate::link::{Effect, Item, Link, Stored};
use crate::messages::{
    CleanupFunctionOp, Command, Operation, RegisterFunctionOp, Reply, RunComponentFunctionRequest,
};
use crate::net::{self, RUN_COMPONENT};
use crate::worker::RendezvousTable;

pub(crate) struct TensorServer {
    rendezvous: Arc<RendezvousTable>,
    /// The piece that receives a type on a device, and the attrs of its node.
    receivers: Mutex<FxHashMap<(DeviceName, DType), (String, Attrs)>>,
}

impl TensorServer {
    pub fn new(rendezvous: Arc<RendezvousTable>) -> TensorServer {
        TensorServer { rendezvous, receivers: Mutex::default() }
    }

    /// Waits until `value` is `stored` on the peer. `edge` leads there from here.
    pub(super) fn offer(
        &self,
        value: Value,
        link: &Arc<Link>,
        stored: Stored,
        edge: Attrs,
    ) -> Result<TaskTensor> {
        let ((name, edge), step_id) = (self.receiver(link, stored, edge)?, net::random() as i64);
        let operation = Operation {
            id: stored.op_id,
            name,
            device: stored.device.as_str().into(),
            is_component_function: true,
            func_step_id: step_id,
            is_function: true,
            ..Operation::default()
        };
        let (context_id, operation) = (link.context_id(), Some(operation));
        let request = RunComponentFunctionRequest { context_id, operation, output_nums: vec![0] };
        self.rendezvous.put(step_id, RendezvousTable::key(&edge, (0, 0))?, Some(value))?;
        let reply = net::block_on(link.peer.call::<Reply>(RUN_COMPONENT, request));
        self.rendezvous.clear(step_id);
        let held =
            TaskTensor::new(link, stored, Some(Arc::new(SetOnce::new_with(Some(Ok(reply?))))));
        link.submit(Item::new(Command::CleanUp(CleanupFunctionOp { step_id }), Effect::Nothing)?)?;
        Ok(held)
    }

    fn receiver(&self, link: &Link, stored: Stored, edge: Attrs) -> Result<(String, Attrs)> {
        let (Stored { device, dtype, .. }, mut receivers) = (stored, self.receivers.lock());
        if let Some(known) = receivers.get(&(device, dtype)) {
            return Ok(known.clone());
        }
        let mut piece =
            Function { name: format!("receive_{}", net::random()), ..Function::default() };
        let node = piece.body.add(Node {
            name: "receive".into(),
            op: "_Recv".into(),
            attrs: edge.clone().with("tensor_type", dtype),
            device: device.as_str().into(),
            ..Node::default()
        })?;
        piece.outputs.push(Parameter { name: "tensor".into(), dtype: Some(dtype) });
        piece.results.push(Output { node, index: 0 });
        let function = Some(function_to_def(&piece, &Library::default())?);
        let request = RegisterFunctionOp { function, is_component_function: true, library: None };
        link.reply(&link.submit(Item::new(Command::Register(request.into()), Effect::Nothing)?)?)?;
        Ok(receivers.entry((device, dtype)).or_insert((piece.name, edge)).clone())
    }
}
