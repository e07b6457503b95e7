//! Where a tensor that was sent waits for its receiver, or a receiver for its tensor.

use std::collections::hash_map::Entry;
use std::collections::{HashMap, HashSet, VecDeque};
use std::sync::Arc;

use parking_lot::Mutex;
use tenrec_core::{Charge, Result, Value, bail, ensure, err};
use tenrec_ops::Attrs;
use tenrec_runtime::{Delivery, Rendezvous};
use tokio::sync::oneshot;

use super::Shared;
use super::context::TENSOR_OVERHEAD;
use super::loops::LoopIterations;
use crate::messages::{self, RecvTensorRequest, RecvTensorResponse};
use crate::net::{self, RECV_TENSOR};
use crate::topology::task_of;
use crate::view::View;

/// How many requests are remembered, to tell a repeated one, which would wait for ever.
const REMEMBERED_REQUESTS: usize = 4096;

/// A tensor is `None` if it is dead.
enum Waiting {
    Tensor(Option<Value>, #[expect(dead_code, reason = "it is held, not read")] Charge),
    Receiver(oneshot::Sender<Option<Value>>),
}

#[derive(Default)]
pub(crate) struct RendezvousTable {
    /// By step and key.
    waiting: Mutex<HashMap<(i64, String), Waiting>>,
    requests: Mutex<(VecDeque<i64>, HashSet<i64>)>,
}

/// Withdraws a receiver that has given up.
struct ReceiveGuard<'a>(&'a RendezvousTable, (i64, String));

impl Drop for ReceiveGuard<'_> {
    fn drop(&mut self) {
        if let Entry::Occupied(entry) = self.0.waiting.lock().entry(std::mem::take(&mut self.1))
            && matches!(entry.get(), Waiting::Receiver(receiver) if receiver.is_closed())
        {
            entry.remove();
        }
    }
}

impl RendezvousTable {
    /// What a `_Send` or a `_Recv` with these attrs calls its tensor, in one round of a loop.
    pub fn key(attrs: &Attrs, (frame, round): (u64, u64)) -> Result<String> {
        let (from, to) = (attrs.str("send_device")?, attrs.str("recv_device")?);
        let (incarnation, name) =
            (attrs.int("send_device_incarnation")?, attrs.str("tensor_name")?);
        Ok(format!("{from};{incarnation:016x};{to};{name};{frame}:{round}"))
    }

    pub fn put(&self, step: i64, key: String, value: Option<Value>) -> Result<()> {
        match self.waiting.lock().entry((step, key)) {
            Entry::Vacant(entry) => {
                let charge = Charge::new(TENSOR_OVERHEAD)?;
                entry.insert(Waiting::Tensor(value, charge));
            }
            Entry::Occupied(entry) => match entry.remove_entry() {
                (_, Waiting::Receiver(receiver)) => _ = receiver.send(value),
                ((_, key), Waiting::Tensor(..)) => bail!(Aborted, "{key} was sent twice"),
            },
        }
        Ok(())
    }

    async fn take(&self, step: i64, key: String) -> Result<Option<Value>> {
        let ticket = ReceiveGuard(self, (step, key));
        let (sender, receiver) = oneshot::channel();
        match self.waiting.lock().entry(ticket.1.clone()) {
            Entry::Vacant(entry) => _ = entry.insert(Waiting::Receiver(sender)),
            Entry::Occupied(entry) => match entry.remove_entry() {
                (_, Waiting::Tensor(value, _)) => return Ok(value),
                ((_, key), Waiting::Receiver(_)) => bail!(Aborted, "{key} was asked for twice"),
            },
        }
        receiver.await.map_err(|_| err!(Aborted, "step {step} ended before the tensor was sent"))
    }

    /// Drops a step's tensors, and fails its receivers.
    pub fn clear(&self, step: i64) {
        self.waiting.lock().retain(|(other, _), _| *other != step);
    }

    /// What our client calls a tensor that one task fetches from another. It withdraws the tensor
    /// by cleaning up a step with the same `number`, which does no harm to TensorFlow.
    pub fn name_of_copy(number: i64) -> String {
        format!("copy_{}", number as u64)
    }

    /// Drops the copy with `number`, if it still waits in `step`.
    pub fn withdraw(&self, step: i64, number: i64) {
        let name = RendezvousTable::name_of_copy(number);
        let is_it = |key: &str| key.split(';').nth(3) == Some(&name);
        self.waiting.lock().retain(|(other, key), _| *other != step || !is_it(key));
    }

    fn note_request(&self, id: i64) -> Result<()> {
        let (order, known) = &mut *self.requests.lock();
        ensure!(id == 0 || known.insert(id), Aborted, "request {id} was made twice");
        order.push_back(id);
        if order.len() > REMEMBERED_REQUESTS {
            order.pop_front().map(|oldest| known.remove(&oldest));
        }
        Ok(())
    }
}

impl Shared {
    /// Answers `RecvTensor`.
    pub(super) async fn recv_tensor(
        &self,
        request: RecvTensorRequest,
    ) -> Result<RecvTensorResponse> {
        let (key, task) = (&request.key, &self.task);
        let [device, incarnation, _, _, _] = Vec::from_iter(key.split(';'))[..] else {
            bail!("'{key}' is not a rendezvous key");
        };
        let device = self.devices.iter().find(|own| own.name == device);
        let device = device.ok_or_else(|| err!("'{key}' names no device of {task}"))?;
        let is_current = u64::from_str_radix(incarnation, 16) == Ok(device.incarnation);
        ensure!(is_current, Aborted, "{task} has been restarted since '{key}' was made");
        self.rendezvous.note_request(request.request_id)?;
        let value = self.rendezvous.take(request.step_id, request.key).await?;
        let tensor = value.as_ref().map(messages::tensor).transpose()?;
        Ok(RecvTensorResponse { is_dead: tensor.is_none(), tensor })
    }
}

/// The `_Send` and `_Recv` ops of one step.
pub(super) struct StepRendezvous {
    pub worker: Arc<Shared>,
    pub view: Arc<View>,
    pub step: i64,
    pub rounds: LoopIterations,
}

impl StepRendezvous {
    fn key(&self, attrs: &Attrs) -> Result<String> {
        RendezvousTable::key(attrs, self.rounds.next(attrs.str("tensor_name")?))
    }

    pub async fn take(&self, attrs: &Attrs) -> Result<Option<Value>> {
        let (task, key) = (task_of(attrs.str("send_device")?), self.key(attrs)?);
        if task == self.worker.task {
            return self.worker.rendezvous.take(self.step, key).await;
        }
        let request =
            RecvTensorRequest { step_id: self.step, key, request_id: net::random() as i64 };
        let response: RecvTensorResponse =
            self.view.link_to(task)?.peer.call(RECV_TENSOR, request).await?;
        let tensor =
            || response.tensor.as_ref().ok_or_else(|| err!(Internal, "{task} sent no tensor"));
        (!response.is_dead).then(|| tensor()?.to_value()).transpose()
    }
}

impl Rendezvous for StepRendezvous {
    fn send(&self, attrs: &Attrs, value: Option<Value>) -> Result<()> {
        self.worker.rendezvous.put(self.step, self.key(attrs)?, value)
    }

    fn receive<'a>(&'a self, attrs: &'a Attrs) -> Delivery<'a> {
        Box::pin(self.take(attrs))
    }
}
