//! One GPU device over thin drivers.
//!
//! [`Gpu`] pools memory, batches passes, caches compiled shaders and notices loss. A [`Driver`]
//! only translates those into one API's calls. Without the native drivers the crate needs no
//! threads, clocks or files, and builds for wasm32.
//!
//! This crate is internal. Its interface may change in any release; use the `tenrec` crate.

mod budget;
mod check;
mod counters;
mod deferred;
mod device;
mod discovery;
mod disk;
pub mod doctor;
mod driver;
mod environment;
mod faults;
mod files;
mod first_use;
#[cfg(feature = "gl")]
pub mod gl;
mod kernel;
#[cfg(feature = "opencl")]
pub mod opencl;
mod packed;
mod pool;
mod programs;
mod queue;
mod saved;
mod serial;
mod settings;
#[cfg(feature = "native")]
mod shared;
pub mod testing;
mod tuning;
#[cfg(feature = "wgpu")]
pub mod wgpu;

pub use budget::Budget;
pub use counters::{Counters, Counts};
pub use device::Gpu;
pub use discovery::{Adapter, adapters};
pub use driver::{Api, Binding, Class, Dispatch, Driver, Info, Resource, SerialRead, resource_as};
pub use environment::Environment;
pub use faults::{Call, Fault, Faults};
pub use first_use::Reference;
pub use saved::Saved;
pub use settings::{OnCompile, Settings};
#[cfg(feature = "native")]
pub use shared::{MemoryObject, SharedBuffer, SharedTexture};
pub use tenrec_kernels::{Features, Limits, Sample, Tile, samples};
pub use tenrec_shader::{Dialect, Source};
