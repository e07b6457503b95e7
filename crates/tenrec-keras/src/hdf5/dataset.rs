//! Arrays of numbers, stored in one piece or in chunks that may be compressed.

use std::io::Read;

use flate2::read::ZlibDecoder;
use tenrec_core::{DType, Result, Shape, Value, bail, ensure, try_with_capacity};

use super::groups::leaves;
use super::header::{Header, Kind};
use super::source::{Fields, Source, damaged};

const DEFLATE: u64 = 1;
const SHUFFLE: u64 = 2;
const FLETCHER: u64 = 3;

#[derive(Clone)]
pub(super) enum Element {
    Number(DType),
    /// With its size.
    Text(u64),
    TextInHeap,
}

impl Element {
    pub fn parse(mut datatype: Fields) -> Result<Element> {
        use DType::*;
        let (class, flags, size) = (datatype.int(1)? & 15, datatype.int(3)?, datatype.int(4)?);
        let candidates: &[DType] = match (class, flags & 1, flags & 8) {
            (3, ..) => return Ok(Element::Text(size)),
            (9, ..) => return Ok(Element::TextInHeap),
            (0, 0, 0) => &[U8, U16, U32, U64],
            (0, 0, _) => &[I8, I16, I32, I64],
            (1, 0, _) => &[F16, F32, F64],
            // Keras stores these as opaque pairs of bytes.
            (5, ..) => &[BF16],
            _ => &[],
        };
        match candidates.iter().find(|dtype| dtype.size() as u64 == size) {
            Some(&dtype) => Ok(Element::Number(dtype)),
            None => bail!(
                Unimplemented,
                "HDF5 types of class {class} and {size} bytes are not supported"
            ),
        }
    }
}

pub(super) fn shape(mut dataspace: Fields) -> Result<Shape> {
    let (version, rank) = (dataspace.int(1)?, dataspace.int(1)?);
    dataspace.skip(if version == 1 { 6 } else { 2 })?;
    let dims = (0..rank).map(|_| Ok(dataspace.int(8)? as i64)).collect::<Result<Vec<_>>>()?;
    let shape = Shape::from_i64s(&dims).and_then(|shape| shape.checked_count().map(|_| shape));
    shape.map_err(|_| damaged("a shape is impossible"))
}

pub(super) fn read(source: &mut Source<'_>, header: &Header) -> Result<Value> {
    let Element::Number(dtype) = Element::parse(header.require(Kind::Datatype)?)? else {
        bail!(Unimplemented, "weights of text are not supported");
    };
    let (shape, mut layout) =
        (shape(header.require(Kind::Dataspace)?)?, header.require(Kind::Layout)?);
    let size = (shape.count() as u64).saturating_mul(dtype.size() as u64);
    match (layout.int(1)?, layout.int(1)?) {
        _ if size == 0 => Value::zeros(dtype, shape),
        (3 | 4, 0) => Value::from_bytes(dtype, shape, &layout.skip(2)?.take(size)?.0),
        (3 | 4, 1) => {
            let address = layout.int(8)?;
            if layout.int(8)? != size {
                return Err(damaged("a shape does not fit its data"));
            }
            source.seek(address, size)?;
            let mut value = Value::zeros(dtype, shape)?;
            source.fill(value.bytes_mut()?).map(|()| value)
        }
        (3, 2) => {
            source.charge_unpacked(size)?;
            read_chunks(source, layout, &filters(header)?, Value::zeros(dtype, shape)?)
        }
        _ => bail!(Unimplemented, "this layout of an HDF5 dataset is not supported"),
    }
}

fn filters(header: &Header) -> Result<Vec<u64>> {
    let Some(mut message) = header.find(Kind::Filters) else { return Ok(Vec::new()) };
    let (is_old, count) = (message.int(1)? == 1, message.int(1)?.min(32));
    message.skip(if is_old { 6 } else { 0 })?;
    let filter = |_| {
        let id = message.int(2)?;
        let is_known = matches!(id, DEFLATE | SHUFFLE | FLETCHER);
        ensure!(is_known, Unimplemented, "the HDF5 compression number {id} is not supported");
        let name = if is_old { message.int(2)? } else { 0 };
        let values = message.skip(2)?.int(2)?;
        message.skip(name + 4 * (values + if is_old { values % 2 } else { 0 }))?;
        Ok(id)
    };
    (0..count).map(filter).collect()
}

fn read_chunks(
    source: &mut Source<'_>,
    mut layout: Fields,
    filters: &[u64],
    mut value: Value,
) -> Result<Value> {
    // The bytes of an element count as a last axis.
    let width = value.dtype().size();
    let dims = Vec::from_iter(value.shape().iter().copied().chain([width]));
    let (rank, tree) = (layout.int(1)?, layout.int(8)?);
    let chunk = (0..rank).map(|_| Ok(layout.int(4)? as usize)).collect::<Result<Vec<_>>>()?;
    if chunk.len() != dims.len() || chunk.last() != Some(&width) || chunk.contains(&0) {
        return Err(damaged("chunks do not fit their dataset"));
    }
    let chunk_size = chunk.iter().fold(1u64, |size, &dim| size.saturating_mul(dim as u64));
    let chunks = leaves(source, tree, 8 + 8 * rank)?;
    if chunks.len()
        != dims.iter().zip(&chunk).map(|(dim, step)| dim.div_ceil(*step)).product::<usize>()
    {
        return Err(damaged("chunks are missing"));
    }
    for (mut key, address) in chunks {
        source.charge_unpacked(chunk_size)?;
        let (mut data, skipped) = (Vec::from(source.read(address, key.int(4)?)?.0), key.int(4)?);
        for (_, &id) in filters.iter().enumerate().rev().filter(|(at, _)| skipped >> at & 1 == 0) {
            data = unfilter(id, data, chunk_size, width)?;
        }
        let corner = (0..rank).map(|_| key.int(8)).collect::<Result<Vec<_>>>()?;
        let is_inside = corner.iter().zip(&dims).all(|(&at, &dim)| at < dim as u64);
        if data.len() as u64 != chunk_size || !is_inside {
            return Err(damaged("a chunk does not fit its dataset"));
        }
        place(&data, &chunk, &corner, value.bytes_mut()?, &dims);
    }
    Ok(value)
}

fn unfilter(id: u64, mut data: Vec<u8>, size: u64, width: usize) -> Result<Vec<u8>> {
    match id {
        DEFLATE => {
            let mut plain = try_with_capacity(size as usize)?;
            // A checksum may follow the elements.
            let unpacked = ZlibDecoder::new(&data[..]).take(size + 8).read_to_end(&mut plain);
            unpacked.map(|_| plain).map_err(|_| damaged("a chunk cannot be unpacked"))
        }
        SHUFFLE => {
            let (count, shuffled) = (data.len() / width, data.clone());
            let bytes = data.iter_mut().take(count * width).enumerate();
            bytes.for_each(|(at, byte)| *byte = shuffled[at % width * count + at / width]);
            Ok(data)
        }
        _ => {
            data.truncate(data.len().saturating_sub(4));
            Ok(data)
        }
    }
}

/// Copies a chunk of shape `chunk` to `corner` in an array of shape `dims`, as far as it fits.
fn place(from: &[u8], chunk: &[usize], corner: &[u64], to: &mut [u8], dims: &[usize]) {
    let (from_step, to_step) = (from.len() / chunk[0], to.len() / dims[0]);
    let to = &mut to[corner[0] as usize * to_step..];
    if chunk[1..] == dims[1..] {
        let length = from.len().min(to.len());
        return to[..length].copy_from_slice(&from[..length]);
    }
    for (from, to) in from.chunks(from_step).zip(to.chunks_mut(to_step)) {
        place(from, &chunk[1..], &corner[1..], to, &dims[1..]);
    }
}
