//! Running the items of a client's queue.

use std::sync::Arc;

use tenrec_core::{Bytes, Cancellation, DType, Result, Value, Values, bail, ensure, err};
use tenrec_formats::attrs_from_proto;
use tenrec_ops::{Attrs, Fact, Flow, Run};
use tenrec_proto::{TensorProto, decode};
use tenrec_runtime::eager::{Callee, Handle, Handles};
use tenrec_runtime::{DeviceId, Rendezvous};
use tokio::sync::oneshot;

use super::ServerContext;
use super::loops::LoopIterations;
use super::rendezvous::StepRendezvous;
use crate::messages::{
    self, Command, EnqueueResponse, NO_ID, Operation, QueueItem, Reply,
    RunComponentFunctionRequest, SendTensorOp,
};
use crate::net::run_blocking;
use crate::view::{Request, TaskTensor, View};

/// Work on at most this many elements is done on the network thread: it takes less time than
/// waking another. All else is done aside, so that the worker answers while it computes.
const SMALL: usize = 16 << 10;

/// An operation with its inputs looked up.
struct Job {
    view: Arc<View>,
    id: i64,
    callee: Callee,
    attrs: Attrs,
    inputs: Handles,
    device: usize,
}

impl Job {
    fn is_small(&self) -> bool {
        let Callee::Op(op) = &self.callee else { return false };
        let on_host = self
            .inputs
            .iter()
            .map(|x| x.peek().filter(|x| x.is_on_host() && !x.dtype().is_opaque()));
        let Some(inputs) = on_host.collect::<Option<Vec<_>>>() else { return false };
        let dtypes: Vec<DType> = inputs.iter().map(|input| input.dtype()).collect();
        let Ok(call) = op.bind_to(&self.attrs, &dtypes) else { return false };
        let elements = || {
            let shapes = call.infer(&Vec::from_iter(inputs.iter().map(|&x| Fact::from(x)))).ok()?;
            let mut counts = shapes
                .iter()
                .map(|shape| shape.count())
                .chain(inputs.iter().map(|x| Some(x.count())));
            counts.try_fold(0usize, |total, count| total.checked_add(count?))
        };
        self.device == DeviceId::CPU.0
            && match call.run {
                Run::Flow(flow) => flow == Flow::Forward,
                Run::Lower(_) => elements().is_some_and(|total| total <= SMALL),
                Run::Host(_) => false,
            }
    }
}

/// Stops a piece when its call is dropped, whether the piece computes or waits for a tensor.
struct CancelOnDrop {
    cancellation: Cancellation,
    _wakes: oneshot::Sender<()>,
}

impl Drop for CancelOnDrop {
    fn drop(&mut self) {
        self.cancellation.cancel();
    }
}

fn is_small(tensor: &TensorProto) -> bool {
    let shape = tensor.tensor_shape.as_ref().map(|shape| shape.to_shape());
    shape.is_none_or(|shape| shape.is_ok_and(|shape| shape.count() <= SMALL))
}

impl ServerContext {
    pub(super) async fn run_queue(self: &Arc<Self>, queue: Vec<Bytes>) -> Result<EnqueueResponse> {
        let mut replies = Vec::with_capacity(queue.len());
        for item in queue {
            let unknown = || err!(Unimplemented, "the queue item is empty, or of an unknown kind");
            replies.push(
                self.run_command(decode::<QueueItem>(item)?.command.ok_or_else(unknown)?).await?,
            );
        }
        Ok(EnqueueResponse { replies })
    }

    async fn run_command(self: &Arc<Self>, command: Command) -> Result<Reply> {
        let context = self.clone();
        match command {
            Command::Run(operation) => return self.run(operation).await,
            Command::Release(handle) => self.release(handle.op_id, handle.output_num)?,
            Command::Store(store) => match self.view()?.find(&store.device)? {
                0 if store.tensors.iter().all(is_small) => self.store_tensor(&store, 0)?,
                device => run_blocking(move || context.store_tensor(&store, device)).await?,
            },
            Command::Register(request) => run_blocking(move || context.register(*request)).await?,
            Command::Remove(request) => self.remove_function(&request.name),
            Command::CleanUp(request) => {
                self.steps.lock().remove(&request.step_id);
                self.worker.rendezvous.clear(request.step_id);
                self.worker.rendezvous.withdraw(self.id as i64, request.step_id);
            }
            Command::Sync(()) => {}
        }
        Ok(Reply::default())
    }

    fn store_tensor(&self, store: &SendTensorOp, device: usize) -> Result<()> {
        for (tensor, output) in store.tensors.iter().zip(0..) {
            self.store(store.op_id, output, self.on(device, tensor.to_value()?)?)?;
        }
        Ok(())
    }

    fn on(&self, device: usize, value: Value) -> Result<Handle> {
        let target = self.eager.engine().devices().get(device);
        let target = target.ok_or_else(|| err!("the device is not one of {}", self.worker.task))?;
        if device == 0 {
            Ok(value.into())
        } else {
            self.eager.copy_to(&value.into(), target.short_name())
        }
    }

    fn prepare(&self, operation: Operation) -> Result<Job> {
        let (view, callee) = (self.view()?, self.eager.callee(&operation.name)?);
        let device = view.find(&operation.device)?;
        let is_ours = view.devices[device].link.is_none();
        ensure!(is_ours, "{} is not a device of {}", operation.device, self.worker.task);
        let inputs = operation.inputs.iter().map(|input| self.input(&view, input));
        let inputs = inputs.collect::<Result<_>>()?;
        let mut attrs = attrs_from_proto(operation.attrs);
        // They are meant for TensorFlow's executor, and would be part of every cache key.
        attrs.retain(|name| !matches!(name, "config_proto" | "executor_type"));
        Ok(Job { view, id: operation.id, callee, attrs, inputs, device })
    }

    async fn run(self: &Arc<Self>, operation: Operation) -> Result<Reply> {
        let (context, job) = (self.clone(), self.prepare(operation)?);
        let rendezvous = || StepRendezvous {
            worker: self.worker.clone(),
            view: job.view.clone(),
            step: self.id as i64,
            rounds: LoopIterations::default(),
        };
        match job.callee.name() {
            "_Send" | "_HostSend" => {
                let input =
                    job.inputs.first().cloned().ok_or_else(|| err!("_Send has no input"))?;
                let value = match input.peek().filter(|value| value.is_on_host()) {
                    Some(value) => value.clone(),
                    None => run_blocking(move || input.to_host()).await?,
                };
                rendezvous().send(&job.attrs, Some(value)).map(|()| Reply::default())
            }
            "_Recv" | "_HostRecv" => {
                let value = rendezvous()
                    .take(&job.attrs)
                    .await?
                    .ok_or_else(|| err!("the tensor is dead"))?;
                run_blocking(move || context.keep(job.id, &[], [context.on(job.device, value)?]))
                    .await
            }
            _ if job.is_small() => self.compute(job),
            _ => run_blocking(move || context.cancellation.scope(|| context.compute(job))).await,
        }
    }

    fn compute(&self, job: Job) -> Result<Reply> {
        let Job { view, id, ref callee, ref attrs, ref inputs, device } = job;
        let request = Request { context: &self.eager, callee, attrs, inputs, device };
        let outputs = match view.route(request)? {
            // The client takes the outputs to be here, and the effects to have happened.
            Some(outputs) => {
                let bring = |output: Handle| match TaskTensor::of(&output) {
                    Some(_) => self.on(device, output.into_value()?),
                    None => Ok(output),
                };
                let outputs: Result<Handles> = outputs.into_iter().map(bring).collect();
                view.wait().and(outputs)?
            }
            None => view.run_here(request)?,
        };
        self.keep(id, &[], outputs)
    }

    /// Stores the outputs of op `id` under `numbers`, or else under their positions.
    fn keep(
        &self,
        id: i64,
        numbers: &[i32],
        outputs: impl IntoIterator<Item = Handle>,
    ) -> Result<Reply> {
        let mut reply = Reply::default();
        for (position, output) in outputs.into_iter().enumerate() {
            if id == NO_ID {
                reply.tensors.push(messages::tensor(&output.to_host()?)?);
            } else {
                reply.shapes.push((&output.shape()?).into());
                self.store(id, numbers.get(position).copied().unwrap_or(position as i32), output)?;
            }
        }
        Ok(reply)
    }

    /// Runs our piece of a function that TensorFlow has split.
    pub(super) async fn run_piece(
        self: Arc<Self>,
        request: RunComponentFunctionRequest,
    ) -> Result<Reply> {
        let operation = request.operation.ok_or_else(|| err!("the request has no operation"))?;
        let step = operation.func_step_id;
        let Job { view, id, callee, inputs, device, .. } = self.prepare(operation)?;
        let Callee::Function(piece) = &callee else { bail!("{} is no function", callee.name()) };
        let rounds = LoopIterations::of(piece)?;
        self.steps.lock().insert(step);
        let rendezvous =
            Arc::new(StepRendezvous { worker: self.worker.clone(), view, step, rounds });
        let ((_wakes, cancelled), cancellation) = (oneshot::channel(), Cancellation::new());
        let _interest = CancelOnDrop { cancellation: cancellation.clone(), _wakes };
        let context = self.clone();
        self.while_open(run_blocking(move || {
            let inputs: Values =
                inputs.into_iter().map(Handle::into_value).collect::<Result<_>>()?;
            let piece = context.eager.engine().run_piece(
                callee.name(),
                inputs,
                DeviceId(device),
                rendezvous,
            );
            let outputs = async {
                tokio::select! {
                    outputs = piece => outputs,
                    _ = cancelled => Err(err!(Cancelled, "the call was cancelled")),
                }
            };
            let outputs = cancellation.scope(|| crate::net::block_on(outputs))?;
            context.keep(id, &request.output_nums, outputs.into_iter().map(Handle::from))
        }))
        .await
    }
}
