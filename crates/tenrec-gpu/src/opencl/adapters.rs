//! Finding OpenCL's devices.

use std::sync::Arc;

use cl3::device::{self, get_device_data};
use cl3::error_codes::DLOPEN_RUNTIME_LOAD_FAILED;
use cl3::platform;
use tenrec_core::{Result, bail};

use super::OpenClDriver;
use super::object::{Object, failure, number, text};
use crate::driver::has_many_registers;
use crate::{Adapter, Api, Class, Dialect, Features, Info, Limits};

const NO_PLATFORM: i32 = -1001;
/// `CL_DEVICE_HOST_UNIFIED_MEMORY`, which later versions deprecate and still answer.
const UNIFIED_MEMORY: u32 = 0x1035;

pub(crate) fn adapters() -> Result<Vec<Adapter>> {
    let platforms = match platform::get_platform_ids() {
        Ok(platforms) => platforms,
        Err(NO_PLATFORM) => Vec::new(),
        Err(DLOPEN_RUNTIME_LOAD_FAILED) => bail!(NotFound, "the OpenCL library is not installed"),
        Err(code) => return Err(failure(code)),
    };
    let devices = platforms.into_iter().flat_map(|platform| {
        device::get_device_ids(platform, device::CL_DEVICE_TYPE_ALL).unwrap_or_default()
    });
    let adapter = |device: Object| {
        let info = describe(&device);
        Adapter::new(info.clone(), move || {
            let device = &device;
            Ok(Arc::new(OpenClDriver::open(Object::borrowed(device.raw), info.clone())?))
        })
    };
    Ok(devices.map(Object::borrowed).filter(is_usable).map(adapter).collect())
}

fn is_usable(device: &Object) -> bool {
    let version = text(get_device_data(device.raw, device::CL_DEVICE_VERSION));
    let needs = [
        device::CL_DEVICE_AVAILABLE,
        device::CL_DEVICE_COMPILER_AVAILABLE,
        device::CL_DEVICE_ENDIAN_LITTLE,
    ];
    version.as_str() >= "OpenCL 1.2"
        && needs.into_iter().all(|need| number(get_device_data(device.raw, need)) != 0)
}

pub(super) fn describe(device: &Object) -> Info {
    let text = |query| text(get_device_data(device.raw, query));
    let number = |query| number(get_device_data(device.raw, query));
    let class = match number(device::CL_DEVICE_TYPE) {
        kind if kind & device::CL_DEVICE_TYPE_CPU != 0 => Class::Software,
        _ if number(UNIFIED_MEMORY) != 0 => Class::Integrated,
        _ => Class::Discrete,
    };
    let buffer_bytes = number(device::CL_DEVICE_MAX_MEM_ALLOC_SIZE);
    let invocations = number(device::CL_DEVICE_MAX_WORK_GROUP_SIZE);
    Info {
        api: Api::OpenCl,
        name: text(device::CL_DEVICE_NAME),
        driver: format!("{} {}", text(device::CL_DEVICE_VERSION), text(device::CL_DRIVER_VERSION)),
        class,
        memory: Some(number(device::CL_DEVICE_GLOBAL_MEM_SIZE)),
        limits: Limits {
            dialect: Dialect::OpenCl,
            is_processor: class == Class::Software,
            buffer_bytes,
            window_bytes: buffer_bytes,
            inputs: 15,
            outputs: 1,
            workgroup_invocations: invocations.min(1024) as u32,
            workgroup_bytes: number(device::CL_DEVICE_LOCAL_MEM_SIZE).min(1 << 20) as u32,
            workgroups: 65_535,
            loop_iterations: if class == Class::Software { 1 << 24 } else { Info::LOOP_ITERATIONS },
            features: Features {
                has_many_registers: has_many_registers(number(device::CL_DEVICE_VENDOR_ID) as u32),
                ..Features::default()
            },
        },
    }
}
