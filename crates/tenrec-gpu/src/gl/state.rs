//! Setting a host's state aside, and putting it back.

use glow::HasContext;

use super::{Context, Restore};

/// What must be off for a fragment's value to reach its texel.
const SWITCHES: [u32; 9] = [
    glow::BLEND,
    glow::CULL_FACE,
    glow::DEPTH_TEST,
    glow::DITHER,
    glow::RASTERIZER_DISCARD,
    glow::SAMPLE_ALPHA_TO_COVERAGE,
    glow::SAMPLE_COVERAGE,
    glow::SCISSOR_TEST,
    glow::STENCIL_TEST,
];

/// What must be zero for a transfer. Alignments do not matter: they all divide a texel.
const PIXEL_STORE: [u32; 6] = [
    glow::PACK_ROW_LENGTH,
    glow::PACK_SKIP_PIXELS,
    glow::PACK_SKIP_ROWS,
    glow::UNPACK_ROW_LENGTH,
    glow::UNPACK_SKIP_PIXELS,
    glow::UNPACK_SKIP_ROWS,
];

/// WebGL's `UNPACK_FLIP_Y` and `UNPACK_PREMULTIPLY_ALPHA`.
const WEBGL_PIXEL_STORE: [u32; 2] = [0x9240, 0x9241];

pub(super) struct HostState {
    bindings: Restore,
    active_texture: u32,
    viewport: [f32; 4],
    color_mask: [bool; 4],
    /// Those of the other draw buffers, if they were changed.
    other_color_masks: Option<Restore>,
    /// Those that were on.
    switches: Vec<u32>,
    /// Those that were not zero.
    pixel_store: Vec<(u32, i32)>,
    is_capturing: bool,
    /// On desktop OpenGL, if it was not `FILL`.
    polygon_mode: Option<u32>,
}

impl HostState {
    /// Notes everything that the driver changes, and resets all that would disturb it.
    ///
    /// # Safety
    /// The context must be current.
    pub unsafe fn set_aside(context: &Context, units: u32, outputs: usize) -> HostState {
        let Context { gl, platform, indexed, .. } = context;
        let is_web = cfg!(target_arch = "wasm32");
        let is_desktop = !is_web && !gl.version().is_embedded;
        // SAFETY: the caller's promise.
        unsafe {
            let is_capturing = gl.get_parameter_bool(glow::TRANSFORM_FEEDBACK_ACTIVE)
                && !gl.get_parameter_bool(glow::TRANSFORM_FEEDBACK_PAUSED);
            if is_capturing {
                gl.pause_transform_feedback();
            }
            let active_texture = gl.get_parameter_i32(glow::ACTIVE_TEXTURE) as u32;
            let bindings = platform.save_bindings(gl, units);
            gl.bind_buffer(glow::PIXEL_PACK_BUFFER, None);
            gl.bind_buffer(glow::PIXEL_UNPACK_BUFFER, None);
            let viewport = indexed.first_viewport(gl);
            let color_mask = gl.get_parameter_bool_array(glow::COLOR_WRITEMASK);
            let unmasks = color_mask != [true; 4] || outputs > 1;
            let other_color_masks = unmasks.then(|| platform.save_color_masks()).flatten();
            if unmasks {
                indexed.color_mask(gl, [true; 4]);
            }

            let clip_planes = glow::CLIP_DISTANCE0..glow::CLIP_DISTANCE0 + 8;
            let desktop = clip_planes.chain([glow::COLOR_LOGIC_OP]).filter(|_| is_desktop);
            let mut switches = Vec::from_iter(SWITCHES.into_iter().chain(desktop));
            switches.retain(|&switch| gl.is_enabled(switch));
            switches.iter().for_each(|&switch| indexed.switch(gl, switch, false));

            let flags = match (is_web, is_desktop) {
                (true, _) => &WEBGL_PIXEL_STORE[..],
                (_, true) => &[glow::PACK_SWAP_BYTES, glow::UNPACK_SWAP_BYTES],
                _ => &[],
            };
            let flags = flags.iter().map(|&name| (name, gl.get_parameter_bool(name).into()));
            let numbers = PIXEL_STORE.into_iter().map(|name| (name, gl.get_parameter_i32(name)));
            let pixel_store = Vec::from_iter(numbers.chain(flags).filter(|&(_, value)| value != 0));
            pixel_store.iter().for_each(|&(name, _)| gl.pixel_store_i32(name, 0));

            let mut modes = [glow::FILL as i32; 2];
            if is_desktop {
                gl.get_parameter_i32_slice(glow::POLYGON_MODE, &mut modes);
            }
            let polygon_mode = Some(modes[0] as u32).filter(|&mode| mode != glow::FILL);
            polygon_mode.inspect(|_| gl.polygon_mode(glow::FRONT_AND_BACK, glow::FILL));
            HostState {
                bindings,
                active_texture,
                viewport,
                color_mask,
                other_color_masks,
                switches,
                pixel_store,
                is_capturing,
                polygon_mode,
            }
        }
    }

    /// # Safety
    /// The context must be current.
    pub unsafe fn restore(self, Context { gl, indexed, .. }: &Context) {
        (self.bindings)(gl);
        // SAFETY: the caller's promise.
        unsafe {
            gl.active_texture(self.active_texture);
            indexed.viewport(gl, self.viewport);
            if self.color_mask != [true; 4] {
                indexed.color_mask(gl, self.color_mask);
            }
            self.other_color_masks.into_iter().for_each(|restore| restore(gl));
            self.switches.iter().for_each(|&switch| indexed.switch(gl, switch, true));
            self.pixel_store.iter().for_each(|&(name, value)| gl.pixel_store_i32(name, value));
            self.polygon_mode.inspect(|&mode| gl.polygon_mode(glow::FRONT_AND_BACK, mode));
            if self.is_capturing {
                gl.resume_transform_feedback();
            }
        }
    }
}
