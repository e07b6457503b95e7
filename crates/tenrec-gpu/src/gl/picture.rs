//! Copies between float32 tensors and a host's textures, which never leave the GPU.

use std::sync::Arc;

use glow::HasContext;
use tenrec_core::{Result, ensure};

use super::program::Program;
use super::texture::Texture;
use super::{Context, GlDriver};
use crate::{Resource, Source, resource_as};

/// Level 0 of a host's 2D texture of floats or normalised integers, as a tensor sees it: row 0
/// first, and from each texel the `channels` in order.
#[derive(Clone, Copy, Debug)]
pub struct Picture<'a> {
    pub texture: glow::Texture,
    pub width: u32,
    pub height: u32,
    /// One to four of 0 (red) to 3 (alpha).
    pub channels: &'a [u32],
}

/// `params` are the picture's width, its number of channels and the tensor's number of elements,
/// and then the channels.
const PRELUDE: &str = "#version 300 es
precision highp float;
precision highp int;
uniform uvec4 params[2];
uniform uint out_width;
";

const IMPORT: &str = "uniform highp sampler2D in0;
out uvec4 words;
void main() {
    uint first = 4u * (uint(gl_FragCoord.y) * out_width + uint(gl_FragCoord.x));
    uvec4 lanes = uvec4(0);
    for (uint i = 0u; i < 4u && first + i < params[0].z; i++) {
        uint texel = (first + i) / params[0].y;
        vec4 color = texelFetch(in0, ivec2(texel % params[0].x, texel / params[0].x), 0);
        lanes[i] = floatBitsToUint(color[params[1][(first + i) % params[0].y]]);
    }
    words = lanes;
}";

const EXPORT: &str = "uniform highp usampler2D in0;
out vec4 color;
void main() {
    uint first = params[0].y * (uint(gl_FragCoord.y) * out_width + uint(gl_FragCoord.x));
    uint width = uint(textureSize(in0, 0).x);
    // WebGL allows no variable index into an output.
    vec4 lanes = vec4(0, 0, 0, params[0].y < 4u);
    for (uint i = 0u; i < params[0].y && first + i < params[0].z; i++) {
        uint texel = (first + i) / 4u;
        uvec4 words = texelFetch(in0, ivec2(texel % width, texel / width), 0);
        lanes[params[1][i]] = uintBitsToFloat(words[(first + i) % 4u]);
    }
    color = lanes;
}";

impl Picture<'_> {
    fn params(&self, gl: &glow::Context, count: usize) -> Result<[u32; 8]> {
        let Picture { texture, width, height, channels } = *self;
        let are_valid = (1..=4).contains(&channels.len()) && channels.iter().all(|&it| it < 4);
        ensure!(are_valid, "a texture has one to four channels");
        let room = u128::from(width) * u128::from(height) * channels.len() as u128;
        ensure!(
            0 < room && count as u128 <= room,
            "{count} elements do not fit in {width} x {height} texels of {} channels",
            channels.len()
        );
        // SAFETY: see the module.
        ensure!(unsafe { gl.is_texture(texture) }, "the texture is not one of this GL context");
        let mut params = [width, channels.len() as u32, count as u32, 0, 0, 0, 0, 0];
        params[4..][..channels.len()].copy_from_slice(channels);
        Ok(params)
    }
}

impl Context {
    fn copier(&mut self, name: &'static str, body: &str) -> Result<Resource> {
        if !self.copiers.contains_key(name) {
            let text = format!("{PRELUDE}{body}");
            let source = Source { text, inputs: 1, param_vectors: 2, ..Source::default() };
            self.copiers.insert(name, Arc::new(Program::new(self, &source, None)?));
        }
        Ok(self.copiers[name].clone())
    }
}

impl GlDriver {
    /// Fills `buffer` with the first `count` numbers of `picture`. For [`crate::Gpu::import`].
    pub fn read_picture(
        &self,
        picture: Picture<'_>,
        buffer: &Resource,
        count: usize,
    ) -> Result<()> {
        let to: &Texture = resource_as(buffer)?;
        self.context.lock().enter(1, |context| {
            let params = picture.params(&context.gl, count)?;
            let program = context.copier("import", IMPORT)?;
            context.attach(Some(to.name));
            let size = (to.width, 0..to.rows(4 * count as u64));
            context.draw(resource_as(&program)?, &params, &[picture.texture], size);
            Ok(())
        })
    }

    /// Draws the `count` numbers of `buffer` into `picture`. For [`crate::Gpu::export`]. What they
    /// do not reach becomes 0, but alpha becomes 1 if the picture has fewer than four channels.
    pub fn draw_picture(
        &self,
        buffer: &Resource,
        count: usize,
        picture: Picture<'_>,
    ) -> Result<()> {
        let from: &Texture = resource_as(buffer)?;
        self.context.lock().enter(1, |context| {
            let params = picture.params(&context.gl, count)?;
            let program = context.copier("export", EXPORT)?;
            ensure!(context.can_draw_to(picture.texture), "the texture cannot be drawn to");
            let size = (picture.width, 0..picture.height);
            context.draw(resource_as(&program)?, &params, &[from.name], size);
            Ok(())
        })
    }
}
