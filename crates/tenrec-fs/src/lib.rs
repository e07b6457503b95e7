//! Files that stay in their folder, are replaced whole, and have one writer at a time.
//!
//! This crate is internal. Its interface may change in any release; use the `tenrec` crate.

mod location;
mod lock;
mod staged;

use std::path::Path;
use std::time::Duration;
use std::{io, thread};

pub use location::{Location, resolve};
pub use lock::Locks;
pub use staged::{StagedFile, replace};
use tenrec_core::Error;

/// Makes an error name the file that it is about.
pub fn about<E: Into<Error>>(path: &Path) -> impl Fn(E) -> Error {
    move |error| error.into().within(path.display())
}

/// Windows refuses to replace or remake a file while a reader or a virus scanner has it open, so
/// there `attempt` is repeated for about two seconds.
fn retrying<T>(mut attempt: impl FnMut() -> io::Result<T>) -> io::Result<T> {
    const ACCESS_DENIED: i32 = 5;
    const SHARING_VIOLATION: i32 = 32;
    for pause in (0..64).filter(|_| cfg!(windows)) {
        match attempt() {
            Err(error)
                if matches!(error.raw_os_error(), Some(ACCESS_DENIED | SHARING_VIOLATION)) =>
            {
                thread::sleep(Duration::from_millis(pause));
            }
            result => return result,
        }
    }
    attempt()
}
