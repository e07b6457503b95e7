//! What EGL, a host application and a browser each do differently.

use std::task::Waker;

use glow::HasContext;
use tenrec_core::Result;

/// Puts back what a [`Platform`] has noted.
pub type Restore = Box<dyn FnOnce(&glow::Context)>;

/// The owner of a GL context. Whichever thread uses the driver calls it.
pub trait Platform: Send {
    /// Makes the context current on this thread, or fails with `FailedPrecondition`.
    fn enter(&self) -> Result<()> {
        Ok(())
    }

    /// Undoes a successful [`enter`](Self::enter).
    fn leave(&self) {}

    /// Why the context is lost, if it is or ever was. It is asked between `enter` and `leave`.
    fn loss(&self) -> Option<String>;

    /// Whether somebody else draws with the context, so that its state must be kept.
    fn is_shared(&self) -> bool {
        true
    }

    /// Whether another process carries the calls out, as in a browser, so that each question waits.
    fn is_remote(&self) -> bool {
        cfg!(target_arch = "wasm32")
    }

    /// Whether reads may be left pending, to be finished from an event loop.
    fn has_event_loop(&self) -> bool {
        false
    }

    /// Arranges for a pending read's `waker` to be woken shortly. If it returns false instead, the
    /// read blocks.
    fn wake_later(&self, _waker: &Waker) -> bool {
        false
    }

    /// Notes the colour masks of the draw buffers after the first. A shared context whose platform
    /// cannot gets only shaders with one output.
    fn save_color_masks(&self) -> Option<Restore> {
        None
    }

    /// Notes the program, the vertex array, both framebuffers, both pixel buffers, and the 2D
    /// texture and the sampler of the first `units` units. It may change the active unit.
    ///
    /// A browser must do this itself: glow panics there on objects that it did not make.
    ///
    /// # Safety
    /// The context must be current, also when the result is called.
    unsafe fn save_bindings(&self, gl: &glow::Context, units: u32) -> Restore {
        // SAFETY: the caller's promise.
        unsafe {
            let program = gl.get_parameter_program(glow::CURRENT_PROGRAM);
            let vertices = gl.get_parameter_vertex_array(glow::VERTEX_ARRAY_BINDING);
            let draw = gl.get_parameter_framebuffer(glow::DRAW_FRAMEBUFFER_BINDING);
            let read = gl.get_parameter_framebuffer(glow::READ_FRAMEBUFFER_BINDING);
            let pack = gl.get_parameter_buffer(glow::PIXEL_PACK_BUFFER_BINDING);
            let unpack = gl.get_parameter_buffer(glow::PIXEL_UNPACK_BUFFER_BINDING);
            let units = Vec::from_iter((0..units).map(|unit| {
                gl.active_texture(glow::TEXTURE0 + unit);
                let texture = gl.get_parameter_texture(glow::TEXTURE_BINDING_2D);
                (unit, texture, gl.get_parameter_sampler(glow::SAMPLER_BINDING))
            }));
            Box::new(move |gl| {
                // A program that the host deleted while in use is gone once it is replaced.
                gl.use_program(program.filter(|&program| gl.is_program(program)));
                gl.bind_vertex_array(vertices);
                gl.bind_framebuffer(glow::DRAW_FRAMEBUFFER, draw);
                gl.bind_framebuffer(glow::READ_FRAMEBUFFER, read);
                gl.bind_buffer(glow::PIXEL_PACK_BUFFER, pack);
                gl.bind_buffer(glow::PIXEL_UNPACK_BUFFER, unpack);
                for (unit, texture, sampler) in units {
                    gl.active_texture(glow::TEXTURE0 + unit);
                    gl.bind_texture(glow::TEXTURE_2D, texture);
                    gl.bind_sampler(unit, sampler);
                }
            })
        }
    }
}
