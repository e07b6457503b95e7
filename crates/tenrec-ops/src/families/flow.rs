//! Ops that shape a graph: constants, placeholders, identities, calls and control flow.
//! The executor runs them, so here they have only signatures and shapes.

use crate::Flow;
use crate::prelude::*;

const fn identity(name: &'static str, arguments: &'static str, attrs: &'static str) -> Op {
    Op::new(name, arguments, attrs).infer(like_inputs).flow(Flow::Forward)
}

const CONST: Op = Op::new("Const", "-> output: dtype", "value: tensor; dtype: type")
    .infer(|cx| infer::one(cx.call.constant()?.shape()))
    .flow(Flow::Const);

const CALL: Op = Op::new(
    "PartitionedCall",
    "args: Tin -> output: Tout",
    "Tin: list(type) >= 0; Tout: list(type) >= 0; f: func; config: string = ''; \
     config_proto: string = ''; executor_type: string = ''",
)
.flow(Flow::Call);

/// Exports for TensorFlow Serving wrap a model in this, to pool the inputs of concurrent requests.
/// Running each request by itself gives the same results.
const BATCHED_CALL: Op = Op::new(
    "BatchFunction",
    "in_tensors: Tin, captured_tensors: Tcaptured -> out_tensors: Tout",
    "f: func; num_batch_threads: int; max_batch_size: int; batch_timeout_micros: int; \
     max_enqueued_batches: int = 10; allowed_batch_sizes: list(int) = []; container: string = ''; \
     shared_name: string = ''; batching_queue: string = ''; low_priority_max_batch_size: int = 0; \
     low_priority_batch_timeout_micros: int = 0; low_priority_allowed_batch_sizes: list(int) = []; \
     low_priority_max_enqueued_batches: int = 0; \
     mixed_priority_policy: {'low_priority_padding_with_max_batch_size', \
     'low_priority_padding_with_next_allowed_batch_size', 'priority_isolation', 'priority_merge'} \
     = 'low_priority_padding_with_max_batch_size'; \
     batch_padding_policy: {'PAD_UP', 'BATCH_DOWN', 'MINIMIZE_TPU_COST_PER_REQUEST'} = 'PAD_UP'; \
     Tin: list(type) >= 1; Tcaptured: list(type) >= 0; Tout: list(type) >= 1; \
     enable_large_batch_splitting: bool = false; \
     enable_priority_aware_batch_scheduler: bool = false; \
     enable_priority_aware_batch_scheduler_resplit: bool = false; \
     per_criticality_batch_timeout_micros: list(int) = []; \
     enable_batching_task_lazy_cancellation: bool = false; num_warmup_batch_threads: int = 0",
)
.flow(Flow::Call);

const IF: Op = Op::new(
    "StatelessIf",
    "cond: Tcond, input: Tin -> output: Tout",
    "Tcond: type; Tin: list(type) >= 0; Tout: list(type) >= 0; then_branch: func; \
     else_branch: func; output_shapes: list(shape) = []",
)
.infer(declared_shapes)
.flow(Flow::If);

const CASE: Op = Op::new(
    "StatelessCase",
    "branch_index: int32, input: Tin -> output: Tout",
    "Tin: list(type) >= 0; Tout: list(type) >= 0; branches: list(func) >= 1; \
     output_shapes: list(shape) = []",
)
.infer(declared_shapes)
.flow(Flow::Case);

const WHILE: Op = Op::new(
    "StatelessWhile",
    "input: T -> output: T",
    "T: list(type) >= 0; cond: func; body: func; output_shapes: list(shape) = []; \
     parallel_iterations: int = 10",
)
.infer(declared_shapes)
.flow(Flow::While);

const ENTER_ATTRS: &str =
    "T: type; frame_name: string; is_constant: bool = false; parallel_iterations: int = 10";

/// An op of TF1 control flow that hands its input on, to another frame or iteration.
const fn passage(name: &'static str, arguments: &'static str, flow: Flow) -> Op {
    Op::new(name, arguments, "T: type").infer(infer::like_input).flow(flow)
}

const fn switch(name: &'static str, arguments: &'static str, attrs: &'static str) -> Op {
    Op::new(name, arguments, attrs).flow(Flow::Switch).infer(|cx| {
        cx.check_scalar(1)?;
        Ok(smallvec![cx.shape(0).clone(); cx.call.outputs.len()])
    })
}

const fn merge(name: &'static str, arguments: &'static str) -> Op {
    Op::new(name, arguments, "T: type; N: int >= 1").flow(Flow::Merge).infer(|cx| {
        let shape = cx.inputs.iter().fold(cx.shape(0).clone(), |shape, x| shape.either(&x.shape));
        Ok(smallvec![shape, PartialShape::scalar()])
    })
}

/// TensorFlow puts these two where it cuts a function, to run the pieces on different devices.
const SEND: Op = Op::new(
    "_Send",
    "tensor: T ->",
    "T: type; tensor_name: string; send_device: string; send_device_incarnation: int; \
     recv_device: string; client_terminated: bool = false",
)
.flow(Flow::Send)
.stateful();

const RECEIVE: Op = Op::new(
    "_Recv",
    "-> tensor: tensor_type",
    "tensor_type: type; tensor_name: string; send_device: string; send_device_incarnation: int; \
     recv_device: string; client_terminated: bool = false",
)
.flow(Flow::Receive)
.stateful();

pub(super) const OPS: &[Op] = &[
    CONST,
    CONST.alias("HostConst"),
    Op::new("Placeholder", "-> output: dtype", "dtype: type; shape: shape = ?")
        .infer(shape_attr)
        .flow(Flow::Placeholder),
    Op::new("PlaceholderV2", "-> output: dtype", "dtype: type; shape: shape")
        .infer(shape_attr)
        .flow(Flow::Placeholder),
    Op::new("PlaceholderWithDefault", "input: dtype -> output: dtype", "dtype: type; shape: shape")
        .infer(admits_default)
        .flow(Flow::Forward)
        .gradient(unchanged),
    identity("NoOp", "->", ""),
    // Runs even if its control inputs are dead. Being stateful gives it a unit of its own.
    Op::new("ControlTrigger", "->", "").infer(like_inputs).host(|_| Ok(Values::new())).stateful(),
    identity("Identity", "input: T -> output: T", "T: type").gradient(unchanged),
    identity("IdentityN", "input: T -> output: T", "T: list(type) >= 1").gradient(unchanged),
    identity("RefIdentity", "input: &T -> output: &T", "T: type"),
    identity("Snapshot", "input: T -> output: T", "T: type").gradient(unchanged),
    identity("DeepCopy", "x: T -> y: T", "T: type").stateful().gradient(unchanged),
    identity("GuaranteeConst", "input: T -> output: T", "T: type").stateful().gradient(unchanged),
    identity("StopGradient", "input: T -> output: T", "T: type").gradient(|_| Ok(Gradients::new())),
    identity("PreventGradient", "input: T -> output: T", "T: type; message: string = ''").gradient(
        |cx| bail!(NotFound, "PreventGradient disables it. {}", cx.call.attrs.str("message")?),
    ),
    identity("LoopCond", "input: bool -> output: bool", ""),
    Op::new("ToBool", "input: T -> output: bool", "T: type")
        .infer(infer::scalars)
        .host(|cx| Ok(smallvec![Value::from_bools([], &[Flow::is_true(cx.input(0))?])?])),
    // Fills the output of one branch that only the other branch has a use for.
    Op::new("FakeParam", "-> output: dtype", "dtype: type; shape: shape")
        .infer(shape_attr)
        .host(unused_value),
    // Picks the branch of a `Case` that is written for the CPU, or else the one after the named.
    Op::new("DeviceIndex", "-> index: int32", "device_names: list(string)")
        .infer(infer::scalars)
        .host(|cx| {
            let names = cx.attrs.strs("device_names")?;
            let index = names.iter().position(|name| *name == "CPU").unwrap_or(names.len());
            Ok(smallvec![Value::scalar(index as i32)?])
        })
        .stateful(),
    SEND,
    SEND.alias("_HostSend"),
    RECEIVE,
    RECEIVE.alias("_HostRecv"),
    BATCHED_CALL,
    CALL,
    CALL.alias("StatefulPartitionedCall").stateful(),
    IF,
    IF.alias("If").stateful(),
    CASE,
    CASE.alias("Case").stateful(),
    WHILE,
    WHILE.alias("While").stateful(),
    switch("Switch", "data: T, pred: bool -> output_false: T, output_true: T", "T: type"),
    switch("RefSwitch", "data: &T, pred: bool -> output_false: &T, output_true: &T", "T: type"),
    // What freezing makes of a `Case`.
    switch(
        "_SwitchN",
        "data: T, output_index: int32 -> outputs: num_outs*T",
        "num_outs: int >= 1; T: type",
    ),
    merge("Merge", "inputs: N*T -> output: T, value_index: int32"),
    merge("RefMerge", "inputs: &N*T -> output: &T, value_index: int32"),
    Op::new("Enter", "data: T -> output: T", ENTER_ATTRS).infer(entered).flow(Flow::Enter),
    Op::new("RefEnter", "data: &T -> output: &T", ENTER_ATTRS).infer(entered).flow(Flow::Enter),
    passage("Exit", "data: T -> output: T", Flow::Exit),
    passage("RefExit", "data: &T -> output: &T", Flow::Exit),
    passage("NextIteration", "data: T -> output: T", Flow::NextIteration),
    passage("RefNextIteration", "data: &T -> output: &T", Flow::NextIteration),
];

fn like_inputs(cx: &Infer<'_>) -> Result<Shapes> {
    Ok(cx.inputs.iter().map(|input| input.shape.clone()).collect())
}

fn shape_attr(cx: &Infer<'_>) -> Result<Shapes> {
    infer::one(cx.attrs.shape("shape")?.clone())
}

/// What is fed need not have the default's shape, so only the attr describes the output.
fn admits_default(cx: &Infer<'_>) -> Result<Shapes> {
    cx.attrs.shape("shape")?.merge(cx.shape(0))?;
    shape_attr(cx)
}

fn unused_value(cx: &mut HostCall<'_>) -> Result<Values> {
    let dims = cx.attrs.shape("shape")?.dims().unwrap_or_default();
    let shape: Shape = dims.iter().map(|dim| dim.unwrap_or(0)).collect();
    Ok(smallvec![Value::zeros(cx.output_dtype(0), shape)?])
}

fn declared_shapes(cx: &Infer<'_>) -> Result<Shapes> {
    Ok(cx.attrs.shapes("output_shapes")?.into_iter().cloned().collect())
}

/// A loop variable may change its shape from one iteration to the next.
fn entered(cx: &Infer<'_>) -> Result<Shapes> {
    if cx.attrs.bool("is_constant")? { infer::like_input(cx) } else { Ok(Shapes::new()) }
}
