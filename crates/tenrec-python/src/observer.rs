//! Telling Python of nodes and of lost devices, through the listeners of `_listeners.py`.

use std::sync::Mutex;

use pyo3::prelude::*;
use tenrec::{Content, DeviceLoss, Interest, LossOutcome, Node, NodeOutput, Observer, internal};
use tenrec_core::{Result, Value};

use crate::arrays::to_array;
use crate::fork::call_back;
use crate::work::stop;

/// Keeps a listener attached until it is dropped.
#[pyclass(frozen, module = "tenrec._native")]
pub struct Attachment(#[expect(dead_code)] Mutex<Box<dyn Send>>);

impl Attachment {
    pub fn new(guard: impl Send + 'static) -> Attachment {
        Attachment(Mutex::new(Box::new(guard)))
    }
}

pub struct Forwarder {
    listener: Py<PyAny>,
    wants_values: bool,
}

impl Forwarder {
    pub fn new(listener: Py<PyAny>, wants_values: bool) -> Forwarder {
        Forwarder { listener, wants_values }
    }

    fn report(&self, node: &Node<'_>, slot: Option<usize>, value: Option<Value>) -> Result<()> {
        let report = |py: Python<'_>| {
            let array = value.map(|value| to_array(py, value)).transpose()?;
            self.listener.call_method1(py, "report", (node.name, node.op, node.device, slot, array))
        };
        call_back(|py| report(py).map(drop).map_err(stop)).unwrap_or(Ok(()))
    }
}

impl Observer for Forwarder {
    fn interest(&self, name: &str, op: &str) -> Interest {
        let ask =
            |py: Python<'_>| self.listener.call_method1(py, "wants", (name, op))?.is_truthy(py);
        match call_back(|py| ask(py).unwrap_or(true)) {
            Some(true) if self.wants_values => Interest::Values,
            Some(true) => Interest::Completion,
            _ => Interest::Nothing,
        }
    }

    fn value(&self, node: &Node<'_>, output: NodeOutput) -> Result<()> {
        let value = match output.content {
            Content::Tensor(tensor) => Some(internal::value(&tensor)?),
            Content::Failed(error) => return Err(error),
            _ => None,
        };
        self.report(node, Some(output.slot), value)
    }

    fn completed(&self, node: &Node<'_>) -> Result<()> {
        if self.wants_values && node.has_output { Ok(()) } else { self.report(node, None, None) }
    }
}

pub fn report_loss(listener: &Py<PyAny>, DeviceLoss { device, reason, outcome, .. }: &DeviceLoss) {
    let outcome = match outcome {
        LossOutcome::Reopened => "reopened",
        LossOutcome::MovedToCpu => "moved_to_cpu",
        _ => "failed",
    };
    // The work is done by now, so an exception only reaches the caller.
    call_back(|py| {
        listener.call_method1(py, "lost", (device, reason, outcome)).map_err(stop).err()
    });
}
