//! Broadcasting for host functions.

use crate::prelude::*;

/// From an element of `shape` to where it lies in each of the operands that broadcast to it.
pub(crate) fn positions<const N: usize>(
    operands: [&Value; N],
    shape: &Shape,
) -> impl Fn(usize) -> [usize; N] + Sync + use<N> {
    let (counts, shape, all) = (operands.map(Value::count), shape.clone(), shape.count());
    let views = operands.map(|operand| View::broadcast(operand.shape(), shape.rank()));
    move |flat| {
        std::array::from_fn(|operand| match counts[operand] {
            1 => 0,
            count if count == all => flat,
            _ => views[operand].position(&shape, flat),
        })
    }
}
