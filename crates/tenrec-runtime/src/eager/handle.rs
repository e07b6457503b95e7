//! A tensor that is computed, is being computed, or has failed to be.

use std::fmt;
use std::future::poll_fn;
use std::sync::{Arc, OnceLock};
use std::task::Poll;

use parking_lot::Mutex;
use smallvec::SmallVec;
use tenrec_core::{
    Buffer, DType, Device, PartialShape, Recovery, Result, Shape, Value, Version, bail, ensure,
};
// Without a weak count, freeing a handle takes one atomic update and not two.
use triomphe::Arc as StrongArc;

use super::custom::{CustomContent, CustomTensor};
use super::queue::Queue;
use super::{DeviceName, RemoteTensor};
use crate::device::{losses, to_host};
use crate::execute::Engine;

/// The inputs or outputs of one op.
pub type Handles = SmallVec<[Handle; 2]>;

/// An immutable tensor and the device where it is. Cloning shares it.
#[derive(Clone)]
pub struct Handle(StrongArc<Shared>);

struct Shared {
    dtype: DType,
    /// For a pending handle, where its op was sent.
    device: DeviceName,
    content: Content,
    copies: OnceLock<Box<Copies>>,
}

/// What few handles have, and the others should not pay for.
#[derive(Default)]
pub(super) struct Copies {
    /// Keeps alive the memory whose address [`Handle::exposed_on_host`] gave out.
    pub exposed: OnceLock<Value>,
    /// Stands for the elements, if they have no version of their own.
    version: OnceLock<Version>,
    /// The GPU that a resource was made on, which it has no buffer to tell by.
    pub home: OnceLock<Arc<dyn Device>>,
    remote: Mutex<Vec<Handle>>,
}

enum Content {
    Ready(Value),
    Pending(Box<Pending>),
    Reshaped(Box<Reshaped>),
    Custom(CustomContent),
    Remote(Box<dyn RemoteTensor>),
}

struct Pending {
    /// As far as it was known before the op ran.
    shape: PartialShape,
    /// An error poisons the handle for good.
    outcome: OnceLock<Result<(Value, DeviceName)>>,
    /// `None` if the host polls the op.
    queue: Option<Arc<Queue>>,
}

impl Pending {
    fn wait(&self) -> Result<&(Value, DeviceName)> {
        let outcome = match (self.outcome.get(), &self.queue) {
            (Some(outcome), _) => outcome,
            (None, Some(queue)) => queue.wait_for(|| self.outcome.get()),
            (None, None) => bail!(Unavailable, "the tensor's op is waiting for a download"),
        };
        outcome.as_ref().map_err(Clone::clone)
    }
}

/// Another handle's elements, with their copies, under another shape.
struct Reshaped {
    base: Handle,
    shape: Shape,
    value: OnceLock<Value>,
}

impl Reshaped {
    fn of(&self, base: &Value) -> Result<&Value> {
        if let Some(value) = self.value.get() {
            return Ok(value);
        }
        let value = base.clone().reshaped(&self.shape)?;
        Ok(self.value.get_or_init(|| value))
    }
}

/// A handle on the host. It belongs to no context.
impl From<Value> for Handle {
    fn from(value: Value) -> Handle {
        Handle::ready(value, DeviceName::HOST)
    }
}

impl Handle {
    #[inline(always)]
    fn new(dtype: DType, device: DeviceName, content: Content) -> Handle {
        Handle(StrongArc::new(Shared { dtype, device, content, copies: OnceLock::new() }))
    }

    #[inline(always)]
    pub(super) fn ready(value: Value, device: DeviceName) -> Handle {
        Handle::new(value.dtype(), device, Content::Ready(value))
    }

    pub(super) fn pending(
        dtype: DType,
        shape: PartialShape,
        device: DeviceName,
        queue: Option<Arc<Queue>>,
    ) -> Handle {
        let pending = Pending { shape, outcome: OnceLock::new(), queue };
        Handle::new(dtype, device, Content::Pending(Box::new(pending)))
    }

    pub(super) fn custom(dtype: DType, device: DeviceName, content: CustomContent) -> Handle {
        Handle::new(dtype, device, Content::Custom(content))
    }

    pub fn remote(dtype: DType, device: DeviceName, tensor: impl RemoteTensor) -> Handle {
        Handle::new(dtype, device, Content::Remote(Box::new(tensor)))
    }

    /// The same tensor under `shape`, without an op. If that does not fit, using it is an error.
    pub fn reshaped(&self, shape: Shape) -> Handle {
        if self.peek().is_some_and(|value| *value.shape() == shape) {
            return self.clone();
        }
        let view = Reshaped { base: self.base().clone(), shape, value: OnceLock::new() };
        Handle::new(self.dtype(), self.0.device, Content::Reshaped(Box::new(view)))
    }

    fn base(&self) -> &Handle {
        if let Content::Reshaped(view) = &self.0.content { &view.base } else { self }
    }

    /// Makes a pending handle ready or poisoned. Its queue wakes whoever waits.
    pub(super) fn settle(&self, outcome: Result<(Value, DeviceName)>) {
        if let Content::Pending(pending) = &self.0.content {
            _ = pending.outcome.set(outcome);
        }
    }

    #[inline]
    pub fn dtype(&self) -> DType {
        self.0.dtype
    }

    /// Where the tensor is. It waits for a pending op that may yet fall back to the CPU.
    pub fn device(&self) -> DeviceName {
        let device = match &self.0.content {
            Content::Pending(pending) if self.0.device != DeviceName::HOST => {
                pending.wait().map_or(self.0.device, |(_, device)| *device)
            }
            _ => self.0.device,
        };
        let home = || self.0.copies.get()?.home.get()?.recovery();
        let holder = self.peek().and_then(losses::recovery_of).or_else(home);
        if holder.is_some_and(Recovery::is_on_cpu) { DeviceName::HOST } else { device }
    }

    /// Like [`device`](Self::device), but it takes a pending op to run where it was sent.
    #[inline]
    pub(super) fn expected_device(&self) -> DeviceName {
        self.0.device
    }

    /// The shape. It waits for a pending op only if inference could not tell.
    pub fn shape(&self) -> Result<Shape> {
        match &self.0.content {
            Content::Ready(value) => Ok(value.shape().clone()),
            Content::Reshaped(view) => Ok(view.shape.clone()),
            Content::Custom(custom) => custom.tensor.shape(),
            Content::Remote(remote) => remote.shape(),
            Content::Pending(pending) => match (pending.outcome.get(), pending.shape.known()) {
                (None, Some(shape)) => Ok(shape),
                _ => Ok(pending.wait()?.0.shape().clone()),
            },
        }
    }

    /// What is known of the shape without waiting.
    pub(super) fn known_shape(&self) -> PartialShape {
        match (self.peek(), &self.0.content) {
            (Some(value), _) => value.shape().into(),
            (None, Content::Pending(pending)) => pending.shape.clone(),
            (None, Content::Reshaped(view)) => (&view.shape).into(),
            (None, _) => PartialShape::unknown(),
        }
    }

    /// The value, if it has been computed.
    #[inline]
    pub fn peek(&self) -> Option<&Value> {
        if let Content::Ready(value) = &self.0.content { Some(value) } else { self.peek_further() }
    }

    fn peek_further(&self) -> Option<&Value> {
        match &self.0.content {
            Content::Pending(pending) => Some(&pending.outcome.get()?.as_ref().ok()?.0),
            Content::Reshaped(view) => view.of(view.base.peek()?).ok(),
            _ => None,
        }
    }

    /// The value on its device, once it has been computed. That of a remote tensor is fetched.
    #[inline]
    pub fn value(&self) -> Result<&Value> {
        match &self.0.content {
            Content::Ready(value) => Ok(value),
            Content::Pending(pending) => Ok(&pending.wait()?.0),
            Content::Reshaped(view) => view.of(view.base.value()?),
            Content::Remote(remote) => remote.value(),
            Content::Custom(_) => bail!("the tensor is on the custom device {}", self.0.device),
        }
    }

    /// Like [`value`](Self::value), but it does not block on an op that the host polls. That op is
    /// polled before whatever waits for it, so the wait needs no waker.
    pub(super) async fn settled(&self) -> Result<&Value> {
        if let Content::Pending(pending) = &self.base().0.content
            && pending.queue.is_none()
        {
            poll_fn(|_| pending.outcome.get().map_or(Poll::Pending, Poll::Ready)).await;
        }
        self.value()
    }

    /// Whether there is no other handle to the tensor, which orders all their reads before now.
    #[inline]
    pub(super) fn is_last(&self) -> bool {
        self.0.is_unique() && !matches!(self.0.content, Content::Reshaped(_))
    }

    /// Like [`value`](Self::value). The last handle gives it up, so that an op may overwrite it.
    #[inline]
    pub fn into_value(mut self) -> Result<Value> {
        if self.is_last() {
            self.value()?;
            self = match StrongArc::try_unwrap(self.0).map(|shared| shared.content) {
                Ok(Content::Ready(value)) => return Ok(value),
                Ok(Content::Pending(pending)) => return Ok(pending.wait()?.0.clone()),
                Ok(Content::Remote(remote)) => return remote.value().cloned(),
                Ok(_) => bail!(Internal, "the tensor has no value of its own"),
                Err(shared) => Handle(shared),
            };
        }
        self.value().cloned()
    }

    /// The value with its elements on the host, wherever the tensor is.
    #[inline]
    pub fn to_host(&self) -> Result<Value> {
        match self.peek() {
            Some(value) if !matches!(value.buffer(), Some(Buffer::Device(_))) => Ok(value.clone()),
            _ => self.fetch(),
        }
    }

    fn fetch(&self) -> Result<Value> {
        if let Some(custom) = self.custom_content() {
            return custom.context()?.copy_out(self, DeviceName::HOST)?.to_host();
        }
        let value = self.value()?;
        let fetched = to_host(smallvec::smallvec![value.clone()], |_| true).wait();
        losses::report_for(value);
        Ok(fetched?.remove(0))
    }

    /// The key of what is cached for this tensor: copies on other devices, and packed weights. It
    /// is `None` for a tensor that has failed, or once a client has its address and may change it.
    pub(super) fn version(&self) -> Option<&Version> {
        let own = || {
            let Copies { exposed, version, .. } = self.copies();
            exposed.get().is_none().then(|| version.get_or_init(Version::unique))
        };
        self.value().ok()?.version().or_else(own)
    }

    pub(super) fn copies(&self) -> &Copies {
        self.base().0.copies.get_or_init(Box::default)
    }

    /// The value with its elements on the host, if that takes no waiting and no download.
    pub(super) fn peek_on_host(&self, engine: &Engine) -> Option<Value> {
        let value = self.peek()?;
        if value.is_on_host() {
            return Some(value.clone());
        }
        let version = value.version().or_else(|| self.base().0.copies.get()?.version.get());
        let copy = engine.cpu().copy_of(version?)?;
        Value::from_buffer(value.dtype(), value.shape().clone(), copy).ok()
    }

    /// The tensor's own host memory, which lives as long as the handle and which the caller may
    /// overwrite. The memory of a constant or a variable is copied first.
    pub fn exposed_on_host(&self) -> Result<&Value> {
        let is_here = !self.is_remote();
        ensure!(is_here, Unimplemented, "the tensor's memory is on {}", self.0.device);
        let value = self.value()?;
        let is_host = matches!(value.buffer(), Some(Buffer::Host(_)));
        ensure!(is_host, Unimplemented, "{value} on {} has no plain host memory", self.device());
        let copies = self.0.copies.get_or_init(Box::default);
        if let Some(exposed) = copies.exposed.get() {
            return Ok(exposed);
        }
        let exposed = value.clone().exposed()?;
        Ok(copies.exposed.get_or_init(|| exposed))
    }

    #[inline]
    pub fn is_remote(&self) -> bool {
        matches!(self.0.content, Content::Remote(_))
    }

    /// What a cluster put into the handle, if that is a `T`.
    pub fn remote_tensor<T: RemoteTensor>(&self) -> Option<&T> {
        let Content::Remote(remote) = &self.0.content else { return None };
        (&**remote as &dyn std::any::Any).downcast_ref()
    }

    /// The copies of the tensor on other tasks, which last as long as it does.
    pub fn remote_copies(&self) -> &Mutex<Vec<Handle>> {
        &self.0.copies.get_or_init(Box::default).remote
    }

    #[inline]
    pub(super) fn custom_content(&self) -> Option<&CustomContent> {
        match &self.0.content {
            Content::Custom(custom) => Some(custom),
            _ => None,
        }
    }

    /// What a custom device put into the handle, if that is a `T`.
    pub fn custom_tensor<T: CustomTensor>(&self) -> Option<&T> {
        (&*self.custom_content()?.tensor as &dyn std::any::Any).downcast_ref()
    }

    /// The address that stands for this handle and its clones.
    #[inline]
    pub fn as_raw(&self) -> *const () {
        StrongArc::as_ptr(&self.0).cast()
    }

    /// # Safety
    /// `raw` must be the [address](Self::as_raw) of a handle that was forgotten, once per call.
    #[inline]
    pub unsafe fn from_raw(raw: *const ()) -> Handle {
        // SAFETY: the forgotten handle left its count behind.
        Handle(unsafe { StrongArc::from_raw(raw.cast()) })
    }
}

/// It never waits.
impl fmt::Debug for Handle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{} on {}", self.dtype(), self.known_shape(), self.0.device)
    }
}
