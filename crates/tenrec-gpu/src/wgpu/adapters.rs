//! Finding and opening wgpu's devices.

use std::sync::Arc;

use tenrec_core::{Result, err};
use wgpu::{Backend, Backends, DeviceType};

use super::{WgpuDriver, features};
use crate::{Adapter, Api, Class, Dialect, Driver, Features, Info, Limits};

const APPLE_VERSION: &str = "/System/Library/CoreServices/SystemVersion.plist";

fn enumerate(api: Api) -> Vec<wgpu::Adapter> {
    let backends = match api {
        Api::Metal => Backends::METAL,
        Api::Dx12 => Backends::DX12,
        _ => Backends::VULKAN,
    };
    // Not the flags of a debug build, which load validation layers that print. Drivers without
    // Khronos' certificate, as in WSL2, are welcome: shaders are checked on their first use.
    let flags = wgpu::InstanceFlags::ALLOW_UNDERLYING_NONCOMPLIANT_ADAPTER;
    let defaults = wgpu::InstanceDescriptor::new_without_display_handle();
    let instance = wgpu::Instance::new(wgpu::InstanceDescriptor { backends, flags, ..defaults });
    pollster::block_on(instance.enumerate_adapters(backends))
}

pub(crate) fn adapters(api: Api) -> Vec<Adapter> {
    let mut adapters = Vec::<Adapter>::new();
    for found in enumerate(api) {
        let offered =
            features::describe(&found.get_info(), found.features(), features::matrices(&found));
        let info = describe(&found.get_info(), &found.limits(), offered);
        let name = info.name.clone();
        let twins = adapters.iter().filter(|earlier| earlier.info.name == name).count();
        let renewed =
            move || enumerate(api).into_iter().filter(|it| it.get_info().name == name).nth(twins);
        adapters.push(Adapter::new(info, opener(api, found, renewed, open)));
    }
    adapters
}

/// Opens the adapter that was `found`. After a driver's update or a reset, the device may be there
/// only as a `renewed` one.
fn opener<A, D>(
    api: Api,
    found: A,
    renewed: impl Fn() -> Option<A>,
    open: fn(&A) -> Result<D>,
) -> impl Fn() -> Result<D> {
    // An adapter of Direct3D 12 holds the GPU's only device, and while a removed one lives, no
    // other can be made.
    let found = (api != Api::Dx12).then_some(found);
    move || {
        let opened = found.as_ref().map_or_else(|| Err(err!(Unavailable, "it is gone")), open);
        opened.or_else(|error| open(&renewed().ok_or(error)?))
    }
}

/// Metal's driver comes with the system, so its version is the build that `apple_version` names.
fn driver_version(adapter: &wgpu::AdapterInfo, apple_version: fn() -> Option<String>) -> String {
    let build = || {
        let list = apple_version()?;
        let value = list.split_once("ProductBuildVersion")?.1.split_once("<string>")?.1;
        Some(format!("system build {}", value.split_once('<')?.0))
    };
    let own = || format!("{} {}", adapter.driver, adapter.driver_info).trim().into();
    (adapter.backend == Backend::Metal).then(build).flatten().unwrap_or_else(own)
}

fn open(adapter: &wgpu::Adapter) -> Result<Arc<dyn Driver>> {
    let descriptor = wgpu::DeviceDescriptor {
        label: Some("tenrec"),
        required_features: features::wanted(adapter),
        // SAFETY: cooperative matrices are the only one, and their indices are proved in range.
        experimental_features: unsafe { wgpu::ExperimentalFeatures::enabled() },
        required_limits: adapter.limits(),
        memory_hints: wgpu::MemoryHints::MemoryUsage,
        ..Default::default()
    };
    let opened = pollster::block_on(adapter.request_device(&descriptor));
    let (device, queue) = opened.map_err(|error| err!(Unavailable, "{error}"))?;
    let driver = WgpuDriver::with_matrices(device.clone(), queue, features::matrices(adapter));
    let loss = driver.0.loss.clone();
    device.set_device_lost_callback(move |_, reason| _ = loss.set(reason));
    device.on_uncaptured_error(Arc::new(|error| tracing::warn!(%error, "wgpu reports an error")));
    Ok(Arc::new(driver))
}

pub(super) fn describe(
    adapter: &wgpu::AdapterInfo,
    limits: &wgpu::Limits,
    features: Features,
) -> Info {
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
        driver: driver_version(adapter, || std::fs::read_to_string(APPLE_VERSION).ok()),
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
            features,
        },
    }
}

#[cfg(test)]
mod tests {
    use std::cell::RefCell;
    use std::rc::{Rc, Weak};

    use super::*;

    #[test]
    fn a_removed_direct3d_device_is_let_go_so_that_another_can_be_made() {
        // Like `D3D12CreateDevice`, it gives the device that lives, removed or not.
        let living = RefCell::new(Weak::new());
        let enumerate = || {
            let device = living.borrow().upgrade().unwrap_or_else(|| Rc::new(RefCell::new(true)));
            living.replace(Rc::downgrade(&device));
            Some(device).filter(|is_alive| *is_alive.borrow())
        };
        let open = opener(Api::Dx12, enumerate().unwrap(), enumerate, |it| Ok(it.clone()));
        let first = open().unwrap();
        first.replace(false);
        assert!(open().is_err());
        drop(first);
        assert!(*open().unwrap().borrow());
    }

    #[test]
    fn metal_has_the_version_of_the_system() {
        let metal = wgpu::AdapterInfo::new(DeviceType::IntegratedGpu, Backend::Metal);
        let list = || {
            let entries = "<key>BuildID</key>\n\t<string>0</string>\n\
                <key>ProductBuildVersion</key>\n\t<string>24B91</string>\n\
                <key>ProductName</key>\n\t<string>macOS</string>";
            Some(format!("<plist><dict>{entries}</dict></plist>"))
        };
        assert_eq!(driver_version(&metal, list), "system build 24B91");
        assert_eq!(driver_version(&metal, || None), "");
    }
}
