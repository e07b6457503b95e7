//! State that a context has for each draw buffer or viewport. The plain calls overwrite all of
//! them, so where a host may use the others, only the first is changed.

use glow::HasContext;

#[derive(Clone, Copy, Default)]
pub(super) struct Indexed {
    draw_buffers: bool,
    viewports: bool,
}

impl Indexed {
    /// For a context whose draws have one output.
    pub fn of(gl: &glow::Context) -> Indexed {
        let version = (gl.version().major, gl.version().minor);
        match gl.version().is_embedded {
            _ if cfg!(target_arch = "wasm32") => Indexed::default(),
            true => Indexed { draw_buffers: version >= (3, 2), viewports: false },
            false => Indexed { draw_buffers: version >= (3, 0), viewports: version >= (4, 1) },
        }
    }

    /// # Safety
    /// The context must be current.
    pub unsafe fn switch(self, gl: &glow::Context, name: u32, on: bool) {
        let is_indexed = name == glow::BLEND && self.draw_buffers
            || name == glow::SCISSOR_TEST && self.viewports;
        // SAFETY: the caller's promise.
        unsafe {
            match (is_indexed, on) {
                (true, true) => gl.enable_draw_buffer(name, 0),
                (true, false) => gl.disable_draw_buffer(name, 0),
                (false, true) => gl.enable(name),
                (false, false) => gl.disable(name),
            }
        }
    }

    /// # Safety
    /// The context must be current.
    pub unsafe fn color_mask(self, gl: &glow::Context, [red, green, blue, alpha]: [bool; 4]) {
        // SAFETY: the caller's promise.
        unsafe {
            match self.draw_buffers {
                true => gl.color_mask_draw_buffer(0, red, green, blue, alpha),
                false => gl.color_mask(red, green, blue, alpha),
            }
        }
    }

    /// # Safety
    /// The context must be current.
    pub unsafe fn first_viewport(self, gl: &glow::Context) -> [f32; 4] {
        let (mut fractional, mut whole) = ([0.0; 4], [0; 4]);
        // SAFETY: the caller's promise.
        unsafe {
            match self.viewports {
                true => gl.get_parameter_f32_slice(glow::VIEWPORT, &mut fractional),
                false => gl.get_parameter_i32_slice(glow::VIEWPORT, &mut whole),
            }
        }
        if self.viewports { fractional } else { whole.map(|it| it as f32) }
    }

    /// # Safety
    /// The context must be current.
    pub unsafe fn viewport(self, gl: &glow::Context, bounds: [f32; 4]) {
        let [x, y, width, height] = bounds.map(|it| it as i32);
        // SAFETY: the caller's promise.
        unsafe {
            match self.viewports {
                true => gl.viewport_f32_slice(0, 1, &[bounds]),
                false => gl.viewport(x, y, width, height),
            }
        }
    }
}
