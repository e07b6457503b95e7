//! The buffers that uploads and reads pass through, which are used again and again.
//!
//! wgpu's own `StagingBelt` never lets go of memory, and panics when there is none.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use tenrec_core::{HostBuffer, Result, err};
use wgpu::{Buffer, BufferUsages as Usage, CommandEncoder, MapMode};

use super::Context;
use crate::pool::{padded, size_class};

/// Small uploads share a buffer of this size.
const CHUNK: u64 = 256 << 10;
/// The most bytes that are kept for each direction.
const KEPT: u64 = 64 << 20;

/// Adds `item` to those that are kept, and drops the oldest beyond the limit.
fn keep<T>(kept: &mut Vec<T>, item: T, size: impl Fn(&T) -> u64) {
    if size(&item) <= KEPT {
        kept.push(item);
    }
    while kept.iter().map(&size).sum::<u64>() > KEPT {
        kept.remove(0);
    }
}

#[derive(Default)]
pub(super) struct Uploads {
    /// Mapped, each with the number of its bytes that are taken.
    filling: Vec<(Buffer, u64)>,
    /// From where, to where, and how many bytes.
    copies: Vec<([(Buffer, u64); 2], u64)>,
    /// Each with whether it is mapped again.
    sent: Vec<(Buffer, Arc<AtomicBool>)>,
}

impl Uploads {
    /// Has the next submission start by writing `bytes`, and zeros up to a multiple of 16.
    pub fn write(&mut self, context: &Context, to: (Buffer, u64), bytes: &[u8]) -> Result<()> {
        let size = padded(bytes.len() as u64);
        let fits = self.filling.iter().rposition(|(chunk, taken)| taken + size <= chunk.size());
        let at = match fits {
            Some(at) => at,
            None => {
                let chunk = self.chunk(context, size_class(size.max(CHUNK)))?;
                self.filling.push((chunk, 0));
                self.filling.len() - 1
            }
        };
        let (chunk, taken) = &mut self.filling[at];
        let view = chunk.get_mapped_range_mut(*taken..*taken + size);
        let mut view = view.map_err(|error| err!(Unavailable, "{error}"))?;
        view.slice(..bytes.len()).copy_from_slice(bytes);
        view.slice(bytes.len()..).fill(0);
        self.copies.push(([(chunk.clone(), *taken), to], size));
        *taken += size;
        Ok(())
    }

    fn chunk(&mut self, context: &Context, size: u64) -> Result<Buffer> {
        let suits = |(chunk, is_mapped): &(Buffer, Arc<AtomicBool>)| {
            chunk.size() == size && is_mapped.load(Relaxed)
        };
        match self.sent.iter().position(suits) {
            Some(at) => Ok(self.sent.remove(at).0),
            None => context.buffer(size, Usage::MAP_WRITE | Usage::COPY_SRC),
        }
    }

    pub fn record(&self, encoder: &mut CommandEncoder) {
        for ([(from, start), (to, offset)], size) in &self.copies {
            encoder.copy_buffer_to_buffer(from, *start, to, *offset, *size);
        }
    }

    /// Calls `submit`, which submits what was [recorded](Self::record).
    pub fn send(&mut self, submit: impl FnOnce()) {
        self.copies.clear();
        self.filling.iter().for_each(|(chunk, _)| chunk.unmap());
        submit();
        for (chunk, _) in std::mem::take(&mut self.filling) {
            let is_mapped = Arc::new(AtomicBool::new(false));
            let flag = is_mapped.clone();
            chunk.map_async(MapMode::Write, .., move |result| flag.store(result.is_ok(), Relaxed));
            keep(&mut self.sent, (chunk, is_mapped), |it| it.0.size());
        }
    }

    pub fn release_spares(&mut self) {
        self.sent.clear();
    }
}

/// The data, and at the end two slots for a serial number. Each use fills one slot and clears the other,
/// so a copy that was killed cannot pass for done with the number of the use before.
pub(super) struct Readback {
    pub buffer: Buffer,
    slot: u64,
}

const SLOTS: u64 = 16;

#[derive(Default)]
pub(super) struct Readbacks(Vec<Readback>);

impl Readbacks {
    pub fn take(&mut self, context: &Context, bytes: usize) -> Result<Readback> {
        let size =
            (size_class(bytes as u64) + SLOTS).min(context.info.limits.buffer_bytes / 16 * 16);
        match self.0.iter().rposition(|it| it.buffer.size() == size) {
            Some(at) => Ok(self.0.remove(at)),
            None => {
                let buffer = context.buffer(size, Usage::MAP_READ | Usage::COPY_DST)?;
                Ok(Readback { buffer, slot: 0 })
            }
        }
    }

    pub fn give_back(&mut self, readback: Readback) {
        keep(&mut self.0, readback, |it| it.buffer.size());
    }

    pub fn release_spares(&mut self) {
        self.0.clear();
    }
}

impl Readback {
    /// Whether the slots fit beside `bytes`. Only a tensor that fills the largest buffer leaves no room.
    pub fn has_slots(context: &Context, bytes: usize) -> bool {
        padded(bytes as u64) + SLOTS <= context.info.limits.buffer_bytes
    }

    fn slots(&self) -> u64 {
        self.buffer.size() - SLOTS
    }

    pub fn record(&self, encoder: &mut CommandEncoder, [from, serial]: [&Buffer; 2], bytes: usize) {
        encoder.copy_buffer_to_buffer(from, 0, &self.buffer, 0, padded(bytes as u64));
        if bytes as u64 <= self.slots() {
            encoder.clear_buffer(&self.buffer, self.slots() + (self.slot ^ 4), Some(4));
            encoder.copy_buffer_to_buffer(serial, 0, &self.buffer, self.slots() + self.slot, 4);
        }
    }

    /// The data and the serial number, once the buffer is mapped. It is unmapped afterwards.
    pub fn content(&mut self, bytes: usize) -> Result<(HostBuffer, u32)> {
        let view = self.buffer.get_mapped_range(..);
        let view = view.map_err(|_| err!(Unavailable, "a buffer could not be mapped"))?;
        let serial =
            u32::from_le_bytes(view.as_chunks().0[(self.slots() + self.slot) as usize / 4]);
        let content = HostBuffer::copy_of(&view[..bytes]);
        drop(view);
        self.buffer.unmap();
        self.slot ^= 4;
        Ok((content?, serial))
    }
}
