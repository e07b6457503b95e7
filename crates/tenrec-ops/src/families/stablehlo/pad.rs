//! Padding that may be negative, and may go between the elements.

use super::Known;
use crate::prelude::*;

pub(super) const OPS: &[Op] = &[Op::new(
    "TenrecPad",
    "input: T, fill: T, low: int32, high: int32, interior: int32 -> output: T",
    "T: type",
)
.reads_on_host(&["low", "high", "interior"])
.infer(|cx| {
    cx.check_scalar(1)?;
    Known::infer(cx, |it| margins(it)?.iter().zip(&*it.shapes[0]).map(|(m, &n)| m.len(n)).collect())
})
.lower_one(|cx| {
    let ([x, fill], margins) = (cx.args(), margins(&Known::of(cx))?);
    padded(cx, x, fill, &margins)
})];

/// The padding of one axis. Each number fits in 32 bits.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Margins {
    pub low: i64,
    pub high: i64,
    /// How far apart the elements end up.
    pub step: usize,
}

impl Margins {
    pub const NONE: Margins = Margins { low: 0, high: 0, step: 1 };

    fn dilated(self, len: usize) -> usize {
        len.checked_sub(1).map_or(0, |gaps| gaps.saturating_mul(self.step).saturating_add(1))
    }

    /// The size that it gives an axis of `len`.
    pub fn len(self, len: usize) -> Result<usize> {
        let padded = self.dilated(len).checked_add_signed((self.low + self.high) as isize);
        padded.ok_or_else(|| err!("an axis of {len} cannot get {} more", self.low + self.high))
    }
}

fn margins(it: &Known<'_>) -> Result<Vec<Margins>> {
    let rank = it.shapes[0].rank();
    let (low, high) = (it.ints(2, rank, i64::MIN)?, it.ints(3, rank, i64::MIN)?);
    let gaps = it.sizes(4, rank, 0)?;
    Ok((0..rank).map(|at| Margins { low: low[at], high: high[at], step: gaps[at] + 1 }).collect())
}

pub(super) fn padded(cx: &mut Emitter, mut x: Val, fill: Val, margins: &[Margins]) -> Result<Val> {
    let shape = cx.shape(x);
    if margins.iter().any(|margins| margins.step > 1) {
        let dilated: Shape = margins.iter().zip(&*shape).map(|(m, &len)| m.dilated(len)).collect();
        let (whole, mut to) = (cx.broadcast_to(fill, &dilated)?, View::dense(&dilated));
        for (axis, margins) in margins.iter().enumerate() {
            to = to.stepped(axis, 0, margins.step as isize);
        }
        let piece = Piece { input: 1, shape: shape.clone(), from: View::dense(&shape), to };
        x = cx.overwrite(&[whole, x], vec![piece])?;
    }
    let added = margins.iter().map(|it| [it.low, it.high].map(|amount| amount.max(0) as usize));
    x = cx.pad(x, &Vec::from_iter(added), fill)?;
    for (axis, margins) in margins.iter().enumerate().filter(|(_, it)| it.low.min(it.high) < 0) {
        x = cx.narrow(x, axis, (-margins.low).max(0) as usize, margins.len(shape[axis])?)?;
    }
    Ok(x)
}
