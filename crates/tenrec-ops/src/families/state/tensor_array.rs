//! TF1 tensor arrays: resources whose elements are each written once. The `flow` scalars carry no
//! data, and only order the ops.

use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use rustc_hash::FxHashMap;

use super::list::{List, split, unstack, with_leading};
use crate::ResourceKey;
use crate::families::array::sizes::non_negative;
use crate::prelude::*;

/// `None` once it is closed.
struct TensorArray(Mutex<Option<Elements>>);

impl Object for TensorArray {
    fn describe(&self) -> String {
        "a tensor array".into()
    }
}

/// Lives until the client ends the current step, which empties its container.
struct Step;

impl Object for Step {
    fn describe(&self) -> String {
        "a step".into()
    }
}

struct Elements {
    list: List,
    step: Weak<Step>,
    /// The shapes of the elements that were cleared, or that a gradient's original has.
    shapes: FxHashMap<usize, Shape>,
    is_dynamic: bool,
    clears_after_read: bool,
    has_identical_shapes: bool,
    /// A gradient array adds up what is written to one element.
    is_gradient: bool,
    /// The gradient arrays, by the name of the backward pass that asked for each.
    gradients: FxHashMap<Bytes, Value>,
}

const fn array_op(name: &'static str, arguments: &'static str, attrs: &'static str) -> Op {
    Op::new(name, arguments, attrs).infer(check_arguments).stateful()
}

const GRADIENT_ATTRS: &str = "source: string";

pub(super) const OPS: &[Op] = &[
    array_op(
        "TensorArrayV3",
        "size: int32 -> handle: resource, flow: float32",
        "dtype: type; element_shape: shape = ?; dynamic_size: bool = false; \
         clear_after_read: bool = true; identical_element_shapes: bool = false; \
         tensor_array_name: string = ''",
    )
    .host(create),
    array_op(
        "TensorArrayWriteV3",
        "handle: resource, index: int32, value: T, flow_in: float32 -> flow_out: float32",
        "T: type",
    )
    .host(|cx| write(cx, [(cx.input(1).to_i64()?, cx.input(2).clone())])),
    array_op(
        "TensorArrayScatterV3",
        "handle: resource, indices: int32, value: T, flow_in: float32 -> flow_out: float32",
        "T: type",
    )
    .host(|cx| {
        let (indices, rows) = (cx.input(1).to_i64s()?, unstack(cx.input(2))?);
        ensure!(indices.len() == rows.len(), "{} indices for {} rows", indices.len(), rows.len());
        write(cx, indices.into_iter().zip(rows))
    }),
    array_op(
        "TensorArraySplitV3",
        "handle: resource, value: T, lengths: int64, flow_in: float32 -> flow_out: float32",
        "T: type",
    )
    .host(|cx| {
        let (pieces, size) = (split(cx.input(1), cx.input(2))?, size(cx)?);
        ensure!(pieces.len() >= size, "{} lengths for {size} elements", pieces.len());
        write(cx, (0..).zip(pieces))
    }),
    array_op(
        "TensorArrayReadV3",
        "handle: resource, index: int32, flow_in: float32 -> value: dtype",
        "dtype: type",
    )
    .infer(|cx| check_arguments(cx).map(|_| Shapes::new()))
    .host(|cx| {
        on_array(cx, |array| {
            let item = array.read(cx, &[cx.input(1).to_i64()?])?.remove(0);
            Ok(smallvec![item.map_or_else(|| array.list.zeros(&PartialShape::unknown()), Ok)?])
        })
    }),
    array_op(
        "TensorArrayGatherV3",
        "handle: resource, indices: int32, flow_in: float32 -> value: dtype",
        "dtype: type; element_shape: shape = ?",
    )
    .infer(|cx| {
        check_arguments(cx)?;
        infer::one(with_leading(cx.shape(1).dim(0), cx.attrs.shape("element_shape")?))
    })
    .host(|cx| {
        on_array(cx, |array| {
            let items = array.read(cx, &cx.input(1).to_i64s()?)?;
            Ok(smallvec![array.list.stack(&items, cx.attrs.shape("element_shape")?)?])
        })
    }),
    array_op(
        "TensorArrayConcatV3",
        "handle: resource, flow_in: float32 -> value: dtype, lengths: int64",
        "dtype: type; element_shape_except0: shape = ?",
    )
    .infer(|cx| {
        let row = cx.attrs.shape("element_shape_except0")?;
        Ok(smallvec![with_leading(None, row), PartialShape::of_rank(1)])
    })
    .host(|cx| {
        on_array(cx, |array| {
            let all: Vec<i64> = (0..array.list.items.len() as i64).collect();
            let (items, list) = (array.read(cx, &all)?, &array.list);
            list.concat(&items, cx.attrs.shape("element_shape_except0")?, |position| {
                list.element_shape.dim(0).ok_or_else(|| err!("element {position} was not written"))
            })
        })
    }),
    array_op("TensorArraySizeV3", "handle: resource, flow_in: float32 -> size: int32", "")
        .host(|cx| Ok(smallvec![Value::scalar(size(cx)? as i32)?])),
    array_op("TensorArrayCloseV3", "handle: resource ->", "").host(|cx| {
        let _elements = cx.input(0).object::<TensorArray>("a tensor array")?.0.lock().take();
        Ok(Values::new())
    }),
    array_op(
        "TensorArrayGradV3",
        "handle: resource, flow_in: float32 -> grad_handle: resource, flow_out: float32",
        GRADIENT_ATTRS,
    )
    .host(|cx| gradient(cx, &Shape::scalar())),
    array_op(
        "TensorArrayGradWithShape",
        "handle: resource, flow_in: float32, shape_to_prepend: int32 \
         -> grad_handle: resource, flow_out: float32",
        GRADIENT_ATTRS,
    )
    .host(|cx| gradient(cx, &Shape::from_i64s(&cx.input(2).to_i64s()?)?)),
];

fn check_arguments(cx: &Infer<'_>) -> Result<Shapes> {
    for (input, argument) in cx.call.op.signature().inputs.iter().enumerate() {
        match argument.name {
            "size" | "index" | "flow_in" => cx.check_scalar(input)?,
            "indices" | "lengths" | "shape_to_prepend" => cx.check_rank(input, 1..=1)?,
            _ => {}
        }
    }
    infer::scalars(cx)
}

impl Elements {
    fn new(list: List, step: Weak<Step>) -> Elements {
        Elements {
            list,
            step,
            shapes: FxHashMap::default(),
            is_dynamic: false,
            clears_after_read: true,
            has_identical_shapes: false,
            is_gradient: false,
            gradients: FxHashMap::default(),
        }
    }

    fn into_handle(self) -> Value {
        Value::resource(Arc::new(TensorArray(Mutex::new(Some(self)))))
    }

    fn write(&mut self, cx: &HostCall<'_>, index: i64, mut item: Value) -> Result<()> {
        let list = &mut self.list;
        list.check_item(&item)?;
        let position = if self.is_dynamic { list.grow_to(index)? } else { list.position(index)? };
        if self.has_identical_shapes {
            list.element_shape = item.shape().into();
        }
        if !self.is_gradient {
            let is_new = list.items[position].is_none() && !self.shapes.contains_key(&position);
            ensure!(is_new, "element {index} has been written before");
        } else if let Some(sum) = list.items[position].clone() {
            item = cx.run("AddN", smallvec![sum, item])?;
        }
        list.items[position] = Some(item);
        Ok(())
    }

    /// The elements at `indices`, with `None` for those of which nothing is known.
    fn read(&mut self, cx: &HostCall<'_>, indices: &[i64]) -> Result<Vec<Option<Value>>> {
        self.list.check_dtype(cx.output_dtype(0))?;
        let mut items = Vec::with_capacity(indices.len());
        for &index in indices {
            let position = self.list.position(index)?;
            let slot = &mut self.list.items[position];
            items.push(match (slot.as_ref(), self.shapes.get(&position)) {
                (Some(item), _) if self.clears_after_read => {
                    self.shapes.insert(position, item.shape().clone());
                    slot.take()
                }
                (None, Some(shape)) if self.is_gradient => {
                    Some(Value::zeros(self.list.dtype, shape)?)
                }
                (None, Some(_)) => bail!("element {index} was cleared when it was read before"),
                (item, _) => item.cloned(),
            });
        }
        Ok(items)
    }

    /// An array for the gradients of these elements, each with the axes `batch` in front.
    fn gradient(&self, batch: &Shape) -> Result<Elements> {
        let mut element_shape = self.list.element_shape.clone();
        for &size in batch.iter().rev() {
            element_shape = with_leading(Some(size), &element_shape);
        }
        let shape = |(position, item): (usize, &Option<Value>)| {
            let shape = item.as_ref().map(Value::shape).or(self.shapes.get(&position))?;
            Some((position, [&batch[..], shape].concat().into()))
        };
        let shapes = self.list.items.iter().enumerate().filter_map(shape).collect();
        let list = List::new(self.list.dtype, element_shape, self.list.items.len())?;
        Ok(Elements { shapes, is_gradient: true, ..Elements::new(list, self.step.clone()) })
    }
}

fn on_array<T>(cx: &HostCall<'_>, work: impl FnOnce(&mut Elements) -> Result<T>) -> Result<T> {
    let mut elements = cx.input(0).object::<TensorArray>("a tensor array")?.0.lock();
    let elements = elements.as_mut().ok_or_else(|| err!("the tensor array is closed"))?;
    ensure!(elements.step.strong_count() > 0, NotFound, "the tensor array's step has ended");
    work(elements)
}

fn size(cx: &HostCall<'_>) -> Result<usize> {
    on_array(cx, |array| Ok(array.list.items.len()))
}

fn create(cx: &mut HostCall<'_>) -> Result<Values> {
    let (attrs, size) = (cx.attrs, non_negative("size", cx.input(0).to_i64()?)?);
    let list = List::new(attrs.dtype("dtype")?, attrs.shape("element_shape")?.clone(), size)?;
    let step = ResourceKey { container: ResourceKey::PER_STEP.into(), name: "step".into() };
    let elements = Elements {
        is_dynamic: attrs.bool("dynamic_size")?,
        clears_after_read: attrs.bool("clear_after_read")?,
        has_identical_shapes: attrs.bool("identical_element_shapes")?,
        ..Elements::new(list, Arc::downgrade(&cx.resource(step, || Ok(Step))?))
    };
    Ok(smallvec![elements.into_handle(), Value::scalar(0f32)?])
}

/// Writes the items at their indices, and passes on the flow, which is the last input.
fn write(cx: &HostCall<'_>, items: impl IntoIterator<Item = (i64, Value)>) -> Result<Values> {
    on_array(cx, |array| items.into_iter().try_for_each(|(at, item)| array.write(cx, at, item)))?;
    Ok(cx.inputs.last().cloned().into_iter().collect())
}

fn gradient(cx: &HostCall<'_>, batch: &Shape) -> Result<Values> {
    let source = cx.attrs.bytes("source")?;
    on_array(cx, |array| {
        if !array.gradients.contains_key(source) {
            array.is_dynamic = false;
            array.gradients.insert(source.clone(), array.gradient(batch)?.into_handle());
        }
        Ok(smallvec![array.gradients[source].clone(), cx.input(1).clone()])
    })
}
