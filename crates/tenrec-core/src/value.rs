//! A computed tensor: its type, its shape and its elements, wherever they live.

use std::any::Any;
use std::fmt;
use std::sync::Arc;

use smallvec::SmallVec;

use crate::memory::Promise;
use crate::objects::Objects;
use crate::strings::Strings;
use crate::{Buffer, Bytes, DType, Element, Error, HostBuffer, Result, Shape, try_filled};
use crate::{Check, Stamp, Version, ensure, err};

/// The inputs or outputs of one op.
pub type Values = SmallVec<[Value; 2]>;

/// An element of a resource or variant tensor: a variable, a table, a tensor list.
pub trait Object: Any + Send + Sync {
    /// What to call it in an error message, such as "a tensor list".
    fn describe(&self) -> String;
}

/// The element of a resource or variant tensor before anything is put there.
struct Nothing;

impl Object for Nothing {
    fn describe(&self) -> String {
        "an empty handle".into()
    }
}

#[derive(Clone)]
enum Data {
    Plain(Buffer),
    Strings(Arc<Strings>),
    Objects(Arc<Objects>),
}

/// A dense row-major tensor. Cloning shares the elements.
#[derive(Clone)]
pub struct Value {
    dtype: DType,
    shape: Shape,
    version: Option<Version>,
    data: Data,
}

fn check_count(shape: &Shape, count: usize) -> Result<()> {
    ensure!(shape.checked_count()? == count, "{count} elements do not fill shape {shape}");
    Ok(())
}

impl Value {
    /// A value over `buffer`, which must hold exactly its elements.
    #[inline(always)]
    pub fn from_buffer(dtype: DType, shape: Shape, buffer: Buffer) -> Result<Value> {
        let bytes = buffer.byte_len();
        let fits = !dtype.is_opaque() && shape.count().checked_mul(dtype.size()) == Some(bytes);
        ensure!(fits, "{bytes} bytes do not hold a {dtype}{shape}");
        Ok(Value { dtype, shape, version: None, data: Data::Plain(buffer) })
    }

    /// A copy of little-endian `bytes`.
    pub fn from_bytes(dtype: DType, shape: impl Into<Shape>, bytes: &[u8]) -> Result<Value> {
        let shape = shape.into();
        shape.checked_count()?;
        Value::from_buffer(dtype, shape, Buffer::Host(HostBuffer::copy_of(bytes)?))
    }

    pub fn from_slice<T: Element>(shape: impl Into<Shape>, elements: &[T]) -> Result<Value> {
        let shape = shape.into();
        check_count(&shape, elements.len())?;
        Value::from_bytes(T::DTYPE, shape, bytemuck::cast_slice(elements))
    }

    pub fn from_bools(shape: impl Into<Shape>, elements: &[bool]) -> Result<Value> {
        Value::from_bytes(DType::Bool, shape, bytemuck::cast_slice(elements))
    }

    pub fn from_strings(shape: impl Into<Shape>, strings: Vec<Bytes>) -> Result<Value> {
        let shape = shape.into();
        check_count(&shape, strings.len())?;
        let data = Data::Strings(Arc::new(Strings::new(strings)?));
        Ok(Value { dtype: DType::String, shape, version: None, data })
    }

    /// A resource or variant tensor.
    pub fn from_objects(
        dtype: DType,
        shape: impl Into<Shape>,
        objects: Vec<Arc<dyn Object>>,
    ) -> Result<Value> {
        let shape = shape.into();
        ensure!(matches!(dtype, DType::Resource | DType::Variant), "{dtype} holds no objects");
        check_count(&shape, objects.len())?;
        Ok(Value { dtype, shape, version: None, data: Data::Objects(Arc::new(Objects(objects))) })
    }

    pub fn scalar<T: Element>(element: T) -> Result<Value> {
        Value::from_slice([], &[element])
    }

    pub fn vector<T: Element>(elements: &[T]) -> Result<Value> {
        Value::from_slice([elements.len()], elements)
    }

    /// A scalar string.
    pub fn string(text: impl Into<Bytes>) -> Value {
        Value::single(DType::String, Data::Strings(Arc::new(Strings::single(text.into()))))
    }

    /// A scalar resource handle.
    pub fn resource(object: Arc<dyn Object>) -> Value {
        Value::single(DType::Resource, Data::Objects(Arc::new(Objects(vec![object]))))
    }

    /// A scalar variant.
    pub fn variant(object: impl Object) -> Value {
        Value::single(DType::Variant, Data::Objects(Arc::new(Objects(vec![Arc::new(object)]))))
    }

    fn single(dtype: DType, data: Data) -> Value {
        Value { dtype, shape: Shape::scalar(), version: None, data }
    }

    /// Zeros, empty strings or empty handles, on the host.
    pub fn zeros(dtype: DType, shape: impl Into<Shape>) -> Result<Value> {
        let shape = shape.into();
        let count = shape.checked_count()?;
        match dtype {
            DType::String => Value::from_strings(shape, try_filled(Bytes::new(), count)?),
            DType::Resource | DType::Variant => {
                Value::from_objects(dtype, shape, try_filled(Arc::new(Nothing) as _, count)?)
            }
            _ => {
                let buffer = HostBuffer::zeroed(count.saturating_mul(dtype.size()))?;
                Value::from_buffer(dtype, shape, Buffer::Host(buffer))
            }
        }
    }

    #[inline]
    pub fn dtype(&self) -> DType {
        self.dtype
    }

    #[inline]
    pub fn shape(&self) -> &Shape {
        &self.shape
    }

    #[inline]
    pub fn count(&self) -> usize {
        self.shape.count()
    }

    #[inline]
    pub fn version(&self) -> Option<&Version> {
        self.version.as_ref()
    }

    #[inline]
    pub fn stamp(&self) -> Option<Stamp> {
        self.version().map(Version::stamp)
    }

    /// Marks the elements as likely to be seen again, so that plans may fold and prepack them.
    /// [Exposed](Self::exposed) elements are copied first; without memory for that, none is marked.
    pub fn stamped(mut self) -> Value {
        if self.version.is_none() && self.promise(Promise::Frozen).is_ok() {
            self.version = Some(Version::unique());
        }
        self
    }

    /// The value under the `stamp` of its elements, without keeping their [`Version`] alive.
    pub fn stamped_as(self, stamp: Stamp) -> Value {
        Value { version: Some(Version::of(stamp)), ..self }
    }

    /// Withdraws the promise of [`stamped`](Self::stamped), before the elements are handed to
    /// someone who may write to them.
    #[inline]
    pub fn unstamped(mut self) -> Value {
        self.version = None;
        self
    }

    /// Elements that a client may overwrite at any time. They are copied first if a stamped value
    /// shares them.
    #[inline]
    pub fn exposed(mut self) -> Result<Value> {
        self.promise(Promise::Exposed)?;
        Ok(self.unstamped())
    }

    /// What [`exposed`](Self::exposed) gives for numbers on the host, unless that takes a copy.
    #[inline(always)]
    pub fn exposed_as_is(&self) -> Option<Value> {
        let Data::Plain(Buffer::Host(buffer)) = &self.data else { return None };
        // As a second holder it overrules nobody's promise.
        let buffer = Some(buffer.clone()).filter(|buffer| buffer.promise(Promise::Exposed))?;
        let data = Data::Plain(Buffer::Host(buffer));
        Some(Value { dtype: self.dtype, shape: self.shape.clone(), version: None, data })
    }

    #[inline]
    fn promise(&mut self, promise: Promise) -> Result<()> {
        if let Data::Plain(Buffer::Host(buffer)) = &mut self.data {
            buffer.make_promise(promise)?;
        }
        Ok(())
    }

    /// The same elements under another shape.
    #[inline]
    pub fn reshaped(mut self, shape: impl Into<Shape>) -> Result<Value> {
        let shape = shape.into();
        if shape != self.shape {
            check_count(&shape, self.count())?;
            self.shape = shape;
        }
        Ok(self)
    }

    /// The memory of a value that is not opaque.
    #[inline]
    pub fn buffer(&self) -> Option<&Buffer> {
        match &self.data {
            Data::Plain(buffer) => Some(buffer),
            _ => None,
        }
    }

    /// See [`DeviceMemory::check`](crate::DeviceMemory::check).
    #[inline]
    pub fn check(&self) -> Option<Check> {
        let Buffer::Device(buffer) = self.buffer()? else { return None };
        buffer.memory.check()
    }

    /// Whether the accessors below can read the elements without a download.
    #[inline]
    pub fn is_on_host(&self) -> bool {
        self.buffer().is_none_or(|buffer| buffer.on_host().is_some())
    }

    #[cold]
    fn is_not(&self, wanted: impl fmt::Display) -> Error {
        err!("expected {wanted}, got {self}")
    }

    /// The elements of a value that is not opaque, as bytes.
    #[inline]
    pub fn bytes(&self) -> Result<&[u8]> {
        let buffer = self.buffer().ok_or_else(|| self.is_not("numbers"))?;
        let host = buffer.on_host().ok_or_else(|| err!(Internal, "{self} is still on a device"))?;
        Ok(host.bytes())
    }

    /// The bytes for writing. They are copied first if anyone else can see them.
    pub fn bytes_mut(&mut self) -> Result<&mut [u8]> {
        if !matches!(&self.data, Data::Plain(Buffer::Host(buffer)) if buffer.is_exclusive()) {
            self.data = Data::Plain(Buffer::Host(HostBuffer::copy_of(self.bytes()?)?));
        }
        self.version = None;
        let bytes = match &mut self.data {
            Data::Plain(Buffer::Host(buffer)) => buffer.bytes_mut(),
            _ => None,
        };
        bytes.ok_or_else(|| err!(Internal, "a new buffer is shared"))
    }

    fn check_element<T: Element>(&self) -> Result<()> {
        let stored = if self.dtype == DType::Bool { DType::U8 } else { self.dtype.in_kernels() };
        if stored == T::DTYPE && !self.dtype.is_opaque() {
            Ok(())
        } else {
            Err(self.is_not(T::DTYPE))
        }
    }

    pub fn as_slice<T: Element>(&self) -> Result<&[T]> {
        self.check_element::<T>()?;
        bytemuck::try_cast_slice(self.bytes()?).map_err(|_| err!("{self} is misaligned"))
    }

    /// The elements for writing. They are copied first if anyone else can see them.
    pub fn as_mut_slice<T: Element>(&mut self) -> Result<&mut [T]> {
        self.check_element::<T>()?;
        Ok(bytemuck::cast_slice_mut(self.bytes_mut()?))
    }

    pub fn strings(&self) -> Result<&[Bytes]> {
        match &self.data {
            Data::Strings(strings) => Ok(&strings.0),
            _ => Err(self.is_not("strings")),
        }
    }

    pub fn objects(&self) -> Result<&[Arc<dyn Object>]> {
        match &self.data {
            Data::Objects(objects) => Ok(&objects.0),
            _ => Err(self.is_not("a resource or variant")),
        }
    }

    /// The only element of a resource or variant, which must be a `T`, described as `wanted`.
    pub fn object<T: Object>(&self, wanted: &str) -> Result<&T> {
        let [object] = self.objects()? else { return Err(self.is_not(wanted)) };
        let any: &dyn Any = &**object;
        any.downcast_ref().ok_or_else(|| err!("expected {wanted}, got {}", object.describe()))
    }

    /// Like [`object`](Self::object), for writing. It is cloned first if anyone else can see it.
    pub fn object_mut<T: Object + Clone>(&mut self, wanted: &str) -> Result<&mut T> {
        self.object::<T>(wanted)?;
        self.version = None;
        let shared = || err!(Internal, "{wanted} is still shared");
        let Data::Objects(objects) = &mut self.data else { return Err(shared()) };
        let object = &mut Arc::make_mut(objects).0[0];
        if Arc::get_mut(object).is_none() {
            let any: &dyn Any = &**object;
            *object = Arc::new(any.downcast_ref::<T>().ok_or_else(shared)?.clone());
        }
        let any: &mut dyn Any = Arc::get_mut(object).ok_or_else(shared)?;
        any.downcast_mut().ok_or_else(shared)
    }
}

/// Equal type, shape and bits. Objects and device memory are equal only to themselves.
impl PartialEq for Value {
    fn eq(&self, other: &Value) -> bool {
        let same_data = || match (&self.data, &other.data) {
            (Data::Plain(a), Data::Plain(b)) => a.same_bytes(b),
            (Data::Strings(a), Data::Strings(b)) => a.0 == b.0,
            (Data::Objects(a), Data::Objects(b)) => {
                a.0.iter().zip(&b.0).all(|(a, b)| Arc::ptr_eq(a, b))
            }
            _ => false,
        };
        self.dtype == other.dtype && self.shape == other.shape && same_data()
    }
}

/// The type and shape, such as `float32[2,3]`.
impl fmt::Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", self.dtype, self.shape)
    }
}

/// The type, the shape and the first elements.
impl fmt::Debug for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{self} {}", self.summary(16))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn address(value: &Value) -> *const u8 {
        value.bytes().unwrap().as_ptr()
    }

    #[test]
    fn stamped_and_exposed_values_never_share_memory() {
        let plain = Value::scalar(1f32).unwrap();
        let weight = plain.clone().stamped();
        assert_eq!(address(&weight), address(&plain));
        assert_ne!(address(&plain.exposed().unwrap()), address(&weight));

        let clients = Value::scalar(1f32).unwrap().exposed().unwrap();
        assert_eq!(address(&clients.clone().exposed().unwrap()), address(&clients));
        assert_ne!(address(&clients.clone().stamped()), address(&clients));

        let before = address(&weight);
        assert_eq!(address(&weight.exposed().unwrap()), before);
    }
}
