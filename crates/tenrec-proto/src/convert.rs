//! Tensors and shapes to and from their messages.

use bytemuck::{NoUninit, cast_slice};
use tenrec_core::{
    Bytes, DType, Error, PartialShape, Result, Shape, Value, bail, ensure, err, try_with_capacity,
};

use crate::{DimProto, TensorProto, TensorShapeProto};

/// What TF1 adds to the number of a type to mean a reference to a variable of that type.
pub const REFERENCE_OFFSET: i32 = 100;

/// A few bytes of message can ask for any number of copies of one element. Beyond what a message
/// could have spelled out, that is taken for damage.
const MAX_REPEATED_BYTES: usize = i32::MAX as usize;

/// The type with this `DataType` number. A reference type is read as the type that it refers to.
pub fn dtype_from_number(number: i32) -> Result<DType> {
    let plain = if number > REFERENCE_OFFSET { number - REFERENCE_OFFSET } else { number };
    DType::from_number(plain).ok_or_else(|| match number {
        0 => err!("the data type is not set"),
        _ => err!(Unimplemented, "data type number {number} is not supported"),
    })
}

/// The `DataType` number with a name such as `DT_FLOAT`, or -1 for a type that Tenrec lacks.
pub fn dtype_number(name: &str) -> i32 {
    let name = name.trim_start_matches("DT_");
    let (name, offset) = name.strip_suffix("_REF").map_or((name, 0), |of| (of, REFERENCE_OFFSET));
    let dtype = match name {
        "INVALID" => return 0,
        "FLOAT" => Some(DType::F32),
        "DOUBLE" => Some(DType::F64),
        "HALF" => Some(DType::F16),
        name => DType::ALL.iter().copied().find(|dtype| dtype.name().eq_ignore_ascii_case(name)),
    };
    dtype.map_or(-1, |dtype| dtype as i32 + offset)
}

impl TensorShapeProto {
    fn sizes(&self) -> Vec<i64> {
        self.dim.iter().map(|dim| dim.size).collect()
    }

    pub fn to_partial_shape(&self) -> Result<PartialShape> {
        if self.unknown_rank {
            return Ok(PartialShape::unknown());
        }
        PartialShape::from_i64s(&self.sizes())
    }

    pub fn to_shape(&self) -> Result<Shape> {
        ensure!(!self.unknown_rank, "the shape of a tensor must be known");
        Shape::from_i64s(&self.sizes())
    }
}

impl From<&PartialShape> for TensorShapeProto {
    fn from(shape: &PartialShape) -> TensorShapeProto {
        let dim = shape.to_i64s().into_iter().flatten().map(|size| DimProto { size }).collect();
        TensorShapeProto { dim, unknown_rank: shape.rank().is_none() }
    }
}

impl From<&Shape> for TensorShapeProto {
    fn from(shape: &Shape) -> TensorShapeProto {
        (&PartialShape::from(shape)).into()
    }
}

impl TensorProto {
    /// The message for a value that is on the host and is neither a resource nor a variant.
    pub fn from_value(value: &Value) -> Result<TensorProto> {
        let mut proto = TensorProto {
            dtype: value.dtype() as i32,
            tensor_shape: Some(value.shape().into()),
            ..TensorProto::default()
        };
        match value.dtype() {
            DType::String => proto.string_val = value.strings()?.to_vec(),
            dtype if dtype.is_opaque() => ensure!(value.count() == 0, "cannot serialize {value}"),
            _ => {
                let mut content = try_with_capacity(value.bytes()?.len())?;
                content.extend_from_slice(value.bytes()?);
                proto.tensor_content = content.into();
            }
        }
        Ok(proto)
    }

    /// The value shares no memory with the message.
    pub fn to_value(&self) -> Result<Value> {
        let dtype = dtype_from_number(self.dtype)?;
        let shape = self.tensor_shape.as_ref().map_or(Ok(Shape::scalar()), |s| s.to_shape())?;
        if shape.count() == 0 {
            return Value::zeros(dtype, shape);
        }
        if !dtype.is_opaque() && !self.tensor_content.is_empty() {
            return Value::from_bytes(dtype, shape, &self.tensor_content);
        }
        match dtype.in_kernels() {
            _ if dtype == DType::String => self.to_strings(shape),
            _ if dtype.is_opaque() => {
                let is_blank = self.resource_handle_val.is_empty() && self.variant_val.is_empty();
                ensure!(is_blank, Unimplemented, "a {dtype} tensor cannot be deserialized");
                check_repeated_size(&shape, size_of::<Bytes>())?;
                Value::zeros(dtype, shape)
            }
            _ if matches!(dtype, DType::F8E5M2 | DType::F8E4M3) => {
                filled(dtype, shape, &self.float8_val)
            }
            _ if dtype.is_compact() => {
                filled(dtype, shape, &Vec::from_iter(self.int_val.iter().map(|&n| n as u8 & 0xf)))
            }
            DType::F32 => filled(dtype, shape, &self.float_val),
            DType::F64 => filled(dtype, shape, &self.double_val),
            DType::C64 => filled(dtype, shape, &self.scomplex_val),
            DType::C128 => filled(dtype, shape, &self.dcomplex_val),
            DType::I32 => filled(dtype, shape, &self.int_val),
            DType::I64 => filled(dtype, shape, &self.int64_val),
            DType::U32 => filled(dtype, shape, &self.uint32_val),
            DType::U64 => filled(dtype, shape, &self.uint64_val),
            DType::Bool => filled(dtype, shape, &self.bool_val),
            DType::F16 | DType::BF16 => filled(dtype, shape, &low_bytes(&self.half_val, 2)),
            _ => filled(dtype, shape, &low_bytes(&self.int_val, dtype.size())),
        }
    }

    fn to_strings(&self, shape: Shape) -> Result<Value> {
        let count = shape.count();
        check_repeated_size(&shape, size_of::<Bytes>())?;
        if !self.tensor_content.is_empty() {
            return Value::from_strings(shape, unpack_strings(self.tensor_content.clone(), count)?);
        }
        let mut strings = try_with_capacity(count)?;
        // Copied, so that a short string does not keep a whole file in memory.
        strings.extend(self.string_val.iter().take(count).map(|s| Bytes::copy_from_slice(s)));
        strings.resize(count, strings.last().cloned().unwrap_or_default());
        Value::from_strings(shape, strings)
    }
}

fn check_repeated_size(shape: &Shape, element_size: usize) -> Result<()> {
    if shape.count().saturating_mul(element_size) > MAX_REPEATED_BYTES {
        bail!(ResourceExhausted, "a serialized tensor of shape {shape} is too large");
    }
    Ok(())
}

fn low_bytes(numbers: &[i32], width: usize) -> Vec<u8> {
    numbers.iter().flat_map(|number| number.to_le_bytes().into_iter().take(width)).collect()
}

fn filled<T: NoUninit>(dtype: DType, shape: Shape, listed: &[T]) -> Result<Value> {
    filled_with_bytes(dtype, shape, cast_slice(listed))
}

/// The listed elements, followed by copies of the last one.
fn filled_with_bytes(dtype: DType, shape: Shape, listed: &[u8]) -> Result<Value> {
    let size = dtype.size();
    ensure!(listed.len().is_multiple_of(size), "a {dtype} number lacks its imaginary part");
    check_repeated_size(&shape, size)?;
    let mut value = Value::zeros(dtype, shape)?;
    let bytes = value.bytes_mut()?;
    let (head, tail) = bytes.split_at_mut(listed.len().min(bytes.len()));
    head.copy_from_slice(&listed[..head.len()]);
    if let Some(last) = head.rchunks(size).next().filter(|last| last.iter().any(|&b| b != 0)) {
        tail.chunks_exact_mut(size).for_each(|element| element.copy_from_slice(last));
    }
    Ok(value)
}

/// Reads `count` lengths as varints, and then the strings of those lengths.
fn unpack_strings(mut content: Bytes, count: usize) -> Result<Vec<Bytes>> {
    let malformed = || -> Error { err!("the content does not hold {count} strings") };
    let lengths = (0..count)
        .map(|_| prost::decode_length_delimiter(&mut content).map_err(|_| malformed()))
        .collect::<Result<Vec<_>>>()?;
    let total = lengths.iter().try_fold(0usize, |total, &length| total.checked_add(length));
    if total != Some(content.len()) {
        return Err(malformed());
    }
    Ok(lengths
        .into_iter()
        .map(|length| Bytes::copy_from_slice(&content.split_to(length)))
        .collect())
}

#[cfg(test)]
mod tests {
    use tenrec_core::Code;

    use super::*;
    use crate::{Message, decode};

    fn blank(dtype: DType, shape: &[usize]) -> TensorProto {
        let tensor_shape = Some((&Shape::from(shape)).into());
        TensorProto { dtype: dtype as i32, tensor_shape, ..TensorProto::default() }
    }

    #[test]
    fn values_survive_the_wire() {
        let strings = Value::from_strings([2], vec!["a".into(), "".into()]).unwrap();
        let empty = Value::zeros(DType::F16, [0, 3]).unwrap();
        for value in [Value::vector(&[1.5f32, -2.0]).unwrap(), strings, empty] {
            let wire = TensorProto::from_value(&value).unwrap().encode_to_vec();
            assert_eq!(decode::<TensorProto>(wire.into()).unwrap().to_value().unwrap(), value);
        }
    }

    #[test]
    fn the_last_listed_element_fills_the_shape() {
        let proto = TensorProto { int_val: vec![1, -2], ..blank(DType::I16, &[4]) };
        assert_eq!(proto.to_value().unwrap(), Value::vector(&[1i16, -2, -2, -2]).unwrap());
        assert_eq!(blank(DType::F64, &[]).to_value().unwrap(), Value::scalar(0f64).unwrap());
        let proto = TensorProto { string_val: vec!["x".into()], ..blank(DType::String, &[2]) };
        assert_eq!(proto.to_value().unwrap().strings().unwrap(), ["x", "x"]);
    }

    #[test]
    fn strings_may_be_packed_into_the_content() {
        let packed =
            |content| TensorProto { tensor_content: content, ..blank(DType::String, &[2]) };
        let value = packed("\x01\x02abc".into()).to_value().unwrap();
        assert_eq!(value.strings().unwrap(), ["a", "bc"]);
        assert!(packed("\x01\x09abc".into()).to_value().is_err());
    }

    #[test]
    fn damaged_tensors_are_refused() {
        let short = TensorProto { tensor_content: "abc".into(), ..blank(DType::F32, &[1]) };
        assert!(short.to_value().is_err());
        let vast = TensorProto { float_val: vec![1.0], ..blank(DType::F32, &[1 << 20, 1 << 10]) };
        assert_eq!(vast.to_value().unwrap_err().code(), Code::ResourceExhausted);
    }
}
