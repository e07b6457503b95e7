//! Products of 16-bit floats, computed in float32 and rounded once.

use std::marker::PhantomData;

use half::slice::HalfFloatSliceExt;
use tenrec_core::prim::Prim;
use tenrec_core::{DType, Element, Kernel, Precision, Region, Result, Value, bf16, err};

use super::Method;
use super::finish::Finish;
use super::narrow::{self, Choice};
use super::storage::Storage;
use super::store::{Steps, Store};
use crate::Cpu;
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

/// With fewer rows, packing the second operand in every run costs more than it gains.
const FEWEST_ROWS: usize = 128;

/// A kernel for a product of bfloat16 on the processor's own instructions, where that is faster.
pub(super) fn in_bfloat16(cpu: &Cpu, prim: &Prim) -> Option<Box<dyn Kernel>> {
    let choice = InBFloat16::choice(cpu, prim).filter(|choice| choice.rows() >= FEWEST_ROWS);
    choice.map(|_| Box::new(InBFloat16 { cpu: cpu.clone(), prim: prim.clone() }) as _)
}

struct InBFloat16 {
    cpu: Cpu,
    prim: Prim,
}

impl InBFloat16 {
    fn choice(cpu: &Cpu, prim: &Prim) -> Option<Choice> {
        narrow::best(cpu, prim, Storage::BFloat16, Precision::BFloat16)
    }
}

impl Kernel for InBFloat16 {
    unsafe fn launch(&self, inputs: &[Region<'_>], outputs: &[Region<'_>]) -> Result<()> {
        let choice =
            Self::choice(&self.cpu, &self.prim).ok_or_else(|| err!(Internal, "no kernel"))?;
        // SAFETY: the regions match the spec, and only the store writes the output.
        unsafe {
            let halves = io::input::<bf16>(&inputs[1]);
            let mut b = Value::zeros(DType::F32, [halves.len()])?;
            halves.convert_to_f32_slice(b.as_mut_slice()?);
            let (output, clamp) = (Storage::BFloat16, [f32::NEG_INFINITY, f32::INFINITY]);
            let steps = Steps { unary: None, residual: None, clamp, output };
            let store = Store {
                steps,
                residual: std::ptr::null(),
                output: Shared::of(&outputs[0]).as_ptr(),
            };
            let finish = Finish { store: Some(&store), ..Finish::NOTHING };
            let a = io::input::<u8>(&inputs[0]);
            choice.plan(&self.cpu, &b)?.run(a, &[], Shared::new(&mut []), &finish)
        }
    }
}
