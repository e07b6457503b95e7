//! Reading and writing blocks of an array at the corners that indices give.
//!
//! The attrs are the dimension numbers of StableHLO's `gather` and `scatter`.

use super::Known;
use crate::prelude::*;

macro_rules! with_dimension_numbers {
    ($more:literal) => {
        concat!(
            "T: type; Tindices: {integers}; window_dims: list(int) >= 0; index_vector_dim: int; \
             index_map: list(int) >= 0; collapsed_dims: list(int) = []; \
             batching_dims: list(int) = []; indices_batching_dims: list(int) = []",
            $more
        )
    };
}

pub(super) const OPS: &[Op] = &[
    // A block that would stick out is moved until it does not.
    Op::new(
        "TenrecGather",
        "input: T, indices: Tindices, sizes: int32 -> output: T",
        with_dimension_numbers!(""),
    )
    .reads_on_host(&["sizes"])
    .infer(|cx| Known::infer(cx, |it| Ok(Blocks::gathered(it)?.shape())))
    .lower_one(gather),
    // Such a block is dropped, unless it `clamps`.
    Op::new(
        "TenrecScatter",
        "input: T, indices: Tindices, updates: T -> output: T",
        with_dimension_numbers!(
            "; combiner: {'set', 'add', 'subtract', 'multiply', 'minimum', 'maximum'} = 'set'; \
             clamps: bool = false"
        ),
    )
    .infer(|cx| Known::infer(cx, |it| Ok(Blocks::scattered(it)?.whole)))
    .lower_one(scatter),
];

struct Blocks {
    whole: Shape,
    /// Of one block, on each axis of the whole.
    sizes: Shape,
    /// The shape of the indices, without the axis that holds a corner's coordinates.
    grid: Shape,
    vector_axis: usize,
    /// The axis of the whole that each coordinate is on.
    index_map: Vec<usize>,
    /// Axes of the whole, each with the axis of the grid whose position is its coordinate.
    batching: Vec<(usize, usize)>,
    /// The axes of the whole that all blocks together have too, each with its place there.
    windows: Vec<(usize, usize)>,
}

impl Blocks {
    /// With blocks of one element.
    fn of(it: &Known<'_>) -> Result<Blocks> {
        let (whole, mut grid) = (it.shapes[0].clone(), it.shapes[1].to_vec());
        let vector_axis = it.attrs.size("index_vector_dim")?;
        ensure!(vector_axis <= grid.len(), "the indices have no axis {vector_axis}");
        let axes = |name: &str, rank: usize| {
            sizes::distinct_axes(&it.attrs.ints(name)?, rank)?;
            it.attrs.sizes(name)
        };
        let partners = axes("indices_batching_dims", grid.len())?;
        let coordinates = if vector_axis < grid.len() { grid.remove(vector_axis) } else { 1 };
        let [index_map, collapsed, batching] =
            ["index_map", "collapsed_dims", "batching_dims"].map(|name| axes(name, whole.rank()));
        let (index_map, collapsed, batching) = (index_map?, collapsed?, batching?);
        let is_kept = |axis: &usize| !collapsed.contains(axis) && !batching.contains(axis);
        let kept = Vec::from_iter((0..whole.rank()).filter(is_kept));
        let places = axes("window_dims", grid.len() + kept.len())?;
        let mut agree = index_map.len() == coordinates
            && places.len() == kept.len()
            && partners.len() == batching.len()
            && !partners.contains(&vector_axis);
        let partners = partners.into_iter().map(|axis| axis - usize::from(axis > vector_axis));
        let batching = Vec::from_iter(batching.into_iter().zip(partners));
        agree = agree && batching.iter().all(|&(axis, partner)| whole[axis] == grid[partner]);
        ensure!(agree, "the dimension numbers do not fit {whole} and indices of {}", it.shapes[1]);
        let (sizes, windows) = (whole.iter().map(|_| 1).collect(), kept.into_iter().zip(places));
        let (grid, windows) = (grid.into(), windows.collect());
        Ok(Blocks { whole, sizes, grid, vector_axis, index_map, batching, windows })
    }

    fn sized(mut self, size: impl Fn(usize, usize) -> usize) -> Result<Blocks> {
        self.windows.iter().for_each(|&(axis, place)| self.sizes[axis] = size(axis, place));
        let Blocks { sizes, whole, .. } = &self;
        let fits = self.windows.iter().all(|&(axis, _)| sizes[axis] <= whole[axis]);
        ensure!(fits, "a block of shape {sizes} does not fit in {whole}");
        Ok(self)
    }

    fn gathered(it: &Known<'_>) -> Result<Blocks> {
        let sizes = it.sizes(2, it.shapes[0].rank(), 0)?;
        let blocks = Blocks::of(it)?.sized(|axis, _| sizes[axis])?;
        let has_source = !blocks.whole.contains(&0) || blocks.shape().contains(&0);
        ensure!(has_source, "there is nothing to gather from {}", blocks.whole);
        Ok(blocks)
    }

    fn scattered(it: &Known<'_>) -> Result<Blocks> {
        let updates = &it.shapes[2];
        let blocks = Blocks::of(it)?.sized(|_, place| updates.get(place).copied().unwrap_or(0))?;
        let wanted = blocks.shape();
        ensure!(*updates == wanted, "'updates' must have shape {wanted}, but has {updates}");
        Ok(blocks)
    }

    /// The places and sizes of the axes of all blocks together, in the order in which the primitive
    /// has them: the grid comes before axis `first` of the whole.
    fn layout(&self, first: usize) -> Vec<(usize, usize)> {
        let is_free = |place: &usize| self.windows.iter().all(|(_, taken)| taken != place);
        let grid = (0..).filter(is_free).zip(self.grid.iter().copied());
        let mut axes =
            Vec::from_iter(self.windows.iter().map(|&(a, place)| (place, self.sizes[a])));
        let at = self.windows.partition_point(|&(axis, _)| axis < first);
        axes.splice(at..at, grid);
        axes
    }

    /// Of all blocks together.
    fn shape(&self) -> Shape {
        let mut axes = self.layout(0);
        axes.sort_unstable();
        axes.into_iter().map(|(_, size)| size).collect()
    }

    /// From the first to the last axis of which a block has only a part.
    fn partial_axes(&self) -> std::ops::Range<usize> {
        let mut partial = (0..self.whole.rank()).filter(|&a| self.sizes[a] < self.whole[a]);
        partial.next().map_or(0..0, |first| first..partial.next_back().unwrap_or(first) + 1)
    }

    /// The flat position within `axes` of each element of each block, as `[grid.., axes..]`.
    fn positions(
        &self,
        cx: &mut Emitter,
        indices: Val,
        axes: std::ops::Range<usize>,
        clamps: bool,
    ) -> Result<Val> {
        let is_narrow = matches!(cx.dtype(indices), DType::I32) || cx.dtype(indices).size() < 4;
        let is_small = i32::try_from(self.whole.count()).is_ok();
        let dtype = if is_narrow && is_small { DType::I32 } else { DType::I64 };
        let shape = [&self.grid[..], &self.sizes[axes.clone()]].concat();
        let strides = View::dense(&self.whole[axes.clone()]).strides;
        let stride = |axis: usize| axis.checked_sub(axes.start).and_then(|at| strides.get(at));
        let mut terms = Vec::new();
        let in_block = axes.clone().zip(self.grid.rank()..);
        for (axis, along) in self.batching.iter().copied().chain(in_block) {
            if let Some(&stride) = stride(axis).filter(|_| shape[along] > 1) {
                let mut line = vec![1; shape.len()];
                line[along] = shape[along];
                let counted = cx.iota(dtype, shape[along])?;
                terms.push((cx.reshape(counted, line)?, stride));
            }
        }
        let indices = match cx.dtype(indices) {
            DType::U64 => cx.min(indices, 2f64.powi(62))?,
            _ => indices,
        };
        let (indices, mut tests) = (cx.cast(indices, dtype)?, Vec::new());
        for (coordinate, &axis) in self.index_map.iter().enumerate() {
            let start = match self.index_map.len() {
                1 => indices,
                _ => cx.narrow(indices, self.vector_axis, coordinate, 1)?,
            };
            let start = cx.reshape(start, [&self.grid[..], &vec![1; axes.len()]].concat())?;
            let inside = cx.clamp(start, 0.0, (self.whole[axis] - self.sizes[axis]) as f64)?;
            terms.extend(stride(axis).map(|&stride| (inside, stride)));
            tests.extend((!clamps).then(|| cx.equal(start, inside)).transpose()?);
        }
        let mut sum = None;
        for (term, stride) in terms {
            let term = if stride == 1 { term } else { cx.mul(term, stride as f64)? };
            sum = Some(sum.map_or(Ok(term), |sum| cx.add(sum, term))?);
        }
        let sum = sum.map_or_else(|| cx.zeros(dtype, []), Ok)?;
        let positions =
            tests.into_iter().try_fold(sum, |x, is_inside| cx.select(is_inside, x, -1.0));
        cx.broadcast_to(positions?, shape)
    }
}

fn gather(cx: &mut Lower<'_>) -> Result<Val> {
    let ([x, indices], blocks) = (cx.args(), Blocks::gathered(&Known::of(cx))?);
    let (axes, whole) = (blocks.partial_axes(), &blocks.whole);
    let positions = blocks.positions(cx, indices, axes.clone(), true)?;
    let parts = [&whole[..axes.start], &whole[axes.clone()], &whole[axes.end..]];
    let table = cx.reshape(x, parts.map(|part| part.iter().product::<usize>()))?;
    let count = cx.count(positions);
    let positions = cx.reshape(positions, [count])?;
    let (places, shape): (Vec<_>, Vec<_>) = blocks.layout(axes.start).into_iter().unzip();
    let taken = cx.take(table, 1, positions)?;
    let taken = cx.reshape(taken, shape)?;
    let mut order = Vec::from_iter(0..places.len());
    order.sort_unstable_by_key(|&axis| places[axis]);
    cx.transpose(taken, &order)
}

fn scatter(cx: &mut Lower<'_>) -> Result<Val> {
    let ([x, indices, updates], blocks) = (cx.args(), Blocks::scattered(&Known::of(cx))?);
    if cx.count(updates) == 0 {
        return Ok(x);
    }
    let combine = match cx.attrs.str("combiner")? {
        "add" => Some(BinaryOp::Add),
        "subtract" => Some(BinaryOp::Sub),
        "multiply" => Some(BinaryOp::Mul),
        "minimum" => Some(BinaryOp::Min),
        "maximum" => Some(BinaryOp::Max),
        _ => None,
    };
    let (dtype, end, clamps) = (cx.dtype(x), blocks.partial_axes().end, cx.attrs.bool("clamps")?);
    let is_number = !dtype.is_opaque() && dtype != DType::Bool;
    ensure!(combine.is_none() || is_number, "values of type {dtype} cannot be combined");
    let positions = blocks.positions(cx, indices, 0..end, clamps)?;
    let order = Vec::from_iter(blocks.layout(0).into_iter().map(|(place, _)| place));
    let updates = cx.transpose(updates, &order)?;
    let (bound, inner) = blocks.whole.split_at(end);
    let scatter = Scatter {
        bounds: [bound.iter().product::<usize>()].into(),
        inner: inner.iter().product(),
        count: cx.count(positions),
        combine,
        skip_negative: !clamps,
    };
    cx.prim(Prim::Scatter(scatter), &[x, positions, updates], dtype, blocks.whole)
}
