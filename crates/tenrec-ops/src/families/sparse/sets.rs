//! Set operations. The last axis of a dense or sparse tensor holds the members of each set.

use std::collections::BTreeMap;

use super::coo::{self, Coordinates};
use crate::prelude::*;

const fn operation(name: &'static str, arguments: &'static str) -> Op {
    let attrs =
        "set_operation: string; validate_indices: bool = true; T: {signed, uint8, uint16, string}";
    Op::new(name, arguments, attrs).infer(infer_operation).host(operate)
}

pub(super) const OPS: &[Op] = &[
    operation(
        "DenseToDenseSetOperation",
        "set1: T, set2: T -> result_indices: int64, result_values: T, result_shape: int64",
    ),
    operation(
        "DenseToSparseSetOperation",
        "set1: T, set2_indices: int64, set2_values: T, set2_shape: int64 \
         -> result_indices: int64, result_values: T, result_shape: int64",
    ),
    operation(
        "SparseToSparseSetOperation",
        "set1_indices: int64, set1_values: T, set1_shape: int64, set2_indices: int64, \
         set2_values: T, set2_shape: int64 \
         -> result_indices: int64, result_values: T, result_shape: int64",
    ),
    Op::new(
        "SetSize",
        "set_indices: int64, set_values: T, set_shape: int64 -> size: int32",
        "validate_indices: bool = true; T: {signed, uint8, uint16, string}",
    )
    .infer(|cx| infer::one(sizes::of_rank(check_sets(cx, 0..3)?.map(|rank| rank - 1))))
    .host(set_size),
];

/// The rank of the operand in `inputs`: one dense tensor, or the three parts of a sparse one.
fn check_sets(cx: &Infer<'_>, inputs: std::ops::Range<usize>) -> Result<Dim> {
    let rank = match inputs.start {
        dense if inputs.len() == 1 => cx.shape(dense).rank(),
        first => coo::check(cx, [first, first + 1, first + 2])?[1],
    };
    let is_valid = rank.is_none_or(|rank| (2..=tenrec_core::MAX_RANK).contains(&rank));
    ensure!(is_valid, "sets must have rank 2 or more");
    Ok(rank)
}

/// Where the second operand starts among `inputs` inputs.
fn second_operand(inputs: usize) -> usize {
    if inputs == 6 { 3 } else { 1 }
}

/// Whether the result has a member, given whether each operand has it.
fn rule(attrs: &Attrs) -> Result<fn([bool; 2]) -> bool> {
    Ok(match attrs.str("set_operation")?.to_ascii_lowercase().as_str() {
        "a-b" => |[_, b]| !b,
        "b-a" => |[a, _]| !a,
        "intersection" => |[a, b]| a && b,
        "union" => |_| true,
        other => bail!("'set_operation' is '{other}', but must be a-b, b-a, intersection or union"),
    })
}

fn infer_operation(cx: &Infer<'_>) -> Result<Shapes> {
    let (_, second) = (rule(cx.attrs)?, second_operand(cx.inputs.len()));
    let ranks = [check_sets(cx, 0..second)?, check_sets(cx, second..cx.inputs.len())?];
    Ok(coo::shapes([None, infer::same_dim("the ranks of the operands", ranks[0], ranks[1])?]))
}

/// One operand, with an entry for each member.
struct Sets<'a> {
    entries: Coordinates,
    values: &'a Value,
}

/// The coordinates of a set, and a number or a string that is in it.
type Member<'a> = (&'a [i64], i64, &'a [u8]);

impl<'a> Sets<'a> {
    fn read(cx: &HostCall<'_>, inputs: &'a [Value]) -> Result<Sets<'a>> {
        if let [indices, values, shape] = inputs {
            let entries = Coordinates::read_inside(indices, shape)?;
            if cx.attrs.bool("validate_indices")? {
                entries.check_order()?;
            }
            return Ok(Sets { entries, values });
        }
        let (values, mut index) = (&inputs[0], inputs[0].shape().to_i64s());
        let mut entries = Coordinates::new(index.clone());
        for flat in 0..values.count() {
            sizes::unravel(flat, values.shape(), &mut index);
            entries.push(index.iter().copied())?;
        }
        Ok(Sets { entries, values })
    }

    fn outer_shape(&self) -> &[i64] {
        &self.entries.shape[..self.entries.rank() - 1]
    }

    fn members(&self) -> Result<Vec<Member<'_>>> {
        let sets = self.entries.iter().map(|index| &index[..index.len() - 1]);
        Ok(match self.values.strings() {
            Ok(strings) => sets.zip(strings).map(|(set, text)| (set, 0, &text[..])).collect(),
            Err(_) => sets.zip(self.values.to_i64s()?).map(|(set, n)| (set, n, &[][..])).collect(),
        })
    }
}

/// Each set of the result is sorted.
fn operate(cx: &mut HostCall<'_>) -> Result<Values> {
    let (first, second) = cx.inputs.split_at(second_operand(cx.inputs.len()));
    let (a, b, rule) = (Sets::read(cx, first)?, Sets::read(cx, second)?, rule(cx.attrs)?);
    let (ours, theirs) = (a.outer_shape(), b.outer_shape());
    ensure!(ours == theirs, "the sets lie in shapes {ours:?} and {theirs:?}, which must be equal");
    let mut found = BTreeMap::new();
    for (source, member) in a.members()?.into_iter().chain(b.members()?).enumerate() {
        found.entry(member).or_insert((source, [false; 2])).1
            [usize::from(source >= a.values.count())] = true;
    }
    let kept = found.into_iter().filter(|(_, (_, is_in))| rule(*is_in));
    let (sets, sources): (Vec<_>, Vec<_>) =
        kept.map(|((set, ..), (source, _))| (set, source)).unzip();
    let sets = sets.chunk_by(|a, b| a == b);
    let width = sets.clone().map(<[_]>::len).max().unwrap_or(0);
    let mut result = Coordinates::new([ours, &[width as i64]].concat());
    for (place, set) in sets.flat_map(|members| (0..).zip(members)) {
        result.push(set.iter().copied().chain([place]))?;
    }
    result.with_values(coo::chained(&[a.values, b.values])?.take_rows(&sources)?)
}

fn set_size(cx: &mut HostCall<'_>) -> Result<Values> {
    let sets = Sets::read(cx, &cx.inputs)?;
    let mut members = sets.members()?;
    members.sort_unstable();
    members.dedup();
    let (mut filled, mut counts) = (Coordinates::new(sets.outer_shape().to_vec()), Vec::new());
    for set in members.chunk_by(|a, b| a.0 == b.0) {
        filled.push(set[0].0.iter().copied())?;
        counts.push(set.len());
    }
    Ok(smallvec![filled.to_dense(&sizes::to_vector(DType::I32, &counts)?, &Value::scalar(0)?)?])
}
