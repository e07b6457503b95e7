//! The layers of quantized models: codes with one zero point times integer weights, summed exactly.

use std::sync::Arc;

use tenrec_core::prim::{Conv, Prim, Window, ZeroPoints};
use tenrec_core::{DType, Precision, Result, Value};

use super::weights::{self, Integral};
use super::{Channels, Microkernel, available};
use crate::Cpu;
use crate::dense::Method;
use crate::dense::blocking::{Blocking, Known};
use crate::dense::dequantize::Dequantize;
use crate::dense::finish::Finish;
use crate::dense::gemm::{Gemm, Operands};
use crate::dense::lower::{Matrices, Product, lower};
use crate::dense::padding::Padding;
use crate::io::Shared;

/// Such a product, before its weights are packed.
pub(in crate::dense) struct Integers {
    kernel: &'static Microkernel,
    /// Of words.
    product: Product,
    source: Matrices,
    channels: Channels,
    integral: Integral,
    zero: u8,
    /// The images that the tiles read, if they cannot read the input.
    copy: Option<Padding>,
}

impl Integers {
    /// With the processor's best microkernel.
    pub fn new(cpu: &Cpu, prim: &Prim, weights: DType, zeros: ZeroPoints) -> Option<Integers> {
        let kernel = available(cpu.isa).find(|kernel| kernel.precision == Precision::Int8)?;
        Integers::with(kernel, prim, weights, zeros)
    }

    pub fn with(
        kernel: &'static Microkernel,
        prim: &Prim,
        weights: DType,
        zeros: ZeroPoints,
    ) -> Option<Integers> {
        let plain = lower(prim).ok()?.products.pop().filter(|it| it.sizes()[0] == 1)?;
        let ([_, m, k, n], size) = (plain.sizes(), kernel.per_word);
        let conv = match prim {
            Prim::Conv(conv, _) => conv.clone(),
            // Dense rows are the pixels of an image.
            _ if plain.a == Matrices::dense(m, k) && plain.c == Matrices::dense(m, n) => {
                let axis = |len| Window {
                    input: len,
                    output: len,
                    size: 1,
                    stride: 1,
                    dilation: 1,
                    pad: 0,
                };
                let windows = vec![axis(m), axis(1)];
                Conv { batch: 1, windows, in_channels: k, out_channels: n, groups: 1 }
            }
            _ => return None,
        };
        let channels = Channels::new(conv.in_channels, size);
        let (copy, Product { a, c, .. }) =
            channels.lower(&conv, size != 4 || !channels.are_whole())?;

        let least = if weights == DType::I8 { -128 } else { 0 } - i32::from(zeros.weights);
        let is_wide = size == 4 && least != -128;
        let fits = (-255..0).contains(&least)
            && k <= (i32::MAX / 255 / (-least).max(least + 255)) as usize;
        let integral = Integral { zero: zeros.weights, terms: 1 + usize::from(is_wide) };
        let mut a = a.in_words(size).filter(|_| fits)?;
        a.columns = a.columns.repeated(integral.terms);
        let product = Product { b: Matrices::dense(a.columns.len(), n), a, c, channel_step: 0 };
        let zero = zeros.input.try_into().ok()?;
        Some(Integers { kernel, product, source: plain.b, channels, integral, zero, copy })
    }

    pub fn plan(self, cpu: &Cpu, constant: &Value) -> Result<Box<dyn Method<u8>>> {
        let Integers { kernel, product, source, channels, integral, zero, copy } = self;
        let mut blocking = Blocking::new(cpu, &product, Known::OnlyNow);
        // A sum stays in its register to the end, where it is exact.
        (blocking.block[1], blocking.copies_a) = (product.sizes()[2], false);
        let weights = weights::pack(
            cpu,
            kernel,
            (&source, channels),
            Some(integral),
            blocking.panels,
            constant,
        )?;
        let shifted = i32::from(zero) - i32::from(kernel.code_shift);
        let offset = |&sum: &f32| f32::from_bits((sum as i32).wrapping_mul(shifted) as u32);
        let offsets = weights::columns(&weights, blocking.panels)[1].iter().map(offset).collect();
        let gemm = Gemm::new(product, blocking, Some(kernel), Some(Arc::clone(&weights)));
        let (cpu, size) = (cpu.clone(), size_of::<f32>() / kernel.per_word);
        Ok(Box::new(Exact { cpu, gemm, offsets, copy, channels, size, zero }))
    }
}

struct Exact {
    cpu: Cpu,
    gemm: Gemm,
    offsets: Vec<f32>,
    copy: Option<Padding>,
    channels: Channels,
    /// The bytes of a code in a word.
    size: usize,
    zero: u8,
}

impl Exact {
    fn copy_pixels(&self, from: &[u8], to: &mut [u8]) {
        let Channels { given, padded } = self.channels;
        if self.size == 1 {
            return self.channels.pad(1, from, to);
        }
        let [given, padded] =
            if given == padded { [from.len().max(1); 2] } else { [given, padded] };
        for (to, from) in bytemuck::cast_slice_mut(to).chunks_mut(padded).zip(from.chunks(given)) {
            to.iter_mut().zip(from).for_each(|(to, &x)| *to = u16::from(x));
        }
    }
}

impl Method<u8> for Exact {
    fn precision(&self) -> Precision {
        Precision::Int8
    }

    unsafe fn run(
        &self,
        a: &[u8],
        _: &[f32],
        out: Shared<'_, f32>,
        finish: &Finish<'_>,
    ) -> Result<()> {
        let &Exact { ref gemm, channels: Channels { given, padded }, size, zero, .. } = self;
        let write_row = |_, source: usize, [before, row, after]: [&mut [u8]; 3]| {
            let len = row.len() / size / padded * given;
            self.copy_pixels(&a[source * len..][..len], row);
            for border in [before, after] {
                match size {
                    1 => border.fill(zero),
                    _ => border.as_chunks_mut().0.fill(u16::from(zero).to_ne_bytes()),
                }
            }
        };
        let copy = self.copy.as_ref().map(|it| it.fill::<u8>(&self.cpu, size, &write_row));
        let copy = copy.transpose()?;
        let a = copy.as_deref().unwrap_or(a);
        let dequantize = Dequantize { column_offsets: &self.offsets, ..Dequantize::default() };
        gemm.for_each_task(|task| {
            let operands = Operands { a: a.as_ptr().cast(), b: &[], dequantize };
            // SAFETY: the caller vouches for the operands, and the product was lowered for the copy.
            unsafe { gemm.run_task(task, operands, out.as_ptr(), finish) }
        })
    }
}
