//! Stacks, on which a TF1 loop keeps each iteration's values for its gradient.

use std::sync::Arc;

use parking_lot::Mutex;

use super::list::List;
use super::resource::scalar_inputs;
use crate::prelude::*;

/// `None` once it is closed.
struct Stack(Mutex<Option<List>>);

impl Object for Stack {
    fn describe(&self) -> String {
        "a stack".into()
    }
}

pub(super) const OPS: &[Op] = &[
    Op::new(
        "StackV2",
        "max_size: int32 -> handle: resource",
        "elem_type: type; stack_name: string = ''",
    )
    .infer(scalar_inputs)
    .host(|cx| {
        let mut list = List::new(cx.attrs.dtype("elem_type")?, PartialShape::unknown(), 0)?;
        list.max_len = usize::try_from(cx.input(0).to_i64()?).ok();
        Ok(smallvec![Value::resource(Arc::new(Stack(Mutex::new(Some(list)))))])
    })
    .stateful(),
    Op::new(
        "StackPushV2",
        "handle: resource, elem: T -> output: T",
        "T: type; swap_memory: bool = false",
    )
    .infer(|cx| infer::one(cx.shape(1).clone()))
    .host(|cx| on_stack(cx, |list| list.push(cx.input(1).clone()).map(|()| cx.input(1).clone())))
    .stateful(),
    Op::new("StackPopV2", "handle: resource -> elem: elem_type", "elem_type: type")
        .infer(|_| Ok(Shapes::new()))
        .host(|cx| {
            on_stack(cx, |list| {
                list.check_dtype(cx.output_dtype(0))?;
                list.items.pop().flatten().ok_or_else(|| err!("the stack is empty"))
            })
        })
        .stateful(),
    Op::new("StackCloseV2", "handle: resource ->", "")
        .infer(|_| Ok(Shapes::new()))
        .host(|cx| {
            cx.input(0).object::<Stack>("a stack")?.0.lock().take();
            Ok(Values::new())
        })
        .stateful(),
];

fn on_stack(cx: &HostCall<'_>, work: impl FnOnce(&mut List) -> Result<Value>) -> Result<Values> {
    let mut list = cx.input(0).object::<Stack>("a stack")?.0.lock();
    Ok(smallvec![work(list.as_mut().ok_or_else(|| err!("the stack is closed"))?)?])
}
