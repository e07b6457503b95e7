//! Constant operands in packed form, shared by all kernels that want the same form.

use std::collections::HashMap;
use std::ops::Deref;
use std::sync::{Arc, LazyLock, Mutex, PoisonError, Weak};

use tenrec_core::{HostBuffer, Region, Result, Stamp, Value};

use super::lower::Matrices;
use super::narrow::{Channels, Integral};
use super::pack::Panels;
use crate::io::Shared;

/// All that decides the content of packed weights, beside the constant itself.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) enum Form {
    Packed {
        source: Matrices,
        panels: Panels,
        transform: Option<Transform>,
    },
    /// Rounded for a [narrow](super::narrow) microkernel of this name.
    Narrow {
        source: Matrices,
        channels: Channels,
        integral: Option<Integral>,
        panels: Panels,
        kernel: &'static str,
    },
    /// What the guard of Winograd's algorithms needs to know of a filter.
    Profile {
        source: Matrices,
        channels: usize,
    },
}

/// The outputs of a Winograd tile along each axis, and the size of the filter.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Transform {
    pub tile: [usize; 2],
    pub taps: [usize; 2],
}

/// How to get a product's second operand from a constant.
pub(super) struct Derivation<'a> {
    pub transform: Transform,
    pub apply: &'a dyn Fn(&[f32]) -> Result<Vec<f32>>,
}

pub(super) struct Weights(HostBuffer);

/// Kernels own the weights, so they go with the last plan that uses them.
type Cache = HashMap<(Stamp, Form), Weak<Weights>>;

static CACHE: LazyLock<Mutex<Cache>> = LazyLock::new(Mutex::default);

impl Weights {
    /// # Safety
    /// Unless it fails, `write` must write all `len` floats.
    pub(super) unsafe fn new(
        len: usize,
        write: impl FnOnce(Shared<'_, f32>) -> Result<()>,
    ) -> Result<Weights> {
        let bytes = len.saturating_mul(size_of::<f32>());
        // SAFETY: the new buffer is nobody else's, and is written before anyone reads it.
        unsafe {
            let buffer = HostBuffer::uninit(bytes)?;
            write(Shared::of(&Region::part_of(&buffer, 0, bytes)))?;
            Ok(Weights(buffer))
        }
    }

    pub(super) fn copy_of(floats: &[f32]) -> Result<Weights> {
        HostBuffer::copy_of(bytemuck::cast_slice(floats)).map(Weights)
    }

    /// `constant` in `form`, which `make` is asked for if no kernel has it yet.
    pub(super) fn shared(
        constant: &Value,
        form: Form,
        make: impl FnOnce(&[f32]) -> Result<Weights>,
    ) -> Result<Arc<Weights>> {
        Weights::shared_from(constant, form, || make(constant.as_slice()?))
    }

    /// The same for a constant of any type.
    pub(super) fn shared_from(
        constant: &Value,
        form: Form,
        make: impl FnOnce() -> Result<Weights>,
    ) -> Result<Arc<Weights>> {
        let cache = || CACHE.lock().unwrap_or_else(PoisonError::into_inner);
        let key = constant.stamp().map(|stamp| (stamp, form));
        if let Some(weights) = key.as_ref().and_then(|key| cache().get(key)?.upgrade()) {
            return Ok(weights);
        }
        let weights = Arc::new(make()?);
        constant.page_out();
        if let Some(key) = key {
            let mut cache = cache();
            if cache.len() == cache.capacity() {
                cache.retain(|_, weights| weights.strong_count() > 0);
            }
            cache.insert(key, Arc::downgrade(&weights));
        }
        Ok(weights)
    }
}

impl Deref for Weights {
    type Target = [f32];

    #[inline]
    fn deref(&self) -> &[f32] {
        bytemuck::cast_slice(self.0.bytes())
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use super::*;
    use crate::simd::Isa;

    #[test]
    fn a_constant_is_packed_once_while_a_kernel_holds_it() {
        let panels = Panels::new(Isa::Baseline, 1, 1);
        let packed = |transform| Form::Packed { source: Matrices::dense(1, 1), panels, transform };
        let form = packed(None);
        let constant = || Value::scalar(1f32).unwrap().stamped();
        let packings = Cell::new(0);
        let get = |constant: &Value, form: &Form| {
            let count = |floats: &[f32]| {
                packings.set(packings.get() + 1);
                Weights::copy_of(floats)
            };
            (Weights::shared(constant, form.clone(), count).unwrap(), packings.get())
        };
        let first = constant();
        let held = get(&first, &form);
        assert_eq!(get(&first, &form).1, 1);
        assert_eq!(get(&constant(), &form).1, 2);
        let transform = Some(Transform { tile: [4; 2], taps: [3; 2] });
        assert_eq!(get(&first, &packed(transform)).1, 3);
        drop(held);
        assert_eq!(get(&first, &form).1, 4);
    }
}
