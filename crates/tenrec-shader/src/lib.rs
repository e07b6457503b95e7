//! The kernel IR, and its WGSL, OpenCL C and GLSL printers.
//!
//! A shader is a Rust closure that [`compile`] runs once. Arithmetic on a [`Val`] records an
//! instruction; Rust's own loops and branches run meanwhile, and so unroll and specialise.
//!
//! ```
//! use tenrec_shader::*;
//!
//! let source = compile("row-sums", &Target::new(Dialect::Glsl), || {
//!     let ([x], [len]) = (inputs(), params());
//!     each_word(|row| {
//!         let mut sum = var(0.0);
//!         for_range(0, len, |i| sum += x.float(row * len + i));
//!         sum.get()
//!     });
//! });
//! assert_eq!(source.inputs, 1);
//! ```
//!
//! Types are checked while recording. A mismatch is a bug in the kernel, and panics.
//!
//! This crate is internal. Its interface may change in any release; use the `tenrec` crate.

mod arithmetic;
mod bounds;
mod control;
mod entry;
mod ir;
mod memory;
mod print;
mod record;
mod source;
mod subgroup;
mod value;

pub use arithmetic::{fma, select, vector};
pub use control::{barrier, break_if, either, for_range, for_step, repeat, when};
pub use entry::{
    HEADER_WORDS, each_quad, each_quad_of_several, each_word, group_index, local_id, param, params,
    workgroup,
};
pub use memory::{Array, Input, Var, input, inputs, store, store_quad, var};
pub use record::{Target, Windows, compile, is_swiftshader};
pub use source::{Dialect, Source};
pub use subgroup::{HalfArray, Matrix, subgroup_id, subgroup_lane};
pub use value::{IntoVal, Kind, Type, Val, float, uint};
