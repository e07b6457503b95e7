//! Sorts. A comparator is read as keys in their order of rank, and each is one stable `TopKV2`.

use super::prelude::*;
use crate::bytecode::ValueId;
use crate::spelling::Speller;

/// JAX has one for each array that is a key, and two for a complex one.
const MAX_KEYS: usize = 64;

pub(super) const OPS: &[Entry] = &[("sort_v1", "dimension", |cx| {
    let rank = cx.input(0)?.rank() as i64;
    let axis = cx.int("dimension")?;
    let (arrays, comparator) = (Vec::from_iter(cx.inputs.iter().map(Tensor::whole)), cx.region(0)?);
    let sorted = sorted(cx, &arrays, comparator, if axis < 0 { axis + rank } else { axis }, None)?;
    cx.give(sorted)
})];

/// The first `count` of `arrays` along `axis`, or all, once they are sorted together.
pub(super) fn sorted<'a>(
    cx: &mut Operation<'_, 'a>,
    arrays: &[Wire<'a>],
    comparator: &'a Region<'a>,
    axis: i64,
    count: Option<Wire<'a>>,
) -> Result<Vec<Wire<'a>>> {
    let (first, builder) = (cx.input(0)?, cx.builder());
    let axis = crate::operation::distinct_axes(&[axis], first.rank())?[0];
    let Some(keys) = keys(cx.speller(comparator)) else {
        bail!(Unimplemented, "with a comparator that is not an order of keys")
    };
    let mut order = Vec::from_iter((0..first.rank()).filter(|&other| other != axis));
    order.push(axis);
    let rows = Vec::from_iter(arrays.iter().map(|&array| transposed(array, &order)));
    let twice = Vec::from_iter(rows.iter().flat_map(|&array| [array; 2]));
    cx.translator.run_on_arrays(comparator, &twice)?;

    let (len, last) = (first.dim(axis), first.rank() as i32 - 1);
    let arranged = |x: Wire<'a>, by: Option<Wire<'a>>| by.map_or(x, |by| x.gather(by, last, last));
    let reversed = |x: Wire<'a>| x.binary("ReverseV2", builder.ints(&[last]));
    let mut positions = None;
    for (rank, &(key, is_ascending)) in keys.iter().enumerate().rev() {
        let key = arranged(cx.translator.value(key)?.core, positions);
        let key = if key.dtype == DType::Bool { key.cast(DType::U8) } else { key };
        let wanted = count.filter(|_| rank == 0).unwrap_or(len);
        let descending = |x, count| builder.outputs::<2>("TopKV2", &[x, count], attrs! {})[1];
        let next = match is_ascending {
            // Two reversals keep equal keys in their order.
            true => {
                let all = (len - 1.0) - reversed(descending(reversed(key), len));
                let bounds = [builder.int(0), wanted, builder.int(1)];
                if wanted == len {
                    all
                } else {
                    all.gather(builder.op("Range", &bounds, attrs! {}), last, 0)
                }
            }
            false => descending(key, wanted),
        };
        positions = Some(positions.map_or(next, |earlier| arranged(earlier, Some(next))));
    }
    Ok(rows.into_iter().map(|x| transposed(arranged(x, positions), &inverse(&order))).collect())
}

/// Reads `a < b`, or `a < b || a == b && rest`. Gives each key, and whether it ascends.
fn keys(speller: Speller<'_>) -> Option<Vec<(ValueId, bool)>> {
    let (mut keys, mut rest) = (Vec::new(), *speller.region.results.first()?);
    while let ("or", &[before, tie]) = speller.source(rest)? {
        let ("and", &[equal, next]) = speller.source(tie)? else { return None };
        let ("EQ", &[a, b]) = speller.source(equal)? else { return None };
        let (found, same) = (key(speller, before)?, |value| speller.formula(value, |it| it & !1));
        let is_tie = is_mirrored(speller, a, b) && same(a)? == same(found.0)?;
        (is_tie && keys.len() < MAX_KEYS).then(|| keys.push(found))?;
        rest = next;
    }
    keys.push(key(speller, rest)?);
    Some(keys)
}

/// The arguments come in pairs, one of each of the two elements.
fn key(speller: Speller<'_>, comparison: ValueId) -> Option<(ValueId, bool)> {
    let (direction @ ("LT" | "GT"), &[a, b]) = speller.source(comparison)? else { return None };
    let is_of_first =
        |value| speller.formula(value, |it| it) == speller.formula(value, |it| it & !1);
    let is_key = is_mirrored(speller, a, b) && is_of_first(a) != is_of_first(b);
    is_key.then(|| (a, (direction == "LT") == is_of_first(a)))
}

/// Whether `b` is to one element what `a` is to the other.
fn is_mirrored(speller: Speller<'_>, a: ValueId, b: ValueId) -> bool {
    speller.formula(a, |it| it).is_some_and(|a| Some(a) == speller.formula(b, |it| it ^ 1))
}
