//! Finding and opening wgpu's devices.

use std::sync::Arc;

use tenrec_core::{Result, err};
use wgpu::{Backend, Backends, DeviceType};

use super::WgpuDriver;
use crate::{Adapter, Api, Class, Dialect, Driver, Info, Limits};

fn enumerate(api: Api) -> Vec<wgpu::Adapter> {
    let backends = match api {
        Api::Metal => Backends::METAL,
        Api::Dx12 => Backends::DX12,
        _ => Backends::VULKAN,
    };
    // Without flags, since those of a debug build load validation layers that print.
    let (flags, defaults) =
        (wgpu::InstanceFlags::empty(), wgpu::InstanceDescriptor::new_without_display_handle());
    let instance = wgpu::Instance::new(wgpu::InstanceDescriptor { backends, flags, ..defaults });
    pollster::block_on(instance.enumerate_adapters(backends))
}

pub(crate) fn adapters(api: Api) -> Vec<Adapter> {
    let adapter = |found: wgpu::Adapter| {
        let identity = found.get_info();
        Adapter::new(describe(&identity, &found.limits()), move || {
            // After a driver's update or a reset, the device may be there only as a new adapter.
            open(&found).or_else(|error| {
                let mut renewed = enumerate(api).into_iter();
                open(&renewed.find(|other| other.get_info().name == identity.name).ok_or(error)?)
            })
        })
    };
    enumerate(api).into_iter().map(adapter).collect()
}

fn open(adapter: &wgpu::Adapter) -> Result<Arc<dyn Driver>> {
    let descriptor = wgpu::DeviceDescriptor {
        label: Some("tenrec"),
        required_features: adapter.features() & wgpu::Features::PIPELINE_CACHE,
        required_limits: adapter.limits(),
        memory_hints: wgpu::MemoryHints::MemoryUsage,
        ..Default::default()
    };
    let opened = pollster::block_on(adapter.request_device(&descriptor));
    let (device, queue) = opened.map_err(|error| err!(Unavailable, "{error}"))?;
    let driver = WgpuDriver::new(device.clone(), queue);
    let loss = driver.0.loss.clone();
    device.set_device_lost_callback(move |_, reason| _ = loss.set(reason));
    device.on_uncaptured_error(Arc::new(|error| tracing::warn!(%error, "wgpu reports an error")));
    Ok(Arc::new(driver))
}

pub(super) fn describe(adapter: &wgpu::AdapterInfo, limits: &wgpu::Limits) -> Info {
    let class = match adapter.device_type {
        DeviceType::DiscreteGpu => Class::Discrete,
        DeviceType::IntegratedGpu => Class::Integrated,
        DeviceType::Cpu => Class::Software,
        _ => Class::Other,
    };
    Info {
        api: match adapter.backend {
            Backend::Vulkan => Api::Vulkan,
            Backend::Metal => Api::Metal,
            Backend::Dx12 => Api::Dx12,
            Backend::Gl => Api::Gl,
            _ => Api::WebGpu,
        },
        name: adapter.name.clone(),
        driver: format!("{} {}", adapter.driver, adapter.driver_info).trim().into(),
        class,
        memory: None,
        limits: Limits {
            dialect: Dialect::Wgsl,
            is_processor: class == Class::Software,
            buffer_bytes: limits.max_buffer_size,
            window_bytes: limits.max_storage_buffer_binding_size.min(limits.max_buffer_size),
            inputs: (limits.max_storage_buffers_per_shader_stage as usize).clamp(1, 16) - 1,
            outputs: 1,
            workgroup_invocations: (limits.max_compute_invocations_per_workgroup)
                .min(limits.max_compute_workgroup_size_x),
            workgroup_bytes: limits.max_compute_workgroup_storage_size,
            workgroups: limits.max_compute_workgroups_per_dimension,
            loop_iterations: Info::LOOP_ITERATIONS,
        },
    }
}
