//! Products in bfloat16 or int8.
//!
//! Two or four neighbours along the sum make one *word* of four bytes, which one instruction
//! multiplies and adds up. A narrow product is thus an ordinary product of words, and runs on the
//! same blocks and tiles. Float weights are rounded once, with a scale for each column. Activations
//! are [rounded](rounding) as they come, unless they are [integers] already.

mod activations;
#[cfg(target_arch = "aarch64")]
mod arm;
mod channels;
mod depthwise;
mod integers;
mod microkernel;
#[cfg(test)]
mod portable;
mod rounding;
#[cfg(all(target_arch = "wasm32", feature = "relaxed-simd"))]
mod wasm;
mod weights;
#[cfg(target_arch = "x86_64")]
mod x86;

pub(super) use self::channels::Channels;
pub(super) use self::depthwise::Depthwise;
pub(super) use self::integers::Integers;
pub(super) use self::microkernel::{Microkernel, available};
pub(super) use self::rounding::{Choice, best, fastest};
pub(super) use self::weights::Integral;
