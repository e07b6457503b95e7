//! Getting at a dataset's elements.

use std::cell::RefCell;

use parking_lot::ReentrantMutex;

use super::dataset::{Element, Pull, Stream};
use super::elements;
use crate::families::state::optional::Optional;
use crate::families::state::resource::{find_or_create, name_or_node, scalar_inputs};
use crate::prelude::*;

pub(super) const DECLARED: &str = "output_types: list(type) >= 1; output_shapes: list(shape) >= 1";

const fn maker(name: &'static str, arguments: &'static str, attrs: &'static str) -> Op {
    Op::new(name, arguments, attrs).stateful().infer(infer::scalars).host(|cx| {
        let handle =
            Value::resource(find_or_create(cx, name_or_node(cx)?, || Ok(Cursor::default()))?);
        let deleter = (cx.call.outputs.len() > 1).then(|| Value::zeros(DType::Variant, []));
        [Ok(handle)].into_iter().chain(deleter).collect()
    })
}

const GET_NEXT: Op =
    Op::new("IteratorGetNext", "iterator: resource -> components: output_types", DECLARED)
        .stateful()
        .infer(declared_shapes)
        .host(|cx| next(cx)?.ok_or_else(|| err!(OutOfRange, "End of sequence")));

pub(super) const OPS: &[Op] = &[
    maker("AnonymousIteratorV3", "-> handle: resource", DECLARED),
    maker("AnonymousIteratorV2", "-> handle: resource, deleter: variant", DECLARED),
    maker(
        "IteratorV2",
        "-> handle: resource",
        "shared_name: string; container: string; output_types: list(type) >= 1; \
         output_shapes: list(shape) >= 1",
    ),
    Op::new("MakeIterator", "dataset: variant, iterator: resource ->", "")
        .stateful()
        .infer(scalar_inputs)
        .host(|cx| reset(cx.input(1), Some(Stream::new(cx.input(0))?))),
    Op::new("DeleteIterator", "handle: resource, deleter: variant ->", "")
        .stateful()
        .infer(scalar_inputs)
        .host(|cx| reset(cx.input(0), None)),
    GET_NEXT,
    GET_NEXT.alias("IteratorGetNextSync"),
    Op::new("IteratorGetNextAsOptional", "iterator: resource -> optional: variant", DECLARED)
        .stateful()
        .infer(scalar_inputs)
        .host(|cx| Ok(smallvec![Value::variant(Optional(next(cx)?))])),
    Op::new("DatasetToSingleElement", "dataset: variant -> components: output_types", elements!())
        .stateful()
        .infer(declared_shapes)
        .host(|cx| match <[_; 1]>::try_from(Stream::new(cx.input(0))?.take(2, Pull::new(cx))?) {
            Ok([element]) => as_declared(cx, element),
            Err(none) if none.is_empty() => bail!("the dataset is empty"),
            Err(_) => bail!("the dataset has more than one element"),
        }),
];

/// An iterator. Other threads wait for their turn, but its own functions cannot use it.
#[derive(Default)]
struct Cursor(ReentrantMutex<RefCell<Option<Stream>>>);

impl Object for Cursor {
    fn describe(&self) -> String {
        "an iterator".into()
    }
}

fn with_stream<T>(
    handle: &Value,
    work: impl FnOnce(&mut Option<Stream>) -> Result<T>,
) -> Result<T> {
    let lock = handle.object::<Cursor>("an iterator")?.0.lock();
    let mut stream =
        lock.try_borrow_mut().map_err(|_| err!("the iterator's dataset uses the iterator"))?;
    work(&mut stream)
}

fn reset(handle: &Value, to: Option<Stream>) -> Result<Values> {
    with_stream(handle, |stream| Ok(std::mem::replace(stream, to))).map(|_| Values::new())
}

fn next(cx: &HostCall<'_>) -> Element {
    let element = with_stream(cx.input(0), |stream| match stream {
        Some(stream) => stream.next(Pull::new(cx)),
        None => bail!(FailedPrecondition, "the iterator is uninitialised"),
    })?;
    element.map(|element| as_declared(cx, element)).transpose()
}

pub(super) fn declared_shapes(cx: &Infer<'_>) -> Result<Shapes> {
    cx.check_scalar(0)?;
    Ok(cx.attrs.shapes("output_shapes")?.into_iter().cloned().collect())
}

/// `element`, if it has the types and shapes that the op declares.
pub(super) fn as_declared(cx: &HostCall<'_>, element: Values) -> Result<Values> {
    let (dtypes, shapes) = (cx.attrs.dtypes("output_types")?, cx.attrs.shapes("output_shapes")?);
    let (wanted, given) = (dtypes.len(), element.len());
    ensure!(wanted == given, "expected {wanted} components, but the dataset gives {given}");
    for ((value, dtype), shape) in element.iter().zip(dtypes).zip(shapes) {
        let fits = value.dtype() == dtype && shape.admits(value.shape());
        ensure!(fits, "expected {dtype}{shape}, but the dataset gives {value}");
    }
    Ok(element)
}
