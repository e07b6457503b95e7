//! `tenrec._native`, the compiled half of the Python package in `python/tenrec`. It translates, and
//! holds no logic. `_native.pyi` there declares what it exports.

mod arrays;
mod fork;
mod lite;
mod model;
mod observer;
mod segment;
mod signature;
mod work;

use pyo3::pymodule;

/// It serves only this module's own allocations.
#[global_allocator]
static ALLOCATOR: tenrec_core::RecyclingAllocator = tenrec_core::RecyclingAllocator::empty();

#[pymodule]
mod _native {
    use std::ffi::OsString;

    use pyo3::prelude::*;

    #[pymodule_export]
    use crate::{
        fork::{after_fork, before_fork},
        lite::LiteModel,
        model::{Model, devices},
        observer::Attachment,
        segment::Classifier,
        signature::{Signature, TensorSpec},
    };

    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");

    /// Runs the `tenrec` command, and gives its exit status.
    #[pyfunction]
    fn command(py: Python<'_>, arguments: Vec<OsString>) -> u8 {
        py.detach(|| tenrec_cli::main(arguments))
    }
}
