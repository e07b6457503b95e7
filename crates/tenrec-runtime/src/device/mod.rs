//! The devices of an engine: their names, their memory, and what follows the loss of one.

mod arenas;
#[cfg(feature = "gpu")]
mod gpus;
#[cfg(feature = "gpu")]
mod hosted;
mod list;
pub(crate) mod losses;
mod name;
#[cfg(feature = "gpu")]
mod recovery;
mod target;
mod transfer;

#[cfg(feature = "gpu")]
pub use gpus::{Choice, GpuOptions};
#[cfg(feature = "gpu")]
pub use hosted::HostGpu;
pub(crate) use list::Devices;
pub use list::{Accelerators, DeviceId};
pub use losses::{Losses, Step, Subscription};
pub use name::{DeviceName, DeviceSpec};
pub use target::Target;
pub(crate) use transfer::{checked, download, on_host, to_host};
