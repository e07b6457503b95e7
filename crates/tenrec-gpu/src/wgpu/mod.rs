//! Vulkan, Metal and Direct3D 12, through wgpu.

mod adapters;
mod features;
mod groups;
#[cfg(feature = "native")]
mod shared;
mod staging;

use std::collections::VecDeque;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, OnceLock, mpsc};
use std::time::Duration;

pub(crate) use adapters::adapters;
use groups::{BindGroups, buffer_of};
use parking_lot::Mutex;
use staging::{Readback, Readbacks, Uploads};
use tenrec_core::{Download, Error, Result, bail, err};
use tenrec_kernels::Matrices;
use wgpu::{BufferUsages as Usage, ErrorFilter};

use crate::{Binding, Dispatch, Driver, Info, Resource, SerialRead, Source, resource_as};

/// The host waits when it is this many submissions ahead, which bounds the memory that they hold.
const MAX_IN_FLIGHT: usize = 8;
/// How long a read waits for its callback before it polls again.
const PATIENCE: Duration = Duration::from_millis(10);

pub struct WgpuDriver(Arc<Context>);

struct Context {
    device: wgpu::Device,
    queue: wgpu::Queue,
    info: Info,
    state: Mutex<State>,
    groups: Arc<BindGroups>,
    loss: Arc<OnceLock<String>>,
    #[cfg(feature = "native")]
    copiers: Mutex<shared::Copiers>,
}

#[derive(Default)]
struct State {
    /// The parameters of one batch.
    params: Option<Resource>,
    uploads: Uploads,
    readbacks: Readbacks,
    /// The indices of the latest submissions.
    in_flight: VecDeque<u64>,
}

struct Program {
    pipeline: wgpu::ComputePipeline,
    layout: wgpu::BindGroupLayout,
    cache: Option<wgpu::PipelineCache>,
}

impl WgpuDriver {
    /// A driver on anybody's device. It sets none of the device's callbacks, and never destroys it.
    pub fn new(device: wgpu::Device, queue: wgpu::Queue) -> WgpuDriver {
        WgpuDriver::with_matrices(device, queue, None)
    }

    /// Only an adapter says which cooperative matrices there are.
    fn with_matrices(
        device: wgpu::Device,
        queue: wgpu::Queue,
        matrices: Option<Matrices>,
    ) -> WgpuDriver {
        let features = features::describe(&device.adapter_info(), device.features(), matrices);
        let info = adapters::describe(&device.adapter_info(), &device.limits(), features);
        let (state, groups, loss) = Default::default();
        WgpuDriver(Arc::new(Context {
            device,
            queue,
            info,
            state,
            groups,
            loss,
            #[cfg(feature = "native")]
            copiers: Mutex::default(),
        }))
    }
}

impl Context {
    /// Does `work`, with wgpu's errors as the result instead of a call to the device's handler.
    fn guarded<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        let filters = [ErrorFilter::Internal, ErrorFilter::Validation, ErrorFilter::OutOfMemory];
        let scopes = filters.map(|filter| self.device.push_error_scope(filter));
        let result = catch_unwind(AssertUnwindSafe(work));
        let errors = scopes.into_iter().rev().filter_map(|scope| pollster::block_on(scope.pop()));
        match errors.collect::<Vec<_>>().first() {
            Some(wgpu::Error::OutOfMemory { .. }) => bail!(ResourceExhausted, "out of memory"),
            Some(error) => bail!(Internal, "{error}"),
            None => result.unwrap_or_else(|_| bail!(Internal, "wgpu panicked")),
        }
    }

    fn buffer(&self, size: u64, usage: Usage) -> Result<wgpu::Buffer> {
        let (label, mapped_at_creation) = (Some("tenrec"), usage.contains(Usage::MAP_WRITE));
        let descriptor = wgpu::BufferDescriptor { label, size, usage, mapped_at_creation };
        self.guarded(|| Ok(self.device.create_buffer(&descriptor)))
    }

    /// Waits for one submission, or for all. `Device::poll` would panic on a lost device.
    fn wait(&self, submission_index: Option<u64>) -> Result<()> {
        let core = self.device.as_core().ok_or_else(|| err!(Internal, "not a native device"))?;
        let waited = core.poll(wgpu::wgt::PollType::Wait { submission_index, timeout: None });
        waited.map(drop).map_err(|error| err!(Unavailable, "{error}"))
    }

    /// Frees what can be freed. Dropped buffers go only once their work is seen to be done.
    fn make_room(&self, state: &mut State) {
        state.uploads.release_spares();
        state.readbacks.release_spares();
        _ = self.wait(None);
    }

    /// Submits the waiting uploads, and what `record` records. Gives the submission's index, unless
    /// it has already finished.
    fn encode(
        &self,
        state: &mut State,
        record: impl FnOnce(&mut wgpu::CommandEncoder) -> Result<()>,
    ) -> Result<Option<u64>> {
        let commands = self.guarded(|| {
            let mut encoder = self.device.create_command_encoder(&Default::default());
            state.uploads.record(&mut encoder);
            record(&mut encoder).map(|()| encoder.finish())
        })?;
        let submitted = self.guarded(|| {
            state.uploads.send(|| _ = self.queue.submit([commands]));
            // The index that `submit` gives is of use only to `Device::poll`.
            Ok(self.queue.as_core().and_then(|core| core.on_submitted_work_done(Box::new(|| ()))))
        });
        // Whether a failed submission ran is unknown, so it must not pass for a lack of memory.
        let index = submitted.map_err(|error| err!(Internal, "a submission failed: {error}"))?;
        state.in_flight.extend(index);
        if state.in_flight.len() > MAX_IN_FLIGHT {
            self.wait(state.in_flight.pop_front())?;
        }
        Ok(index)
    }

    fn write(&self, state: &mut State, to: &Resource, offset: usize, bytes: &[u8]) -> Result<()> {
        let written = state.uploads.write(self, (buffer_of(to)?.clone(), offset as u64), bytes);
        written.inspect_err(|_| self.make_room(state))
    }

    /// Uploads the parameters of `batch`, and says where in the buffer each dispatch has its own.
    fn params(&self, state: &mut State, batch: &[Dispatch]) -> Result<(Resource, Vec<u32>)> {
        let alignment = self.device.limits().min_uniform_buffer_offset_alignment as usize;
        let (mut bytes, mut offsets) = (Vec::new(), Vec::new());
        for dispatch in batch {
            bytes.resize(bytes.len().next_multiple_of(alignment), 0);
            offsets.push(bytes.len() as u32);
            bytes.extend(dispatch.params.iter().flat_map(|word| word.to_le_bytes()));
        }
        let size = (bytes.len() as u64).next_power_of_two().max(1 << 18);
        let has_room = |it: &Resource| buffer_of(it).is_ok_and(|buffer| buffer.size() >= size);
        let buffer = match state.params.take().filter(has_room) {
            Some(buffer) => buffer,
            None => self.groups.resource(self.buffer(size, Usage::UNIFORM | Usage::COPY_DST)?),
        };
        state.params = Some(buffer.clone());
        self.write(state, &buffer, 0, &bytes).map(|()| (buffer, offsets))
    }

    fn start_reading(&self, from: [&Resource; 2], bytes: usize) -> Result<(Readback, Option<u64>)> {
        let (state, from) = (&mut *self.state.lock(), [buffer_of(from[0])?, buffer_of(from[1])?]);
        let readback = state.readbacks.take(self, bytes).inspect_err(|_| self.make_room(state))?;
        let index = self.encode(state, |encoder| {
            readback.record(encoder, from, bytes);
            Ok(())
        })?;
        Ok((readback, index))
    }

    /// Reads the first of `from`, with the serial number in the second.
    fn read(self: &Arc<Self>, from: [&Resource; 2], bytes: usize) -> SerialRead {
        let (context, started) = (self.clone(), self.start_reading(from, bytes));
        Box::pin(async move {
            let ((mut readback, index), (sender, receiver)) = (started?, mpsc::channel());
            let content = context.guarded(|| {
                readback.buffer.map_async(wgpu::MapMode::Read, .., move |_| _ = sender.send(()));
                // Another thread's poll may be the one that runs the callback.
                context.wait(index)?;
                while receiver.recv_timeout(PATIENCE) == Err(mpsc::RecvTimeoutError::Timeout) {
                    context.wait(None)?;
                }
                readback.content(bytes)
            })?;
            context.state.lock().readbacks.give_back(readback);
            Ok(content)
        })
    }

    fn layout(&self, inputs: usize) -> wgpu::BindGroupLayout {
        let entry = |binding: u32| wgpu::BindGroupLayoutEntry {
            binding,
            visibility: wgpu::ShaderStages::COMPUTE,
            ty: wgpu::BindingType::Buffer {
                ty: match binding {
                    0 => wgpu::BufferBindingType::Uniform,
                    _ => wgpu::BufferBindingType::Storage { read_only: binding > 1 },
                },
                has_dynamic_offset: binding == 0,
                min_binding_size: None,
            },
            count: None,
        };
        let entries = &Vec::from_iter((0..inputs as u32 + 2).map(entry));
        let descriptor = wgpu::BindGroupLayoutDescriptor { label: None, entries };
        self.device.create_bind_group_layout(&descriptor)
    }

    fn program(&self, source: &Source, binary: Option<&[u8]>, log: &mut String) -> Program {
        let (device, label) = (&self.device, Some(&source.name[..]));
        let text = wgpu::ShaderSource::Wgsl(source.text[..].into());
        let checks = wgpu::ShaderRuntimeChecks {
            force_loop_bounding: false,
            // Only on Metal do accesses to buffers depend on these checks too.
            bounds_checks: !source.is_in_range || self.info.api == crate::Api::Metal,
            ..wgpu::ShaderRuntimeChecks::checked()
        };
        let descriptor = wgpu::ShaderModuleDescriptor { label, source: text };
        // SAFETY: every loop of Tenrec's shaders ends, and unchecked indices are proved in range.
        let module = unsafe { device.create_shader_module_trusted(descriptor, checks) };
        let messages = pollster::block_on(module.get_compilation_info()).messages;
        log.extend(messages.into_iter().map(|message| message.message));
        let cache = device.features().contains(wgpu::Features::PIPELINE_CACHE).then(|| {
            let descriptor = wgpu::PipelineCacheDescriptor { label, data: binary, fallback: false };
            // SAFETY: the data came from `get_data`, as its checksum on disk confirms.
            unsafe { device.create_pipeline_cache(&descriptor) }
        });
        let layout = self.layout(source.inputs);
        let pipeline = device.create_compute_pipeline(&wgpu::ComputePipelineDescriptor {
            label,
            layout: Some(&device.create_pipeline_layout(&wgpu::PipelineLayoutDescriptor {
                label,
                bind_group_layouts: &[Some(&layout)],
                immediate_size: 0,
            })),
            module: &module,
            entry_point: Some("main"),
            compilation_options: wgpu::PipelineCompilationOptions {
                zero_initialize_workgroup_memory: false,
                ..Default::default()
            },
            cache: cache.as_ref(),
        });
        Program { pipeline, layout, cache }
    }
}

impl Driver for WgpuDriver {
    fn info(&self) -> &Info {
        &self.0.info
    }

    fn allocate(&self, bytes: u64) -> Result<Resource> {
        let buffer = self.0.buffer(bytes, Usage::STORAGE | Usage::COPY_SRC | Usage::COPY_DST);
        let buffer = buffer.inspect_err(|_| self.0.make_room(&mut self.0.state.lock()))?;
        Ok(self.0.groups.resource(buffer))
    }

    fn write(&self, buffer: &Resource, offset: usize, bytes: &[u8]) -> Result<()> {
        self.0.write(&mut self.0.state.lock(), buffer, offset, bytes)
    }

    fn compile(&self, source: &Source, binary: Option<&[u8]>) -> Result<Resource> {
        let mut log = String::new();
        let program = self.0.guarded(|| Ok(self.0.program(source, binary, &mut log)));
        Ok(Arc::new(program.map_err(|error| Error::new(error.code(), format!("{error}{log}")))?))
    }

    fn binary(&self, program: &Resource) -> Option<Vec<u8>> {
        resource_as::<Program>(program).ok()?.cache.as_ref()?.get_data()
    }

    fn submit(&self, batch: &mut Vec<Dispatch>) -> Result<()> {
        let (context, state) = (&self.0, &mut *self.0.state.lock());
        if batch.is_empty() {
            return Ok(());
        }
        let (params, offsets) = context.params(state, batch)?;
        let submitted = context.encode(state, |encoder| {
            let mut pass = encoder.begin_compute_pass(&Default::default());
            for (dispatch, &offset) in batch.iter().zip(&offsets) {
                let Program { pipeline, layout, .. } = resource_as(&dispatch.program)?;
                let bytes = 0..4 * dispatch.params.len() as u64;
                let params = Binding { buffer: params.clone(), bytes };
                let windows = [&params, &dispatch.output].into_iter().chain(&dispatch.inputs);
                let group = context.groups.get(&context.device, layout, windows)?;
                pass.set_pipeline(pipeline);
                pass.set_bind_group(0, &group, &[offset]);
                let [x, y, z] = dispatch.workgroups;
                pass.dispatch_workgroups(x, y, z);
            }
            Ok(())
        });
        submitted.inspect_err(|_| context.groups.clear())?;
        batch.clear();
        Ok(())
    }

    fn read(&self, buffer: &Resource, bytes: usize) -> Download {
        let read = self.0.read([buffer; 2], bytes);
        Box::pin(async move { Ok(read.await?.0) })
    }

    fn read_with_serial(&self, buffer: &Resource, bytes: usize, serial: &Resource) -> SerialRead {
        let read = self.0.read([buffer, serial], bytes);
        if Readback::has_slots(&self.0, bytes) {
            return read;
        }
        let serial = self.0.read([serial; 2], 4);
        Box::pin(async move { Ok((read.await?.0, serial.await?.1)) })
    }

    fn loss(&self) -> Option<String> {
        let is_lost = self.0.device.as_core().is_some_and(|core| !core.is_valid());
        let reason = || self.0.loss.get().map_or("it was reset or destroyed", String::as_str);
        is_lost.then(|| reason().into())
    }
}
