//! The browser's second module, which a page fetches only for a layers model or a `.tflite` file.
//!
//! It makes a graph of the model, for the first module to run. An instance serves one model and is
//! then dropped with its memory. JavaScript calls [`add`] for each file, then [`translate`], and
//! reads what that leaves at [`result_address`].
//!
//! This crate is internal. Its interface may change in any release; use the npm package.

#![cfg(target_arch = "wasm32")]

use std::cell::RefCell;

use tenrec_core::{Bytes, Result, bail, err};
use tenrec_formats::{load_content, tfjs};

thread_local! {
    /// The model's own file, then the name and the content of each weight file.
    static PARTS: RefCell<Vec<Vec<u8>>> = RefCell::default();
    static RESULT: RefCell<Vec<u8>> = RefCell::default();
}

/// Makes room for the next part, and gives its address.
#[unsafe(no_mangle)]
extern "C" fn add(length: usize) -> *mut u8 {
    PARTS.with_borrow_mut(|parts| parts.push_mut(vec![0; length]).as_mut_ptr())
}

/// Whether the result is a graph, and not the text of an error.
#[unsafe(no_mangle)]
extern "C" fn translate() -> bool {
    let outcome = graph_of(&Vec::from_iter(PARTS.take().into_iter().map(Bytes::from)));
    let is_graph = outcome.is_ok();
    RESULT.set(outcome.unwrap_or_else(|error| error.to_string().into()));
    is_graph
}

#[unsafe(no_mangle)]
extern "C" fn result_address() -> *const u8 {
    RESULT.with_borrow(Vec::as_ptr)
}

#[unsafe(no_mangle)]
extern "C" fn result_length() -> usize {
    RESULT.with_borrow(Vec::len)
}

fn graph_of(parts: &[Bytes]) -> Result<Vec<u8>> {
    let [content, files @ ..] = parts else { bail!("there is no model") };
    let read_file = |name: &str| {
        let found = files.as_chunks().0.iter().find(|[other, _]| other == name);
        Ok(found.ok_or_else(|| err!(NotFound, "there is no file {name}"))?[1].clone())
    };
    tfjs::encode_translated(load_content(content, &read_file)?)
}
