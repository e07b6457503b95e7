//! A tensor on another task, as a handle holds it.

use std::sync::{Arc, OnceLock};

use tenrec_core::{Result, Shape, Value, ensure, err};
use tenrec_runtime::eager::{Handle, RemoteTensor};

use crate::link::{Effect, Item, Link, Slot, Stored, has_failed};
use crate::messages::Command;

/// The release of a tensor with fewer elements is not worth a message of its own.
const SMALL: usize = 4096;

pub(crate) struct TaskTensor {
    pub link: Arc<Link>,
    pub stored: Stored,
    /// The item that makes it, unless someone else did.
    maker: Option<Slot>,
    /// Whether dropping this releases it.
    pub is_owned: bool,
    /// An upload's reply has no shape.
    pub known_shape: Option<Shape>,
    copy: OnceLock<Value>,
}

impl TaskTensor {
    pub fn new(link: &Arc<Link>, stored: Stored, maker: Option<Slot>) -> TaskTensor {
        let (link, is_owned) = (link.clone(), maker.is_some());
        if is_owned {
            link.ids.lock().hold(stored.op_id);
        }
        TaskTensor { link, stored, maker, is_owned, known_shape: None, copy: OnceLock::new() }
    }

    pub fn into_handle(self) -> Handle {
        Handle::remote(self.stored.dtype, self.stored.device, self)
    }

    pub fn of(handle: &Handle) -> Option<&TaskTensor> {
        handle.remote_tensor()
    }

    pub fn is_usable(&self) -> bool {
        self.link.check_open().is_ok() && !self.maker.as_ref().is_some_and(has_failed)
    }

    /// Fails if the tensor is known not to exist. It never waits.
    pub fn check(&self) -> Result<()> {
        if let Some(maker) = self.maker.as_ref().filter(|maker| has_failed(maker)) {
            self.link.reply(maker)?;
        }
        self.link.check_open()
    }

    fn fetch(&self) -> Result<Value> {
        let (link, dtype) = (&self.link, self.stored.dtype);
        self.check()?;
        let is_plain = !dtype.is_opaque() || dtype == tenrec_core::DType::String;
        ensure!(is_plain, Unimplemented, "a {dtype} cannot leave {}", link.peer.task);
        let slot = link.submit(Item::new(self.stored.read()?, Effect::Nothing)?)?;
        let value =
            link.reply(&slot)?.tensors.first().map(|tensor| tensor.to_value()).transpose()?;
        let amiss = || link.peer.blame(err!(Internal, "the reply holds no {dtype} tensor"));
        value.filter(|value| value.dtype() == dtype).ok_or_else(amiss)
    }

    fn is_small(&self) -> bool {
        let has_arrived =
            self.maker.as_ref().is_some_and(|maker| matches!(maker.get(), Some(Ok(_))));
        !self.stored.dtype.is_opaque()
            && has_arrived
            && self.shape().is_ok_and(|shape| shape.count() < SMALL)
    }
}

impl RemoteTensor for TaskTensor {
    fn shape(&self) -> Result<Shape> {
        let Some(maker) = &self.maker else { return Ok(self.value()?.shape().clone()) };
        if let Some(shape) = self.known_shape.as_ref().filter(|_| !has_failed(maker)) {
            return Ok(shape.clone());
        }
        let amiss = || self.link.peer.blame(err!(Internal, "the reply lacks a shape"));
        self.link
            .reply(maker)?
            .shapes
            .get(self.stored.output as usize)
            .ok_or_else(amiss)?
            .to_shape()
    }

    fn value(&self) -> Result<&Value> {
        if let Some(copy) = self.copy.get() {
            return Ok(copy);
        }
        let copy = self.fetch()?;
        Ok(self.copy.get_or_init(|| copy))
    }
}

impl Drop for TaskTensor {
    fn drop(&mut self) {
        let Some(maker) = self.maker.clone().filter(|_| self.is_owned) else { return };
        let (is_there, effect) = (!has_failed(&maker), Effect::Releases(self.stored, maker));
        if is_there && let Ok(item) = Item::new(Command::Release(self.stored.handle()), effect) {
            self.link.free(item, !self.is_small());
        }
        self.link.ids.lock().release(self.stored.op_id);
    }
}
