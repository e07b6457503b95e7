//! Reading the attrs of an operation.

use std::collections::BTreeSet;
use std::ptr;

use tenrec_core::PartialShape;
use tenrec_formats::attr_to_proto;
use tenrec_ops::{AttrDef, AttrKind, AttrValue, Attrs};
use tenrec_proto::{Message, TensorShapeProto};

use super::operation::with_node;
use super::{TF_Operation, copy_out};
use crate::guard::Failure;
use crate::prelude::*;

/// The `TF_AttrType` of an attr that a function's caller decides.
const PLACEHOLDER: c_int = 7;

/// What a client must know to make room for an attr's value.
#[repr(C)]
pub struct TF_AttrMetadata {
    pub is_list: c_uchar,
    /// -1 if it is no list.
    pub list_size: i64,
    pub r#type: c_int,
    /// The bytes of all strings or the dimensions of all shapes; otherwise, or for one shape of
    /// unknown rank, -1.
    pub total_size: i64,
}

impl Failure for TF_AttrMetadata {
    const FAILURE: Self = TF_AttrMetadata { is_list: 0, list_size: -1, r#type: 0, total_size: -1 };
}

/// An attr's value, or its default where an exporter stripped it, and its definition.
unsafe fn find(
    oper: *const TF_Operation,
    name: &str,
) -> Result<(AttrValue, Option<&'static AttrDef>)> {
    with_node(oper, |_, node| {
        let def = tenrec_ops::find(&node.op).and_then(|op| op.signature().attr(name));
        match node.attrs.get(name).or_else(|| def?.default.as_ref()) {
            Some(AttrValue::Unreadable(error)) => Err(error.clone()),
            Some(value) => Ok((value.clone(), def)),
            None => bail!("operation '{}' has no attr '{name}'", node.name),
        }
    })
}

/// The whole body of a getter: `take` reads the attr with the typed getters of [`Attrs`].
unsafe fn get<T>(
    oper: *const TF_Operation,
    name: *const c_char,
    status: *mut TF_Status,
    take: impl FnOnce(&Attrs, &str) -> Result<T>,
) {
    guard(status, || {
        let name = text(name, "the attr's name")?;
        take(&Attrs::default().with(name.to_owned(), find(oper, name)?.0), name).map(drop)
    })
}

unsafe fn put<T>(place: *mut T, value: T) -> Result<()> {
    ensure!(!place.is_null(), "the place for the value is null");
    place.write(value);
    Ok(())
}

/// Packs `items` into a client's storage, and tells it where each one starts.
unsafe fn pack<T: Copy>(
    items: &[&[T]],
    starts: *mut *mut T,
    storage: *mut T,
    room: usize,
) -> Result<()> {
    let mut storage = slice_mut(storage, room, "the storage")?;
    for (item, start) in items.iter().zip(slice_mut(starts, items.len(), "the array to fill")?) {
        let place = storage.split_off_mut(..item.len());
        let place = place.ok_or_else(|| err!("the storage is too small"))?;
        place.copy_from_slice(item);
        *start = place.as_mut_ptr();
    }
    Ok(())
}

/// The items of a list that a client has room for.
fn first<T>(mut items: Vec<T>, room: c_int) -> Vec<T> {
    items.truncate(room.max(0) as usize);
    items
}

fn encoded(shape: &PartialShape) -> Vec<u8> {
    TensorShapeProto::from(shape).encode_to_vec()
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_OperationGetAttrMetadata(
    oper: *mut TF_Operation,
    attr_name: *const c_char,
    status: *mut TF_Status,
) -> TF_AttrMetadata {
    guard(status, || {
        let (value, def) = find(oper, text(attr_name, "the attr's name")?)?;
        let size = |item: &AttrValue| match item {
            AttrValue::String(text) => Some(text.len() as i64),
            AttrValue::Shape(shape) => shape.rank().map(|rank| rank as i64),
            _ => None,
        };
        let AttrValue::List(items) = &value else {
            let r#type = AttrKind::of(&value).map_or(PLACEHOLDER, |kind| kind as c_int);
            return Ok(TF_AttrMetadata {
                is_list: 0,
                list_size: -1,
                r#type,
                total_size: size(&value).unwrap_or(-1),
            });
        };
        let kind = items
            .first()
            .and_then(AttrKind::of)
            .or(def.map(|def| def.kind))
            .unwrap_or(AttrKind::Int);
        let is_sized = items.is_empty() || matches!(kind, AttrKind::String | AttrKind::Shape);
        let total_size = if is_sized { items.iter().filter_map(size).sum() } else { -1 };
        Ok(TF_AttrMetadata {
            is_list: 1,
            list_size: items.len() as i64,
            r#type: kind as c_int,
            total_size,
        })
    })
}

/// Copies at most `max_length` bytes, without a NUL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_OperationGetAttrString(
    oper: *mut TF_Operation,
    attr_name: *const c_char,
    value: *mut c_void,
    max_length: usize,
    status: *mut TF_Status,
) {
    get(oper, attr_name, status, |attrs, name| {
        let text = attrs.bytes(name)?;
        let length = text.len().min(max_length);
        slice_mut(value.cast(), length, "the value")
            .map(|place| place.copy_from_slice(&text[..length]))
    })
}

/// `values` point into `storage`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_OperationGetAttrStringList(
    oper: *mut TF_Operation,
    attr_name: *const c_char,
    values: *mut *mut c_void,
    lengths: *mut usize,
    max_values: c_int,
    storage: *mut c_void,
    storage_size: usize,
    status: *mut TF_Status,
) {
    get(oper, attr_name, status, |attrs, name| {
        let strings: Vec<&[u8]> =
            first(attrs.byte_strings(name)?, max_values).into_iter().map(|s| &s[..]).collect();
        pack(&strings, values.cast(), storage.cast(), storage_size)?;
        copy_out(strings.iter().map(|string| string.len()), lengths, max_values)
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_OperationGetAttrInt(
    oper: *mut TF_Operation,
    attr_name: *const c_char,
    value: *mut i64,
    status: *mut TF_Status,
) {
    get(oper, attr_name, status, |attrs, name| put(value, attrs.int(name)?))
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_OperationGetAttrIntList(
    oper: *mut TF_Operation,
    attr_name: *const c_char,
    values: *mut i64,
    max_values: c_int,
    status: *mut TF_Status,
) {
    get(oper, attr_name, status, |attrs, name| copy_out(attrs.ints(name)?, values, max_values))
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_OperationGetAttrFloat(
    oper: *mut TF_Operation,
    attr_name: *const c_char,
    value: *mut f32,
    status: *mut TF_Status,
) {
    get(oper, attr_name, status, |attrs, name| put(value, attrs.float(name)?))
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_OperationGetAttrFloatList(
    oper: *mut TF_Operation,
    attr_name: *const c_char,
    values: *mut f32,
    max_values: c_int,
    status: *mut TF_Status,
) {
    get(oper, attr_name, status, |attrs, name| copy_out(attrs.floats(name)?, values, max_values))
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_OperationGetAttrBool(
    oper: *mut TF_Operation,
    attr_name: *const c_char,
    value: *mut c_uchar,
    status: *mut TF_Status,
) {
    get(oper, attr_name, status, |attrs, name| put(value, attrs.bool(name)? as c_uchar))
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_OperationGetAttrBoolList(
    oper: *mut TF_Operation,
    attr_name: *const c_char,
    values: *mut c_uchar,
    max_values: c_int,
    status: *mut TF_Status,
) {
    get(oper, attr_name, status, |attrs, name| {
        copy_out(attrs.bools(name)?.into_iter().map(|value| value as c_uchar), values, max_values)
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_OperationGetAttrType(
    oper: *mut TF_Operation,
    attr_name: *const c_char,
    value: *mut TF_DataType,
    status: *mut TF_Status,
) {
    get(oper, attr_name, status, |attrs, name| put(value, attrs.dtype(name)? as TF_DataType))
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_OperationGetAttrTypeList(
    oper: *mut TF_Operation,
    attr_name: *const c_char,
    values: *mut TF_DataType,
    max_values: c_int,
    status: *mut TF_Status,
) {
    get(oper, attr_name, status, |attrs, name| {
        copy_out(
            attrs.dtypes(name)?.into_iter().map(|value| value as TF_DataType),
            values,
            max_values,
        )
    })
}

/// An unknown dimension is -1. Nothing is written for a shape of unknown rank.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_OperationGetAttrShape(
    oper: *mut TF_Operation,
    attr_name: *const c_char,
    value: *mut i64,
    num_dims: c_int,
    status: *mut TF_Status,
) {
    get(oper, attr_name, status, |attrs, name| {
        copy_out(attrs.shape(name)?.to_i64s().unwrap_or_default(), value, num_dims.max(0))
    })
}

/// `dims` point into `storage`. An unknown rank is -1.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_OperationGetAttrShapeList(
    oper: *mut TF_Operation,
    attr_name: *const c_char,
    dims: *mut *mut i64,
    num_dims: *mut c_int,
    num_shapes: c_int,
    storage: *mut i64,
    storage_size: c_int,
    status: *mut TF_Status,
) {
    get(oper, attr_name, status, |attrs, name| {
        let shapes = first(attrs.shapes(name)?, num_shapes);
        let sizes: Vec<_> =
            shapes.iter().map(|shape| shape.to_i64s().unwrap_or_default()).collect();
        pack(
            &Vec::from_iter(sizes.iter().map(Vec::as_slice)),
            dims,
            storage,
            storage_size.max(0) as usize,
        )?;
        copy_out(
            shapes.iter().map(|shape| shape.rank().map_or(-1, |rank| rank as c_int)),
            num_dims,
            num_shapes,
        )
    })
}

/// Fills an empty buffer with a `TensorShapeProto`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_OperationGetAttrTensorShapeProto(
    oper: *mut TF_Operation,
    attr_name: *const c_char,
    value: *mut TF_Buffer,
    status: *mut TF_Status,
) {
    get(oper, attr_name, status, |attrs, name| TF_Buffer::fill(value, encoded(attrs.shape(name)?)))
}

/// The caller deletes the buffers.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_OperationGetAttrTensorShapeProtoList(
    oper: *mut TF_Operation,
    attr_name: *const c_char,
    values: *mut *mut TF_Buffer,
    max_values: c_int,
    status: *mut TF_Status,
) {
    get(oper, attr_name, status, |attrs, name| {
        let shapes = first(attrs.shapes(name)?, max_values).into_iter();
        copy_out(shapes.map(|shape| create(TF_Buffer::new(encoded(shape)))), values, max_values)
    })
}

/// The caller deletes the tensor.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_OperationGetAttrTensor(
    oper: *mut TF_Operation,
    attr_name: *const c_char,
    value: *mut *mut TF_Tensor,
    status: *mut TF_Status,
) {
    get(oper, attr_name, status, |attrs, name| {
        put(value, ptr::null_mut())?;
        put(value, create(TF_Tensor::from_value(attrs.tensor(name)?.clone())?))
    })
}

/// The caller deletes the tensors.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_OperationGetAttrTensorList(
    oper: *mut TF_Operation,
    attr_name: *const c_char,
    values: *mut *mut TF_Tensor,
    max_values: c_int,
    status: *mut TF_Status,
) {
    get(oper, attr_name, status, |attrs, name| {
        let tensors =
            first(attrs.tensors(name)?, max_values).into_iter().cloned().map(TF_Tensor::from_value);
        copy_out(tensors.collect::<Result<Vec<_>>>()?.into_iter().map(create), values, max_values)
    })
}

/// Fills an empty buffer with an `AttrValue`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_OperationGetAttrValueProto(
    oper: *mut TF_Operation,
    attr_name: *const c_char,
    output_attr_value: *mut TF_Buffer,
    status: *mut TF_Status,
) {
    get(oper, attr_name, status, |attrs, name| {
        TF_Buffer::fill(output_attr_value, attr_to_proto(attrs.require(name)?)?.encode_to_vec())
    })
}

/// The names of an operation's attrs, with those that have only their defaults, in order.
unsafe fn names(oper: *const TF_Operation) -> Result<Vec<String>> {
    with_node(oper, |_, node| {
        let declared = tenrec_ops::find(&node.op).into_iter().flat_map(|op| &op.signature().attrs);
        let defaults = declared.filter(|attr| attr.default.is_some()).map(|attr| attr.name);
        let all = BTreeSet::from_iter(node.attrs.iter().map(|(name, _)| &**name).chain(defaults));
        Ok(all.into_iter().map(String::from).collect())
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_OperationGetNumAttrs(oper: *mut TF_Operation) -> c_int {
    quietly(|| Ok(names(oper)?.len() as c_int))
}

/// -1 if there is no such attr.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_OperationGetAttrNameLength(oper: *mut TF_Operation, i: c_int) -> c_int {
    quietly(|| Ok(item(&names(oper)?, i, "attr")?.len() as c_int))
}

/// Writes as many bytes as `TF_OperationGetAttrNameLength` says, and no NUL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_OperationGetAttrName(
    oper: *mut TF_Operation,
    i: c_int,
    output: *mut c_char,
    status: *mut TF_Status,
) {
    guard(status, || {
        let names = names(oper)?;
        let name = item(&names, i, "attr").map_err(|error| err!(OutOfRange, "{error}"))?;
        slice_mut(output.cast(), name.len(), "the place for the name")?
            .copy_from_slice(name.as_bytes());
        Ok(())
    })
}
