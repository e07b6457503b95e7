//! Builds a [`Recipe`] pass by pass, and fits each pass to the device's limits.

use std::ops::Range;

use tenrec_core::{DType, Error, KernelSpec, Operand};
use tenrec_shader::{Dialect, HEADER_WORDS, Target, Windows};

use crate::program::{self, Program};
use crate::work::ELEMENT;
use crate::{Check, Limits, Pass, Recipe, Storage, Tile, Window};

/// Positions stay below this, in elements and in words, so that they also fit an `i32`.
const POSITIONS: usize = 1 << 31;

/// OpenCL promises 1024 bytes of arguments, which include the buffers.
const PARAM_VECTORS: usize = 48;

/// An operand or a temporary, with its elements.
#[derive(Clone, Copy, Debug)]
pub struct Tensor {
    pub storage: Storage,
    pub dtype: DType,
    pub count: usize,
}

impl Tensor {
    fn of(storage: Storage, operand: &Operand<'_>) -> Tensor {
        Tensor { storage, dtype: operand.dtype, count: operand.count }
    }

    pub fn inputs(spec: &KernelSpec<'_>) -> Vec<Tensor> {
        spec.inputs.iter().enumerate().map(|(i, x)| Tensor::of(Storage::Input(i), x)).collect()
    }

    pub fn output(spec: &KernelSpec<'_>, index: usize) -> Tensor {
        Tensor::of(Storage::Output(index), &spec.outputs[index])
    }

    /// The same bytes as elements of another type.
    pub fn as_dtype(self, dtype: DType) -> Tensor {
        Tensor { dtype, count: self.count * self.dtype.size() / dtype.size(), ..self }
    }

    fn padded_bytes(&self) -> u64 {
        (self.count as u64).saturating_mul(self.dtype.size() as u64).div_ceil(16).saturating_mul(16)
    }
}

/// How many invocations a pass has.
#[derive(Clone, Copy, Debug)]
pub enum Work {
    /// For [`tenrec_shader::each_word`].
    Words(usize),
    /// For [`tenrec_shader::each_quad`].
    Quads(usize),
    /// At least so many workgroups, which tell themselves apart by
    /// [`tenrec_shader::group_index`]. Those beyond the count must store nothing.
    Groups(usize),
}

pub struct Planner<'a> {
    pub limits: &'a Limits,
    /// In place of the tile that an estimate would choose.
    pub tile: Option<Tile>,
    /// Constant weights, and what passes have made of nothing else.
    pub weights: Vec<Storage>,
    pub recipe: Recipe,
}

impl<'a> Planner<'a> {
    /// `None` if an operand is too large for the device.
    pub fn new(spec: &KernelSpec<'_>, limits: &'a Limits) -> Option<Planner<'a>> {
        let planner =
            Planner { limits, tile: None, weights: Vec::new(), recipe: Recipe::default() };
        let fits = |operand| planner.fits(Tensor::of(Storage::Input(0), operand));
        spec.inputs.iter().chain(spec.outputs).all(fits).then_some(planner)
    }

    fn fits(&self, tensor: Tensor) -> bool {
        let bytes = tensor.padded_bytes();
        tensor.count < POSITIONS
            && bytes / 4 < POSITIONS as u64
            && bytes <= self.limits.buffer_bytes
    }

    pub fn temporary(&mut self, dtype: DType, count: usize) -> Option<Tensor> {
        let storage = Storage::Temporary(self.recipe.temporaries.len());
        let tensor = Some(Tensor { storage, dtype, count }).filter(|&tensor| self.fits(tensor))?;
        self.recipe.temporaries.push(count.checked_mul(dtype.size())?);
        Some(tensor)
    }

    /// Reports `error` if the first word of the temporary `flag` is not zero.
    pub fn check(&mut self, flag: Tensor, error: Error) {
        let Storage::Temporary(flag) = flag.storage else { unreachable!("a flag is a temporary") };
        self.recipe.checks.push(Check { flag, error });
    }

    /// How many inputs of a pass `tensor` takes up.
    pub fn bindings(&self, tensor: Tensor) -> usize {
        self.windows(tensor).count()
    }

    fn window_bytes(&self) -> u64 {
        1 << self.limits.window_bytes.ilog2()
    }

    fn is_whole(&self, tensor: Tensor) -> bool {
        self.limits.dialect != Dialect::Wgsl || tensor.padded_bytes() <= self.limits.window_bytes
    }

    fn windows(&self, tensor: Tensor) -> impl Iterator<Item = Window> + use<> {
        let (step, end, whole) =
            (self.window_bytes(), tensor.padded_bytes(), self.is_whole(tensor));
        (0..if whole { 1 } else { end.div_ceil(step) }).map(move |part| Window {
            storage: tensor.storage,
            bytes: (!whole).then(|| part * step..end.min((part + 1) * step)),
        })
    }

    /// Runs `program` with the low 32 bits of each parameter. An output that is larger than a
    /// window takes one pass for each, and such an input takes several bindings.
    pub fn pass<P: Program>(
        &mut self,
        program: &P,
        params: &[usize],
        inputs: &[Tensor],
        output: Tensor,
        work: Work,
    ) -> Option<()> {
        let follows = |input| !self.is_whole(output) && program.follows_output(input);
        let mut target = Target::new(self.limits.dialect);
        // A processor behind a browser's WebGL is SwiftShader.
        target.is_swiftshader = cfg!(target_arch = "wasm32")
            && self.limits.is_processor
            && self.limits.dialect == Dialect::Glsl;
        target.gather_workgroup = self.limits.workgroup_invocations.clamp(1, 64);
        if !inputs.iter().chain([&output]).all(|&tensor| self.is_whole(tensor)) {
            let parts = |(i, &x)| if follows(i) { 0 } else { self.bindings(x) as u32 };
            let inputs = inputs.iter().enumerate().map(parts).collect();
            target.windows = Some(Windows { words: (self.window_bytes() / 4) as u32, inputs });
        }
        let source = program::source(program, target);
        let invocations: u32 = source.workgroup.iter().product();
        if source.inputs > self.limits.inputs
            || source.param_vectors > PARAM_VECTORS
            || invocations > self.limits.workgroup_invocations.max(1)
        {
            return None;
        }
        let words = HEADER_WORDS + params.len();
        debug_assert_eq!(words.div_ceil(4), source.param_vectors, "{}", source.name);
        let is_packing = matches!(output.storage, Storage::Temporary(_))
            && !inputs.is_empty()
            && inputs.iter().all(|input| self.weights.contains(&input.storage));
        let mut passes = Vec::new();
        for window in self.windows(output) {
            let bytes = window.bytes.clone().unwrap_or(0..u64::MAX);
            let (indices, workgroups) = self.dispatch(work, &bytes, invocations as usize)?;
            let header = [indices.start, indices.end, (bytes.start / 4) as usize];
            let mut words: Vec<u32> =
                header.iter().chain(params).map(|&word| word as u32).collect();
            words.resize(4 * source.param_vectors, 0);
            let mut bound = Vec::with_capacity(source.inputs);
            for (index, &input) in inputs.iter().enumerate() {
                match follows(index) {
                    true => bound.push(Window { storage: input.storage, ..window.clone() }),
                    false => bound.extend(self.windows(input)),
                }
            }
            debug_assert_eq!(bound.len(), source.inputs, "{}", source.name);
            if !workgroups.contains(&0) {
                let source = source.clone();
                passes.push(Pass {
                    source,
                    params: words,
                    inputs: bound,
                    output: window,
                    more_outputs: Vec::new(),
                    workgroups,
                    is_packing,
                    stride: if matches!(work, Work::Groups(_)) { 1 } else { invocations },
                    work: (bytes.end.min(output.padded_bytes()) - bytes.start) / 4 * ELEMENT,
                });
            }
        }
        self.recipe.passes.append(&mut passes);
        self.weights.extend(is_packing.then_some(output.storage));
        Some(())
    }

    /// [`pass`](Self::pass) for [`tenrec_shader::each_quad_of_several`], into `N` new temporaries of
    /// `quads` vectors each.
    pub fn pass_to_several<const N: usize>(
        &mut self,
        program: &impl Program,
        params: &[usize],
        inputs: &[Tensor],
        quads: usize,
    ) -> Option<Vec<Tensor>> {
        (N <= self.limits.outputs).then_some(())?;
        let outputs = (0..N).map(|_| self.temporary(DType::U32, quads.checked_mul(4)?));
        let (outputs, earlier) = (outputs.collect::<Option<Vec<_>>>()?, self.recipe.passes.len());
        self.pass(program, params, inputs, outputs[0], Work::Quads(quads))?;
        let more = outputs[1..].iter().map(|it| Window { storage: it.storage, bytes: None });
        self.recipe.passes.get_mut(earlier)?.more_outputs = more.collect();
        Some(outputs)
    }

    /// The indices of a gather form that fall on these bytes of the output, and the workgroups.
    fn dispatch(
        &self,
        work: Work,
        bytes: &Range<u64>,
        size: usize,
    ) -> Option<(Range<usize>, [u32; 3])> {
        let within = |count: usize, unit: u64| {
            let [first, end] =
                [bytes.start, bytes.end].map(|at| (at / unit).min(count as u64) as usize);
            (first..end, self.spread((end - first).div_ceil(size)))
        };
        let (indices, grid) = match work {
            Work::Words(count) => within(count, 4),
            Work::Quads(count) => within(count, 16),
            Work::Groups(count) => (0..0, self.spread(count)),
        };
        let fits = grid.iter().all(|&groups| groups <= self.most_workgroups());
        fits.then(|| (indices, grid.map(|groups| groups as u32)))
    }

    fn most_workgroups(&self) -> usize {
        match self.limits.dialect {
            Dialect::Glsl => usize::MAX,
            _ => self.limits.workgroups as usize,
        }
    }

    /// A grid of at least `count` workgroups, with few to spare.
    fn spread(&self, count: usize) -> [usize; 3] {
        let rows = count.div_ceil(self.most_workgroups()).max(1);
        let z = rows.div_ceil(self.most_workgroups());
        let y = rows.div_ceil(z);
        [count.div_ceil(y * z), y, z]
    }

    pub fn finish(self) -> Recipe {
        self.recipe
    }
}
