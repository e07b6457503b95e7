//! Copies to and from the buffers and textures of the device's owner.

use std::collections::HashMap;

use tenrec_core::{Code, Result, ensure, err};
use wgpu::{BindingResource, TextureFormat, TextureUsages};

use super::{WgpuDriver, buffer_of};
use crate::Resource;

/// By their number of channels, and for drawing also by format.
#[derive(Default)]
pub(super) struct Copiers {
    readers: HashMap<usize, wgpu::ComputePipeline>,
    painters: HashMap<(usize, TextureFormat), wgpu::RenderPipeline>,
}

const READ: &str = "
@group(0) @binding(0) var<storage, read_write> numbers: array<f32>;
@group(0) @binding(1) var picture: texture_2d<f32>;
@compute @workgroup_size(8, 8) fn main(@builtin(global_invocation_id) id: vec3<u32>) {
    let size = textureDimensions(picture);
    if all(id.xy < size) {
        var color = textureLoad(picture, id.xy, 0);
        for (var i = 0u; i < CHANNELS; i++) {
            numbers[(id.y * size.x + id.x) * CHANNELS + i] = color[i];
        }
    }
}";

/// The instance's number is the texture's width, which saves a buffer of parameters.
const DRAW: &str = "
@group(0) @binding(0) var<storage, read> numbers: array<f32>;
struct Corner { @builtin(position) at: vec4<f32>, @location(0) @interpolate(flat) width: u32 }
@vertex fn cover(@builtin(vertex_index) i: u32, @builtin(instance_index) width: u32) -> Corner {
    return Corner(vec4(select(-1.0, 3.0, i == 1u), select(-1.0, 3.0, i == 2u), 0.0, 1.0), width);
}
@fragment fn paint(texel: Corner) -> @location(0) vec4<f32> {
    var color = vec4(0.0, 0.0, 0.0, 1.0);
    for (var i = 0u; i < CHANNELS; i++) {
        color[i] = numbers[(u32(texel.at.y) * texel.width + u32(texel.at.x)) * CHANNELS + i];
    }
    return color;
}";

fn first_level(texture: &wgpu::Texture) -> wgpu::TextureView {
    texture.create_view(&wgpu::TextureViewDescriptor {
        mip_level_count: Some(1),
        ..Default::default()
    })
}

/// The start of a pooled buffer, which as a whole may exceed what can be bound.
fn numbers(buffer: &Resource, shape: [usize; 3]) -> Result<BindingResource<'_>> {
    let size = wgpu::BufferSize::new(4 * shape.iter().product::<usize>() as u64);
    Ok(BindingResource::Buffer(wgpu::BufferBinding { buffer: buffer_of(buffer)?, offset: 0, size }))
}

impl WgpuDriver {
    /// Submits work on the owner's objects. What wgpu finds invalid is the owner's mistake, such as
    /// an object of another device.
    fn with_shared(
        &self,
        record: impl FnOnce(&mut wgpu::CommandEncoder) -> Result<()>,
    ) -> Result<()> {
        self.0.encode(&mut self.0.state.lock(), record).map(drop).map_err(|error| {
            match error.code() {
                Code::Internal => err!("wgpu refuses the object: {error}"),
                _ => error,
            }
        })
    }

    fn module(&self, text: &str, channels: usize) -> wgpu::ShaderModule {
        let source =
            wgpu::ShaderSource::Wgsl(format!("const CHANNELS = {channels}u;{text}").into());
        self.0.device.create_shader_module(wgpu::ShaderModuleDescriptor { label: None, source })
    }

    fn group(
        &self,
        layout: wgpu::BindGroupLayout,
        resources: &[BindingResource<'_>],
    ) -> wgpu::BindGroup {
        let entry = |(binding, resource)| wgpu::BindGroupEntry { binding, resource };
        let entries = &Vec::from_iter((0..).zip(resources.iter().cloned()).map(entry));
        self.0.device.create_bind_group(&wgpu::BindGroupDescriptor {
            label: None,
            layout: &layout,
            entries,
        })
    }

    pub(crate) fn copy_in(&self, from: &wgpu::Buffer, to: &Resource, bytes: usize) -> Result<()> {
        self.copy(from, buffer_of(to)?, bytes.next_multiple_of(4))
    }

    pub(crate) fn copy_out(&self, from: &Resource, to: &wgpu::Buffer, bytes: usize) -> Result<()> {
        ensure!(
            bytes.is_multiple_of(4),
            "wgpu copies whole words, and the tensor has {bytes} bytes"
        );
        self.copy(buffer_of(from)?, to, bytes)
    }

    fn copy(&self, from: &wgpu::Buffer, to: &wgpu::Buffer, bytes: usize) -> Result<()> {
        let size = from.size().min(to.size());
        ensure!(bytes as u64 <= size, "the buffer has {size} bytes, and the tensor needs {bytes}");
        self.with_shared(|encoder| {
            encoder.copy_buffer_to_buffer(from, 0, to, 0, bytes as u64);
            Ok(())
        })
    }

    pub(crate) fn texture_size(&self, texture: &wgpu::Texture) -> Result<[u32; 2]> {
        let (format, layers) = (texture.format(), texture.depth_or_array_layers());
        let is_flat = texture.dimension() == wgpu::TextureDimension::D2 && layers == 1;
        ensure!(is_flat && texture.sample_count() == 1, "the texture is not a plain 2D one");
        let is_float =
            matches!(format.sample_type(None, None), Some(wgpu::TextureSampleType::Float { .. }));
        ensure!(is_float, "{format:?} holds neither floats nor normalised integers");
        Ok([texture.height(), texture.width()])
    }

    pub(crate) fn read_texture(
        &self,
        from: &wgpu::Texture,
        to: &Resource,
        shape: [usize; 3],
    ) -> Result<()> {
        let is_readable = from.usage().contains(TextureUsages::TEXTURE_BINDING);
        ensure!(is_readable, "the texture lacks the usage TEXTURE_BINDING");
        self.with_shared(|encoder| {
            let copiers = &mut *self.0.copiers.lock();
            let pipeline = copiers.readers.entry(shape[2]).or_insert_with(|| {
                self.0.device.create_compute_pipeline(&wgpu::ComputePipelineDescriptor {
                    label: Some("tenrec"),
                    layout: None,
                    module: &self.module(READ, shape[2]),
                    entry_point: None,
                    compilation_options: Default::default(),
                    cache: None,
                })
            });
            let resources = [numbers(to, shape)?, BindingResource::TextureView(&first_level(from))];
            let mut pass = encoder.begin_compute_pass(&Default::default());
            pass.set_pipeline(pipeline);
            pass.set_bind_group(0, &self.group(pipeline.get_bind_group_layout(0), &resources), &[]);
            pass.dispatch_workgroups(from.width().div_ceil(8), from.height().div_ceil(8), 1);
            Ok(())
        })
    }

    fn painter(&self, channels: usize, format: TextureFormat) -> wgpu::RenderPipeline {
        let (module, entry_point) = (&self.module(DRAW, channels), None);
        let options = Default::default;
        self.0.device.create_render_pipeline(&wgpu::RenderPipelineDescriptor {
            label: Some("tenrec"),
            layout: None,
            vertex: wgpu::VertexState {
                module,
                entry_point,
                compilation_options: options(),
                buffers: &[],
            },
            primitive: Default::default(),
            depth_stencil: None,
            multisample: Default::default(),
            fragment: Some(wgpu::FragmentState {
                module,
                entry_point,
                compilation_options: options(),
                targets: &[Some(format.into())],
            }),
            multiview_mask: None,
            cache: None,
        })
    }

    pub(crate) fn draw_texture(
        &self,
        from: &Resource,
        to: &wgpu::Texture,
        shape: [usize; 3],
    ) -> Result<()> {
        let is_target = to.usage().contains(TextureUsages::RENDER_ATTACHMENT);
        ensure!(is_target, "the texture lacks the usage RENDER_ATTACHMENT");
        self.with_shared(|encoder| {
            let (copiers, key) = (&mut *self.0.copiers.lock(), (shape[2], to.format()));
            let pipeline =
                copiers.painters.entry(key).or_insert_with(|| self.painter(key.0, key.1));
            let group = self.group(pipeline.get_bind_group_layout(0), &[numbers(from, shape)?]);
            let (view, ops) = (&first_level(to), Default::default());
            let target = wgpu::RenderPassColorAttachment {
                view,
                depth_slice: None,
                resolve_target: None,
                ops,
            };
            let color_attachments = &[Some(target)];
            let mut pass = encoder.begin_render_pass(&wgpu::RenderPassDescriptor {
                color_attachments,
                ..Default::default()
            });
            pass.set_pipeline(pipeline);
            pass.set_bind_group(0, &group, &[]);
            pass.draw(0..3, to.width()..to.width() + 1);
            Ok(())
        })
    }
}
