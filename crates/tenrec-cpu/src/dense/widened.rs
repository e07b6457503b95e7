//! Products of 16-bit floats, computed in float32 and rounded once.

use std::marker::PhantomData;

use half::slice::HalfFloatSliceExt;
use tenrec_core::{Element, Kernel, Region, Result};

use super::Method;
use super::finish::Finish;
use crate::io::{self, Scratch, Shared};

struct Widened<T> {
    method: Box<dyn Method>,
    element: PhantomData<T>,
}

pub(super) fn kernel<T: Element>(method: Box<dyn Method>) -> Box<dyn Kernel>
where
    [T]: HalfFloatSliceExt,
{
    Box::new(Widened::<T> { method, element: PhantomData })
}

impl<T: Element> Kernel for Widened<T>
where
    [T]: HalfFloatSliceExt,
{
    unsafe fn launch(&self, inputs: &[Region<'_>], outputs: &[Region<'_>]) -> Result<()> {
        let widen = |narrow: &[T]| -> Result<Scratch<f32>> {
            let mut wide = Scratch::new(narrow.len())?;
            narrow.convert_to_f32_slice(&mut wide);
            Ok(wide)
        };
        // SAFETY: the regions match the spec, and their copies have the same sizes.
        unsafe {
            let (a, b) = (widen(io::input(&inputs[0]))?, widen(io::input(&inputs[1]))?);
            let out = Shared::<T>::of(&outputs[0]);
            let mut sums = Scratch::new(out.count())?;
            self.method.run(&a, &b, Shared::new(&mut sums), &Finish::NOTHING)?;
            out.zeroed(0..out.count()).convert_from_f32_slice(&sums);
        }
        Ok(())
    }
}
