//! Philox-4x32-10, and the distributions that TensorFlow draws from it.

use std::f64::consts::TAU;

use bytemuck::Pod;
use tenrec_core::prim::Distribution;
use tenrec_core::{DType, Kernel, Result, bail, bf16, f16};

use super::launch::kernel;
use crate::Cpu;
use crate::math::functions;
use crate::simd::{Isa, Simd, with_simd};

/// What the generator gives for one value of its counter.
type Block = [u32; 4];

/// The blocks that are computed side by side.
const BATCH: usize = 64;

#[derive(Clone, Copy)]
struct Philox {
    counter: u128,
    key: [u32; 2],
}

impl Philox {
    fn new(state: &[u32]) -> Philox {
        let counter = state[..4].iter().rfold(0, |high, &word| high << 32 | u128::from(word));
        Philox { counter, key: [state[4], state[5]] }
    }

    /// The words of the blocks `first`, `first + step` and so on.
    #[inline(always)]
    fn blocks<const N: usize>(self, first: u64, step: u64) -> [[u32; N]; 4] {
        // Words lie in 64-bit lanes, where the compiler finds the widening vector multiplication.
        let [mut a, mut b, mut c, mut d] = [[0u64; N]; 4];
        for i in 0..N {
            let counter = self.counter.wrapping_add((first + i as u64 * step).into());
            (a[i], c[i]) = (counter as u64, (counter >> 64) as u64);
            (b[i], d[i]) = (a[i] >> 32, c[i] >> 32);
        }
        let mut key = self.key;
        for _ in 0..10 {
            for i in 0..N {
                let x = u64::from(a[i] as u32) * 0xd251_1f53;
                let y = u64::from(c[i] as u32) * 0xcd9e_8d57;
                (a[i], b[i]) = (y >> 32 ^ b[i] ^ u64::from(key[0]), y);
                (c[i], d[i]) = (x >> 32 ^ d[i] ^ u64::from(key[1]), x);
            }
            key = [key[0].wrapping_add(0x9e37_79b9), key[1].wrapping_add(0xbb67_ae85)];
        }
        let mut words = [[0; N]; 4];
        for (words, lanes) in words.iter_mut().zip([&a, &b, &c, &d]) {
            words.iter_mut().zip(lanes).for_each(|(word, &lane)| *word = lane as u32);
        }
        words
    }

    fn batch(self, isa: Isa, first: u64, step: u64) -> [[u32; BATCH]; 4] {
        with_simd!(isa, _V => self.blocks(first, step))
    }
}

/// Random bits become the mantissa of a number in `[1, 2)`.
fn uniform_f32(word: u32) -> f32 {
    f32::from_bits(word & 0x7f_ffff | 1f32.to_bits()) - 1.0
}

fn uniform_f64([a, b, c, d]: Block) -> [f64; 2] {
    [(a, b), (c, d)].map(|(high, low)| {
        f64::from_bits(u64::from(high & 0xf_ffff) << 32 | u64::from(low) | 1f64.to_bits()) - 1.0
    })
}

/// The Box-Muller transform.
fn normal_f32(block: Block) -> [f32; 4] {
    let pair = |radius: u32, angle: u32| {
        let radius = (-2.0 * uniform_f32(radius).max(1e-7).ln()).sqrt();
        let (sin, cos) = ((TAU * f64::from(uniform_f32(angle))) as f32).sin_cos();
        [radius * sin, radius * cos]
    };
    bytemuck::cast([pair(block[0], block[1]), pair(block[2], block[3])])
}

fn normal_f64(block: Block) -> [f64; 2] {
    let [radius, angle] = uniform_f64(block);
    let (radius, (sin, cos)) = ((-2.0 * radius.max(1e-7).ln()).sqrt(), (TAU * angle).sin_cos());
    [radius * sin, radius * cos]
}

pub(super) fn prepare(
    cpu: Cpu,
    distribution: Distribution,
    dtype: DType,
) -> Result<Box<dyn Kernel>> {
    use {DType::*, Distribution::*};
    let truncated = distribution == TruncatedNormal;
    Ok(match (distribution, dtype) {
        (Bits, I32 | U32 | I64 | U64) => plain(cpu, |block| block),
        (Uniform, F32) => plain(cpu, |block| block.map(uniform_f32)),
        (Uniform, F64) => plain(cpu, uniform_f64),
        (Uniform, F16) => plain(cpu, |block| block.map(|w| f16::from_f32(uniform_f32(w << 13)))),
        (Uniform, BF16) => plain(cpu, |block| block.map(|w| bf16::from_f32(uniform_f32(w << 16)))),
        (Normal, F32) => normal_vectors(cpu),
        (TruncatedNormal, F32) => normal(cpu, truncated, normal_f32, |x| x),
        (Normal | TruncatedNormal, F64) => normal(cpu, truncated, normal_f64, |x| x),
        (Normal | TruncatedNormal, F16) => normal(cpu, truncated, normal_f32, f16::from_f32),
        (Normal | TruncatedNormal, BF16) => normal(cpu, truncated, normal_f32, bf16::from_f32),
        _ => bail!(Unimplemented, "cannot draw {distribution:?} samples of type {dtype}"),
    })
}

/// [`normal_f32`] on whole vectors of blocks.
fn normal_vectors(cpu: Cpu) -> Box<dyn Kernel> {
    #[inline(always)]
    fn transform<V: Simd>(words: [[u32; BATCH]; 4]) -> [[f32; 4]; BATCH] {
        let mut numbers = [[0.0; BATCH]; 4];
        for ([radii, angles], [sines, cosines]) in
            words.as_chunks().0.iter().zip(numbers.as_chunks_mut().0)
        {
            for at in 0..BATCH {
                sines[at] = uniform_f32(radii[at]);
                cosines[at] = (TAU * f64::from(uniform_f32(angles[at]))) as f32;
            }
            for at in (0..BATCH).step_by(V::LANES) {
                let log = functions::log(V::load(&sines[at..]).at_least(V::splat(1e-7)));
                let (radius, angle) = ((V::splat(-2.0) * log).sqrt(), V::load(&cosines[at..]));
                (radius * functions::sin(angle)).store(&mut sines[at..]);
                (radius * functions::cos(angle)).store(&mut cosines[at..]);
            }
        }
        std::array::from_fn(|at| [numbers[0][at], numbers[1][at], numbers[2][at], numbers[3][at]])
    }
    kernel(move |operands| {
        let (philox, output) = (Philox::new(operands.input(0)), operands.output::<f32>(0));
        cpu.for_ranges(output.count().div_ceil(4 * BATCH), 8, |batches| {
            for batch in batches {
                let (words, start) =
                    (philox.batch(cpu.isa, (batch * BATCH) as u64, 1), 4 * BATCH * batch);
                let samples = with_simd!(cpu.isa, V => transform::<V>(words));
                let len = (4 * BATCH).min(output.count() - start);
                // SAFETY: each task has its own batches.
                unsafe { output.write(start, &samples.as_flattened()[..len]) };
            }
        });
        Ok(())
    })
}

fn plain<T: Pod + Send, const N: usize>(
    cpu: Cpu,
    samples: impl Fn(Block) -> [T; N] + Send + Sync + 'static,
) -> Box<dyn Kernel> {
    in_groups(cpu, 1, move |block, _, _| samples(block))
}

fn normal<Wide: Copy + Into<f64> + 'static, T: Pod + Send, const N: usize>(
    cpu: Cpu,
    truncated: bool,
    draw: fn(Block) -> [Wide; N],
    narrow: impl Fn(Wide) -> T + Copy + Send + Sync + 'static,
) -> Box<dyn Kernel> {
    if !truncated {
        return plain(cpu, move |block| draw(block).map(narrow));
    }
    // Each sample has 256 words to itself, so that groups do not depend on each other's rejections.
    in_groups(cpu, 64 * N as u64, move |mut block, philox, mut position| {
        let (mut samples, mut found) = ([T::zeroed(); N], 0);
        loop {
            for sample in draw(block).into_iter().filter(|&x| x.into().abs() < 2.0) {
                samples[found] = narrow(sample);
                found += 1;
                if found == N {
                    return samples;
                }
            }
            position += 1;
            block = philox.blocks(position, 0).map(|[word]| word);
        }
    })
}

/// Fills the output in groups of `N`, which start `step` blocks apart. `group` gets the first
/// block, the generator, and the block's position.
fn in_groups<T: Pod + Send, const N: usize>(
    cpu: Cpu,
    step: u64,
    group: impl Fn(Block, Philox, u64) -> [T; N] + Send + Sync + 'static,
) -> Box<dyn Kernel> {
    kernel(move |operands| {
        let (philox, output) = (Philox::new(operands.input(0)), operands.output::<T>(0));
        let count = output.count();
        cpu.for_ranges(count.div_ceil(BATCH * N), 8, |batches| {
            for batch in batches {
                let first = (batch * BATCH) as u64 * step;
                let [a, b, c, d] = philox.batch(cpu.isa, first, step);
                let draw =
                    |i: usize| group([a[i], b[i], c[i], d[i]], philox, first + i as u64 * step);
                // SAFETY: each task has its own batches.
                let own =
                    unsafe { output.part(batch * BATCH * N..count.min((batch + 1) * BATCH * N)) };
                let (groups, rest) = own.as_chunks_mut::<N>();
                groups
                    .iter_mut()
                    .enumerate()
                    .for_each(|(i, group)| _ = group.write_copy_of_slice(&draw(i)));
                if !rest.is_empty() {
                    rest.write_copy_of_slice(&draw(groups.len())[..rest.len()]);
                }
            }
        });
        Ok(())
    })
}
