//! A map and then a reduction. The CPU meets them as one step only when it takes over from a GPU.

use tenrec_core::prim::{Axis, Map, ReduceOp};
use tenrec_core::{DType, HostBuffer, Kernel, KernelSpec, Region, Result};

use super::{map, reduce};
use crate::Cpu;

struct MapReduce {
    map: Box<dyn Kernel>,
    reduce: Box<dyn Kernel>,
    mapped_bytes: usize,
}

pub(super) fn prepare(
    cpu: Cpu,
    spec: &KernelSpec<'_>,
    map: &Map,
    op: ReduceOp,
    axis: Axis,
) -> Result<Box<dyn Kernel>> {
    Ok(Box::new(MapReduce {
        mapped_bytes: map.shape.count().saturating_mul(size_of::<f32>()),
        map: map::prepare(cpu.clone(), map, &|input| spec.inputs[input].dtype, DType::F32)?,
        reduce: reduce::prepare(cpu, op, axis, DType::F32),
    }))
}

impl Kernel for MapReduce {
    unsafe fn launch(&self, inputs: &[Region<'_>], outputs: &[Region<'_>]) -> Result<()> {
        // SAFETY: the map writes all of the buffer, and the rest is the caller's promise.
        unsafe {
            let buffer = HostBuffer::uninit(self.mapped_bytes)?;
            let mapped = [Region::part_of(&buffer, 0, self.mapped_bytes)];
            self.map.launch(inputs, &mapped)?;
            self.reduce.launch(&mapped, outputs)
        }
    }
}
