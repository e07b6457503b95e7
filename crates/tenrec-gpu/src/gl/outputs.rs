//! Drawing to several textures at once.

use glow::{COLOR_ATTACHMENT0, FRAMEBUFFER, HasContext, TEXTURE_2D};
use tenrec_core::Result;

use super::Context;
use super::texture::Texture;

/// OpenGL ES 3 promises four draw buffers.
const DRAW_BUFFERS: usize = 4;

impl Context {
    /// How many outputs a shader may have. Some tiled GPUs have no room for four wide texels.
    pub(super) fn most_outputs(&mut self) -> usize {
        if self.platform.is_shared() && self.platform.save_color_masks().is_none() {
            return 1;
        }
        let is_complete = self.enter(1, |context| {
            let textures = (0..DRAW_BUFFERS).map(|_| Texture::new(context, 16));
            let textures = textures.collect::<Result<Vec<_>>>()?;
            let names = Vec::from_iter(textures.iter().map(|texture| texture.name));
            Ok(context.with_more_outputs(&names[1..], || context.can_draw_to(names[0])))
        });
        if matches!(is_complete, Ok(true)) { DRAW_BUFFERS } else { 1 }
    }

    /// Does `work` with `textures` as the outputs after the first. Draw buffers belong to the
    /// framebuffer, so the host's stay as they are.
    pub(super) fn with_more_outputs<T>(
        &self,
        textures: &[glow::Texture],
        work: impl FnOnce() -> T,
    ) -> T {
        if textures.is_empty() {
            return work();
        }
        let gl = &self.gl;
        let points = Vec::from_iter((COLOR_ATTACHMENT0..).take(1 + textures.len()));
        // SAFETY: see the module.
        unsafe {
            for (&point, &texture) in points[1..].iter().zip(textures) {
                gl.framebuffer_texture_2d(FRAMEBUFFER, point, TEXTURE_2D, Some(texture), 0);
            }
            gl.draw_buffers(&points);
            let result = work();
            gl.draw_buffers(&points[..1]);
            for &point in &points[1..] {
                gl.framebuffer_texture_2d(FRAMEBUFFER, point, TEXTURE_2D, None, 0);
            }
            result
        }
    }
}
