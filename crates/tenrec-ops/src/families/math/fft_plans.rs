//! Plans for the transform of one line.

use std::any::Any;
use std::sync::Arc;

use num_complex::Complex;
use parking_lot::Mutex;
use realfft::RealFftPlanner;
use rustfft::algorithm::{BluesteinsAlgorithm, Radix4};
use rustfft::{Fft, FftDirection, FftNum, FftPlanner};

use crate::prelude::*;

/// The planners would add 50 KB to the browser's module. Two of their algorithms cover all lengths.
const IS_SMALL: bool = cfg!(target_family = "wasm");

type Run<A, B, T> = dyn Fn(&mut [A], &mut [B], &mut [Complex<T>]) -> Result<()> + Send + Sync;

/// A transform between real numbers and half a spectrum.
pub(super) struct RealPlan<A, B, T> {
    pub scratch_len: usize,
    /// It may spoil its input.
    pub run: Box<Run<A, B, T>>,
}

pub(super) fn complex<T: FftNum>(len: usize, direction: FftDirection) -> Arc<dyn Fft<T>> {
    plan(len, direction, || -> Arc<dyn Fft<T>> {
        match IS_SMALL {
            false => FftPlanner::new().plan_fft(len, direction),
            true if len.is_power_of_two() => Arc::new(Radix4::new(len, direction)),
            true => Arc::new(BluesteinsAlgorithm::new(
                len,
                complex((2 * len).next_power_of_two(), direction),
            )),
        }
    })
}

pub(super) fn from_real<T: FftNum>(len: usize) -> Arc<RealPlan<T, Complex<T>, T>> {
    plan(len, FftDirection::Forward, || {
        if IS_SMALL {
            let spread = |from: &[T], at: usize| Complex::new(from[at], T::zero());
            return through_complex(len, FftDirection::Forward, spread, |z| z);
        }
        let plan = RealFftPlanner::new().plan_fft_forward(len);
        Arc::new(RealPlan {
            scratch_len: plan.get_scratch_len(),
            run: Box::new(move |x, y, scratch| {
                plan.process_with_scratch(x, y, scratch).map_err(mismatch)
            }),
        })
    })
}

/// Its input must be real at the frequencies where that of a real signal is.
pub(super) fn to_real<T: FftNum>(len: usize) -> Arc<RealPlan<Complex<T>, T, T>> {
    plan(len, FftDirection::Inverse, || {
        if IS_SMALL {
            let mirror = move |from: &[Complex<T>], at: usize| {
                from.get(at).copied().unwrap_or_else(|| from[len - at].conj())
            };
            return through_complex(len, FftDirection::Inverse, mirror, |z| z.re);
        }
        let plan = RealFftPlanner::new().plan_fft_inverse(len);
        Arc::new(RealPlan {
            scratch_len: plan.get_scratch_len(),
            run: Box::new(move |x, y, scratch| {
                plan.process_with_scratch(x, y, scratch).map_err(mismatch)
            }),
        })
    })
}

fn through_complex<A, B: 'static, T: FftNum>(
    len: usize,
    direction: FftDirection,
    element: impl Fn(&[A], usize) -> Complex<T> + Send + Sync + 'static,
    result: fn(Complex<T>) -> B,
) -> Arc<RealPlan<A, B, T>> {
    let plan = complex::<T>(len, direction);
    Arc::new(RealPlan {
        scratch_len: len + plan.get_inplace_scratch_len(),
        run: Box::new(move |from, to, scratch| {
            let (line, scratch) = scratch.split_at_mut(len);
            line.iter_mut().enumerate().for_each(|(at, z)| *z = element(from, at));
            plan.process_with_scratch(line, scratch);
            to.iter_mut().zip(line).for_each(|(to, z)| *to = result(*z));
            Ok(())
        }),
    })
}

fn mismatch(error: realfft::FftError) -> tenrec_core::Error {
    err!(Internal, "a transform refused its buffers: {error}")
}

/// The plan of type `P` for a length and a direction. The latest few are kept, unless they are large.
fn plan<P: Any + Clone + Send>(len: usize, direction: FftDirection, make: impl FnOnce() -> P) -> P {
    const KEPT: usize = 16;
    const LONGEST_KEPT: usize = 1 << 20;
    type Entry = ((usize, FftDirection), Box<dyn Any + Send>);
    static PLANS: Mutex<Vec<Entry>> = Mutex::new(Vec::new());
    let key = (len, direction);
    let known =
        PLANS.lock().iter().filter(|it| it.0 == key).find_map(|it| it.1.downcast_ref().cloned());
    known.unwrap_or_else(|| {
        let plan = make();
        if len <= LONGEST_KEPT {
            let mut plans = PLANS.lock();
            plans.insert(0, (key, Box::new(plan.clone())));
            plans.truncate(KEPT);
        }
        plan
    })
}
