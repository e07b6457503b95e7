//! Working in a host application's context, on its queue and with its memory objects.

use std::ffi::c_void;
use std::ptr::null;
use std::sync::Arc;

use cl3::{command_queue as queue, context, event, memory};
use tenrec_core::{Result, ensure};

use super::object::{Object, number};
use super::{OpenClDriver, adapters};
use crate::{Binding, Dispatch, Driver, MemoryObject, Resource, Source, resource_as};

/// `shape` is the height, the width and the number of channels.
const READ: &str = "
kernel void run(global float* numbers, read_only image2d_t image, uint4 shape) {
    const sampler_t texels = CLK_NORMALIZED_COORDS_FALSE | CLK_ADDRESS_NONE | CLK_FILTER_NEAREST;
    int2 at = (int2)(get_global_id(0), get_global_id(1));
    if (at.y >= shape.x || at.x >= shape.y) return;
    float color[4];
    vstore4(read_imagef(image, texels, at), 0, color);
    for (uint i = 0; i < shape.z; i++) numbers[(at.y * shape.y + at.x) * shape.z + i] = color[i];
}";

const WRITE: &str = "
kernel void run(write_only image2d_t image, global const float* numbers, uint4 shape) {
    int2 at = (int2)(get_global_id(0), get_global_id(1));
    if (at.y >= shape.x || at.x >= shape.y) return;
    float color[4] = {0.0f, 0.0f, 0.0f, 1.0f};
    for (uint i = 0; i < shape.z; i++) color[i] = numbers[(at.y * shape.y + at.x) * shape.z + i];
    write_imagef(image, at, vload4(0, color));
}";

impl OpenClDriver {
    /// A driver that holds one reference to each of `context` and `queue`.
    ///
    /// # Safety
    /// Each must be null, or a live OpenCL object of its kind.
    pub unsafe fn in_host(context: *mut c_void, queue: *mut c_void) -> Result<OpenClDriver> {
        ensure!(!context.is_null() && !queue.is_null(), "the OpenCL context or queue is null");
        let query = |name| number(queue::get_command_queue_data(queue, name));
        let is_contexts = query(queue::CL_QUEUE_CONTEXT) == context.addr() as u64;
        ensure!(is_contexts, "the queue belongs to another OpenCL context");
        let unordered =
            query(queue::CL_QUEUE_PROPERTIES) & queue::CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE;
        ensure!(unordered == 0, "the OpenCL queue must run its commands in order");
        let device = std::ptr::with_exposed_provenance_mut(query(queue::CL_QUEUE_DEVICE) as usize);
        let device = Object::borrowed(device);
        // SAFETY: the caller's promise.
        let (context, queue) = unsafe {
            let retained = context::retain_context(context).map(|()| context);
            let context = Object::new(retained, context::release_context)?;
            let retained = queue::retain_command_queue(queue).map(|()| queue);
            (context, Object::new(retained, queue::release_command_queue)?)
        };
        let info = adapters::describe(&device);
        Ok(OpenClDriver::new(device, context, queue, info))
    }

    fn check(&self, MemoryObject(raw): MemoryObject, kind: u32, what: &str) -> Result<()> {
        ensure!(!raw.is_null(), "the memory object is null");
        let query = |name| number(memory::get_mem_object_data(raw, name));
        let is_ours = query(memory::CL_MEM_CONTEXT) == self.0.context.raw.addr() as u64;
        ensure!(is_ours, "the memory object belongs to another OpenCL context");
        ensure!(query(memory::CL_MEM_TYPE) == u64::from(kind), "the memory object is not {what}");
        Ok(())
    }

    fn copy(&self, shared: MemoryObject, [from, to]: [*mut c_void; 2], bytes: usize) -> Result<()> {
        self.check(shared, memory::CL_MEM_OBJECT_BUFFER, "a buffer")?;
        let size = number(memory::get_mem_object_data(shared.0, memory::CL_MEM_SIZE));
        ensure!(bytes as u64 <= size, "the buffer has {size} bytes, and the tensor needs {bytes}");
        // SAFETY: both are live buffers of the queue's context.
        let copy = unsafe {
            queue::enqueue_copy_buffer(self.0.queue.raw, from, to, 0, 0, bytes, 0, null())
        };
        Object::new(copy, event::release_event).map(drop)
    }

    pub(crate) fn copy_in(&self, from: MemoryObject, to: &Resource, bytes: usize) -> Result<()> {
        self.copy(from, [from.0, resource_as::<Object>(to)?.raw], bytes)
    }

    pub(crate) fn copy_out(&self, from: &Resource, to: MemoryObject, bytes: usize) -> Result<()> {
        self.copy(to, [resource_as::<Object>(from)?.raw, to.0], bytes)
    }

    pub(crate) fn image_size(&self, image: MemoryObject) -> Result<[u32; 2]> {
        self.check(image, memory::CL_MEM_OBJECT_IMAGE2D, "a 2D image")?;
        let query = |name| number(memory::get_image_data(image.0, name));
        // The format is the order of the channels, and then their type.
        let kind = (query(memory::CL_IMAGE_FORMAT) >> 32) as u32;
        let is_integer = (memory::CL_SIGNED_INT8..=memory::CL_UNSIGNED_INT32).contains(&kind);
        ensure!(!is_integer, "the image holds neither floats nor normalised integers");
        Ok([memory::CL_IMAGE_HEIGHT, memory::CL_IMAGE_WIDTH].map(|side| query(side) as u32))
    }

    /// Runs the kernel `text` on every texel of `image`, unless that has the flag `barred`.
    fn convert(
        &self,
        text: &'static str,
        (image, barred): (MemoryObject, u64),
        [from, to]: [Resource; 2],
        shape: [usize; 3],
    ) -> Result<()> {
        let flags = number(memory::get_mem_object_data(image.0, memory::CL_MEM_FLAGS));
        ensure!(flags & barred == 0, "the image's flags forbid kernels this use of it");
        let copiers = &mut *self.0.copiers.lock();
        if !copiers.contains_key(text) {
            let source = Source { text: text.into(), workgroup: [8, 8, 1], ..Source::default() };
            copiers.insert(text, self.compile(&source, None)?);
        }
        let [height, width, channels] = shape.map(|size| size as u32);
        let whole = |buffer| Binding { buffer, bytes: 0..u64::MAX };
        self.submit(&mut vec![Dispatch {
            program: copiers[text].clone(),
            params: Arc::new([height, width, channels, 0]),
            inputs: vec![whole(from)],
            output: whole(to),
            more_outputs: Vec::new(),
            workgroups: [width.div_ceil(8), height.div_ceil(8), 1],
        }])
    }

    pub(crate) fn read_image(
        &self,
        from: MemoryObject,
        to: &Resource,
        shape: [usize; 3],
    ) -> Result<()> {
        let ends = [Arc::new(Object::borrowed(from.0)), to.clone()];
        self.convert(READ, (from, memory::CL_MEM_WRITE_ONLY), ends, shape)
    }

    pub(crate) fn write_image(
        &self,
        from: &Resource,
        to: MemoryObject,
        shape: [usize; 3],
    ) -> Result<()> {
        let ends = [from.clone(), Arc::new(Object::borrowed(to.0))];
        self.convert(WRITE, (to, memory::CL_MEM_READ_ONLY), ends, shape)
    }
}
