//! OpenCL 1.2 and later.

mod adapters;
mod object;
#[cfg(feature = "native")]
mod shared;

use std::collections::VecDeque;
use std::ffi::c_void;
use std::ptr::{null, null_mut};
use std::sync::Arc;

pub(crate) use adapters::adapters;
use cl3::{command_queue as queue, context, event, kernel, memory, program};
use object::{Object, failure, text};
use parking_lot::Mutex;
use tenrec_core::{Download, HostBuffer, Result, err};

use crate::{Dispatch, Driver, Info, Resource, Source, resource_as};

/// The host waits when it is this many submissions ahead.
const MAX_IN_FLIGHT: usize = 8;
/// A smaller upload is copied, so that it need not wait for the queue.
const MAX_COPIED_UPLOAD: usize = 1 << 20;

pub struct OpenClDriver(Arc<Context>);

struct Context {
    /// In order.
    queue: Object,
    context: Object,
    device: Object,
    info: Info,
    /// Also held while a kernel's arguments are set.
    state: Mutex<State>,
    /// The kernels that copy to and from the host's images, by source.
    #[cfg(feature = "native")]
    copiers: Mutex<std::collections::HashMap<&'static str, Resource>>,
}

#[derive(Default)]
struct State {
    /// The event of each unfinished upload, with the bytes that it reads.
    uploads: VecDeque<(Object, HostBuffer)>,
    /// The events of each unfinished submission. A queue may go on after a command that failed.
    in_flight: VecDeque<Vec<Object>>,
}

struct Program {
    kernel: Object,
    program: Object,
    workgroup: [u32; 3],
}

impl Drop for Context {
    fn drop(&mut self) {
        if !self.state.get_mut().uploads.is_empty() {
            _ = queue::finish(self.queue.raw);
        }
    }
}

/// Whether the command of `event` has finished. One that failed is an error.
fn is_done(event: &Object) -> Result<bool> {
    let status = event::get_event_info(event.raw, event::CL_EVENT_COMMAND_EXECUTION_STATUS);
    match i32::from(status.map_err(failure)?) {
        code @ ..0 => Err(err!(Unavailable, "a command failed: {}", failure(code))),
        status => Ok(status == event::CL_COMPLETE),
    }
}

impl Context {
    /// Forgets the commands that have finished, and fails if one of them did.
    fn reap(&self, state: &mut State) -> Result<()> {
        while let Some(events @ [.., last]) = state.in_flight.front().map(Vec::as_slice) {
            if state.in_flight.len() > MAX_IN_FLIGHT {
                _ = event::wait_for_events(&[last.raw]);
            }
            if !is_done(last)? {
                break;
            }
            events.iter().try_for_each(|event| is_done(event).map(drop))?;
            state.in_flight.pop_front();
        }
        while state.uploads.front().map_or(Ok(false), |(event, _)| is_done(event))? {
            state.uploads.pop_front();
        }
        Ok(())
    }

    /// # Safety
    /// Unless it `waits`, `bytes` must stay as they are until the event has finished.
    unsafe fn write(
        &self,
        to: &Object,
        offset: usize,
        bytes: &[u8],
        waits: bool,
    ) -> Result<Object> {
        let (queue, data, len) = (self.queue.raw, bytes.as_ptr().cast(), bytes.len());
        // SAFETY: the caller's promise. OpenCL checks the range.
        let event = unsafe {
            queue::enqueue_write_buffer(queue, to.raw, waits.into(), offset, len, data, 0, null())
        };
        Object::new(event, event::release_event)
    }

    fn enqueue(&self, dispatch: &Dispatch) -> Result<Object> {
        let Program { kernel, workgroup, .. } = resource_as(&dispatch.program)?;
        let mut index = 0..;
        let mut set = |size: usize, value: *const c_void| {
            // SAFETY: each caller below passes `size` readable bytes, of the argument's type.
            unsafe { kernel::set_kernel_arg(kernel.raw, index.next().unwrap_or(0), size, value) }
                .map_err(failure)
        };
        for binding in std::iter::once(&dispatch.output).chain(&dispatch.inputs) {
            let buffer: &Object = resource_as(&binding.buffer)?;
            set(size_of_val(&buffer.raw), (&raw const buffer.raw).cast())?;
        }
        for vector in dispatch.params.chunks_exact(4) {
            set(16, vector.as_ptr().cast())?;
        }
        let local = workgroup.map(|size| size as usize);
        let global = [0, 1, 2].map(|axis| local[axis] * dispatch.workgroups[axis] as usize);
        let (queue, global, local) = (self.queue.raw, global.as_ptr(), local.as_ptr());
        // SAFETY: every argument is set, and a recipe's passes stay inside their buffers.
        let event = unsafe {
            queue::enqueue_nd_range_kernel(queue, kernel.raw, 3, null(), global, local, 0, null())
        };
        Object::new(event, event::release_event)
    }

    fn read(&self, buffer: &Resource, bytes: usize) -> Result<HostBuffer> {
        let (queue, buffer) = (self.queue.raw, resource_as::<Object>(buffer)?.raw);
        // SAFETY: the read blocks until it has filled the new buffer, which is dropped on failure.
        let (content, event) = unsafe {
            let content = HostBuffer::uninit(bytes)?;
            let to = content.as_ptr().cast();
            (content, queue::enqueue_read_buffer(queue, buffer, 1, 0, bytes, to, 0, null()))
        };
        is_done(&Object::new(event, event::release_event)?)?;
        self.reap(&mut self.state.lock())?;
        Ok(content)
    }
}

impl Driver for OpenClDriver {
    fn info(&self) -> &Info {
        &self.0.info
    }

    fn allocate(&self, bytes: u64) -> Result<Resource> {
        let (context, flags) = (self.0.context.raw, memory::CL_MEM_READ_WRITE);
        // SAFETY: no host memory is involved.
        let buffer = unsafe { memory::create_buffer(context, flags, bytes as usize, null_mut()) };
        // NVIDIA's driver takes the memory at the first use, which must not be a queued pass:
        // that could neither run nor be withdrawn.
        let buffer = Object::new(buffer, memory::release_mem_object).and_then(|buffer| {
            // SAFETY: the bytes are constant.
            unsafe { self.0.write(&buffer, 0, &[0; 16], false) }.map(|_| buffer)
        });
        // Released buffers are freed only once the work that used them is done.
        Ok(Arc::new(buffer.inspect_err(|_| _ = queue::finish(self.0.queue.raw))?))
    }

    fn write(&self, buffer: &Resource, offset: usize, bytes: &[u8]) -> Result<()> {
        let buffer = resource_as(buffer)?;
        let direct = if bytes.len() > MAX_COPIED_UPLOAD { bytes.len() / 16 * 16 } else { 0 };
        let (direct, rest) = bytes.split_at(direct);
        if !direct.is_empty() {
            // SAFETY: it waits.
            unsafe { self.0.write(buffer, offset, direct, true) }?;
        }
        if !rest.is_empty() {
            let mut copy = HostBuffer::zeroed(rest.len().next_multiple_of(16))?;
            copy.bytes_mut().into_iter().for_each(|to| to[..rest.len()].copy_from_slice(rest));
            let state = &mut *self.0.state.lock();
            // SAFETY: the copy is kept until its event has finished.
            let event =
                unsafe { self.0.write(buffer, offset + direct.len(), copy.bytes(), false) }?;
            state.uploads.push_back((event, copy));
            self.0.reap(state)?;
        }
        Ok(())
    }

    fn compile(&self, source: &Source, binary: Option<&[u8]>) -> Result<Resource> {
        let (context, device) = (self.0.context.raw, self.0.device.raw);
        let created = match binary {
            // SAFETY: the device is the context's, and the binary came from its driver.
            Some(binary) => unsafe {
                program::create_program_with_binary(context, &[device], &[binary])
            },
            None => program::create_program_with_source(context, &[&source.text]),
        };
        let program = Object::new(created, program::release_program)?;
        // Without `-w`, some drivers print their count of warnings.
        let options = c"-cl-std=CL1.2 -cl-denorms-are-zero -w";
        program::build_program(program.raw, &[device], options, None, null_mut()).map_err(
            |code| {
                let query = program::CL_PROGRAM_BUILD_LOG;
                let log = text(program::get_program_build_data(program.raw, device, query));
                tenrec_core::Error::new(failure(code).code(), format!("{}\n{log}", failure(code)))
            },
        )?;
        let kernel = kernel::create_kernel(program.raw, c"run");
        let kernel = Object::new(kernel, kernel::release_kernel)?;
        let query = kernel::CL_KERNEL_WORK_GROUP_SIZE;
        let most = object::number(kernel::get_kernel_work_group_data(kernel.raw, device, query));
        let needed = source.workgroup.iter().product::<u32>();
        tenrec_core::ensure!(
            u64::from(needed) <= most,
            Internal,
            "it has workgroups of {needed}, and the driver allows it {most}"
        );
        Ok(Arc::new(Program { kernel, program, workgroup: source.workgroup }))
    }

    fn binary(&self, program: &Resource) -> Option<Vec<u8>> {
        let program = resource_as::<Program>(program).ok()?.program.raw;
        let binaries = program::get_program_info(program, program::CL_PROGRAM_BINARIES).ok()?;
        Vec::<Vec<u8>>::from(binaries).into_iter().find(|binary| !binary.is_empty())
    }

    fn submit(&self, batch: &mut Vec<Dispatch>) -> Result<()> {
        let state = &mut *self.0.state.lock();
        let (mut started, mut events) = (0, Vec::new());
        let outcome = batch.iter().try_for_each(|dispatch| {
            if !dispatch.workgroups.contains(&0) {
                events.push(self.0.enqueue(dispatch)?);
            }
            started += 1;
            Ok(())
        });
        batch.drain(..started);
        state.in_flight.extend(Some(events).filter(|events| !events.is_empty()));
        queue::flush(self.0.queue.raw).map_err(failure).and(outcome)?;
        self.0.reap(state)
    }

    fn read(&self, buffer: &Resource, bytes: usize) -> Download {
        let (context, buffer) = (self.0.clone(), buffer.clone());
        Box::pin(async move { context.read(&buffer, bytes) })
    }

    /// OpenCL has no notion of loss. Calls and commands fail, which the device takes for one.
    fn loss(&self) -> Option<String> {
        None
    }
}

impl OpenClDriver {
    /// A driver with a context and a queue of its own.
    fn open(device: Object, info: Info) -> Result<OpenClDriver> {
        let context = context::create_context(&[device.raw], null(), None, null_mut());
        let context = Object::new(context, context::release_context)?;
        // SAFETY: the device is the context's.
        let queue = unsafe { queue::create_command_queue(context.raw, device.raw, 0) };
        let queue = Object::new(queue, queue::release_command_queue)?;
        Ok(OpenClDriver::new(device, context, queue, info))
    }

    fn new(device: Object, context: Object, queue: Object, info: Info) -> OpenClDriver {
        OpenClDriver(Arc::new(Context {
            queue,
            context,
            device,
            info,
            state: Mutex::default(),
            #[cfg(feature = "native")]
            copiers: Mutex::default(),
        }))
    }
}
