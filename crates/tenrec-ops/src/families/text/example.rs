//! Parsing examples. The ops differ in where they take their keys from and in which kinds of
//! feature they offer, but they name their arguments alike, so one function serves them all.

use rustc_hash::FxHashMap;

use super::features::Column;
use super::{pass_over, wire};
use crate::prelude::*;

const fn parser(name: &'static str, arguments: &'static str, attrs: &'static str) -> Op {
    Op::new(name, arguments, attrs).infer(shapes).host(parse)
}

pub(super) const OPS: &[Op] = &[
    parser(
        "ParseExample",
        "serialized: string, names: string, sparse_keys: Nsparse*string, \
         dense_keys: Ndense*string, dense_defaults: Tdense -> sparse_indices: Nsparse*int64, \
         sparse_values: sparse_types, sparse_shapes: Nsparse*int64, dense_values: Tdense",
        "Nsparse: int >= 0; Ndense: int >= 0; sparse_types: list({float32, int64, string}) >= 0; \
         Tdense: list({float32, int64, string}) >= 0; dense_shapes: list(shape) >= 0",
    ),
    parser(
        "ParseExampleV2",
        "serialized: string, names: string, sparse_keys: string, dense_keys: string, \
         ragged_keys: string, dense_defaults: Tdense -> sparse_indices: num_sparse*int64, \
         sparse_values: sparse_types, sparse_shapes: num_sparse*int64, dense_values: Tdense, \
         ragged_values: ragged_value_types, ragged_row_splits: ragged_split_types",
        "Tdense: list({float32, int64, string}) >= 0; num_sparse: int >= 0; \
         sparse_types: list({float32, int64, string}) >= 0; \
         ragged_value_types: list({float32, int64, string}) >= 0; \
         ragged_split_types: list({int32, int64}) >= 0; dense_shapes: list(shape) >= 0",
    ),
    parser(
        "ParseSingleExample",
        "serialized: string, dense_defaults: Tdense -> sparse_indices: num_sparse*int64, \
         sparse_values: sparse_types, sparse_shapes: num_sparse*int64, dense_values: Tdense",
        "num_sparse: int >= 0; sparse_keys: list(string) >= 0; dense_keys: list(string) >= 0; \
         sparse_types: list({float32, int64, string}) >= 0; \
         Tdense: list({float32, int64, string}) >= 0; dense_shapes: list(shape) >= 0",
    ),
    parser(
        "ParseSequenceExample",
        "serialized: string, debug_name: string, context_dense_defaults: Tcontext_dense \
         -> context_sparse_indices: Ncontext_sparse*int64, \
         context_sparse_values: context_sparse_types, \
         context_sparse_shapes: Ncontext_sparse*int64, context_dense_values: Tcontext_dense, \
         feature_list_sparse_indices: Nfeature_list_sparse*int64, \
         feature_list_sparse_values: feature_list_sparse_types, \
         feature_list_sparse_shapes: Nfeature_list_sparse*int64, \
         feature_list_dense_values: feature_list_dense_types, \
         feature_list_dense_lengths: Nfeature_list_dense*int64",
        "feature_list_dense_missing_assumed_empty: list(string) >= 0; \
         context_sparse_keys: list(string) >= 0; context_dense_keys: list(string) >= 0; \
         feature_list_sparse_keys: list(string) >= 0; \
         feature_list_dense_keys: list(string) >= 0; Ncontext_sparse: int >= 0 = 0; \
         Ncontext_dense: int >= 0 = 0; Nfeature_list_sparse: int >= 0 = 0; \
         Nfeature_list_dense: int >= 0 = 0; \
         context_sparse_types: list({float32, int64, string}) >= 0 = []; \
         Tcontext_dense: list({float32, int64, string}) >= 0 = []; \
         feature_list_dense_types: list({float32, int64, string}) >= 0 = []; \
         context_dense_shapes: list(shape) >= 0 = []; \
         feature_list_sparse_types: list({float32, int64, string}) >= 0 = []; \
         feature_list_dense_shapes: list(shape) >= 0 = []",
    ),
    parser(
        "ParseSequenceExampleV2",
        "serialized: string, debug_name: string, context_sparse_keys: string, \
         context_dense_keys: string, context_ragged_keys: string, \
         feature_list_sparse_keys: string, feature_list_dense_keys: string, \
         feature_list_ragged_keys: string, feature_list_dense_missing_assumed_empty: bool, \
         context_dense_defaults: Tcontext_dense \
         -> context_sparse_indices: Ncontext_sparse*int64, \
         context_sparse_values: context_sparse_types, \
         context_sparse_shapes: Ncontext_sparse*int64, context_dense_values: Tcontext_dense, \
         context_ragged_values: context_ragged_value_types, \
         context_ragged_row_splits: context_ragged_split_types, \
         feature_list_sparse_indices: Nfeature_list_sparse*int64, \
         feature_list_sparse_values: feature_list_sparse_types, \
         feature_list_sparse_shapes: Nfeature_list_sparse*int64, \
         feature_list_dense_values: feature_list_dense_types, \
         feature_list_dense_lengths: Nfeature_list_dense*int64, \
         feature_list_ragged_values: feature_list_ragged_value_types, \
         feature_list_ragged_outer_splits: feature_list_ragged_split_types, \
         feature_list_ragged_inner_splits: feature_list_ragged_split_types",
        "Ncontext_sparse: int >= 0 = 0; \
         Tcontext_dense: list({float32, int64, string}) >= 0 = []; \
         context_sparse_types: list({float32, int64, string}) >= 0 = []; \
         context_ragged_value_types: list({float32, int64, string}) >= 0 = []; \
         context_ragged_split_types: list({int32, int64}) >= 0 = []; \
         context_dense_shapes: list(shape) >= 0 = []; Nfeature_list_sparse: int >= 0 = 0; \
         Nfeature_list_dense: int >= 0 = 0; \
         feature_list_dense_types: list({float32, int64, string}) >= 0 = []; \
         feature_list_sparse_types: list({float32, int64, string}) >= 0 = []; \
         feature_list_ragged_value_types: list({float32, int64, string}) >= 0 = []; \
         feature_list_ragged_split_types: list({int32, int64}) >= 0 = []; \
         feature_list_dense_shapes: list(shape) >= 0 = []",
    ),
    parser(
        "ParseSingleSequenceExample",
        "serialized: string, feature_list_dense_missing_assumed_empty: string, \
         context_sparse_keys: Ncontext_sparse*string, context_dense_keys: Ncontext_dense*string, \
         feature_list_sparse_keys: Nfeature_list_sparse*string, \
         feature_list_dense_keys: Nfeature_list_dense*string, \
         context_dense_defaults: Tcontext_dense, debug_name: string \
         -> context_sparse_indices: Ncontext_sparse*int64, \
         context_sparse_values: context_sparse_types, \
         context_sparse_shapes: Ncontext_sparse*int64, context_dense_values: Tcontext_dense, \
         feature_list_sparse_indices: Nfeature_list_sparse*int64, \
         feature_list_sparse_values: feature_list_sparse_types, \
         feature_list_sparse_shapes: Nfeature_list_sparse*int64, \
         feature_list_dense_values: feature_list_dense_types",
        "Ncontext_sparse: int >= 0 = 0; Ncontext_dense: int >= 0 = 0; \
         Nfeature_list_sparse: int >= 0 = 0; Nfeature_list_dense: int >= 0 = 0; \
         context_sparse_types: list({float32, int64, string}) >= 0 = []; \
         Tcontext_dense: list({float32, int64, string}) >= 0 = []; \
         feature_list_dense_types: list({float32, int64, string}) >= 0 = []; \
         context_dense_shapes: list(shape) >= 0 = []; \
         feature_list_sparse_types: list({float32, int64, string}) >= 0 = []; \
         feature_list_dense_shapes: list(shape) >= 0 = []",
    ),
];

/// What the names of the arguments that concern sequences begin with.
const SEQUENCES: &str = "feature_list_";

/// The prefixes of the op's groups of arguments.
fn groups(call: &Call) -> &'static [&'static str] {
    if call.op.name.contains("Sequence") { &["context_", SEQUENCES] } else { &[""] }
}

fn shapes(cx: &Infer<'_>) -> Result<Shapes> {
    let name = cx.call.op.name;
    let ranks = match name {
        _ if name.ends_with("V2") => 0..=1,
        _ if name.contains("Single") => 0..=0,
        _ => 1..=1,
    };
    cx.check_rank(0, ranks)?;
    let mut shapes = smallvec![PartialShape::unknown(); cx.call.outputs.len()];
    let Some(batch) = cx.shape(0).dims() else { return Ok(shapes) };
    for &group in groups(cx.call) {
        let outer = [batch, if group == SEQUENCES { &[None] } else { &[] }].concat();
        let span = |name: &str| cx.call.output_span(&format!("{group}{name}")).unwrap_or_default();
        let rank = Some(outer.len() + 1);
        shapes[span("sparse_indices")].fill([None, rank].into());
        shapes[span("sparse_shapes")].fill([rank].into());
        shapes[span("dense_lengths")].fill(cx.shape(0).clone());
        for vectors in ["sparse_values", "ragged_values"] {
            shapes[span(vectors)].fill([None].into());
        }
        let declared = cx.attrs.shapes(&format!("{group}dense_shapes"))?;
        for (shape, declared) in shapes[span("dense_values")].iter_mut().zip(declared) {
            let dims = declared.dims().ok_or_else(|| err!("a dense shape has an unknown rank"))?;
            *shape = outer.iter().chain(dims).copied().collect();
        }
    }
    Ok(shapes)
}

/// The features or sequences that a group asks for, still encoded.
struct Entries<'a> {
    examples: &'a [Bytes],
    columns: FxHashMap<&'a [u8], usize>,
    /// A row for each example. Its last column takes those that nobody asks for.
    table: Vec<Option<&'a [u8]>>,
}

impl<'a> Entries<'a> {
    fn new(cx: &'a HostCall<'_>, prefix: &str) -> Result<Entries<'a>> {
        let (examples, mut columns) = (cx.input(0).strings()?, FxHashMap::default());
        for kind in ["sparse", "ragged", "dense"] {
            for key in strings(cx, &format!("{prefix}{kind}_keys"))? {
                let next = columns.len();
                columns.entry(&key[..]).or_insert(next);
            }
        }
        let (width, field) = (columns.len() + 1, if prefix == SEQUENCES { 2 } else { 1 });
        let mut table = try_filled(None, examples.len().saturating_mul(width))?;
        cx.threads().for_rows(
            &mut table,
            width,
            pass_over(examples, [25 * width, 0]),
            &|first, rows| {
                (first..).zip(rows.chunks_mut(width)).try_for_each(|(index, row)| {
                    let keep =
                        |key, value| row[*columns.get(key).unwrap_or(&(width - 1))] = Some(value);
                    wire::entries(&examples[index], field, keep)
                        .map_err(|error| error.within(format!("string {index}")))
                })
            },
        )?;
        Ok(Entries { examples, columns, table })
    }

    /// Each example, with its entry for one of the keys.
    fn of(&self, key: &[u8]) -> impl Iterator<Item = (&'a Bytes, Option<&'a [u8]>)> {
        let column = self.table.iter().skip(self.columns[key]).step_by(self.columns.len() + 1);
        self.examples.iter().zip(column.copied())
    }
}

/// Fills the outputs of one group of arguments.
struct Group<'a> {
    cx: &'a HostCall<'a>,
    prefix: &'static str,
    entries: &'a Entries<'a>,
    outputs: &'a mut [Option<Value>],
}

/// The strings in the attr or the inputs called `name`.
fn strings<'a>(cx: &'a HostCall<'_>, name: &str) -> Result<Vec<&'a Bytes>> {
    if cx.attrs.contains(name) {
        return cx.attrs.byte_strings(name);
    }
    let inputs = cx.list(name).unwrap_or_default().iter().map(Value::strings);
    Ok(inputs.collect::<Result<Vec<_>>>()?.into_iter().flatten().collect())
}

impl Group<'_> {
    fn name(&self, suffix: &str) -> String {
        format!("{}{suffix}", self.prefix)
    }

    fn column(&self, key: &[u8], dtype: DType) -> Result<Column> {
        if self.prefix != SEQUENCES {
            return Column::new(dtype, &mut self.entries.of(key), None);
        }
        let (mut features, mut steps) = (Vec::new(), Vec::new());
        for (example, sequence) in self.entries.of(key) {
            let before = features.len();
            wire::parts(sequence.unwrap_or_default(), 1, |feature| {
                features.push((example, Some(feature)));
                Ok(())
            })?;
            steps.push(features.len() - before);
        }
        Column::new(dtype, &mut features.into_iter(), Some(steps))
    }

    /// For each key of a `kind`, `convert` gives a value for each of the kind's outputs in `parts`.
    fn fill(
        &mut self,
        kind: &str,
        parts: &[&str],
        convert: impl Fn(usize, &[u8], Column) -> Result<Vec<Value>>,
    ) -> Result<()> {
        let (call, keys) = (self.cx.call, strings(self.cx, &self.name(&format!("{kind}_keys")))?);
        let span = |part: &&str| call.output_span(&self.name(&format!("{kind}_{part}"))).ok();
        let (spans, values) = (Vec::from_iter(parts.iter().filter_map(span)), span(&"values"));
        let fits = spans.iter().all(|span| span.len() == keys.len());
        ensure!(fits, "the numbers of {kind} keys and of their types differ");
        for (index, (key, output)) in keys.iter().zip(values.unwrap_or_default()).enumerate() {
            let column = self.column(key, call.outputs[output].dtype);
            let values = column.and_then(|column| convert(index, key, column));
            let values = values.map_err(|error| {
                error.within(format!("feature '{}'", String::from_utf8_lossy(key)))
            })?;
            for (span, value) in spans.iter().zip(values) {
                self.outputs[span.start + index] = Some(value);
            }
        }
        Ok(())
    }

    fn parse(mut self) -> Result<()> {
        let (cx, entries, is_sequence) = (self.cx, self.entries, self.prefix == SEQUENCES);
        let batch = cx.input(0).shape();
        self.fill("sparse", &["indices", "values", "shapes"], |_, _, column| {
            column.sparse(batch.rank() > 0)
        })?;
        let split_types = cx.attrs.dtypes(&self.name("ragged_split_types")).unwrap_or_default();
        let parts = ["values", "row_splits", "outer_splits", "inner_splits"];
        self.fill("ragged", &parts, |index, _, column| column.ragged(split_types[index]))?;
        let shapes = cx.attrs.shapes(&self.name("dense_shapes"))?;
        let defaults = cx.list(&self.name("dense_defaults")).unwrap_or_default();
        self.fill("dense", &["values", "lengths"], |index, key, column| {
            let shape = shapes.get(index).ok_or_else(|| err!("it has no shape"))?;
            let values = if is_sequence {
                let is_complete = entries.of(key).all(|(_, sequence)| sequence.is_some());
                ensure!(is_complete || may_be_missing(cx, index, key)?, "an example lacks it");
                column.dense_sequences(shape)?
            } else {
                column.dense(shape, &defaults[index])?
            };
            let shape = [&batch[..], &values.shape()[1..]].concat();
            let lengths =
                column.steps.map(|steps| Value::from_slice(batch, &Shape::from(steps).to_i64s()));
            [values.reshaped(shape)].into_iter().chain(lengths).collect()
        })
    }
}

/// Whether a dense sequence counts as empty where it is missing. An op has flags or keys for that.
fn may_be_missing(cx: &HostCall<'_>, index: usize, key: &[u8]) -> Result<bool> {
    const NAME: &str = "feature_list_dense_missing_assumed_empty";
    match cx.list(NAME) {
        Ok([flags]) if flags.dtype() == DType::Bool => {
            Ok(flags.to_bools()?.get(index) == Some(&true))
        }
        _ => Ok(strings(cx, NAME)?.iter().any(|other| **other == key)),
    }
}

fn parse(cx: &mut HostCall<'_>) -> Result<Values> {
    let mut outputs = vec![None; cx.call.outputs.len()];
    for prefix in groups(cx.call) {
        Group { cx, prefix, entries: &Entries::new(cx, prefix)?, outputs: &mut outputs }.parse()?;
    }
    Ok(outputs.into_iter().flatten().collect())
}
