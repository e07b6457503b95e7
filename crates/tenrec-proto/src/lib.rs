//! The protocol buffer messages of TensorFlow's files and interfaces.
//!
//! Each message declares only the fields that Tenrec uses; decoding skips the others. Enums are
//! plain numbers, and maps are sorted so that encoding is repeatable. Decode from [`Bytes`] rather
//! than from a slice, and large payloads share the input instead of being copied.
//!
//! This crate is internal. Its interface may change in any release; use the `tenrec` crate.

mod attr;
mod bundle;
mod census;
mod config;
mod convert;
mod event;
mod example;
#[cfg(feature = "flatbuffer")]
pub mod flatbuffer;
mod graph;
mod op;
mod saved_model;
mod tensor;
mod text;
mod variables;

pub use attr::*;
pub use bundle::*;
pub use census::*;
pub use config::*;
pub use convert::{REFERENCE_OFFSET, dtype_from_number, dtype_number};
pub use event::*;
pub use example::*;
pub use graph::*;
pub use op::*;
pub use prost::{Message, decode_length_delimiter};
pub use saved_model::*;
use tenrec_core::{Bytes, Result, err};
pub use tensor::*;
pub use text::{TextMessage, schema};
pub use variables::*;

/// Decodes a message, or says that the bytes are not a valid one.
pub fn decode<M: Message + Default>(bytes: Bytes) -> Result<M> {
    let name = std::any::type_name::<M>().rsplit("::").next().unwrap_or_default();
    M::decode(bytes).map_err(|error| match error.to_string().ends_with("recursion limit reached") {
        true => err!(ResourceExhausted, "the parts of a {name} nest more than 100 deep"),
        false => err!("not a valid {name} message"),
    })
}
