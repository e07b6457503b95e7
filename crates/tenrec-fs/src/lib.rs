//! Files that stay in their folder, are replaced whole, and have one writer at a time.
//!
//! This crate is internal. Its interface may change in any release; use the `tenrec` crate.

mod location;
mod lock;
mod staged;

use std::path::Path;

pub use location::{Location, resolve};
pub use lock::Locks;
pub use staged::{StagedFile, replace};
use tenrec_core::Error;

/// Makes an error name the file that it is about.
pub fn about<E: Into<Error>>(path: &Path) -> impl Fn(E) -> Error {
    move |error| error.into().within(path.display())
}
