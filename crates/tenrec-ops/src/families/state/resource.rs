//! How resources get their names, and how they end.

use std::sync::Arc;

use super::table::Table;
use crate::op::InferFn;
use crate::prelude::*;
use crate::{ResourceKey, Variable};

pub(super) const OPS: &[Op] =
    &[Op::new("DestroyResourceOp", "resource: resource ->", "ignore_lookup_error: bool = true")
        .infer(scalar_inputs)
        .host(destroy)
        .stateful()];

/// A stateful host op, from its name, arguments and attrs.
pub(super) const fn resource_op(signature: [&'static str; 3], infer: InferFn, host: HostFn) -> Op {
    Op::new(signature[0], signature[1], signature[2]).infer(infer).host(host).stateful()
}

/// Every input and output is a scalar.
pub(crate) fn scalar_inputs(cx: &Infer<'_>) -> Result<Shapes> {
    // A graph may describe a TF1 reference by the shape of its content.
    for input in (0..cx.inputs.len()).filter(|&input| !cx.call.inputs[input].is_ref) {
        cx.check_scalar(input)?;
    }
    infer::scalars(cx)
}

/// The op's `shared_name` or else its node's name. `None` if the resource is not to be shared.
pub(crate) fn name_or_node<'a>(cx: &HostCall<'a>) -> Result<Option<&'a str>> {
    let shared_name = if cx.attrs.contains("shared_name") {
        cx.attrs.str("shared_name")?
    } else {
        Variable::ANONYMOUS
    };
    Ok([shared_name, cx.node].into_iter().find(|name| !name.is_empty()))
}

/// The resource called `name` in the op's container, which `create` makes if need be.
pub(crate) fn find_or_create<T: Object>(
    cx: &HostCall<'_>,
    name: Option<&str>,
    create: impl Fn() -> Result<T>,
) -> Result<Arc<T>> {
    let Some(name) = name.filter(|name| *name != Variable::ANONYMOUS) else {
        return create().map(Arc::new);
    };
    let container = match cx.attrs.str("container")? {
        "" => "localhost",
        container => container,
    };
    cx.resource(ResourceKey { container: container.into(), name: name.into() }, create)
}

fn destroy(cx: &mut HostCall<'_>) -> Result<Values> {
    let (handle, resource) = (cx.input(0), &cx.input(0).objects()?[0]);
    // A variable keeps its name, so that all its handles see what is assigned to it later.
    if let Ok(variable) = Variable::of(handle) {
        let is_fine = variable.clear().is_some() || cx.attrs.bool("ignore_lookup_error")?;
        ensure!(is_fine, NotFound, "{} has no content to destroy", resource.describe());
    } else {
        cx.host.forget_resource(resource);
        Table::of(handle).iter().for_each(|table| table.clear());
    }
    Ok(Values::new())
}
