//! The other tasks of a cluster, which take whole ops.

use std::any::Any;
use std::sync::Arc;

use tenrec_core::{Result, Shape, Value};

use super::{Context, DeviceName, DeviceSpec, Handle, Handles, Operation};
use crate::device::DeviceId;

/// The device that a cluster knows by some name.
#[derive(Clone, Copy)]
pub enum Located {
    /// This process's own, which the cluster may call by another job's name.
    Here(DeviceId),
    There(DeviceName),
}

/// What a context that has joined a cluster asks of it.
pub trait Remote: Any + Send + Sync {
    /// All devices of the cluster, this process's first. None if it has not been reached.
    fn devices(&self) -> Vec<DeviceName>;

    fn locate(&self, request: &DeviceSpec) -> Option<Located>;

    /// Runs or queues an operation that is placed `on` a device. It is `None` for one that needs
    /// no other task.
    fn execute(&self, operation: &Operation, on: Located) -> Result<Option<Handles>>;

    fn copy_to(&self, handle: &Handle, device: DeviceName) -> Result<Handle>;

    /// Waits for what is queued on other tasks, and reports a failure that nothing has reported.
    fn wait(&self) -> Result<()>;
}

/// A tensor on another task. Both methods may wait for it.
pub trait RemoteTensor: Any + Send + Sync {
    fn shape(&self) -> Result<Shape>;

    /// A copy on the host, which is fetched once.
    fn value(&self) -> Result<&Value>;
}

impl Context {
    #[inline]
    pub fn remote(&self) -> Option<&Arc<dyn Remote>> {
        self.0.remote.get()
    }

    /// The context's side of a cluster, which `make` makes if there is none.
    pub fn remote_or(&self, make: impl FnOnce() -> Arc<dyn Remote>) -> &Arc<dyn Remote> {
        self.0.remote.get_or_init(make)
    }
}
