//! Optionals, through which a conditional hands its intermediate values to its gradient.

use super::resource::scalar_inputs;
use crate::prelude::*;

pub(crate) struct Optional(pub Option<Values>);

impl Object for Optional {
    fn describe(&self) -> String {
        "an optional".into()
    }
}

impl Optional {
    pub fn of(handle: &Value) -> Result<&Optional> {
        handle.object("an optional")
    }
}

pub(super) const OPS: &[Op] = &[
    Op::new("OptionalNone", "-> optional: variant", "")
        .infer(infer::scalars)
        .host(|_| Ok(smallvec![Value::variant(Optional(None))])),
    Op::new(
        "OptionalFromValue",
        "components: Toutput_types -> optional: variant",
        "Toutput_types: list(type) >= 1",
    )
    .infer(infer::scalars)
    .host(|cx| Ok(smallvec![Value::variant(Optional(Some(std::mem::take(&mut cx.inputs))))])),
    Op::new("OptionalHasValue", "optional: variant -> has_value: bool", "")
        .infer(scalar_inputs)
        .host(|cx| {
            Ok(smallvec![Value::from_bools([], &[Optional::of(cx.input(0))?.0.is_some()])?])
        }),
    Op::new(
        "OptionalGetValue",
        "optional: variant -> components: output_types",
        "output_types: list(type) >= 1; output_shapes: list(shape) >= 1",
    )
    .infer(|cx| {
        cx.check_scalar(0)?;
        let (shapes, types) = (cx.attrs.shapes("output_shapes")?, cx.call.outputs.len());
        ensure!(shapes.len() == types, "there are {types} types but {} shapes", shapes.len());
        Ok(shapes.into_iter().cloned().collect())
    })
    .host(get_value),
];

fn get_value(cx: &mut HostCall<'_>) -> Result<Values> {
    let Some(components) = &Optional::of(cx.input(0))?.0 else { bail!("the optional is empty") };
    let (shapes, held) = (cx.attrs.shapes("output_shapes")?, components.len());
    ensure!(shapes.len() == held, "expected {} components, but there are {held}", shapes.len());
    for ((component, shape), port) in components.iter().zip(shapes).zip(&cx.call.outputs) {
        let fits = component.dtype() == port.dtype && shape.admits(component.shape());
        ensure!(fits, "expected {}{shape}, but the optional holds {component}", port.dtype);
    }
    Ok(components.clone())
}
