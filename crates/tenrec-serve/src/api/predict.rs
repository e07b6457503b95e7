//! `Predict`, with tensors as protocol buffers.

use prost::Message;
use tenrec_core::{Bytes, DType, MAX_RANK, Result, Value, ensure};
use tenrec_proto::{TensorProto, dtype_from_number};

use super::{Prepared, Scope};
use crate::budget::Lease;
use crate::messages::*;

pub fn predict(scope: &Scope<'_>, body: Bytes) -> Result<Prepared> {
    let request: PredictRequest = decode(body, MAX_FIELDS)?;
    let servable = scope.servable(request.model_spec.as_ref())?;
    let method = servable.method(&request.model_spec.unwrap_or_default().signature_name)?.clone();
    let mut inputs = vec![None; method.inputs.len()];
    for (name, encoded) in request.inputs {
        let place = &mut inputs[method.input(&name)?];
        *place = Some(read(encoded, scope.lease).map_err(|e| e.within(format!("input '{name}'")))?);
    }
    let mut outputs = Vec::new();
    for name in &request.output_filter {
        let output = method.output(name)?;
        ensure!(!outputs.contains(&output), "output '{name}' is asked for twice");
        outputs.push(output);
    }
    let task = method.task(inputs, outputs)?;
    let outputs = task.outputs.clone();
    let write = if scope.replies_as_content { TensorProto::from_value } else { listed };
    Ok(Prepared::one(task, move |values| {
        let named = |(at, value): (usize, _)| Ok((method.outputs[at].name.clone(), write(value)?));
        let outputs = outputs.into_iter().zip(&values).map(named).collect::<Result<_>>()?;
        Ok(PredictResponse { outputs, model_spec: Some(method.spec.clone()) }.encode_to_vec())
    }))
}

fn read(encoded: Bytes, lease: &Lease) -> Result<Value> {
    let max_fields = (lease.max_request() / size_of::<Bytes>()).max(MAX_FIELDS);
    let census: TensorCensus = decode(encoded.clone(), max_fields)?;
    let rank = census.shape.map_or(0, |shape| shape.dim.len());
    ensure!(rank <= MAX_RANK, "the tensor has {rank} axes, and the limit is {MAX_RANK}");
    let proto: TensorProto = tenrec_proto::decode(encoded)?;
    let dtype = dtype_from_number(proto.dtype)?;
    ensure!(dtype == DType::String || !dtype.is_opaque(), "a {dtype} cannot be sent");
    let count = proto.tensor_shape.as_ref().map_or(Ok(1), |it| it.to_shape()?.checked_count())?;
    // The last element is repeated to fill the shape, so a few bytes can ask for many.
    let listed = listed_count(&proto);
    ensure!(listed <= count, "there are {listed} elements, but the shape holds {count}");
    let bytes = match proto.string_val.last() {
        Some(last) => (count - listed).saturating_mul(last.len()),
        None => 0,
    };
    let element = if dtype == DType::String { size_of::<Bytes>() } else { dtype.size() };
    let bytes = bytes.saturating_add(count.saturating_mul(element));
    lease.check_size("the tensor", bytes)?;
    lease.reserve(bytes)?;
    proto.to_value()
}

fn listed_count(it: &TensorProto) -> usize {
    let floats = it.float_val.len() + it.double_val.len() + it.half_val.len();
    let integers =
        it.int_val.len() + it.int64_val.len() + it.uint32_val.len() + it.uint64_val.len();
    let complexes = (it.scomplex_val.len() + it.dcomplex_val.len()) / 2;
    floats + integers + complexes + it.bool_val.len() + it.string_val.len()
}

/// With the elements in the list for their type, where clients such as `.float_val` look.
fn listed(value: &Value) -> Result<TensorProto> {
    let (dtype, tensor_shape) = (value.dtype(), Some(value.shape().into()));
    let mut proto = TensorProto { dtype: dtype as i32, tensor_shape, ..TensorProto::default() };
    fn each<const N: usize, T>(value: &Value, read: fn([u8; N]) -> T) -> Result<Vec<T>> {
        Ok(value.bytes()?.as_chunks().0.iter().copied().map(read).collect())
    }
    match dtype.in_kernels() {
        _ if dtype.is_opaque() || dtype.is_compact() => return TensorProto::from_value(value),
        DType::F32 => proto.float_val = each(value, f32::from_ne_bytes)?,
        DType::F64 => proto.double_val = each(value, f64::from_ne_bytes)?,
        DType::C64 => proto.scomplex_val = each(value, f32::from_ne_bytes)?,
        DType::C128 => proto.dcomplex_val = each(value, f64::from_ne_bytes)?,
        DType::I64 => proto.int64_val = each(value, i64::from_ne_bytes)?,
        DType::U32 => proto.uint32_val = each(value, u32::from_ne_bytes)?,
        DType::U64 => proto.uint64_val = each(value, u64::from_ne_bytes)?,
        DType::Bool => proto.bool_val = value.to_bools()?,
        DType::F16 | DType::BF16 => {
            proto.half_val = each(value, |it| u16::from_ne_bytes(it).into())?
        }
        DType::I8 => proto.int_val = each(value, |it| i8::from_ne_bytes(it).into())?,
        DType::U8 => proto.int_val = each(value, |[it]| it.into())?,
        DType::I16 => proto.int_val = each(value, |it| i16::from_ne_bytes(it).into())?,
        DType::U16 => proto.int_val = each(value, |it| u16::from_ne_bytes(it).into())?,
        _ => proto.int_val = each(value, i32::from_ne_bytes)?,
    }
    Ok(proto)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::budget::Budget;

    #[test]
    fn every_type_of_number_goes_both_ways() {
        for &dtype in DType::ALL.iter().filter(|dtype| !dtype.is_opaque() && !dtype.is_compact()) {
            let byte =
                |at: usize| if dtype == DType::Bool { at as u8 % 2 } else { 0xa0 + at as u8 };
            let value =
                Value::from_bytes(dtype, [3], &Vec::from_iter((0..3 * dtype.size()).map(byte)));
            let (value, lease) = (value.unwrap(), Budget::new(100).lease());
            let proto = listed(&value).unwrap();
            assert_eq!((listed_count(&proto), proto.tensor_content.len()), (3, 0), "{dtype}");
            assert_eq!(read(proto.encode_to_vec().into(), &lease).unwrap(), value);
        }
    }
}
