//! Discrete Fourier transforms over the last one to three axes, computed in float64.

use rustfft::{Fft, FftDirection, FftPlanner};
use tenrec_core::Complex64;

use super::cast::check_precision;
use crate::prelude::*;

const REAL_TYPES: &str = "Treal: {float32, float64} = float32; Tcomplex: {complexes} = complex64";

/// A transform of complex numbers over `RANK` axes.
const fn complex<const RANK: usize>(name: &'static str) -> Op {
    Op::new(name, "input: Tcomplex -> output: Tcomplex", "Tcomplex: {complexes} = complex64")
        .infer(|cx| cx.check_min_rank(0, RANK).and(infer::like_input(cx)))
}

const fn forward<const RANK: usize>(name: &'static str) -> Op {
    complex::<RANK>(name).host(|cx| transform_complex(cx, RANK, FftDirection::Forward))
}

const fn inverse<const RANK: usize>(name: &'static str) -> Op {
    complex::<RANK>(name).host(|cx| transform_complex(cx, RANK, FftDirection::Inverse))
}

const fn from_real<const RANK: usize>(name: &'static str) -> Op {
    Op::new(name, "input: Treal, fft_length: int32 -> output: Tcomplex", REAL_TYPES)
        .infer(|cx| real_shape(cx, RANK))
        .host(transform_real)
}

const fn to_real<const RANK: usize>(name: &'static str) -> Op {
    let arguments = "input: Tcomplex, fft_length: int32 -> output: Treal";
    Op { arguments, ..from_real::<RANK>(name) }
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
fn spectrum_len(len: usize) -> usize {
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

/// Complex numbers with a shape that is not empty.
struct Grid {
    shape: Shape,
    numbers: Vec<Complex64>,
}

impl Grid {
    fn of(value: &Value) -> Result<Grid> {
        Ok(Grid { shape: value.shape().clone(), numbers: value.to_complexes()? })
    }

    /// Cuts an axis short, or pads it with zeros.
    fn resize(&mut self, axis: usize, size: usize) -> Result<()> {
        let Axis { len, inner, .. } = Axis::of(&self.shape, axis);
        if len != size {
            self.shape[axis] = size;
            let mut resized = try_filled(Complex64::ZERO, self.shape.count())?;
            let kept = len.min(size) * inner;
            for (to, from) in resized.chunks_mut(size * inner).zip(self.numbers.chunks(len * inner))
            {
                to[..kept].copy_from_slice(&from[..kept]);
            }
            self.numbers = resized;
        }
        Ok(())
    }

    fn transform(&mut self, axis: usize, direction: FftDirection) -> Result<()> {
        let Axis { len, inner, .. } = Axis::of(&self.shape, axis);
        let mut transform = Transform::new(len, direction)?;
        let scale = if direction == FftDirection::Inverse { 1.0 / len as f64 } else { 1.0 };
        for block in self.numbers.chunks_mut(len * inner) {
            for start in 0..inner {
                let line = transform.of(block[start..].iter().step_by(inner).copied());
                block[start..]
                    .iter_mut()
                    .step_by(inner)
                    .zip(line)
                    .for_each(|(x, y)| *x = y * scale);
            }
        }
        Ok(())
    }
}

/// An unscaled transform of one length, with the memory that it works in.
pub(super) struct Transform {
    plan: std::sync::Arc<dyn Fft<f64>>,
    line: Vec<Complex64>,
    scratch: Vec<Complex64>,
}

impl Transform {
    pub fn new(len: usize, direction: FftDirection) -> Result<Transform> {
        let line = try_filled(Complex64::ZERO, len)?;
        let plan = FftPlanner::new().plan_fft(len, direction);
        Ok(Transform {
            scratch: try_filled(Complex64::ZERO, plan.get_inplace_scratch_len())?,
            plan,
            line,
        })
    }

    /// The transform of `numbers`, padded with zeros.
    pub fn of(&mut self, mut numbers: impl Iterator<Item = Complex64>) -> &[Complex64] {
        self.line.fill_with(|| numbers.next().unwrap_or_default());
        self.plan.process_with_scratch(&mut self.line, &mut self.scratch);
        &self.line
    }
}

/// The output, which `compute` makes of the input unless one of them is empty.
fn through_grid(cx: &HostCall<'_>, compute: &dyn Fn(&mut Grid) -> Result<()>) -> Result<Values> {
    let (input, dtype, shape) = (cx.input(0), cx.output_dtype(0), cx.output_shape(0)?);
    if input.count() == 0 || shape.count() == 0 {
        return Ok(smallvec![Value::zeros(dtype, shape)?]);
    }
    let mut grid = Grid::of(input)?;
    compute(&mut grid)?;
    Ok(smallvec![Value::from_complexes(dtype, shape, &grid.numbers)?])
}

fn transform_complex(cx: &HostCall<'_>, rank: usize, direction: FftDirection) -> Result<Values> {
    let end = cx.input(0).shape().rank();
    through_grid(cx, &|grid| (end - rank..end).try_for_each(|axis| grid.transform(axis, direction)))
}

fn transform_real(cx: &mut HostCall<'_>) -> Result<Values> {
    let (lengths, rank) = (Shape::from_i64s(&cx.input(1).to_i64s()?)?, cx.input(0).shape().rank());
    let (first, last, len) = (rank - lengths.rank(), rank - 1, lengths[lengths.rank() - 1]);
    let over_outer_axes = |grid: &mut Grid, direction| {
        (first..last).try_for_each(|axis| {
            grid.resize(axis, lengths[axis - first])?;
            grid.transform(axis, direction)
        })
    };
    if !cx.input(0).dtype().is_complex() {
        return through_grid(cx, &|grid| {
            grid.resize(last, len)?;
            grid.transform(last, FftDirection::Forward)?;
            grid.resize(last, spectrum_len(len))?;
            over_outer_axes(grid, FftDirection::Forward)
        });
    }
    through_grid(cx, &|grid| {
        grid.resize(last, spectrum_len(len))?;
        over_outer_axes(grid, FftDirection::Inverse)?;
        grid.resize(last, len)?;
        for row in grid.numbers.chunks_mut(len) {
            (spectrum_len(len)..len).for_each(|at| row[at] = row[len - at].conj());
        }
        grid.transform(last, FftDirection::Inverse)
    })
}
