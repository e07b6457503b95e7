//! Feature crosses: for each row, every way to take one feature from each column.

use siphasher::sip::SipHasher24;

use super::coo::{self, Coordinates};
use super::ragged::{read_splits, splits_of};
use crate::families::text::fingerprint64;
use crate::prelude::*;

const ATTRS: &str = "N: int >= 0; sparse_types: list({int64, string}) >= 0; \
                     dense_types: list({int64, string}) >= 0";

pub(super) const OPS: &[Op] = &[
    Op::new(
        "SparseCross",
        "indices: N*int64, values: sparse_types, shapes: N*int64, dense_inputs: dense_types \
         -> output_indices: int64, output_values: out_type, output_shape: int64",
        "N: int >= 0; hashed_output: bool; num_buckets: int >= 0; hash_key: int; \
         sparse_types: list({int64, string}) >= 0; dense_types: list({int64, string}) >= 0; \
         out_type: {int64, string}; internal_type: {int64, string}",
    )
    .infer(infer_cross)
    .host(|cx| Crosses::new(cx)?.encoded(cx.output_dtype(1), cx.attrs)),
    Op::new(
        "SparseCrossV2",
        "indices: N*int64, values: sparse_types, shapes: N*int64, dense_inputs: dense_types, \
         sep: string -> output_indices: int64, output_values: string, output_shape: int64",
        ATTRS,
    )
    .infer(infer_cross)
    .host(|cx| Crosses::new(cx)?.joined(cx.list("sep")?[0].to_bytes()?)),
    Op::new(
        "SparseCrossHashed",
        "indices: N*int64, values: sparse_types, shapes: N*int64, dense_inputs: dense_types, \
         num_buckets: int64, strong_hash: bool, salt: int64 \
         -> output_indices: int64, output_values: int64, output_shape: int64",
        ATTRS,
    )
    .infer(infer_cross)
    .host(cross_hashed),
    Op::new(
        "RaggedCross",
        "ragged_values: ragged_values_types, ragged_row_splits: ragged_splits_types, \
         sparse_indices: Nsparse*int64, sparse_values: sparse_values_types, \
         sparse_shape: Nsparse*int64, dense_inputs: dense_types \
         -> output_values: out_values_type, output_row_splits: out_row_splits_type",
        "Nsparse: int >= 0; input_order: string; hashed_output: bool; num_buckets: int >= 0; \
         hash_key: int; ragged_values_types: list({int64, string}) >= 0; \
         ragged_splits_types: list({int32, int64}) >= 0; \
         sparse_values_types: list({int64, string}) >= 0; dense_types: list({int64, string}) >= 0; \
         out_values_type: {int64, string}; out_row_splits_type: {int32, int64}",
    )
    .infer(infer_ragged_cross)
    .host(ragged_cross),
];

fn infer_cross(cx: &Infer<'_>) -> Result<Shapes> {
    let (sparse, values) = (cx.attrs.size("N")?, cx.call.input_span("values")?.len());
    ensure!(sparse == values, "there are {sparse} tensors of indices, but {values} of values");
    for column in 0..sparse {
        let [_, rank] = coo::check(cx, [column, sparse + column, 2 * sparse + column])?;
        infer::same_dim("the rank of a sparse column and that of a matrix", rank, Some(2))?;
    }
    cx.call.input_span("dense_inputs")?.try_for_each(|column| cx.check_rank(column, 2..=2))?;
    Ok(coo::shapes([None, Some(2)]))
}

/// The positions of each column's inputs, with its kind: `R`agged, `S`parse or `D`ense.
fn ordered_columns(call: &Call) -> Result<Vec<(char, Vec<usize>)>> {
    let spans = call.op.signature().inputs.iter().map(|argument| call.input_span(argument.name));
    let (mut spans, mut columns) = (spans.collect::<Result<Vec<_>>>()?, Vec::new());
    for kind in call.attrs.str("input_order")?.chars() {
        let arguments = match kind {
            'R' => 0..2,
            'S' => 2..5,
            'D' => 5..6,
            _ => bail!("'input_order' must consist of R, S and D, but has '{kind}'"),
        };
        let inputs: Option<_> = spans[arguments].iter_mut().map(Iterator::next).collect();
        columns.push((kind, inputs.ok_or_else(|| err!("'input_order' has too many of '{kind}'"))?));
    }
    ensure!(spans.iter().all(|span| span.is_empty()), "'input_order' leaves some inputs out");
    Ok(columns)
}

fn infer_ragged_cross(cx: &Infer<'_>) -> Result<Shapes> {
    for (kind, inputs) in ordered_columns(cx.call)? {
        if let [indices, values, shape] = inputs[..] {
            let [_, rank] = coo::check(cx, [indices, values, shape])?;
            infer::same_dim("the rank of a sparse column and that of a matrix", rank, Some(2))?;
        } else {
            let rank = if kind == 'D' { 2 } else { 1 };
            inputs.into_iter().try_for_each(|input| cx.check_rank(input, rank..=rank))?;
        }
    }
    Ok(smallvec![PartialShape::of_rank(1); 2])
}

fn ragged_cross(cx: &mut HostCall<'_>) -> Result<Values> {
    let column = |(_, inputs): (char, Vec<usize>)| match Vec::from_iter(
        inputs.iter().map(|&input| cx.input(input)),
    )[..]
    {
        [indices, values, shape] => Column::sparse(indices, values, shape),
        [values, splits] => Column::ragged(values, splits),
        _ => Column::dense(cx.input(inputs[0])),
    };
    let columns = ordered_columns(cx.call)?.into_iter().map(column).collect::<Result<_>>()?;
    let crosses = Crosses::of(columns)?;
    let mut lengths = try_filled(0, crosses.entries.shape[0] as usize)?;
    crosses.entries.iter().for_each(|index| lengths[index[0] as usize] += 1);
    let splits = sizes::to_vector(cx.output_dtype(1), &splits_of(lengths.into_iter())?)?;
    Ok(smallvec![crosses.encoded(cx.output_dtype(0), cx.attrs)?.remove(1), splits])
}

/// The features of one input, row after row.
struct Column {
    values: Value,
    splits: Vec<usize>,
    is_dense: bool,
}

impl Column {
    fn sparse(indices: &Value, values: &Value, shape: &Value) -> Result<Column> {
        let entries = Coordinates::read(indices, shape)?;
        let rows = sizes::non_negative("the number of rows", entries.shape[0])?;
        let mut lengths = try_filled(0, rows)?;
        for index in entries.iter() {
            lengths[sizes::position("row", index[0], rows)?] += 1;
        }
        ensure!(entries.iter().map(|index| index[0]).is_sorted(), "the rows must be in order");
        Ok(Column {
            values: values.clone(),
            splits: splits_of(lengths.into_iter())?,
            is_dense: false,
        })
    }

    fn ragged(values: &Value, splits: &Value) -> Result<Column> {
        let splits = read_splits(splits, values.count())?;
        Ok(Column { values: values.clone(), splits, is_dense: false })
    }

    fn dense(values: &Value) -> Result<Column> {
        let splits = splits_of(std::iter::repeat_n(values.shape()[1], values.shape()[0]))?;
        Ok(Column { values: values.clone(), splits, is_dense: true })
    }

    fn texts(&self) -> Result<Vec<Bytes>> {
        match self.values.strings() {
            Ok(strings) => Ok(strings.to_vec()),
            Err(_) => Ok(self.values.to_i64s()?.iter().map(|n| n.to_string().into()).collect()),
        }
    }

    fn numbers(&self) -> Result<Vec<u64>> {
        Ok(self.values.to_i64s()?.into_iter().map(|number| number as u64).collect())
    }

    /// Of a number, TensorFlow hashes only the low four bytes.
    fn hashes(&self, hash: &dyn Fn(&[u8]) -> u64) -> Result<Vec<u64>> {
        match self.values.strings() {
            Ok(strings) => Ok(strings.iter().map(|text| hash(text)).collect()),
            Err(_) => Ok(self.numbers()?.iter().map(|n| hash(&n.to_le_bytes()[..4])).collect()),
        }
    }
}

struct Crosses {
    columns: Vec<Column>,
    entries: Coordinates,
}

impl Crosses {
    fn new(cx: &HostCall<'_>) -> Result<Crosses> {
        let sparse = cx.list("indices")?.iter().zip(cx.list("values")?).zip(cx.list("shapes")?);
        let sparse =
            sparse.map(|((indices, values), shape)| Column::sparse(indices, values, shape));
        let dense = cx.list("dense_inputs")?.iter().map(Column::dense);
        Crosses::of(sparse.chain(dense).collect::<Result<_>>()?)
    }

    fn of(columns: Vec<Column>) -> Result<Crosses> {
        let rows = columns.first().map_or(0, |column| column.splits.len() - 1);
        for other in columns.iter().map(|column| column.splits.len() - 1) {
            infer::same_dim("the columns' numbers of rows", Some(rows), Some(other))?;
        }
        let crosses = |row: usize| {
            let lengths = columns.iter().map(|column| column.splits[row + 1] - column.splits[row]);
            lengths.fold(1, usize::saturating_mul)
        };
        let width = (0..rows).map(crosses).max().unwrap_or(0);
        let mut entries = Coordinates::new(vec![rows as i64, width as i64]);
        entries.reserve((0..rows).map(crosses).fold(0, usize::saturating_add))?;
        for row in 0..rows {
            (0..crosses(row)).try_for_each(|place| entries.push([row as i64, place as i64]))?;
        }
        Ok(Crosses { columns, entries })
    }

    /// What `combine` makes of each cross, given the position of its feature in each column.
    fn map<T>(&self, combine: impl Fn(&[usize]) -> T) -> Result<Vec<T>> {
        let mut results = try_with_capacity(self.entries.count())?;
        self.each(|features| {
            results.push(combine(features));
            Ok(())
        })?;
        Ok(results)
    }

    fn each(&self, mut visit: impl FnMut(&[usize]) -> Result<()>) -> Result<()> {
        let mut features = vec![0; self.columns.len()];
        for index in self.entries.iter() {
            let (row, mut place) = (index[0] as usize, index[1] as usize);
            for (feature, Column { splits, .. }) in features.iter_mut().zip(&self.columns).rev() {
                let len = splits[row + 1] - splits[row];
                (*feature, place) = (splits[row] + place % len, place / len);
            }
            visit(&features)?;
        }
        Ok(())
    }

    /// The crosses as strings, or else hashed as the attrs say.
    fn encoded(&self, dtype: DType, attrs: &Attrs) -> Result<Values> {
        if dtype == DType::String {
            return self.joined(b"_X_");
        }
        let key = Some(attrs.int("hash_key")? as u64);
        self.hashed(key, attrs.int("num_buckets")?, &|column| match column.values.dtype() {
            DType::String => column.hashes(&fingerprint64),
            _ => column.numbers(),
        })
    }

    fn joined(&self, separator: &[u8]) -> Result<Values> {
        let texts = self.columns.iter().map(Column::texts).collect::<Result<Vec<_>>>()?;
        let mut crosses = NewStrings::default();
        crosses.reserve(self.entries.count())?;
        self.each(|features| {
            let parts: Vec<_> =
                texts.iter().zip(features).map(|(texts, &at)| &texts[at][..]).collect();
            crosses.push(parts.join(separator).into())
        })?;
        self.entries.with_values(crosses.into_value([self.entries.count()])?)
    }

    fn hashed(
        &self,
        key: Option<u64>,
        buckets: i64,
        hashes: &dyn Fn(&Column) -> Result<Vec<u64>>,
    ) -> Result<Values> {
        let hashes = self.columns.iter().map(hashes).collect::<Result<Vec<_>>>()?;
        let buckets = if buckets > 0 { buckets } else { i64::MAX } as u64;
        let crosses = self.map(|features| {
            let parts = hashes.iter().zip(features).map(|(hashes, &at)| hashes[at]);
            (key.into_iter().chain(parts).reduce(combined).unwrap_or(0) % buckets) as i64
        })?;
        self.entries.with_values(Value::vector(&crosses)?)
    }
}

/// One fingerprint from two, by a round of MurmurHash2. Trained models depend on every bit.
fn combined(first: u64, second: u64) -> u64 {
    const MULTIPLIER: u64 = 0xc6a4_a793_5bd1_e995;
    let mix = |word: u64| {
        let product = word.wrapping_mul(MULTIPLIER);
        product ^ product >> 47
    };
    mix(mix(first ^ MULTIPLIER ^ mix(second).wrapping_mul(MULTIPLIER)))
}

fn cross_hashed(cx: &mut HostCall<'_>) -> Result<Values> {
    let [.., buckets, is_strong, salt] = &cx.inputs[..] else { bail!(Internal, "too few inputs") };
    let [low, high] = salt.to_i64s()?[..] else {
        bail!("'salt' must hold 2 numbers, but is {salt}")
    };
    let (is_strong, hasher) =
        (is_strong.to_i64()? != 0, SipHasher24::new_with_keys(low as u64, high as u64));
    Crosses::new(cx)?.hashed(None, buckets.to_i64()?, &|column| {
        if is_strong {
            column.hashes(&|bytes| hasher.hash(bytes))
        } else if column.is_dense && column.values.dtype() == DType::I64 {
            column.numbers()
        } else {
            column.hashes(&fingerprint64)
        }
    })
}
