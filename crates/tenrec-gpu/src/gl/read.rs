//! Reading a texture: at once, or through a pixel buffer and a fence where there is an event loop.

use std::future::poll_fn;
use std::sync::Arc;
use std::task::Poll;

use glow::{HasContext, PIXEL_PACK_BUFFER, PixelPackData};
use parking_lot::Mutex;
use tenrec_core::{Download, HostBuffer, Result, ensure};

use super::texture::Texture;
use super::{Context, DeletionQueue, Object, refused};
use crate::{Resource, resource_as};

/// A copy into a pixel buffer that is under way.
struct Transfer {
    buffer: glow::Buffer,
    fence: Option<glow::Fence>,
    deletions: DeletionQueue,
}

// SAFETY: a fence is a name, which is only used where its context is current.
unsafe impl Send for Transfer {}
// SAFETY: as above.
unsafe impl Sync for Transfer {}

impl Drop for Transfer {
    fn drop(&mut self) {
        let objects = self.fence.map(Object::Fence).into_iter();
        self.deletions.lock().extend(objects.chain([Object::Buffer(self.buffer)]));
    }
}

/// Reads the whole rows that hold the first `bytes` of `texture`.
pub(super) unsafe fn read_rows(
    context: &Context,
    texture: &Texture,
    bytes: usize,
    to: PixelPackData<'_>,
) {
    let (width, rows) = (texture.width as i32, texture.rows(bytes as u64) as i32);
    context.attach(Some(texture.name));
    // SAFETY: see the module. The caller gives room for those rows.
    unsafe { context.gl.read_pixels(0, 0, width, rows, glow::RGBA_INTEGER, glow::UNSIGNED_INT, to) }
}

/// A texel that no tensor is likely to end with.
const UNREAD: [u8; 16] = 0x9e37_79b9_7f4a_7c15_f39c_c060_5ced_c834_u128.to_le_bytes();

/// The first `bytes` of what `fill` writes to `room` bytes. A context that has died leaves them
/// as they were, and may admit to its loss only later.
fn collect(
    context: &Context,
    [bytes, room]: [usize; 2],
    fill: impl FnOnce(&mut [u8]),
) -> Result<HostBuffer> {
    let mut content = HostBuffer::zeroed(room)?;
    content.bytes_mut().into_iter().for_each(|all| all[room - 16..].copy_from_slice(&UNREAD));
    content.bytes_mut().map(fill);
    context.check_errors()?;
    ensure!(!content.bytes().ends_with(&UNREAD), Unavailable, "the context no longer answers");
    if room == bytes { Ok(content) } else { HostBuffer::copy_of(&content.bytes()[..bytes]) }
}

pub(super) fn start(context: Arc<Mutex<Context>>, buffer: &Resource, bytes: usize) -> Download {
    let texture = match resource_as::<Texture>(buffer) {
        Ok(texture) => texture,
        Err(error) => return Box::pin(std::future::ready(Err(error))),
    };
    let room = texture.room(bytes);
    if !context.lock().platform.has_event_loop() {
        let content = context.lock().enter(1, |context| {
            // SAFETY: `room` is the size of the rows.
            collect(context, [bytes, room], |to| unsafe {
                read_rows(context, texture, bytes, PixelPackData::Slice(Some(to)));
            })
        });
        return Box::pin(std::future::ready(content));
    }
    // SAFETY: see the module. The pixel buffer has `room` bytes.
    let transfer = context.lock().enter(1, |context| unsafe {
        let (gl, deletions) = (&context.gl, context.deletions.clone());
        let buffer = gl.create_buffer().map_err(refused)?;
        gl.bind_buffer(PIXEL_PACK_BUFFER, Some(buffer));
        gl.buffer_data_size(PIXEL_PACK_BUFFER, room as i32, glow::STREAM_READ);
        read_rows(context, texture, bytes, PixelPackData::BufferOffset(0));
        gl.bind_buffer(PIXEL_PACK_BUFFER, None);
        let fence = gl.fence_sync(glow::SYNC_GPU_COMMANDS_COMPLETE, 0).ok();
        gl.flush();
        Ok(Transfer { buffer, fence, deletions })
    });
    Box::pin(async move { finish(&context, &transfer?, bytes).await })
}

async fn finish(context: &Mutex<Context>, transfer: &Transfer, bytes: usize) -> Result<HostBuffer> {
    poll_fn(|task| {
        let context = &mut *context.lock();
        let is_under_way = context.ensure_alive().is_ok()
            // SAFETY: see the module. A platform with an event loop is always current.
            && transfer.fence.is_some_and(|fence| unsafe {
                context.gl.client_wait_sync(fence, 0, 0) == glow::TIMEOUT_EXPIRED
            });
        match is_under_way && context.platform.wake_later(task.waker()) {
            true => Poll::Pending,
            false => Poll::Ready(()),
        }
    })
    .await;
    context.lock().enter(1, |context| {
        let gl = &context.gl;
        // SAFETY: see the module.
        collect(context, [bytes, bytes.next_multiple_of(16)], |to| unsafe {
            gl.bind_buffer(PIXEL_PACK_BUFFER, Some(transfer.buffer));
            gl.get_buffer_sub_data(PIXEL_PACK_BUFFER, 0, to);
            gl.bind_buffer(PIXEL_PACK_BUFFER, None);
        })
    })
}
