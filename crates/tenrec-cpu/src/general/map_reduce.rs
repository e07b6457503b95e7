//! A map and then a reduction, a chunk at a time, so that the map's result stays in the cache.

use smallvec::SmallVec;
use tenrec_core::prim::{Axis, Map, ReduceOp, View};
use tenrec_core::{DType, Kernel, KernelSpec, Region, Result, Shape};

use super::launch::kernel;
use super::{map, reduce};
use crate::Cpu;
use crate::io::{Scratch, Shared};

/// The elements of a chunk: enough to repay two launches, and few enough for the second cache.
const CHUNK: std::ops::RangeInclusive<usize> = 2 << 10..=32 << 10;

/// A chunk leaves a partial result for at most one in so many of its elements.
const FEWEST_ROWS: usize = 8;

/// Equal runs of the map's result, each of which is whole rows of one reduction.
struct Chunks {
    /// The map of the first.
    first: Map,
    /// The chunks along each leading axis, and for each input how far apart they lie.
    grid: Shape,
    steps: Vec<View>,
}

impl Chunks {
    fn of(map: &Map, Axis { len, inner, .. }: Axis) -> Option<Chunks> {
        let mut views = map.views.clone();
        let shape = View::collapse(&map.shape, &mut views);
        let size =
            |axis: usize, slices: usize| slices * shape[axis + 1..].iter().product::<usize>();
        let axis = (0..shape.rank()).find(|&axis| size(axis, 1) <= *CHUNK.end())?;
        let suits = |&slices: &usize| {
            let size = size(axis, slices);
            shape[axis].is_multiple_of(slices)
                && size.is_multiple_of(inner)
                && size >= (FEWEST_ROWS * inner).max(*CHUNK.start())
                && (len * inner).is_multiple_of(size)
        };
        let slices = (1..=shape[axis].min(CHUNK.end() / size(axis, 1))).rev().find(suits)?;
        let (mut grid, mut own) = (Shape::from(&shape[..=axis]), Shape::from(&shape[axis..]));
        (grid[axis], own[0]) = (shape[axis] / slices, slices);
        let within = |view: &View| View { strides: view.strides[axis..].into(), ..*view };
        let between = |view: &View| {
            let mut step = View { offset: 0, strides: view.strides[..=axis].into() };
            step.strides[axis] *= slices as isize;
            step
        };
        let first = Map { shape: own, views: views.iter().map(within).collect(), ..map.clone() };
        Some(Chunks { first, grid, steps: views.iter().map(between).collect() })
    }

    /// For a step that a GPU has left to the CPU, and that has no such runs.
    fn whole(map: &Map) -> Chunks {
        let steps = vec![View { offset: 0, strides: Default::default() }; map.views.len()];
        Chunks { first: map.clone(), grid: Shape::scalar(), steps }
    }

    /// How many elements an input's part of chunk `index` lies after that of the first.
    fn distance(&self, input: usize, mut index: usize) -> isize {
        let mut distance = 0;
        for (&dim, stride) in self.grid.iter().zip(&self.steps[input].strides).rev() {
            distance += (index % dim) as isize * stride;
            index /= dim;
        }
        distance
    }
}

/// Whether the two are faster as one. Smaller results stay in the cache anyway.
pub(crate) fn pays(map: &Map, axis: Axis) -> bool {
    axis.len * axis.inner >= 2 * CHUNK.end() && Chunks::of(map, axis).is_some()
}

pub(super) fn prepare(
    cpu: Cpu,
    spec: &KernelSpec<'_>,
    map: &Map,
    op: ReduceOp,
    axis: Axis,
) -> Result<Box<dyn Kernel>> {
    let (chunks, own_cpu, own_axis) = match Chunks::of(map, axis) {
        Some(chunks) => {
            let len = chunks.first.shape.count() / axis.inner;
            (chunks, cpu.limited(0, 1), Axis { outer: 1, len, ..axis })
        }
        None => (Chunks::whole(map), cpu.clone(), axis),
    };
    let dtypes = Vec::from_iter(spec.inputs.iter().map(|input| input.dtype));
    let compute = map::prepare(own_cpu.clone(), &chunks.first, &|at| dtypes[at], DType::F32)?;
    let fold = reduce::prepare(own_cpu, op, own_axis, DType::F32);
    // The chunks are equal, so the mean of their means is the mean.
    let rest = Axis { len: axis.len / own_axis.len, ..axis };
    let finish = reduce::prepare(cpu.clone(), op, rest, DType::F32);
    let (count, results) = (chunks.grid.count(), own_axis.outer * own_axis.inner);
    Ok(kernel(move |operands| {
        let mut partial = Scratch::<f32>::new(count * results)?;
        let to = Shared::new(&mut partial);
        cpu.try_for_ranges(count, 1, |own| {
            let mut mapped = Scratch::<f32>::new(chunks.first.shape.count())?;
            let mapped = [region(Shared::new(&mut mapped))];
            for index in own {
                let part = |(input, dtype): (usize, &DType)| {
                    let bytes = chunks.distance(input, index) * dtype.size() as isize;
                    // The map finds its elements by address alone.
                    let data = operands.source(input).cast_mut().wrapping_offset(bytes);
                    Region::Host { data, len: 0 }
                };
                let inputs = SmallVec::<[_; 8]>::from_iter(dtypes.iter().enumerate().map(part));
                // SAFETY: the chunk's views lie in the inputs, and its results are its own.
                unsafe {
                    compute.launch(&inputs, &mapped)?;
                    fold.launch(
                        &mapped,
                        &[region(to.range(index * results..(index + 1) * results))],
                    )?;
                }
            }
            Ok(())
        })?;
        // SAFETY: the chunks have written all the partial results.
        unsafe { finish.launch(&[region(to)], operands.outputs) }
    }))
}

fn region(floats: Shared<'_, f32>) -> Region<'_> {
    Region::Host { data: floats.as_ptr().cast(), len: floats.count() * size_of::<f32>() }
}
