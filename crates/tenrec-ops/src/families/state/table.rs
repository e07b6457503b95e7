//! The hash table behind every kind of lookup table.

use parking_lot::RwLock;
use rustc_hash::FxHashMap;

use crate::prelude::*;

#[derive(Clone, PartialEq)]
pub(super) enum Kind {
    /// Filled once, and only read after that.
    Static,
    Mutable,
    /// Mutable, and saved as an array of buckets in which these two keys mark the unused ones.
    Dense {
        empty_key: Value,
        deleted_key: Option<Value>,
    },
}

/// What a table maps from and to. A key or value is a tensor of the given shape.
#[derive(Clone, PartialEq)]
pub(super) struct Schema {
    pub kind: Kind,
    pub key_dtype: DType,
    pub key_shape: Shape,
    pub value_dtype: DType,
    pub value_shape: Shape,
}

pub(crate) struct Table {
    pub(super) schema: Schema,
    /// `None` until a static table is filled.
    entries: RwLock<Option<Entries>>,
}

/// Keys of any type are compared as bytes. Values lie in rows of one flat array, which is `strings`
/// or `numbers`.
#[derive(Default)]
struct Entries {
    rows: FxHashMap<Box<[u8]>, usize>,
    /// The length of the longest key that there has been.
    longest_key: usize,
    free_rows: Vec<usize>,
    strings: Vec<Bytes>,
    numbers: Vec<u8>,
}

impl Object for Table {
    fn describe(&self) -> String {
        format!("a table from {} to {}", self.schema.key_dtype, self.schema.value_dtype)
    }
}

/// Overwrites or appends row number `row` of `array`.
fn store<T: Clone>(array: &mut Vec<T>, row: usize, items: &[T]) {
    match array.get_mut(row * items.len()..(row + 1) * items.len()) {
        Some(old) => old.clone_from_slice(items),
        None => array.extend_from_slice(items),
    }
}

fn row_of<T>(array: &[T], row: usize, width: usize) -> &[T] {
    &array[row * width..][..width]
}

/// The given rows of `array`. For a missing one it takes a row of `defaults`, which has one for
/// each or one for all.
fn pick<T: Clone>(
    array: &[T],
    rows: &[Option<usize>],
    defaults: &[T],
    width: usize,
) -> Result<Vec<T>> {
    let mut picked = try_with_capacity(rows.len().saturating_mul(width))?;
    for (position, row) in rows.iter().enumerate() {
        picked.extend_from_slice(match row {
            Some(row) => row_of(array, *row, width),
            None if defaults.len() == width => defaults,
            None => row_of(defaults, position, width),
        });
    }
    Ok(picked)
}

impl Schema {
    /// The bytes of each key, and the shape in which the keys are arranged.
    pub fn keys<'a>(&self, keys: &'a Value) -> Result<(Vec<&'a [u8]>, Shape)> {
        let (dtype, shape) = (self.key_dtype, &self.key_shape);
        let batch = keys.shape().strip_suffix(&shape[..]).filter(|_| keys.dtype() == dtype);
        let batch = batch.ok_or_else(|| err!("expected keys of {dtype}{shape}, got {keys}"))?;
        let keys = match dtype {
            DType::String => keys.strings()?.iter().map(|key| &key[..]).collect(),
            _ => keys.bytes()?.chunks_exact(shape.count() * dtype.size()).collect(),
        };
        Ok((keys, batch.into()))
    }

    /// The bytes of the keys that a dense table keeps for itself.
    pub fn markers(&self) -> Result<Vec<&[u8]>> {
        let Kind::Dense { empty_key, deleted_key } = &self.kind else { return Ok(Vec::new()) };
        [empty_key].into_iter().chain(deleted_key).map(|key| Ok(self.keys(key)?.0[0])).collect()
    }

    /// Like [`keys`](Self::keys), but refuses the markers.
    fn ordinary_keys<'a>(&self, keys: &'a Value) -> Result<(Vec<&'a [u8]>, Shape)> {
        let (keys, batch) = self.keys(keys)?;
        let is_marker = self.markers()?.iter().any(|marker| keys.contains(marker));
        ensure!(!is_marker, "the table's empty and deleted keys cannot be used as keys");
        Ok((keys, batch))
    }

    fn values_shape(&self, batch: &[usize]) -> Shape {
        [batch, &self.value_shape].concat().into()
    }

    fn check_values(&self, values: &Value, batch: &[usize]) -> Result<()> {
        let (dtype, shape) = (self.value_dtype, self.values_shape(batch));
        let fits = values.dtype() == dtype && *values.shape() == shape;
        ensure!(fits, "expected values of {dtype}{shape}, got {values}");
        Ok(())
    }
}

impl Entries {
    fn insert(&mut self, schema: &Schema, keys: &[&[u8]], values: &Value) -> Result<()> {
        let width = schema.value_shape.count();
        let reserved = self.rows.try_reserve(keys.len());
        reserved.map_err(|_| err!(ResourceExhausted, "out of memory for {} keys", keys.len()))?;
        for (position, &key) in keys.iter().enumerate() {
            let row = self.rows.get(key).copied().unwrap_or_else(|| {
                let row = self.free_rows.pop().unwrap_or(self.rows.len());
                self.rows.insert(key.into(), row);
                self.longest_key = self.longest_key.max(key.len());
                row
            });
            match values.dtype() {
                DType::String => {
                    store(&mut self.strings, row, row_of(values.strings()?, position, width));
                }
                dtype => {
                    let bytes = row_of(values.bytes()?, position, width * dtype.size());
                    store(&mut self.numbers, row, bytes);
                }
            }
        }
        Ok(())
    }

    fn values(
        &self,
        schema: &Schema,
        rows: &[Option<usize>],
        defaults: &Value,
        batch: &[usize],
    ) -> Result<Value> {
        let (shape, width) = (schema.values_shape(batch), schema.value_shape.count());
        match schema.value_dtype {
            DType::String => {
                Value::from_strings(shape, pick(&self.strings, rows, defaults.strings()?, width)?)
            }
            dtype => {
                let bytes = pick(&self.numbers, rows, defaults.bytes()?, width * dtype.size())?;
                Value::from_bytes(dtype, shape, &bytes)
            }
        }
    }

    fn find(&self, schema: &Schema, keys: &Value, defaults: &Value) -> Result<Value> {
        let (keys, batch) = schema.ordinary_keys(keys)?;
        schema.check_values(defaults, &[]).or_else(|_| schema.check_values(defaults, &batch))?;
        let rows: Vec<_> = keys.iter().map(|&key| self.rows.get(key).copied()).collect();
        self.values(schema, &rows, defaults, &batch)
    }
}

impl Table {
    pub(super) fn new(schema: Schema) -> Table {
        let entries = (schema.kind != Kind::Static).then(Entries::default);
        Table { schema, entries: RwLock::new(entries) }
    }

    pub fn of(handle: &Value) -> Result<&Table> {
        handle.object("a lookup table")
    }

    fn read<T>(&self, read: impl FnOnce(&Entries) -> Result<T>) -> Result<T> {
        let entries = self.entries.read();
        read(
            entries
                .as_ref()
                .ok_or_else(|| err!(FailedPrecondition, "the table is uninitialised"))?,
        )
    }

    fn change(&self, change: impl FnOnce(&mut Entries) -> Result<()>) -> Result<()> {
        ensure!(self.schema.kind != Kind::Static, Unimplemented, "the table is not mutable");
        change(self.entries.write().get_or_insert_default())
    }

    pub fn clear(&self) {
        *self.entries.write() = None;
    }

    pub fn is_initialized(&self) -> bool {
        self.entries.read().is_some()
    }

    pub fn len(&self) -> usize {
        self.entries.read().as_ref().map_or(0, |entries| entries.rows.len())
    }

    pub fn find(&self, keys: &Value, defaults: &Value) -> Result<Value> {
        self.read(|entries| entries.find(&self.schema, keys, defaults))
    }

    /// Calls `read` with a test for whether a string has an id other than -1, and with a bound on the
    /// length of those that do.
    #[cfg(feature = "tokenizers")]
    pub fn as_vocabulary<T>(
        &self,
        read: impl FnOnce(&(dyn Fn(&[u8]) -> bool + Sync), usize) -> Result<T>,
    ) -> Result<T> {
        let Schema { key_dtype, value_dtype, value_shape, .. } = &self.schema;
        let fits =
            (*key_dtype, *value_dtype, value_shape.count()) == (DType::String, DType::I64, 1);
        ensure!(fits, "expected a table from string to int64, got {}", self.describe());
        self.read(|Entries { rows, numbers, longest_key, .. }| {
            let has_id = |&row: &usize| numbers.as_chunks().0[row] != (-1i64).to_le_bytes();
            read(&|key| rows.get(key).is_some_and(has_id), *longest_key)
        })
    }

    pub fn insert(&self, keys: &Value, values: &Value) -> Result<()> {
        let (keys, batch) = self.schema.ordinary_keys(keys)?;
        self.schema.check_values(values, &batch)?;
        self.change(|entries| entries.insert(&self.schema, &keys, values))
    }

    pub fn remove(&self, keys: &Value) -> Result<()> {
        let (keys, _) = self.schema.ordinary_keys(keys)?;
        self.change(|entries| {
            entries.free_rows.extend(keys.iter().filter_map(|&key| entries.rows.remove(key)));
            Ok(())
        })
    }

    /// Replaces all entries. A static table takes them once; after that, it accepts only as many as
    /// it has, because initialisers are often run twice, and keeps its own.
    pub fn import(&self, keys: &Value, values: &Value) -> Result<()> {
        let (schema, mut new) = (&self.schema, Entries::default());
        let (key_bytes, batch) = schema.ordinary_keys(keys)?;
        schema.check_values(values, &batch)?;
        new.insert(schema, &key_bytes, values)?;
        let is_static = schema.kind == Kind::Static;
        if is_static && new.rows.len() < key_bytes.len() {
            let is_consistent = new.find(schema, keys, values)? == *values;
            ensure!(is_consistent, FailedPrecondition, "a key appears twice with different values");
        }
        match &mut *self.entries.write() {
            Some(old) if is_static => ensure!(
                old.rows.len() == new.rows.len(),
                FailedPrecondition,
                "the table is already initialised, with other entries"
            ),
            entries => *entries = Some(new),
        }
        Ok(())
    }

    /// All keys and all values, each along a new first axis.
    pub fn export(&self) -> Result<[Value; 2]> {
        let schema = &self.schema;
        self.read(|entries| {
            let mut pairs: Vec<_> =
                entries.rows.iter().map(|(key, &row)| (Some(row), key)).collect();
            pairs.sort_unstable();
            let (rows, keys): (Vec<_>, Vec<_>) = pairs.into_iter().map(|(r, k)| (r, &**k)).unzip();
            let shape = [&[rows.len()], &schema.key_shape[..]].concat();
            let keys = match schema.key_dtype {
                DType::String => Value::from_strings(
                    shape,
                    keys.into_iter().map(Bytes::copy_from_slice).collect(),
                ),
                dtype => Value::from_bytes(dtype, shape, &keys.concat()),
            };
            let no_defaults = Value::zeros(schema.value_dtype, [0])?;
            Ok([keys?, entries.values(schema, &rows, &no_defaults, &[rows.len()])?])
        })
    }
}
