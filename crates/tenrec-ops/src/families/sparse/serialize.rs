//! Sparse tensors packed as three strings or variants each, as `map_fn` passes them around.

use super::coo::{self, Coordinates};
use crate::prelude::*;

/// A dense tensor inside a variant.
struct Packed(Value);

impl Object for Packed {
    fn describe(&self) -> String {
        format!("a packed {}", self.0)
    }
}

const fn serializer(name: &'static str) -> Op {
    Op::new(
        name,
        "sparse_indices: int64, sparse_values: T, sparse_shape: int64 \
         -> serialized_sparse: out_type",
        "T: type; out_type: {string, variant} = string",
    )
}

pub(super) const OPS: &[Op] = &[
    serializer("SerializeSparse")
        .infer(|cx| coo::check(cx, [0, 1, 2]).and(infer::one([Some(3)])))
        .host(|cx| pack(cx, &cx.inputs, [3].into())),
    serializer("SerializeManySparse")
        .infer(|cx| {
            let [_, rank] = coo::check(cx, [0, 1, 2])?;
            ensure!(rank.is_none_or(|rank| rank >= 2), "the tensor must have rank 2 or more");
            infer::one([None, Some(3)])
        })
        .host(pack_rows),
    Op::new(
        "DeserializeSparse",
        "serialized_sparse: Tserialized \
         -> sparse_indices: int64, sparse_values: dtype, sparse_shape: int64",
        "dtype: type; Tserialized: {string, variant} = string",
    )
    .infer(|cx| cx.check_min_rank(0, 1).map(|()| coo::shapes([None, None])))
    .host(unpack),
    Op::new(
        "DeserializeManySparse",
        "serialized_sparse: string \
         -> sparse_indices: int64, sparse_values: dtype, sparse_shape: int64",
        "dtype: type",
    )
    .infer(|cx| cx.check_rank(0, 2..=2).map(|()| coo::shapes([None, None])))
    .host(unpack),
];

fn pack(cx: &HostCall<'_>, parts: &[Value], shape: Shape) -> Result<Values> {
    let dtype = cx.output_dtype(0);
    let pack = |part: &Value| match dtype {
        DType::String => cx.run("SerializeTensor", smallvec![part.clone()]),
        _ => Ok(Value::variant(Packed(part.clone()))),
    };
    let packed = parts.iter().map(pack).collect::<Result<Vec<_>>>()?;
    Ok(smallvec![Value::joined(dtype, shape, &packed)?])
}

fn pack_rows(cx: &mut HostCall<'_>) -> Result<Values> {
    let entries = Coordinates::read_inside(cx.input(0), cx.input(2))?;
    entries.check_order()?;
    let rows = entries.shape[0] as usize;
    let (mut parts, mut next) = (try_with_capacity(rows.saturating_mul(3))?, 0);
    for row in 0..rows as i64 {
        let members = (next..entries.count()).take_while(|&entry| entries.get(entry)[0] == row);
        let (members, mut inner) =
            (Vec::from_iter(members), Coordinates::new(entries.shape[1..].into()));
        members
            .iter()
            .try_for_each(|&entry| inner.push(entries.get(entry)[1..].iter().copied()))?;
        parts.extend(inner.with_values(cx.input(1).take_rows(&members)?)?);
        next += members.len();
    }
    pack(cx, &parts, [rows, 3].into())
}

/// Stacks the packed tensors along the input's leading axes.
fn unpack(cx: &mut HostCall<'_>) -> Result<Values> {
    let (mut batch, dtype) = (cx.input(0).shape().clone(), cx.output_dtype(1));
    let is_triples = batch.pop() == Some(3) && batch.count() > 0;
    ensure!(is_triples, "the input must have at least one row, of 3 elements");
    let packed = cx.input(0).clone().reshaped([cx.input(0).count()])?;
    let part = |at: usize, dtype: DType, rank: usize| -> Result<Value> {
        let element = packed.take_rows(&[at])?.reshaped(Shape::scalar())?;
        let part = match element.dtype() {
            DType::String => {
                let attrs = attrs! { "out_type" => dtype };
                cx.host.run("ParseTensor", &attrs, smallvec![element])?.remove(0)
            }
            _ => element.object::<Packed>("a packed tensor")?.0.clone(),
        };
        let fits = part.dtype() == dtype && part.shape().rank() == rank;
        ensure!(fits, "element {at} must hold {dtype} of rank {rank}, but holds {part}");
        Ok(part)
    };
    let (outer, rank) = (batch.rank(), part(2, DType::I64, 1)?.count());
    let mut stacked = Coordinates::new([batch.to_i64s(), vec![0; rank]].concat());
    let mut values = Vec::new();
    for item in 0..batch.count() {
        let (indices, shape) = (part(3 * item, DType::I64, 2)?, part(3 * item + 2, DType::I64, 1)?);
        values.push(part(3 * item + 1, dtype, 1)?);
        let agree = indices.shape()[..] == [values[item].count(), rank] && shape.count() == rank;
        ensure!(agree, "tensor {item} does not have an index of length {rank} for each value");
        let entries = Coordinates::read(&indices, &shape)?;
        let coordinate =
            |axis: usize| item / batch[axis + 1..].iter().product::<usize>() % batch[axis];
        for index in entries.iter() {
            stacked.push(
                (0..outer).map(|axis| coordinate(axis) as i64).chain(index.iter().copied()),
            )?;
        }
        for (size, &own) in stacked.shape[outer..].iter_mut().zip(&entries.shape) {
            *size = own.max(*size);
        }
    }
    stacked.with_values(Value::joined(dtype, [stacked.count()], &values)?)
}
