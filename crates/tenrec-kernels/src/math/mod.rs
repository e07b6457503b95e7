//! Arithmetic with the CPU's results in every edge case, whatever the driver makes of them.
//!
//! Compilers of shaders may assume that floats are finite, and reorder their arithmetic. So NaN and
//! infinity are told by their bits, and no function relies on a rounding error to cancel. Results
//! below the normal range may be flushed to zero. Everything takes scalars and vectors alike.

mod cast;
pub mod complex;
mod exponential;
pub mod float;
mod integer;
mod special;
mod trigonometry;
pub mod wide;

use tenrec_core::DType;
use tenrec_core::prim::{BinaryOp, CompareOp, UnaryOp};
use tenrec_shader::Val;

pub use cast::cast;
pub use exponential::{exp_nonpositive, log, log1p};
pub use trigonometry::sin_cos;

use crate::item::Item;

/// Whether shaders compute with this type, and do not just move it.
pub fn computes(dtype: DType) -> bool {
    dtype.is_integer() || matches!(dtype, DType::F32 | DType::Bool)
}

/// The operand must be of a type that [`computes`], and one that the op takes.
pub fn unary(op: UnaryOp, x: Item) -> Item {
    match x.dtype {
        DType::F32 => Item::new(op.result(x.dtype), float::unary(op, x.val())),
        DType::Bool => x.map(|x| !x),
        DType::C64 => complex::unary(op, x),
        _ => integer::unary(op, x),
    }
}

pub fn takes_unary(op: UnaryOp, dtype: DType) -> bool {
    use UnaryOp::*;
    match op {
        Not => dtype.is_integer() || dtype == DType::Bool,
        PopulationCount => dtype.is_integer(),
        Abs | Neg | Sign | Floor | Ceil | Round | Real | Imag | Conj if dtype.is_integer() => true,
        _ => dtype == DType::F32,
    }
}

/// An integer division by zero or negative power gives some number, and must be checked apart.
pub fn binary(op: BinaryOp, x: Item, y: Item) -> Item {
    match (x.dtype, op) {
        (_, BinaryOp::Complex) => complex::new(x.val(), y.val()),
        (DType::C64, _) => complex::binary(op, x, y),
        (DType::F32, _) => x.map(|x| float::binary(op, x, y.val())),
        (DType::Bool, BinaryOp::And | BinaryOp::Min) => x.map(|x| x & y.val()),
        (DType::Bool, BinaryOp::Or | BinaryOp::Max) => x.map(|x| x | y.val()),
        (DType::Bool, _) => x.map(|x| x.ne(y.val())),
        _ => integer::binary(op, x, y),
    }
}

pub fn takes_binary(op: BinaryOp, dtype: DType) -> bool {
    use BinaryOp::*;
    match op {
        Complex => false,
        Max | Min => computes(dtype),
        Atan2 => dtype == DType::F32,
        And | Or | Xor => dtype.is_integer() || dtype == DType::Bool,
        LeftShift | RightShift => dtype.is_integer(),
        _ => dtype.is_integer() || dtype == DType::F32,
    }
}

pub fn compare(op: CompareOp, x: Item, y: Item) -> Val {
    let (a, b) = (x.val(), y.val());
    match (x.dtype, op) {
        (_, CompareOp::NotEqual) => !compare(CompareOp::Equal, x, y),
        (DType::I64 | DType::U64, CompareOp::Equal) => a.eq(b) & x.part(1).eq(y.part(1)),
        (DType::I64 | DType::U64, CompareOp::Less) => wide::less(x, y),
        (DType::I64 | DType::U64, CompareOp::LessEqual) => !wide::less(y, x),
        (DType::Bool, CompareOp::Less) => !a & b,
        (DType::Bool, CompareOp::LessEqual) => !a | b,
        (DType::F32, CompareOp::Equal) => a.eq(b) & float::ordered(a, b),
        (DType::F32, CompareOp::Less) => a.lt(b) & float::ordered(a, b),
        (DType::F32, CompareOp::LessEqual) => a.le(b) & float::ordered(a, b),
        (_, CompareOp::Equal) => a.eq(b),
        (_, CompareOp::Less) => a.lt(b),
        (_, CompareOp::LessEqual) => a.le(b),
    }
}
