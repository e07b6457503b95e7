//! The ops of lookup tables. Those without `V2` refer to a table by a TF1 reference.

use super::resource::{find_or_create, name_or_node, resource_op, scalar_inputs};
use super::table::{Kind, Schema, Table};
use super::vocabulary;
use crate::families::text::legacy_hash;
use crate::prelude::*;

/// The attrs of an op that makes a table, followed by its own.
macro_rules! table_attrs {
    (named $($own:expr)?) => {
        concat!(
            "container: string = ''; shared_name: string = ''; \
             use_node_name_sharing: bool = false; ",
            table_attrs!(anonymous $($own)?)
        )
    };
    (anonymous $($own:expr)?) => { concat!("key_dtype: type; value_dtype: type; " $(, $own)?) };
    (dense) => {
        "value_shape: shape = []; initial_num_buckets: int = 131072; max_load_factor: float = 0.8"
    };
}

const SCALARS: [&str; 2] = [table_attrs!(named), table_attrs!(anonymous)];
const TENSORS: [&str; 2] = [
    table_attrs!(named "value_shape: shape = []"),
    table_attrs!(anonymous "value_shape: shape = []"),
];
const DENSE: [&str; 2] =
    [table_attrs!(named table_attrs!(dense)), table_attrs!(anonymous table_attrs!(dense))];

const REFERENCE: &str = "-> table_handle: &string";
const HANDLE: &str = "-> table_handle: resource";
const DENSE_HANDLE: &str = "empty_key: key_dtype, deleted_key: key_dtype -> table_handle: resource";

const fn static_table(name: &'static str, arguments: &'static str, attrs: &'static str) -> Op {
    resource_op([name, arguments, attrs], infer::scalars, |cx| create(cx, Kind::Static))
}

const fn mutable_table(name: &'static str, arguments: &'static str, attrs: &'static str) -> Op {
    resource_op([name, arguments, attrs], infer::scalars, |cx| {
        let dense = |empty_key: &Value| Kind::Dense {
            empty_key: empty_key.clone(),
            deleted_key: cx.inputs.get(1).cloned(),
        };
        create(cx, cx.inputs.first().map_or(Kind::Mutable, dense))
    })
}

/// The ops that use a table, each under its TF1 name and with `V2`.
macro_rules! both_versions {
    ($($name:literal, $arguments:literal, $attrs:expr, $infer:expr, $host:expr;)+) => {&[$(
        resource_op([$name, concat!("table_handle: &string", $arguments), $attrs], $infer, $host),
        resource_op(
            [concat!($name, "V2"), concat!("table_handle: resource", $arguments), $attrs],
            $infer,
            $host,
        ),
    )+]};
}

const IN_OUT: &str = "Tin: type; Tout: type";

pub(super) const USES: &[Op] = both_versions! {
    "LookupTableFind", ", keys: Tin, default_value: Tout -> values: Tout", IN_OUT,
        unknown, |cx| Ok(smallvec![table(cx)?.find(cx.input(1), cx.input(2))?]);
    "LookupTableInsert", ", keys: Tin, values: Tout ->", IN_OUT,
        unknown, |cx| table(cx)?.insert(cx.input(1), cx.input(2)).map(|()| Values::new());
    "LookupTableImport", ", keys: Tin, values: Tout ->", IN_OUT, unknown, import;
    "LookupTableExport", "-> keys: Tkeys, values: Tvalues", "Tkeys: type; Tvalues: type",
        unknown, export;
    "LookupTableSize", "-> size: int64", "",
        scalar_inputs, |cx| Ok(smallvec![Value::scalar(table(cx)?.len() as i64)?]);
    "InitializeTable", ", keys: Tkey, values: Tval ->", "Tkey: type; Tval: type",
        |cx| cx.check_rank(1, 1..=1).and(unknown(cx)), initialize;
    "InitializeTableFromTextFile", ", filename: string ->",
        "key_index: int >= -2; value_index: int >= -2; vocab_size: int >= -1 = -1; \
         delimiter: string = '\t'; offset: int = 0",
        scalar_inputs, initialize_from_file;
};

pub(super) const OPS: &[Op] = &[
    static_table("HashTable", REFERENCE, SCALARS[0]),
    static_table("HashTableV2", HANDLE, SCALARS[0]),
    static_table("AnonymousHashTable", HANDLE, SCALARS[1]),
    mutable_table("MutableHashTable", REFERENCE, SCALARS[0]),
    mutable_table("MutableHashTableV2", HANDLE, SCALARS[0]),
    mutable_table("AnonymousMutableHashTable", HANDLE, SCALARS[1]),
    mutable_table("MutableHashTableOfTensors", REFERENCE, TENSORS[0]),
    mutable_table("MutableHashTableOfTensorsV2", HANDLE, TENSORS[0]),
    mutable_table("AnonymousMutableHashTableOfTensors", HANDLE, TENSORS[1]),
    mutable_table(
        "MutableDenseHashTable",
        "empty_key: key_dtype -> table_handle: &string",
        DENSE[0],
    ),
    mutable_table("MutableDenseHashTableV2", DENSE_HANDLE, DENSE[0]),
    mutable_table("AnonymousMutableDenseHashTable", DENSE_HANDLE, DENSE[1]),
    resource_op(
        ["LookupTableRemoveV2", "table_handle: resource, keys: Tin ->", "Tin: type"],
        unknown,
        |cx| table(cx)?.remove(cx.input(1)).map(|()| Values::new()),
    ),
];

/// The shapes of keys and values are the table's to check and to tell.
fn unknown(cx: &Infer<'_>) -> Result<Shapes> {
    if !cx.call.inputs[0].is_ref {
        cx.check_scalar(0)?;
    }
    Ok(Shapes::new())
}

fn table<'a>(cx: &'a HostCall<'_>) -> Result<&'a Table> {
    Table::of(cx.input(0))
}

fn create(cx: &HostCall<'_>, kind: Kind) -> Result<Values> {
    let (key_dtype, value_dtype) = (cx.attrs.dtype("key_dtype")?, cx.attrs.dtype("value_dtype")?);
    let is_supported = (key_dtype.is_integer() || key_dtype == DType::String)
        && (!value_dtype.is_opaque() || value_dtype == DType::String);
    ensure!(is_supported, NotFound, "there is no table from {key_dtype} to {value_dtype}");
    let value_shape = match cx.attrs.shape("value_shape") {
        Ok(shape) => shape.known().ok_or_else(|| err!("value shape {shape} must be known"))?,
        Err(_) => Shape::scalar(),
    };
    ensure!(value_shape.rank() <= 1, "a value must be a scalar or vector, not {value_shape}");
    ensure!(value_shape.count() <= i32::MAX as usize, "value shape {value_shape} is too large");
    let mut key_shape = Shape::scalar();
    if let Kind::Dense { empty_key, deleted_key } = &kind {
        key_shape = empty_key.shape().clone();
        let longest = if key_dtype == DType::String { 1 } else { usize::MAX };
        let is_valid = key_shape.rank() <= 1 && (1..=longest).contains(&key_shape.count());
        ensure!(is_valid, "a key must be a scalar or a vector of integers, not {empty_key}");
        let differs = |key: &Value| key != empty_key && *key.shape() == key_shape;
        ensure!(deleted_key.iter().all(differs), "the two marker keys must differ, in value only");
    }
    let schema = Schema { kind, key_dtype, key_shape, value_dtype, value_shape };
    let table = find_or_create(cx, name_or_node(cx)?, || Ok(Table::new(schema.clone())))?;
    ensure!(table.schema == schema, "the name is taken by a table of another kind or type");
    Ok(smallvec![Value::resource(table)])
}

fn initialize(cx: &mut HostCall<'_>) -> Result<Values> {
    ensure!(table(cx)?.schema.kind == Kind::Static, "a mutable table takes no initialiser");
    import(cx)
}

fn import(cx: &mut HostCall<'_>) -> Result<Values> {
    let ([_, keys, values], table) = (cx.args(), table(cx)?);
    let schema = &table.schema;
    if let Kind::Dense { .. } = schema.kind {
        let buckets = keys.shape().first().copied().unwrap_or(0);
        let rows =
            |value: &Value, row: &Shape| value.clone().reshaped([&[buckets], &row[..]].concat());
        let (keys, values) = (rows(keys, &schema.key_shape)?, rows(values, &schema.value_shape)?);
        let (markers, (key_bytes, _)) = (schema.markers()?, schema.keys(&keys)?);
        let used: Vec<_> = (0..buckets).filter(|&at| !markers.contains(&key_bytes[at])).collect();
        table.import(&keys.take_rows(&used)?, &values.take_rows(&used)?)?;
    } else {
        table.import(keys, values)?;
    }
    Ok(Values::new())
}

fn export(cx: &mut HostCall<'_>) -> Result<Values> {
    let table = table(cx)?;
    let Schema { kind, key_dtype, value_dtype, value_shape, .. } = &table.schema;
    let fits = [*key_dtype, *value_dtype] == [cx.output_dtype(0), cx.output_dtype(1)];
    ensure!(fits, "the table maps {key_dtype} to {value_dtype}");
    let [keys, values] = table.export()?;
    let Kind::Dense { empty_key, .. } = kind else { return Ok(smallvec![keys, values]) };
    let buckets = place_in_buckets(&keys)?;
    let spread = |rows: Value, unused: Value| {
        let shape = [rows.shape()[0] + 1, unused.count()];
        Value::joined(rows.dtype(), shape, &[rows, unused])?.take_rows(&buckets)
    };
    let no_value = Value::zeros(*value_dtype, value_shape)?;
    Ok(smallvec![spread(keys, empty_key.clone())?, spread(values, no_value)?])
}

/// For each bucket, the row of `keys` that lies in it, or the number of rows if none does.
/// TensorFlow restores buckets as they are, so each key must lie where its probing looks for it.
fn place_in_buckets(keys: &Value) -> Result<Vec<usize>> {
    let (count, width) = (keys.shape()[0], keys.shape()[1..].iter().product());
    let hashes: Vec<u64> = match keys.dtype() {
        DType::String => keys.strings()?.iter().map(|key| legacy_hash(key)).collect(),
        _ => keys.to_i64s()?.into_iter().map(|number| number as u64).collect(),
    };
    let combine = |a: u64, b: &u64| {
        a ^ b.wrapping_add(0x9e37_79b9_7f4a_7800).wrapping_add(a << 10).wrapping_add(a >> 4)
    };
    let mut buckets = try_filled(count, (2 * count).next_power_of_two().max(4))?;
    let mask = buckets.len() - 1;
    for (row, parts) in hashes.chunks_exact(width).enumerate() {
        let hash = if let [only] = parts { *only } else { parts.iter().fold(0, combine) };
        let (mut bucket, mut probes) = (hash as usize & mask, 0);
        while buckets[bucket] != count {
            probes += 1;
            bucket = (bucket + probes) & mask;
        }
        buckets[bucket] = row;
    }
    Ok(buckets)
}

fn initialize_from_file(cx: &mut HostCall<'_>) -> Result<Values> {
    let (table, path) = (table(cx)?, cx.input(1).to_str()?);
    ensure!(table.schema.kind == Kind::Static, "a mutable table takes no initialiser");
    if !table.is_initialized() {
        let content = cx.host.read_file(path)?;
        let dtypes = [table.schema.key_dtype, table.schema.value_dtype];
        let entries = vocabulary::read(&content, cx.attrs, dtypes);
        let filled = entries.and_then(|[keys, values]| table.import(&keys, &values));
        filled.map_err(|error| error.within(path))?;
    }
    Ok(Values::new())
}
