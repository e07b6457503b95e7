//! A recipe whose shaders are compiled.

use std::sync::Arc;

use tenrec_core::{Kernel, KernelSpec, Precision, Region, Result, bail, ensure, err};
use tenrec_kernels::{IndexBounds, Recipe, Storage, Tile, Window};

use crate::check::{Flag, Flags};
use crate::device::Memory;
use crate::packed::{Packed, WeightCache};
use crate::pool::{Block, padded};
use crate::programs::Programs;
use crate::queue::Queue;
use crate::{Binding, Dispatch, Resource};

pub(crate) struct GpuKernel {
    queue: Arc<Queue>,
    pub recipe: Recipe,
    /// The program and the parameters of each pass.
    compiled: Vec<(Resource, Arc<[u32]>)>,
    bounds: Option<IndexBounds>,
    packed: Option<Packed>,
}

impl GpuKernel {
    /// `Unimplemented` means that the CPU should run it.
    pub fn new(
        spec: &KernelSpec<'_>,
        tile: Option<Tile>,
        queue: &Arc<Queue>,
        programs: &Programs,
        weights: &WeightCache,
    ) -> Result<Self> {
        spec.validate()?;
        let (name, largest) = (spec.prim.name(), queue.limits.buffer_bytes / 16 * 16);
        let mut sizes = (spec.inputs.iter().chain(spec.outputs))
            .map(|operand| (operand.count as u64).saturating_mul(operand.dtype.size() as u64));
        ensure!(sizes.all(|bytes| bytes <= largest), Unimplemented, "this {name} is too large");
        let recipe = tenrec_kernels::recipe_with_tile(spec, &queue.limits, tile)
            .ok_or_else(|| err!(Unimplemented, "no shader computes this {name}"))?;
        let passes = recipe.passes.iter();
        let compiled = passes.map(|pass| Ok((programs.get(&pass.source)?, pass.params[..].into())));
        let compiled = compiled.collect::<Result<_>>()?;
        let (bounds, packed) = (IndexBounds::of(spec), weights.find(spec, &recipe));
        Ok(GpuKernel { queue: queue.clone(), recipe, compiled, bounds, packed })
    }

    fn memories<'a>(&self, regions: &[Region<'a>]) -> Result<Vec<&'a Memory>> {
        let memory = |region: &Region<'a>| match *region {
            Region::Device(buffer) => Memory::of(buffer, &self.queue),
            Region::Host { .. } => bail!(Internal, "an operand of a GPU kernel is on the host"),
        };
        regions.iter().map(memory).collect()
    }
}

impl Kernel for GpuKernel {
    unsafe fn launch(&self, inputs: &[Region<'_>], outputs: &[Region<'_>]) -> Result<()> {
        if let (Some(bounds), [_, Region::Device(indices)]) = (&self.bounds, inputs) {
            indices.host_copy.get().map_or(Ok(()), |indices| bounds.check(indices.bytes()))?;
        }
        let (inputs, outputs) = (self.memories(inputs)?, self.memories(outputs)?);
        let Recipe { temporaries: sizes, passes, checks, .. } = &self.recipe;
        // Other launches wait until the passes that pack the weights are queued.
        let packed = self.packed.as_ref().map(|it| (&it.temporaries, it.blocks.lock()));
        let is_packed = packed.as_ref().is_some_and(|(_, blocks)| !blocks.is_empty());
        let temporary = |(at, &bytes): (usize, &usize)| {
            let mut kept = packed.iter().flat_map(|(kept, blocks)| kept.iter().zip(blocks.iter()));
            match kept.find(|(kept, _)| **kept == at) {
                Some((_, block)) => Ok(block.clone()),
                None => self.queue.allocate(bytes).map(Arc::new),
            }
        };
        let temporaries: Vec<Arc<Block>> =
            sizes.iter().enumerate().map(temporary).collect::<Result<_>>()?;
        let bind = |window: &Window| {
            let (block, bytes) = match window.storage {
                Storage::Input(at) => (&*inputs[at].block, inputs[at].byte_len),
                Storage::Output(at) => (&*outputs[at].block, outputs[at].byte_len),
                Storage::Temporary(at) => (&*temporaries[at], sizes[at]),
            };
            let bytes = window.bytes.clone().unwrap_or(0..padded(bytes as u64));
            Binding { buffer: block.buffer.clone(), bytes }
        };
        let dispatches =
            passes.iter().zip(&self.compiled).filter(|(pass, _)| !(pass.is_packing && is_packed));
        let dispatches = dispatches.map(|(pass, (program, params))| {
            let (inputs, output) = (pass.inputs.iter().map(bind).collect(), bind(&pass.output));
            let (program, params) = (program.clone(), params.clone());
            let more_outputs = pass.more_outputs.iter().map(bind).collect();
            let workgroups = pass.workgroups;
            (Dispatch { program, params, inputs, output, more_outputs, workgroups }, pass)
        });
        let operands = inputs.iter().chain(&outputs).map(|memory| &*memory.block);
        self.queue.push(dispatches, operands.chain(temporaries.iter().map(|block| &**block)))?;
        if let Some((kept, mut blocks)) = packed.filter(|_| !is_packed) {
            blocks.extend(kept.iter().map(|&at| temporaries[at].clone()));
        }

        let mut flags = Flags::default();
        flags.extend(inputs.iter().filter_map(|input| input.flags.get()).flat_map(Flags::iter));
        for (at, block) in temporaries.into_iter().enumerate() {
            if let Some(check) = checks.iter().find(|check| check.flag == at) {
                flags.extend([&Flag::new(block, check.error.clone())]);
            }
        }
        if flags.is_crowded() {
            flags.advance(&self.queue);
        }
        flags.verdict()?;
        outputs.iter().for_each(|output| _ = output.flags.set(flags.clone()));
        Ok(())
    }

    fn precision(&self) -> Precision {
        self.recipe.precision
    }
}
