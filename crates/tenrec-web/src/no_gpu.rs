//! What takes the place of `gpu` in the builds that compute only on the CPU.

use std::pin::Pin;
use std::sync::Arc;
use std::task::Poll;

use parking_lot::Mutex;
use tenrec_core::{Result, err};
use tenrec_recovery::Recovering;
use wasm_bindgen::prelude::*;

use crate::runtime::Runtime;

#[wasm_bindgen]
extern "C" {
    #[wasm_bindgen(typescript_type = "never")]
    pub type Opener;
}

pub(crate) fn open(_: Opener, _: Arc<Mutex<Option<String>>>) -> Result<Recovering> {
    Err(err!(Unimplemented, "this build has no GPU"))
}

pub(crate) fn from_event_loop<T>(work: impl FnOnce() -> T) -> T {
    work()
}

impl Runtime {
    pub(crate) fn hurry<T>(&self, work: Pin<&mut dyn Future<Output = T>>) -> Poll<T> {
        self.tasks.attempt(work)
    }
}
