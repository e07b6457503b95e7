//! A buffer as a texture of four words per texel.

use glow::{HasContext, PixelUnpackData, RGBA_INTEGER, TEXTURE_2D, UNSIGNED_INT};
use tenrec_core::{HostBuffer, Result, bail};

use super::{Context, DeletionQueue, Object, refused};

const LARGE: u64 = 4 << 20;

pub(super) struct Texture {
    pub name: glow::Texture,
    /// A power of two.
    pub width: u32,
    deletions: DeletionQueue,
}

impl Drop for Texture {
    fn drop(&mut self) {
        self.deletions.lock().push(Object::Texture(self.name));
    }
}

impl Texture {
    /// It is about square, since GPUs shade in square tiles.
    pub fn new(context: &Context, bytes: u64) -> Result<Texture> {
        let (gl, texels) = (&context.gl, bytes / 16);
        let width = ((texels - 1).isqrt() as u32 + 1).next_power_of_two().min(context.max_side);
        // Firefox refuses a texture and keeps the context. Where asking is slow, the next read
        // finds that a small one failed, but it cannot in a shared context.
        let asks = !context.platform.is_remote() || context.platform.is_shared() || bytes >= LARGE;
        if asks && context.platform.is_remote() {
            // A refusal clears the flag, which must not take an earlier error with it.
            context.check_errors()?;
        }
        // SAFETY: see the module.
        unsafe {
            let name = gl.create_texture().map_err(refused)?;
            let texture = Texture { name, width, deletions: context.deletions.clone() };
            gl.bind_texture(TEXTURE_2D, Some(name));
            let rows = texture.rows(bytes) as i32;
            gl.tex_storage_2d(TEXTURE_2D, 1, glow::RGBA32UI, width as i32, rows);
            if asks && !context.can_draw_to(name) {
                gl.get_error();
                bail!(ResourceExhausted, "out of memory");
            }
            Ok(texture)
        }
    }

    /// How many rows the first `bytes` reach into.
    pub fn rows(&self, bytes: u64) -> u32 {
        bytes.div_ceil(16 * u64::from(self.width)) as u32
    }

    /// The size of those rows.
    pub fn room(&self, bytes: usize) -> usize {
        16 * self.width as usize * self.rows(bytes as u64) as usize
    }

    pub fn write(&self, gl: &glow::Context, offset: usize, bytes: &[u8]) -> Result<()> {
        // WebGL takes the bytes as an array of words.
        let copy = (!bytes.as_ptr().cast::<u32>().is_aligned()).then(|| HostBuffer::copy_of(bytes));
        let copy = copy.transpose()?;
        let (row, bytes) = (16 * self.width as usize, copy.as_ref().map_or(bytes, |it| it.bytes()));
        let (whole, rest) = bytes.split_at(bytes.len() / row * row);
        let mut last = HostBuffer::zeroed(rest.len().next_multiple_of(16))?;
        last.bytes_mut().into_iter().for_each(|last| last[..rest.len()].copy_from_slice(rest));
        let [top, rows] = [offset, whole.len()].map(|bytes| (bytes / row) as i32);
        let parts = [
            (top, self.width as i32, rows, whole),
            (top + rows, rest.len().div_ceil(16) as _, 1, last.bytes()),
        ];
        // SAFETY: see the module. Each part has the bytes of its rectangle.
        unsafe {
            gl.bind_texture(TEXTURE_2D, Some(self.name));
            for (y, width, height, part) in parts.into_iter().filter(|part| !part.3.is_empty()) {
                let (format, part) = (RGBA_INTEGER, PixelUnpackData::Slice(Some(part)));
                gl.tex_sub_image_2d(TEXTURE_2D, 0, 0, y, width, height, format, UNSIGNED_INT, part);
            }
        }
        Ok(())
    }
}
