//! Discrete Fourier transforms over the last one to three axes.

use num_complex::Complex;
use rustfft::{FftDirection, FftNum};
use tenrec_core::{Element, Threads};

use super::cast::check_precision;
use super::{fft_plans, fft_products};
use crate::prelude::*;

const REAL_TYPES: &str = "Treal: {float32, float64} = float32; Tcomplex: {complexes} = complex64";

/// A transform of complex numbers over `RANK` axes.
const fn complex<const RANK: usize>(name: &'static str) -> Op {
    Op::new(name, "input: Tcomplex -> output: Tcomplex", "Tcomplex: {complexes} = complex64")
        .infer(|cx| cx.check_min_rank(0, RANK).and(infer::like_input(cx)))
}

const fn forward<const RANK: usize>(name: &'static str) -> Op {
    complex::<RANK>(name)
        .host(|cx| transform(cx, RANK, FftDirection::Forward))
        .lower_on_device(|cx| fft_products::lower(cx, RANK, FftDirection::Forward))
}

const fn inverse<const RANK: usize>(name: &'static str) -> Op {
    complex::<RANK>(name)
        .host(|cx| transform(cx, RANK, FftDirection::Inverse))
        .lower_on_device(|cx| fft_products::lower(cx, RANK, FftDirection::Inverse))
}

const fn from_real<const RANK: usize>(name: &'static str) -> Op {
    Op::new(name, "input: Treal, fft_length: int32 -> output: Tcomplex", REAL_TYPES)
        .infer(|cx| real_shape(cx, RANK))
        .reads_on_host(&["fft_length"])
        .host(|cx| transform(cx, RANK, FftDirection::Forward))
        .lower_on_device(|cx| fft_products::lower(cx, RANK, FftDirection::Forward))
}

const fn to_real<const RANK: usize>(name: &'static str) -> Op {
    let arguments = "input: Tcomplex, fft_length: int32 -> output: Treal";
    Op { arguments, ..from_real::<RANK>(name) }
        .host(|cx| transform(cx, RANK, FftDirection::Inverse))
        .lower_on_device(|cx| fft_products::lower(cx, RANK, FftDirection::Inverse))
}

pub(super) const OPS: &[Op] = &[
    forward::<1>("FFT"),
    forward::<2>("FFT2D"),
    forward::<3>("FFT3D"),
    inverse::<1>("IFFT"),
    inverse::<2>("IFFT2D"),
    inverse::<3>("IFFT3D"),
    from_real::<1>("RFFT"),
    from_real::<2>("RFFT2D"),
    from_real::<3>("RFFT3D"),
    to_real::<1>("IRFFT"),
    to_real::<2>("IRFFT2D"),
    to_real::<3>("IRFFT3D"),
];

/// The spectrum of real numbers is symmetric, so only this much of its last axis is stored.
pub(super) fn spectrum_len(len: usize) -> usize {
    if len == 0 { 0 } else { len / 2 + 1 }
}

fn real_shape(cx: &Infer<'_>, rank: usize) -> Result<Shapes> {
    check_precision(cx.attrs.dtype("Treal")?, cx.attrs.dtype("Tcomplex")?)?;
    cx.check_min_rank(0, rank)?;
    ensure!(cx.shape(1).admits(&[rank]), "'fft_length' must have shape [{rank}]");
    let lengths = cx.shape_from(1)?;
    let Some(mut dims) = cx.shape(0).dims().map(<[Dim]>::to_vec) else { return Ok(Shapes::new()) };
    let first = dims.len() - rank;
    for (axis, dim) in dims[first..].iter_mut().enumerate() {
        let signal = lengths.dim(axis);
        let spectrum = if axis + 1 == rank { signal.map(spectrum_len) } else { signal };
        let is_inverse = cx.dtype(0).is_complex();
        let (needed, made) = if is_inverse { (spectrum, signal) } else { (signal, spectrum) };
        if let (Some(size @ 1..), Some(needed)) = (*dim, needed) {
            let axis = first + axis;
            ensure!(size >= needed, "'fft_length' needs {needed} on axis {axis}, which has {size}");
        }
        *dim = made;
    }
    infer::one(PartialShape::from_iter(dims))
}

/// Turns one line into another. It may spoil the first, and has scratch memory.
type Line<'a, A, B, S> = &'a (dyn Fn(&mut [A], &mut [B], &mut [S]) -> Result<()> + Sync);

/// One pass over an array, which transforms the lines along an axis and makes that axis the last.
#[derive(Clone, Copy)]
struct Pass<'a> {
    threads: Threads<'a>,
    input: &'a Value,
    axis: Axis,
}

impl<'a> Pass<'a> {
    fn new(threads: Threads<'a>, input: &'a Value, axis: usize) -> Pass<'a> {
        Pass { threads, input, axis: Axis::of(input.shape(), axis) }
    }

    /// Makes `made` elements of the first `taken` of each line, as `[outer * inner, made]`.
    fn run<A: Element, B: Element, S: Element>(
        self,
        [taken, made, scratch]: [usize; 3],
        line: Line<'_, A, B, S>,
    ) -> Result<Value> {
        /// The lines that are gathered together, because they share cache lines.
        const GROUP: usize = 8;
        let (Axis { outer, len, inner }, input) = (self.axis, self.input.as_slice::<A>()?);
        let (lines, group) = (outer * inner, GROUP.min(inner));
        self.threads.make([lines, made], made, 2 * lines * made, &|first, mut output: &mut [B]| {
            let mut gathered = try_filled(A::zeroed(), group * taken)?;
            let (mut scratch, mut next) = (try_filled(S::zeroed(), scratch)?, first);
            while !output.is_empty() {
                let (outer, column) = (next / inner, next % inner);
                let count = group.min(inner - column).min(output.len() / made);
                gather(
                    &input[outer * len * inner + column..],
                    inner,
                    &mut gathered[..count * taken],
                    taken,
                );
                let (results, rest) = output.split_at_mut(count * made);
                for (from, to) in
                    gathered.chunks_exact_mut(taken).zip(results.chunks_exact_mut(made))
                {
                    line(from, to, &mut scratch)?;
                }
                (output, next) = (rest, next + count);
            }
            Ok(())
        })
    }
}

/// Fills `lines`, each `len` long, from the first columns of rows that are `stride` apart.
fn gather<T: Copy>(rows: &[T], stride: usize, lines: &mut [T], len: usize) {
    if stride == 1 {
        return lines.copy_from_slice(&rows[..len]);
    }
    // A few rows at a time, which stay in the cache even if they all fall into one of its sets.
    let whole = len - len % 4;
    for start in (0..whole).step_by(4) {
        let [a, b, c, d] = [0, 1, 2, 3].map(|row| &rows[(start + row) * stride..]);
        for (column, line) in lines.chunks_exact_mut(len).enumerate() {
            line[start..start + 4].copy_from_slice(&[a[column], b[column], c[column], d[column]]);
        }
    }
    for (column, line) in lines.chunks_exact_mut(len).enumerate() {
        (whole..len).for_each(|at| line[at] = rows[at * stride + column]);
    }
}

fn transform(cx: &HostCall<'_>, rank: usize, direction: FftDirection) -> Result<Values> {
    let (input, dtype, shape) = (cx.input(0), cx.output_dtype(0), cx.output_shape(0)?);
    if input.count() == 0 || shape.count() == 0 {
        return Ok(smallvec![Value::zeros(dtype, shape)?]);
    }
    let lengths = match cx.inputs.get(1) {
        Some(lengths) => Shape::from_i64s(&lengths.to_i64s()?)?,
        None => shape[shape.rank() - rank..].into(),
    };
    let transform =
        Transform { threads: cx.threads(), lengths, direction, is_real: cx.inputs.len() > 1 };
    // The browser's module has room for one precision.
    let result = if dtype.real() == DType::F32 && !cfg!(target_family = "wasm") {
        transform.of::<f32>(input.clone())?
    } else {
        let wide = if input.dtype().is_complex() { DType::C128 } else { DType::F64 };
        cx.cast(&transform.of::<f64>(cx.cast(input, wide)?)?, dtype)?
    };
    Ok(smallvec![result.reshaped(shape)?])
}

struct Transform<'a> {
    threads: Threads<'a>,
    /// Of the signal, on each of the last axes.
    lengths: Shape,
    direction: FftDirection,
    is_real: bool,
}

impl Transform<'_> {
    /// Each pass takes the first of the axes and makes it the last, so they end up in order.
    fn of<T: FftNum + Element>(&self, mut x: Value) -> Result<Value>
    where
        Complex<T>: Element,
    {
        let Transform { threads, ref lengths, direction, is_real } = *self;
        let (mut shape, is_forward) = (x.shape().clone(), direction == FftDirection::Forward);
        let (first, last) = (shape.rank() - lengths.rank(), shape.rank() - 1);
        let (len, bins) = (lengths[last - first], spectrum_len(lengths[last - first]));
        let scale = T::from_f64(1.0 / lengths.count() as f64).unwrap_or(T::one());
        if is_real && is_forward {
            let plan = fft_plans::from_real::<T>(len);
            shape[last] = bins;
            x = Pass::new(threads, &x, last)
                .run([len, bins, plan.scratch_len], &plan.run)?
                .reshaped(&shape)?;
        }
        for (step, &len) in lengths[..lengths.rank() - usize::from(is_real)].iter().enumerate() {
            let plan = fft_plans::complex::<T>(len, direction);
            let line = |from: &mut _, to: &mut [Complex<T>], scratch: &mut _| {
                plan.process_outofplace_with_scratch(from, to, scratch);
                if !is_forward && !is_real && step == 0 {
                    to.iter_mut().for_each(|z| *z = z.scale(scale));
                }
                Ok(())
            };
            shape[first..].rotate_left(1);
            shape[last] = len;
            x = Pass::new(threads, &x, first)
                .run([len, len, plan.get_outofplace_scratch_len()], &line)?
                .reshaped(&shape)?;
        }
        let pass = Pass::new(threads, &x, first);
        if is_real && !is_forward {
            let plan = fft_plans::to_real::<T>(len);
            return pass.run(
                [bins, len, plan.scratch_len],
                &|from: &mut [Complex<T>], to, scratch| {
                    // A real signal has no imaginary part at these frequencies.
                    from[0].im = T::zero();
                    if len % 2 == 0 {
                        from[bins - 1].im = T::zero();
                    }
                    (plan.run)(from, to, scratch)?;
                    to.iter_mut().for_each(|x: &mut T| *x = *x * scale);
                    Ok(())
                },
            );
        }
        if !is_real || first == last {
            return Ok(x);
        }
        pass.run([bins, bins, 0], &|from: &mut [Complex<T>], to, _: &mut [Complex<T>]| {
            to.copy_from_slice(from);
            Ok(())
        })
    }
}
