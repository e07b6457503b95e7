//! How the pieces of a function that TensorFlow has split over devices hand tensors to each other.

use std::pin::Pin;

use tenrec_core::{Result, Value};
use tenrec_ops::Attrs;

/// A tensor on its way. It is `None` if it lies on a branch that was not taken.
pub type Delivery<'a> = Pin<Box<dyn Future<Output = Result<Option<Value>>> + 'a>>;

/// Serves the `_Send` and `_Recv` nodes of one call. Their attrs say which belong together.
pub trait Rendezvous: Send + Sync {
    /// Never waits for the receiver. `value` is on the host.
    fn send(&self, attrs: &Attrs, value: Option<Value>) -> Result<()>;

    fn receive<'a>(&'a self, attrs: &'a Attrs) -> Delivery<'a>;
}
