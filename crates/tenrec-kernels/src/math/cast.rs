//! TensorFlow's `Cast`, as it behaves on x86.

use tenrec_core::DType;
use tenrec_core::prim::CompareOp;
use tenrec_shader::{Kind, Val, float, select, uint};

use super::float::{decompose, is_nan, is_negative, is_zero, magnitude};
use super::{compare, complex, integer, wide};
use crate::item::Item;

/// Between any two types that [`computes`](super::computes), or `float32` and `complex64`.
pub fn cast(x: Item, to: DType) -> Item {
    use DType::*;
    match (x.dtype, to) {
        (from, to) if from == to => x,
        (F32, C64) => complex::new(x.val(), float(0.0)),
        (C64, _) => Item::new(to, x.val().as_float()),
        (F32, Bool) => Item::new(to, !is_zero(x.val())),
        (_, Bool) => Item::new(to, compare(CompareOp::NotEqual, x, Item::zero(x.dtype))),
        (Bool, _) => cast(Item::new(U32, x.val().to(Kind::U32)), to),
        (F32, I64 | U64) => truncate_wide(x.val(), to),
        (F32, U32) => cast(truncate_wide(x.val(), I64), to),
        (F32, _) => {
            // NaN and whatever does not fit become the lowest integer.
            let fits = magnitude(x.val()).lt(2f32.powi(31).to_bits());
            let whole = select(fits, x.val(), 0.0).to(Kind::I32);
            Item::from_words(to, |_| select(fits, whole, i32::MIN))
        }
        (I64 | U64, F32) => {
            let size = round_wide(integer::magnitude(x));
            Item::new(to, select(integer::is_negative(x), -size, size))
        }
        (_, F32) => Item::new(to, x.val().to(Kind::F32)),
        (I8 | I16 | I32, I64 | U64) => wide::join(to, x.val().bits(), (x.val() >> 31).bits()),
        (U8 | U16 | U32, I64 | U64) => wide::join(to, x.val(), uint(0).splat(x.val().lanes())),
        _ => Item::from_words(to, |part| x.part(part).bits()),
    }
}

fn truncate_wide(x: Val, to: DType) -> Item {
    let (mantissa, exponent) = decompose(x);
    let whole = wide::join(to, mantissa >> (150 - exponent.clamp(119, 150)), uint(0));
    let size = wide::shift_left(whole, exponent.clamp(150, 213) - 150);
    let lowest = wide::join(to, uint(0), uint(1 << 31));
    let signed = Item::select(exponent.lt(190), integer::negated_if(is_negative(x), size), lowest);
    if to == DType::I64 {
        return signed;
    }
    let unsigned = Item::select(exponent.lt(191), size, size.map(|_| uint(u32::MAX)));
    Item::select(is_negative(x) | is_nan(x), signed, unsigned)
}

/// The float nearest to a `uint64`.
fn round_wide(x: Item) -> Val {
    // At least 30 leading bits are kept, and the last of them remembers whether any others were set.
    let length = ((x.part(1).to(Kind::F32).bits() >> 23).max(126) - 126).min(32);
    let kept = wide::shift_right(x, length);
    let lost = wide::shift_left(kept, length).val().ne(x.val());
    (kept.val() | lost.to(Kind::U32)).to(Kind::F32) * ((length + 127) << 23).as_float()
}
