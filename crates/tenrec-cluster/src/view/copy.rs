//! Getting a tensor to the task that needs it.

use std::sync::Arc;

use tenrec_core::{DType, Result, ensure, err};
use tenrec_ops::{Attrs, attrs};
use tenrec_runtime::DeviceId;
use tenrec_runtime::eager::{DeviceName, Handle};

use super::{TaskTensor, View, Work};
use crate::link::{self, Effect, Item, Link, Origin, Stored};
use crate::messages::{self, CleanupFunctionOp, Command, Input, SendTensorOp};
use crate::net;
use crate::worker::RendezvousTable;

/// `handle`, if it is a tensor that `link` can use.
fn on<'a>(handle: &'a Handle, link: &Arc<Link>) -> Option<&'a TaskTensor> {
    TaskTensor::of(handle).filter(|held| Arc::ptr_eq(&held.link, link))
}

impl View {
    /// The tensor as an input for `device`. A copy lasts as long as the original, and is reused.
    pub(super) fn bring(&self, handle: &Handle, link: &Arc<Link>, device: usize) -> Result<Stored> {
        if let Some(held) = on(handle, link) {
            return held.check().map(|()| held.stored);
        }
        let copy = self.cached_copy(handle, link, device)?;
        on(&copy, link).map(|held| held.stored).ok_or_else(|| err!(Internal, "a copy went astray"))
    }

    pub fn copy_to(&self, handle: &Handle, device: usize) -> Result<Handle> {
        let (name, link) = (self.devices[device].name, self.devices[device].link.as_ref());
        let link = link.ok_or_else(|| err!(Internal, "{name} is not on another task"))?;
        match on(handle, link) {
            Some(held) if held.stored.device == name => held.check().map(|()| handle.clone()),
            Some(_) => {
                let (attrs, dtypes) = (&attrs! { "T" => handle.dtype() }, vec![handle.dtype()]);
                let origin = Origin::Repeatable;
                let work = Work { name: "Identity", attrs, dtypes, origin, is_pinned: false };
                Ok(self.enqueue(link, work, std::slice::from_ref(handle), device)?.remove(0))
            }
            // A copy that is asked for has its own life, and shows the original as it is now.
            None => self.copy(handle, link, device),
        }
    }

    fn cached_copy(&self, handle: &Handle, link: &Arc<Link>, device: usize) -> Result<Handle> {
        let (name, mut copies) = (self.devices[device].name, handle.remote_copies().lock());
        copies.retain(|copy| TaskTensor::of(copy).is_some_and(TaskTensor::is_usable));
        let fits = |copy: &&Handle| on(copy, link).is_some_and(|held| held.stored.device == name);
        if let Some(copy) = copies.iter().find(fits) {
            return Ok(copy.clone());
        }
        let copy = self.copy(handle, link, device)?;
        copies.push(copy.clone());
        Ok(copy)
    }

    fn copy(&self, handle: &Handle, link: &Arc<Link>, device: usize) -> Result<Handle> {
        let (dtype, device) = (handle.dtype(), self.devices[device].name);
        TaskTensor::of(handle).map_or(Ok(()), TaskTensor::check)?;
        let can_move = !matches!(dtype, DType::Resource | DType::Variant);
        ensure!(can_move, "a {dtype} on {} cannot be copied to {device}", handle.device());
        let stored = Stored { op_id: link.ids.lock().next()?, output: 0, dtype, device };
        let is_peer =
            |held: &&TaskTensor| self.links.iter().any(|link| Arc::ptr_eq(link, &held.link));
        // A journal must hold all that its task was sent, so its copies pass through us.
        let source = TaskTensor::of(handle).filter(is_peer).filter(|_| !link.is_journaled);
        let held = match (&self.tensor_server, source) {
            (Some(tensor_server), _) => {
                let edge = self.edge(DeviceId::CPU.0, device, net::random() as i64);
                tensor_server.offer(handle.to_host()?, link, stored, edge)?
            }
            (None, Some(source)) => self.pass(source, link, stored)?,
            (None, None) => upload(handle, link, stored)?,
        };
        Ok(held.into_handle())
    }

    /// Has one task fetch a tensor straight from another.
    fn pass(&self, source: &TaskTensor, link: &Arc<Link>, stored: Stored) -> Result<TaskTensor> {
        let (Stored { op_id, dtype, device: to, .. }, from) = (stored, source.stored.device);
        let (step_id, sender) = (net::random() as i64, source.link.clone());
        let (edge, runtime) = (self.edge(self.find(from.as_str())?, to, step_id), net::runtime()?);
        let (id, attrs) = (sender.ids.lock().next()?, edge.clone().with("T", dtype));
        let receive = item(op_id, "_Recv", &edge.with("tensor_type", dtype), vec![], to)?;
        let sent = sender.submit(item(id, "_Send", &attrs, vec![source.stored.input()], from)?)?;
        let withdrawal =
            Item::new(Command::CleanUp(CleanupFunctionOp { step_id }), Effect::Withdraws(sent))?;
        // A receiver would wait for ever for a tensor whose op has failed.
        let after = Item::barrier().and_then(|barrier| sender.submit(barrier));
        let received = after.and_then(|after| link.submit(Item { after: Some(after), ..receive }));
        let watched = received.clone();
        // The sender holds the tensor until it is fetched, which now may never happen.
        runtime.spawn(async move {
            let has_arrived = match &watched {
                Ok(slot) => slot.wait().await.is_ok(),
                Err(_) => false,
            };
            if !has_arrived {
                sender.free(withdrawal, true);
            }
        });
        Ok(TaskTensor::new(link, stored, Some(received?)))
    }

    /// The attrs that pair a `_Send` with its `_Recv`.
    fn edge(&self, from: usize, to: DeviceName, copy: i64) -> Attrs {
        attrs! {
            "tensor_name" => &*RendezvousTable::name_of_copy(copy),
            "send_device" => self.devices[from].name.as_str(),
            "send_device_incarnation" => self.devices[from].incarnation as i64,
            "recv_device" => to.as_str(),
            "client_terminated" => false,
        }
    }
}

fn item(id: i64, op: &str, attrs: &Attrs, inputs: Vec<Input>, device: DeviceName) -> Result<Item> {
    Item::new(link::run(id, op, attrs, inputs, device.as_str())?, Effect::Nothing)
}

fn upload(handle: &Handle, link: &Arc<Link>, stored: Stored) -> Result<TaskTensor> {
    let (Stored { op_id, dtype, device, .. }, value) = (stored, handle.to_host()?);
    let tensors = vec![messages::tensor(&value)?];
    let command = Command::Store(SendTensorOp { op_id, tensors, device: device.as_str().into() });
    let effect = Effect::Makes { op_id, dtypes: vec![dtype], device, origin: Origin::Upload };
    let mut held = TaskTensor::new(link, stored, Some(link.submit(Item::new(command, effect)?)?));
    held.known_shape = Some(value.shape().clone());
    Ok(held)
}
