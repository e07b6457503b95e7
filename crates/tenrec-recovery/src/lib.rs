//! A device that outlives the loss of its memory.
//!
//! [`Recovering`] wraps another device. A buffer is written once, so it stands for a value, and the
//! wrapper keeps a *journal* of where each value came from: bytes on the host, or a primitive over
//! other values. Now and then a *checkpoint* reads the live values back, which ends the need for
//! the steps behind them. After a loss the device is opened again, or the CPU takes over, and the
//! journal is replayed.
//!
//! Nothing here blocks, or needs a thread or a clock. Work that waits (reopening, reading back) is
//! polled by every launch and by every download, so where futures are ready at once, a loss is
//! repaired inside the call that finds it. Until then launches are only journalled.
//!
//! This crate is internal. Its interface may change in any release; use the `tenrec` crate.

mod budget;
mod device;
mod journal;
mod kept;
mod read_back;
mod recovering;
mod replay;
mod report;
mod revocable;
mod spec;
mod state;

pub use budget::Budget;
pub use journal::Backup;
pub use recovering::{CheckpointsHeld, Recovering, Reopen, Reopening, Settings, Usage};
pub use report::{Loss, Outcome, Reports};
