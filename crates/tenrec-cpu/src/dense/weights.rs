//! Constant operands in packed form, shared by all kernels that want the same form.

use std::collections::HashMap;
use std::sync::{Arc, LazyLock, Mutex, PoisonError, Weak};

use tenrec_core::{HostBuffer, Result, Stamp, Value};

use super::lower::Matrices;
use super::pack::Panels;
use crate::io::Shared;

/// All that decides the content of packed weights, beside the constant itself.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct Form {
    pub source: Matrices,
    pub panels: Panels,
    pub transform: Option<Transform>,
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
    /// `constant` in `form`. If no kernel has that yet, `pack` must write all its `len` floats.
    pub(super) fn shared(
        constant: &Value,
        form: Form,
        len: usize,
        pack: impl FnOnce(&[f32], Shared<'_, f32>) -> Result<()>,
    ) -> Result<Arc<Weights>> {
        let cache = || CACHE.lock().unwrap_or_else(PoisonError::into_inner);
        let key = constant.stamp().map(|stamp| (stamp, form));
        if let Some(weights) = key.as_ref().and_then(|key| cache().get(key)?.upgrade()) {
            return Ok(weights);
        }
        // SAFETY: `pack` writes all of it before anyone reads it.
        let buffer = unsafe { HostBuffer::uninit(len.saturating_mul(size_of::<f32>())) }?;
        let weights = Arc::new(Weights(buffer));
        // SAFETY: the new weights have that length, and nobody else has them yet.
        let to = unsafe { std::slice::from_raw_parts_mut(weights.as_ptr().cast_mut(), len) };
        pack(constant.as_slice()?, Shared::new(to))?;
        if let Some(key) = key {
            let mut cache = cache();
            if cache.len() == cache.capacity() {
                cache.retain(|_, weights| weights.strong_count() > 0);
            }
            cache.insert(key, Arc::downgrade(&weights));
        }
        Ok(weights)
    }

    #[inline]
    pub(super) fn as_ptr(&self) -> *const f32 {
        self.0.as_ptr().cast()
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use super::*;
    use crate::dense::grid::Grid;
    use crate::simd::Isa;

    #[test]
    fn a_constant_is_packed_once_while_a_kernel_holds_it() {
        let one = || Grid::line(1, 1);
        let source = Matrices { start: 0, batch: one(), rows: one(), columns: one() };
        let form = Form { source, panels: Panels::new(Isa::Baseline, 1, 1), transform: None };
        let constant = || Value::scalar(1f32).unwrap().stamped();
        let packings = Cell::new(0);
        let get = |constant: &Value, form: &Form| {
            let count = |_: &[f32], _: Shared<'_, f32>| {
                packings.set(packings.get() + 1);
                Ok(())
            };
            (Weights::shared(constant, form.clone(), 0, count).unwrap(), packings.get())
        };
        let first = constant();
        let held = get(&first, &form);
        assert_eq!(get(&first, &form).1, 1);
        assert_eq!(get(&constant(), &form).1, 2);
        let transform = Some(Transform { tile: [4; 2], taps: [3; 2] });
        assert_eq!(get(&first, &Form { transform, ..form.clone() }).1, 3);
        drop(held);
        assert_eq!(get(&first, &form).1, 4);
    }
}
