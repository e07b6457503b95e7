//! A tensor as a file declares it: its type, shape, quantization and content.

use tenrec_core::{
    Buffer, Bytes, DType, HostBuffer, PartialShape, Result, Shape, Value, bail, ensure, err,
};
use tenrec_proto::flatbuffer::Table;

use super::schema::{Buffers, checked};
use super::sparse;

#[derive(Clone, Debug)]
pub struct Tensor {
    pub name: String,
    /// Integers of 2 and 4 bits are widened to 8.
    pub dtype: DType,
    /// With 1 for each size that is open.
    pub shape: Shape,
    pub open_shape: PartialShape,
    pub quantization: Option<Quantization>,
    pub constant: Option<Value>,
    /// The state of a recurrent layer, which lasts from run to run.
    pub is_variable: bool,
}

/// `real = (stored - zero_point) * scale`
#[derive(Clone, Debug, PartialEq)]
pub struct Quantization {
    pub scales: Vec<f32>,
    /// One for all, or one for each scale.
    pub zero_points: Vec<i64>,
    pub granularity: Granularity,
}

/// What shares a scale.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Granularity {
    Tensor,
    /// The elements with the same index on this axis.
    Channel(usize),
    /// So many elements in a row.
    Block(usize),
}

/// The type with this number in the schema, and how many of its elements share a byte.
pub(super) fn element_type(number: u8) -> Result<(DType, usize)> {
    use DType::*;
    const PLAIN: [DType; 17] = [
        F32, F16, I32, U8, I64, String, Bool, I16, C64, I8, F64, C128, U64, Resource, Variant, U32,
        U16,
    ];
    Ok(match number {
        0..17 => (PLAIN[usize::from(number)], 1),
        17 => (I8, 2),
        18 => (BF16, 1),
        19 => (I8, 4),
        20 => (U8, 2),
        21 | 22 => bail!(Unimplemented, "Tenrec has no 8-bit floats"),
        _ => bail!(Unimplemented, "its type, number {number}, is unknown to Tenrec"),
    })
}

fn sizes(table: Table<'_>, field: u16) -> Result<Vec<i64>> {
    Ok(table.vector::<i32>(field)?.into_iter().map(i64::from).collect())
}

impl Tensor {
    pub(super) fn read_all(subgraph: Table<'_>, buffers: &Buffers<'_>) -> Result<Vec<Tensor>> {
        let read = |table| Ok((Tensor::read(table, buffers)?, table.table(4)?));
        let (mut tensors, parameters): (Vec<_>, Vec<_>) =
            subgraph.each(0, "tensor", read)?.into_iter().unzip();
        // The scales of blocks are tensors themselves.
        for (index, parameters) in parameters.into_iter().enumerate() {
            tensors[index].quantization = Quantization::read(parameters, &tensors[index], &tensors)
                .map_err(|error| error.within(format!("tensor {index}")))?;
        }
        Ok(tensors)
    }

    fn read(table: Table<'_>, buffers: &Buffers<'_>) -> Result<Tensor> {
        let (dtype, shape) =
            (element_type(table.scalar(1)?)?.0, Shape::from_i64s(&sizes(table, 0)?)?);
        let open_shape = match sizes(table, 7)? {
            open if !open.is_empty() => PartialShape::from_i64s(&open)?,
            _ if shape.rank() == 0 && !table.flag(8)? => PartialShape::unknown(),
            _ => (&shape).into(),
        };
        let is_external = table.scalar::<u32>(10)? != 0;
        ensure!(!is_external, Unimplemented, "its content is in another file, which is not read");
        let (name, is_variable) = (table.text(3)?, table.flag(5)?);
        let constant = content(table, &shape, buffers)?;
        Ok(Tensor { name, dtype, shape, open_shape, quantization: None, constant, is_variable })
    }

    /// Its quantization, if ops see it as real numbers. Wider integers have a scale only as biases.
    pub fn quantized(&self) -> Option<&Quantization> {
        let is_narrow = matches!(self.dtype, DType::I8 | DType::U8 | DType::I16);
        self.quantization.as_ref().filter(|_| is_narrow)
    }
}

fn content(table: Table<'_>, shape: &Shape, buffers: &Buffers<'_>) -> Result<Option<Value>> {
    let (number, buffer) = (table.scalar::<u8>(1)?, table.scalar::<u32>(2)?);
    if buffer == 0 && buffers.contents.is_empty() {
        return Ok(None);
    }
    let buffer = checked(buffer, buffers.contents.len(), "buffer")?;
    let ((dtype, per_byte), bytes) = (element_type(number)?, buffers.contents[buffer]);
    if bytes.is_empty() || matches!(dtype, DType::Resource | DType::Variant) {
        return Ok(None);
    }
    let mut decoded = buffers.decoded.borrow_mut();
    let elements = match decoded.get(&(buffer, number)) {
        Some(elements) => elements.clone(),
        None => {
            let elements = match per_byte {
                _ if dtype == DType::String => decode_strings(bytes)?,
                1 => {
                    let alignment = alignment(dtype, shape, bytes.len());
                    let shared = HostBuffer::sharing(buffers.file.slice_ref(bytes), alignment)?;
                    let shape = [bytes.len() / dtype.size()].into();
                    Value::from_buffer(dtype, shape, Buffer::Host(shared))?
                }
                _ => unpack(bytes, dtype, per_byte)?,
            };
            decoded.entry((buffer, number)).or_insert(elements.stamped()).clone()
        }
    };
    let (sparsity, count) = (table.table(6)?, shape.checked_count()?);
    if sparsity.is_present() {
        return sparse::densify(sparsity, &elements, shape).map(|dense| Some(dense.stamped()));
    }
    let (given, wanted) = (elements.count(), count.next_multiple_of(per_byte));
    ensure!(given == wanted, "its shape {shape} has {count} elements, but its buffer has {given}");
    let elements = if given > count { elements.rows(0..count)?.stamped() } else { elements };
    elements.reshaped(shape).map(Some)
}

/// What a constant needs to stay where it lies in the file. Most are packed before a kernel reads
/// them. A small float matrix is read in place in every run, which is slower across cache lines.
fn alignment(dtype: DType, shape: &Shape, bytes: usize) -> usize {
    if dtype == DType::F32 && shape.rank() == 2 && bytes <= 1 << 20 { 64 } else { dtype.size() }
}

/// Integers of which several share a byte, the first in its lowest bits.
fn unpack(bytes: &[u8], dtype: DType, per_byte: usize) -> Result<Value> {
    let (mut value, bits) = (Value::zeros(dtype, [bytes.len() * per_byte])?, 8 / per_byte);
    for (elements, byte) in value.bytes_mut()?.chunks_exact_mut(per_byte).zip(bytes) {
        for (position, element) in elements.iter_mut().enumerate() {
            let high = byte << (8 - bits * (position + 1));
            *element = match dtype {
                DType::I8 => (high.cast_signed() >> (8 - bits)).cast_unsigned(),
                _ => high >> (8 - bits),
            };
        }
    }
    Ok(value)
}

/// A vector of the strings in a buffer, which holds their count, the offset of each and of the
/// end, and then their bytes.
pub fn decode_strings(bytes: &[u8]) -> Result<Value> {
    let words = bytes.as_chunks().0;
    let offset = |word: &[u8; 4]| u32::from_le_bytes(*word) as usize;
    let offsets = words.first().and_then(|count| words.get(1..offset(count).checked_add(2)?));
    let whole = Bytes::copy_from_slice(bytes);
    let string =
        |pair: &[[u8; 4]]| Some(whole.slice_ref(whole.get(offset(&pair[0])..offset(&pair[1]))?));
    let strings: Option<Vec<_>> = offsets.and_then(|all| all.windows(2).map(string).collect());
    let strings =
        strings.ok_or_else(|| err!("the offsets of its strings lie outside its buffer"))?;
    Value::from_strings([strings.len()], strings)
}

/// The buffer that [`decode_strings`] reads.
pub fn encode_strings(strings: &[Bytes]) -> Result<Vec<u8>> {
    let mut words = vec![strings.len(), 4 * (strings.len() + 2)];
    strings.iter().for_each(|string| words.push(words[words.len() - 1] + string.len()));
    ensure!(words[words.len() - 1] <= i32::MAX as usize, "the strings take more than 2 GB");
    let header = words.into_iter().flat_map(|word| (word as u32).to_le_bytes());
    Ok(header.chain(strings.iter().flat_map(|string| string.iter().copied())).collect())
}

impl Quantization {
    fn read(table: Table<'_>, tensor: &Tensor, all: &[Tensor]) -> Result<Option<Quantization>> {
        const BLOCKWISE: u8 = 2;
        let shape = &tensor.shape;
        let (scales, mut zero_points, granularity) = match table.scalar::<u8>(4)? {
            _ if !tensor.dtype.is_integer() => return Ok(None),
            0 => {
                // Old converters gave a bias the axis of its layer's weights.
                let axis = if shape.rank() == 1 { 0 } else { table.int(6)? };
                let scales: Vec<f32> = table.vector(2)?;
                let granularity = match scales[..] {
                    [] | [0.0] => return Ok(None),
                    [_] => Granularity::Tensor,
                    _ => Granularity::Channel(checked(axis, shape.rank(), "axis")?),
                };
                (scales, table.vector(3)?, granularity)
            }
            BLOCKWISE => {
                let blocks = table.table(5)?;
                let numbers = |index: i32| {
                    let constant = all[checked(index, all.len(), "tensor")?].constant.as_ref();
                    constant.ok_or_else(|| err!("tensor {index} must be a constant"))?.to_f64s()
                };
                let scales = numbers(blocks.int(0)?)?.into_iter().map(|scale| scale as f32);
                let zeros = Some(blocks.int(1)?).filter(|&index| index >= 0).map(numbers);
                let zeros = zeros.transpose()?.into_iter().flatten().map(|zero| zero as i64);
                let size = usize::try_from(blocks.int(2)?).unwrap_or(0);
                (scales.collect(), zeros.collect(), Granularity::Block(size))
            }
            _ => bail!(Unimplemented, "it has a kind of quantization that Tenrec lacks"),
        };
        let (count, zeros) = (scales.len(), zero_points.len());
        match granularity {
            Granularity::Channel(axis) if shape[axis] != count => {
                bail!("it has {count} scales, but axis {axis} of {shape} has {}", shape[axis])
            }
            Granularity::Block(size)
                if size == 0 || size.saturating_mul(count) != shape.checked_count()? =>
            {
                bail!("{count} blocks of {size} elements do not fill its shape {shape}")
            }
            _ => ensure!(
                zeros <= 1 || zeros == count,
                "it has {count} scales and {zeros} zero points"
            ),
        }
        if let Some(scale) = scales.iter().find(|scale| !scale.is_finite()) {
            bail!("one of its scales is {scale}");
        }
        if zero_points.windows(2).all(|pair| pair[0] == pair[1]) {
            zero_points.resize(1, 0);
        }
        Ok(Some(Quantization { scales, zero_points, granularity }))
    }

    /// The scale and the zero point, if the whole tensor has the same.
    pub fn uniform(&self) -> Option<(f32, i64)> {
        (self.granularity == Granularity::Tensor).then(|| (self.scales[0], self.zero_points[0]))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn narrow_integers_keep_their_signs() {
        assert_eq!(unpack(&[0x8f, 0x70], DType::I8, 2), Value::vector(&[-1i8, -8, 0, 7]));
        assert_eq!(unpack(&[0x8f], DType::U8, 2), Value::vector(&[15u8, 8]));
        assert_eq!(unpack(&[0b10_11_01_00], DType::I8, 4), Value::vector(&[0i8, 1, -1, -2]));
    }

    #[test]
    fn strings_come_back_unless_their_buffer_is_cut() {
        let strings = ["one", "", "three"].map(Bytes::from);
        let buffer = encode_strings(&strings).unwrap();
        assert_eq!(decode_strings(&buffer).unwrap().strings().unwrap(), strings);
        assert!((0..buffer.len()).all(|len| decode_strings(&buffer[..len]).is_err()));
    }
}
