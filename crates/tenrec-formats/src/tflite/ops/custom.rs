//! Custom operators: the program's own, those that Tenrec knows, and TensorFlow's ops.

use tenrec_core::Bytes;
use tenrec_ops::{AttrDef, AttrKind, AttrValue, Callback, OpDef};
use tenrec_proto::NodeDef;

use super::super::CustomOp;
use super::super::flexbuffer::Flex;
use super::prelude::*;
use super::{detection, mediapipe, missing};
use crate::attrs_from_proto;

pub(super) fn translate(op: &Operation<'_>) -> Result<()> {
    let (name, options) = (&*op.operator.custom_name, op.operator.custom_options);
    let inputs = (0..op.operator.inputs.len()).map(|input| op.input(input).ok()).collect();
    let (version, outputs) = (op.operator.version, op.outputs().collect());
    let own =
        (op.scope.translator.custom_ops)(CustomOp { name, version, options, inputs, outputs })?;
    if let Some(callback) = own {
        let inputs =
            [vec![op.builder.constant(Ok(callback))], op.inputs(Operation::stored)?].concat();
        let results = op.emit(Callback::OP, &inputs, attrs! { "Tout" => op.output_types() });
        return op.set_all(&results, Operation::set_stored);
    }
    match (name, version) {
        ("TFLite_Detection_PostProcess", _) => detection::post_process(op),
        ("Convolution2DTransposeBias", _) => mediapipe::transposed_convolution(op),
        ("MaxPoolingWithArgmax2D", _) => mediapipe::pool_with_positions(op),
        ("MaxUnpooling2D", _) => mediapipe::unpool(op),
        ("Resampler", _) => mediapipe::resample(op),
        ("TransformTensorBilinear", 2) => mediapipe::transform_image(op),
        ("TransformLandmarks", 2) => mediapipe::transform_landmarks(op),
        ("Landmarks2TransformMatrix", 2) => mediapipe::landmarks_to_matrix(op),
        _ => match name.strip_prefix("Flex") {
            Some(name) if tenrec_ops::find(name).is_some() => flex(op, name),
            Some(name) => missing(op, name),
            None => namesake(op, name),
        },
    }
}

/// A Flex op is TensorFlow's own. Its options are its name and its `NodeDef`.
fn flex(op: &Operation<'_>, name: &str) -> Result<()> {
    let [_, node] = Flex::root(op.operator.custom_options)?.items()?[..] else {
        bail!("its options are not those of a Flex op")
    };
    let node: NodeDef = tenrec_proto::decode(Bytes::copy_from_slice(node.bytes()?))?;
    let results = op.emit(name, &op.inputs(Operation::real)?, attrs_from_proto(node.attr));
    op.set_all(&results, Operation::set_real)
}

/// With `allow_custom_ops` the converter writes an op of TensorFlow under its own name, and with a
/// map of its attrs. `Mfcc` and `AudioSpectrogram` always come so.
fn namesake(op: &Operation<'_>, name: &str) -> Result<()> {
    let inputs = op.inputs(Operation::real)?;
    let dtypes = Vec::from_iter(inputs.iter().map(|input| input.dtype));
    let suitable_attrs = |def: &'static OpDef| {
        let attrs = op.with_output_attrs(name, attrs_of(def, op.operator.custom_options).ok()?);
        let call = def.bind_to(&attrs, &dtypes).ok()?;
        (call.outputs.len() == op.operator.outputs.len()).then_some(attrs)
    };
    match tenrec_ops::find(name).filter(|def| def.flow.is_none()).and_then(suitable_attrs) {
        Some(attrs) => op.set_all(&op.emit(name, &inputs, attrs), Operation::set_real),
        None => missing(op, name),
    }
}

/// Types are left out, since the tensors give them.
fn attrs_of(def: &OpDef, options: &[u8]) -> Result<Attrs> {
    let mut attrs = Attrs::default();
    let wanted = |attr: &&AttrDef| !options.is_empty() && attr.kind != AttrKind::Type;
    for attr in def.signature().attrs.iter().filter(wanted) {
        let convert = |value: Flex<'_>| -> Result<AttrValue> {
            Ok(match attr.kind {
                AttrKind::Int => (value.number()? as i64).into(),
                AttrKind::Float => (value.number()? as f32).into(),
                AttrKind::Bool => (value.number()? != 0.0).into(),
                AttrKind::String => Bytes::copy_from_slice(value.bytes()?).into(),
                _ => bail!("option '{}' cannot be read", attr.name),
            })
        };
        match Flex::root(options)?.get(attr.name)? {
            Some(list) if attr.is_list => attrs.set(
                attr.name,
                list.items()?.into_iter().map(convert).collect::<Result<AttrValue>>()?,
            ),
            Some(value) => attrs.set(attr.name, convert(value)?),
            None => {}
        }
    }
    Ok(attrs)
}
