//! Calling the program's own code from a graph, as the custom ops of TensorFlow Lite do.

use std::sync::Arc;

use tenrec_core::Object;

use crate::prelude::*;

type Code = dyn Fn(&[Value]) -> Result<Values> + Send + Sync;

/// Code that [`Callback::OP`] runs. No file can hold one, so only the program can put it in a graph.
pub struct Callback(Box<Code>);

impl Callback {
    /// Its first input is a [`handle`](Self::handle), which gets the others.
    pub const OP: &str = "_Callback";

    pub fn handle(code: impl Fn(&[Value]) -> Result<Values> + Send + Sync + 'static) -> Value {
        Value::resource(Arc::new(Callback(Box::new(code))))
    }
}

impl Object for Callback {
    fn describe(&self) -> String {
        "a callback".into()
    }
}

pub(super) const OPS: &[Op] = &[Op::new(
    Callback::OP,
    "callback: resource, input: Tin -> output: Tout",
    "Tin: list(type) >= 0; Tout: list(type) >= 0",
)
.host(|cx| cx.input(0).object::<Callback>("a callback")?.0(&cx.inputs[1..]))
.stateful()];
