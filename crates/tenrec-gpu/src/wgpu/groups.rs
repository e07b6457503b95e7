//! Bind groups, kept for as long as their buffers. The pool gives a model the same buffers in
//! each run, so from the second run on it makes none.

use std::num::NonZeroU64;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use tenrec_core::Result;

use crate::{Binding, Resource, resource_as};

/// The cache starts again at this size.
const CAPACITY: usize = 8192;

/// By the address and the range of each buffer.
#[derive(Default)]
pub(super) struct BindGroups(Mutex<FxHashMap<Vec<[u64; 3]>, wgpu::BindGroup>>);

/// What the driver's buffers are.
struct Storage(wgpu::Buffer, Weak<BindGroups>);

impl Drop for Storage {
    /// A group would keep the memory, and another buffer may get the address. This is rare, since
    /// the pool holds on to buffers.
    fn drop(&mut self) {
        self.1.upgrade().inspect(|groups| groups.0.lock().clear());
    }
}

pub(super) fn buffer_of(resource: &Resource) -> Result<&wgpu::Buffer> {
    Ok(&resource_as::<Storage>(resource)?.0)
}

impl BindGroups {
    pub fn resource(self: &Arc<Self>, buffer: wgpu::Buffer) -> Resource {
        Arc::new(Storage(buffer, Arc::downgrade(self)))
    }

    /// Layouts with the same number of bindings must be equal.
    pub fn get<'a>(
        &self,
        device: &wgpu::Device,
        layout: &wgpu::BindGroupLayout,
        windows: impl Iterator<Item = &'a Binding> + Clone,
    ) -> Result<wgpu::BindGroup> {
        let key = Vec::from_iter(windows.clone().map(|Binding { buffer, bytes }| {
            [Arc::as_ptr(buffer).addr() as u64, bytes.start, bytes.end]
        }));
        let groups = &mut *self.0.lock();
        if let Some(group) = groups.get(&key) {
            return Ok(group.clone());
        }
        if groups.len() == CAPACITY {
            groups.clear();
        }
        let entries = &(0..).zip(windows).map(entry).collect::<Result<Vec<_>>>()?;
        let group =
            device.create_bind_group(&wgpu::BindGroupDescriptor { label: None, layout, entries });
        Ok(groups.entry(key).or_insert(group).clone())
    }

    /// After an error, which may have left an invalid group.
    pub fn clear(&self) {
        self.0.lock().clear();
    }
}

fn entry((binding, window): (u32, &Binding)) -> Result<wgpu::BindGroupEntry<'_>> {
    let (buffer, offset) = (buffer_of(&window.buffer)?, window.bytes.start);
    let size = NonZeroU64::new(window.bytes.end - offset);
    let resource = wgpu::BindingResource::Buffer(wgpu::BufferBinding { buffer, offset, size });
    Ok(wgpu::BindGroupEntry { binding, resource })
}
