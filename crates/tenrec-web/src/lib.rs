//! The WebAssembly module behind the npm package in `web/`, which maps TensorFlow.js to it.
//!
//! JavaScript holds tensors by number. It has one thread, so nothing here blocks: what must wait
//! for a GPU becomes a task, which goes on when JavaScript [polls](runtime::Runtime::poll).
//!
//! This crate is internal. Its interface may change in any release; use the npm package.

#![cfg(target_arch = "wasm32")]

#[cfg_attr(not(feature = "gpu"), path = "no_gpu.rs")]
mod gpu;
mod model;
mod runtime;
mod tasks;
#[cfg(target_feature = "atomics")]
mod workers;

use wasm_bindgen::prelude::*;

/// A panic cannot be caught here, so it at least gets its message to the caller.
#[wasm_bindgen(start)]
fn start() {
    std::panic::set_hook(Box::new(|panic| wasm_bindgen::throw_str(&format!("Tenrec {panic}"))));
}
