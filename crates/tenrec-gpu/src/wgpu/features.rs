//! Which of its optional features a device of wgpu offers to kernels.

use tenrec_kernels::{Features, Matrices};
use wgpu::CooperativeScalarType::{F16, F32};

use crate::driver::has_many_registers;

const FOR_MATRICES: wgpu::Features = wgpu::Features::SUBGROUP
    .union(wgpu::Features::SHADER_F16)
    .union(wgpu::Features::EXPERIMENTAL_COOPERATIVE_MATRIX);

/// Those to open `adapter` with.
pub(super) fn wanted(adapter: &wgpu::Adapter) -> wgpu::Features {
    let usual = adapter.features() & (wgpu::Features::PIPELINE_CACHE | wgpu::Features::SUBGROUP);
    matrices(adapter).map_or(usual, |_| usual | FOR_MATRICES)
}

pub(super) fn matrices(adapter: &wgpu::Adapter) -> Option<Matrices> {
    let (shapes, lanes) =
        (adapter.cooperative_matrix_properties(), adapter.get_info().subgroup_max_size);
    let is_offered = |&side: &u32| {
        shapes.iter().any(|it| {
            [it.m_size, it.n_size, it.k_size] == [side; 3] && (it.ab_type, it.cr_type) == (F16, F32)
        })
    };
    let is_usable = adapter.features().contains(FOR_MATRICES) && (8..=64).contains(&lanes);
    let side = [16, 8].into_iter().find(is_offered).filter(|_| is_usable)?;
    Some(Matrices { side: side as usize, lanes: lanes as usize })
}

pub(super) fn describe(
    adapter: &wgpu::AdapterInfo,
    enabled: wgpu::Features,
    matrices: Option<Matrices>,
) -> Features {
    Features {
        // Metal gives no vendor's number.
        has_many_registers: has_many_registers(adapter.vendor) || adapter.name.starts_with("Apple"),
        has_subgroups: enabled.contains(wgpu::Features::SUBGROUP) && adapter.subgroup_min_size >= 8,
        matrices,
    }
}
