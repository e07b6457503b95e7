//! The vocabulary that every other Tenrec crate shares: element types, shapes, values, errors,
//! the primitives that ops lower to, and the [`Device`] that runs them.
//!
//! This crate is internal. Its interface may change in any release; use the `tenrec` crate.

mod budget;
mod cancel;
mod convert;
mod denormals;
mod device;
mod dtype;
pub mod environment;
mod error;
mod float8;
mod mapping;
mod memory;
mod objects;
mod precision;
pub mod prim;
mod program;
mod recycling;
mod rows;
mod shape;
mod size;
mod strings;
mod threads;
mod value;
mod vectors;
mod version;

pub use budget::Charge;
pub use bytes::Bytes;
pub use cancel::{Cancellation, CancellationScopes, check_cancellation};
pub use denormals::FlushDenormals;
pub use device::{
    Buffer, Check, Device, DeviceBuffer, DeviceMemory, Download, Kernel, KernelSpec, Operand,
    Recovery, Region,
};
pub use dtype::{DType, Element, Scalar};
pub use error::{Code, Error, Result};
pub use half::{bf16, f16};
pub use memory::{HostBuffer, try_filled, try_with_capacity};
pub use num_complex::{Complex32, Complex64};
pub use precision::Precision;
pub use program::{Program, Slot, SlotId, Step};
pub use recycling::RecyclingAllocator;
pub use shape::{Dim, MAX_RANK, PartialShape, Shape};
pub use size::parse_bytes;
pub use strings::{NewStrings, share_strings};
pub use threads::Threads;
pub use value::{Object, Value, Values};
pub use vectors::vectorized;
pub use version::{Stamp, Version, VersionCache};
