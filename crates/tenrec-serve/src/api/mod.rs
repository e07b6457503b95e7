//! What requests mean, apart from how they arrive and where they run.

pub mod examples;
pub mod predict;

use std::sync::Arc;

use tenrec_core::{Bytes, Result, Value, err};

use crate::budget::Lease;
use crate::messages::ModelSpec;
use crate::servable::{Servable, Task};

/// What reading a request needs.
pub struct Scope<'a> {
    pub find: &'a dyn Fn(&ModelSpec) -> Result<Arc<Servable>>,
    pub lease: &'a Lease,
    pub replies_as_content: bool,
}

impl Scope<'_> {
    pub fn servable(&self, spec: Option<&ModelSpec>) -> Result<Arc<Servable>> {
        (self.find)(spec.ok_or_else(|| err!("Missing ModelSpec"))?)
    }
}

/// Turns the outputs of each task into the body of the reply.
pub type Reply = Box<dyn FnOnce(Vec<Vec<Value>>) -> Result<Vec<u8>> + Send>;

/// A request that has been read and checked.
pub struct Prepared {
    pub tasks: Vec<Task>,
    pub reply: Reply,
}

/// A method of the prediction service.
pub type Prepare = fn(&Scope<'_>, Bytes) -> Result<Prepared>;

impl Prepared {
    pub fn one(
        task: Task,
        reply: impl FnOnce(Vec<Value>) -> Result<Vec<u8>> + Send + 'static,
    ) -> Prepared {
        Prepared { tasks: vec![task], reply: Box::new(|mut all| reply(all.remove(0))) }
    }

    /// Answers on this thread, without the scheduler.
    pub fn run(self) -> Result<Vec<u8>> {
        (self.reply)(self.tasks.iter().map(Task::run).collect::<Result<_>>()?)
    }
}

/// About how much memory a value holds.
pub fn size_of_value(value: &Value) -> usize {
    match value.strings() {
        Ok(strings) => strings.iter().map(|it| size_of::<Bytes>() + it.len()).sum(),
        Err(_) => value.count() * value.dtype().size(),
    }
}
