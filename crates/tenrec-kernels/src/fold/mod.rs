//! Kernels that combine the elements along an axis.

pub(crate) mod arg;
pub(crate) mod normalize;
pub(crate) mod reduce;
pub(crate) mod scan;
mod team;

use tenrec_core::prim::BinaryOp;
use tenrec_core::{DType, Scalar};
use tenrec_shader::{Val, select};

use crate::index::Divisor;
use crate::item::Item;
use crate::math::{self, float};

/// The bit of a `uint32` that marks a fault.
pub(crate) const FAULT: u32 = 1 << 31;

/// An associative operation.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Fold {
    Sum,
    Product,
    Max,
    Min,
    /// The maximum of TensorFlow's pools, which passes over NaN and is never minus infinity.
    Peak,
    LogSumExp,
    /// Whether any `uint32` has the [`FAULT`] bit.
    Faults,
}

impl Fold {
    pub fn name(self) -> String {
        format!("{self:?}").to_lowercase()
    }

    pub fn identity(self, dtype: DType) -> Scalar {
        let (bits, signed) = (8 * dtype.size() as u32, dtype.is_integer() && !dtype.is_unsigned());
        let lowest = u64::from(signed) << (bits - 1);
        let (float, integer) = match self {
            Fold::Sum | Fold::Faults => (0.0, 0),
            Fold::Product => (1.0, 1),
            Fold::Max | Fold::LogSumExp => (f32::NEG_INFINITY, lowest),
            Fold::Peak => (f32::MIN, lowest),
            Fold::Min => (f32::INFINITY, if dtype == DType::Bool { 1 } else { !lowest }),
        };
        match dtype {
            DType::F32 => Scalar::new(float),
            _ => Scalar::from_bytes(dtype, &integer.to_le_bytes()),
        }
    }

    pub fn start(self, dtype: DType) -> Item {
        Item::literal(self.identity(dtype))
    }

    pub fn combine(self, total: Item, x: Item) -> Item {
        let op = match self {
            Fold::Peak if x.dtype == DType::F32 => {
                return total
                    .map(|total| select(float::is_nan(x.val()), total, total.max(x.val())));
            }
            Fold::LogSumExp => return total.map(|total| log_add_exp(total, x.val())),
            Fold::Faults => return total.map(|total| (total | x.val()) & FAULT),
            Fold::Sum => BinaryOp::Add,
            Fold::Product => BinaryOp::Mul,
            Fold::Max | Fold::Peak => BinaryOp::Max,
            Fold::Min => BinaryOp::Min,
        };
        math::binary(op, total, x)
    }

    /// The total, with `x` in those lanes in which `counts` holds.
    pub fn combine_if(self, counts: Val, total: Item, x: Item) -> Item {
        Item::select(counts, self.combine(total, x), total)
    }
}

fn log_add_exp(x: Val, y: Val) -> Val {
    let (low, high) = (x.min(y), x.max(y));
    let sum = high + math::log1p(math::exp_nonpositive(low - high));
    float::nan_if(!float::ordered(x, y), select(float::is_inf(high), high, sum))
}

/// Splits a flat index of `[outer, len, inner]`, whose last two dims are the next parameters.
pub(crate) struct Along {
    pub len: Divisor,
    pub inner: Divisor,
}

impl Along {
    pub fn params(len: usize, inner: usize) -> impl Iterator<Item = usize> {
        Divisor::params(len).into_iter().chain(Divisor::params(inner))
    }

    pub fn param() -> Along {
        Along { len: Divisor::param(), inner: Divisor::param() }
    }

    pub fn coordinates(&self, flat: Val) -> [Val; 3] {
        let (line, column) = self.inner.split(flat);
        let (outer, at) = self.len.split(line);
        [outer, at, column]
    }
}
