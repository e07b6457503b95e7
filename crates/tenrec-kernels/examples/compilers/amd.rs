//! AMD's compiler for Vulkan, in Mesa's RADV. `RADV_FORCE_FAMILY` names the chip that it stands for.

use std::collections::HashMap;

use anyhow::{Context, Result, anyhow};
use ash::khr::pipeline_executable_properties as executables;
use ash::vk;
use naga::back::spv;
use naga::proc::{BoundsCheckPolicies, BoundsCheckPolicy};
use naga::valid::{Capabilities, ValidationFlags, Validator};
use tenrec_kernels::{Features, Limits};
use tenrec_shader::{Dialect, Source};

use crate::Statistics;

pub fn limits() -> Limits {
    let features = Features { has_many_registers: true, has_subgroups: true, matrices: None };
    crate::kernels::limits(Dialect::Wgsl, features)
}

/// With the options that wgpu takes where the hardware checks the accesses to buffers.
fn spirv(source: &Source) -> Result<Vec<u32>> {
    let module = naga::front::wgsl::parse_str(&source.text)?;
    let info = Validator::new(ValidationFlags::all(), Capabilities::all()).validate(&module)?;
    let index =
        if source.is_in_range { BoundsCheckPolicy::Unchecked } else { BoundsCheckPolicy::Restrict };
    let options = spv::Options {
        lang_version: (1, 3),
        fake_missing_bindings: true,
        force_loop_bounding: false,
        zero_initialize_workgroup_memory: spv::ZeroInitializeWorkgroupMemoryMode::None,
        bounds_check_policies: BoundsCheckPolicies { index, ..Default::default() },
        ..Default::default()
    };
    Ok(spv::write_vec(&module, &info, &options, None)?)
}

/// Its Vulkan objects last as long as the process.
pub struct Radv {
    _library: ash::Entry,
    device: ash::Device,
    executables: executables::Device,
}

impl Radv {
    pub fn open() -> Result<Radv> {
        // SAFETY: every handle comes from this instance, and each description outlives its call.
        unsafe {
            let library = ash::Entry::load()?;
            let application = vk::ApplicationInfo::default().api_version(vk::API_VERSION_1_2);
            let instance = vk::InstanceCreateInfo::default().application_info(&application);
            let instance = library.create_instance(&instance, None)?;
            let is_amd = |&it: &_| instance.get_physical_device_properties(it).vendor_id == 0x1002;
            let chip = instance.enumerate_physical_devices()?.into_iter().find(is_amd);
            let chip = chip.context("RADV offers no device: set RADV_FORCE_FAMILY")?;

            let queues = [vk::DeviceQueueCreateInfo::default().queue_priorities(&[1.0])];
            let extensions = [executables::NAME.as_ptr(), ash::ext::robustness2::NAME.as_ptr()];
            let features = vk::PhysicalDeviceFeatures::default().robust_buffer_access(true);
            let mut robustness =
                vk::PhysicalDeviceRobustness2FeaturesEXT::default().robust_buffer_access2(true);
            let mut statistics =
                vk::PhysicalDevicePipelineExecutablePropertiesFeaturesKHR::default()
                    .pipeline_executable_info(true);
            let device = vk::DeviceCreateInfo::default()
                .queue_create_infos(&queues)
                .enabled_extension_names(&extensions)
                .enabled_features(&features)
                .push_next(&mut robustness)
                .push_next(&mut statistics);
            let device = instance.create_device(chip, &device, None)?;
            let executables = executables::Device::new(&instance, &device);
            Ok(Radv { _library: library, device, executables })
        }
    }

    pub fn compile(&self, source: &Source) -> Result<Statistics> {
        let figures = self.figures(&spirv(source)?, source.inputs)?;
        let figure = |name: &str| figures.get(name).copied().with_context(|| format!("no {name}"));
        let spilled = figure("Spilled VGPRs")? + figure("Scratch size")?;
        Ok(Statistics {
            figures: format!(
                "{:>3} registers {:>2} waves {:>5} instructions {:>6} cycles",
                figure("VGPRs")?,
                figure("Subgroups per SIMD")?,
                figure("Instructions")?,
                figure("Inverse Throughput")?,
            ),
            fault: (spilled > 0).then_some("spills"),
        })
    }

    fn figures(&self, code: &[u32], inputs: usize) -> Result<HashMap<String, u64>> {
        let binding = |number: u32| {
            let kind = match number {
                0 => vk::DescriptorType::UNIFORM_BUFFER,
                _ => vk::DescriptorType::STORAGE_BUFFER,
            };
            let binding = vk::DescriptorSetLayoutBinding::default().binding(number);
            binding
                .descriptor_type(kind)
                .descriptor_count(1)
                .stage_flags(vk::ShaderStageFlags::COMPUTE)
        };
        let (device, bindings) =
            (&self.device, Vec::from_iter((0..inputs as u32 + 2).map(binding)));
        // SAFETY: naga validated the code, and the layout has each of its bindings.
        unsafe {
            let set = vk::DescriptorSetLayoutCreateInfo::default().bindings(&bindings);
            let sets = [device.create_descriptor_set_layout(&set, None)?];
            let layout = vk::PipelineLayoutCreateInfo::default().set_layouts(&sets);
            let module = vk::ShaderModuleCreateInfo::default().code(code);
            let stage = vk::PipelineShaderStageCreateInfo::default()
                .stage(vk::ShaderStageFlags::COMPUTE)
                .module(device.create_shader_module(&module, None)?)
                .name(c"main");
            let pipeline = vk::ComputePipelineCreateInfo::default()
                .flags(vk::PipelineCreateFlags::CAPTURE_STATISTICS_KHR)
                .layout(device.create_pipeline_layout(&layout, None)?)
                .stage(stage);
            let pipelines =
                device.create_compute_pipelines(vk::PipelineCache::null(), &[pipeline], None);
            let pipeline = pipelines.map_err(|(_, error)| anyhow!(error))?[0];
            let executable = vk::PipelineExecutableInfoKHR::default().pipeline(pipeline);
            let found = self.executables.get_pipeline_executable_statistics(&executable)?;
            let named = |it: &vk::PipelineExecutableStatisticKHR<'_>| {
                Ok((it.name_as_c_str()?.to_str()?.to_owned(), it.value.u64))
            };
            found.iter().map(named).collect()
        }
    }
}
