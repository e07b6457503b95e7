//! Working in a native host application's context, and with its buffers.

use std::cell::RefCell;
use std::ffi::{CStr, c_char, c_void};
use std::num::NonZeroU32;
use std::sync::atomic::{AtomicI32, Ordering::Relaxed};

use glow::{HasContext, PIXEL_PACK_BUFFER as PACK, PIXEL_UNPACK_BUFFER as UNPACK, TEXTURE_2D};
use tenrec_core::{Result, ensure};

use super::read::read_rows;
use super::reset::ResetStatus;
use super::texture::Texture;
use super::{Context, GlDriver, Object, Picture, Platform, refused};
use crate::{Resource, resource_as};

type IsSampler = unsafe extern "system" fn(u32) -> u8;

/// A context that the host makes current. No GL call says which context that is, so it is known
/// by a sampler with a setting that no other has.
struct Hosted {
    gl: glow::Context,
    mark: (glow::Sampler, i32),
    /// `glIsSampler`, which glow lacks.
    is_sampler: Option<IsSampler>,
    reset: ResetStatus,
    loss: RefCell<Option<String>>,
}

impl Hosted {
    fn is_current(&self) -> bool {
        let (gl, (sampler, mark)) = (&self.gl, self.mark);
        // SAFETY: these only ask, and without a context they answer no.
        unsafe {
            self.is_sampler.is_some_and(|is_sampler| is_sampler(sampler.0.get()) != 0)
                && gl.get_sampler_parameter_i32(sampler, glow::TEXTURE_MAX_LOD) == mark
        }
    }
}

impl Platform for Hosted {
    fn enter(&self) -> Result<()> {
        // A context that was reset has forgotten its mark.
        let is_ours = self.is_current() || self.loss().is_some();
        ensure!(
            is_ours,
            FailedPrecondition,
            "the GL context that Tenrec was given is not current on this thread"
        );
        Ok(())
    }

    fn loss(&self) -> Option<String> {
        let loss = &mut *self.loss.borrow_mut();
        // SAFETY: it only asks, and without a context the answer is no.
        *loss = loss.take().or_else(|| unsafe { self.reset.loss() });
        loss.clone()
    }
}

impl Drop for Hosted {
    fn drop(&mut self) {
        if self.is_current() {
            // SAFETY: the sampler is this context's.
            unsafe { self.gl.delete_sampler(self.mark.0) };
        }
    }
}

impl GlDriver {
    /// A driver in the context that is current. `address` finds its functions by name.
    ///
    /// # Safety
    /// Each address must be null or that function's, and stay so while the driver lives.
    pub unsafe fn in_host(mut address: impl FnMut(&str) -> *const c_void) -> Result<GlDriver> {
        type GetString = unsafe extern "system" fn(u32) -> *const c_char;
        static MARKS: AtomicI32 = AtomicI32::new(0x7e00);
        // SAFETY: the caller's promise. glow panics without a version, so that is asked for first.
        unsafe {
            let get_string =
                std::mem::transmute::<*const c_void, Option<GetString>>(address("glGetString"));
            let version = get_string.map(|get| get(glow::VERSION)).filter(|text| !text.is_null());
            ensure!(
                version.is_some(),
                FailedPrecondition,
                "no GL context is current on this thread"
            );
            let version =
                version.map(|text| CStr::from_ptr(text).to_string_lossy()).unwrap_or_default();
            let major = version.chars().find(char::is_ascii_digit);
            ensure!(
                major >= Some('3'),
                Unimplemented,
                "Tenrec needs OpenGL ES 3.0 or OpenGL 4.3, not {version}"
            );
            let [gl, own] = [(); 2].map(|()| glow::Context::from_loader_function(&mut address));
            super::check_version(&gl)?;
            let mark = (gl.create_sampler().map_err(refused)?, MARKS.fetch_add(1, Relaxed));
            gl.sampler_parameter_i32(mark.0, glow::TEXTURE_MAX_LOD, mark.1);
            let is_sampler =
                std::mem::transmute::<*const c_void, Option<IsSampler>>(address("glIsSampler"));
            let reset = ResetStatus::load(&gl, address);
            GlDriver::new(
                gl,
                Box::new(Hosted { gl: own, mark, is_sampler, reset, loss: RefCell::default() }),
            )
        }
    }

    /// Checks what the context can tell of a texture. Before OpenGL ES 3.1 that is not its size.
    pub(crate) fn check_picture(&self, picture: Picture<'_>) -> Result<()> {
        // SAFETY: see the module.
        self.with_gl(|gl| unsafe {
            ensure!(gl.is_texture(picture.texture), "the texture is not one of this GL context");
            gl.bind_texture(TEXTURE_2D, Some(picture.texture));
            if gl.get_parameter_texture(glow::TEXTURE_BINDING_2D) != Some(picture.texture) {
                gl.get_error();
                tenrec_core::bail!("the texture is not a 2D one");
            }
            if (gl.version().major, gl.version().minor) >= (3, 1) {
                let names = [glow::TEXTURE_WIDTH, glow::TEXTURE_HEIGHT, glow::TEXTURE_RED_TYPE];
                let [width, height, kind] =
                    names.map(|name| gl.get_tex_level_parameter_i32(TEXTURE_2D, 0, name) as u32);
                let claimed = (picture.width, picture.height);
                ensure!(
                    (width, height) == claimed,
                    "the texture is {width} x {height}, not {} x {}",
                    claimed.0,
                    claimed.1
                );
                let is_integer = [glow::INT, glow::UNSIGNED_INT].contains(&kind);
                ensure!(!is_integer, "the texture holds neither floats nor normalised integers");
            }
            Ok(())
        })
    }

    /// Binds the host's buffer to the first target, and to the second one with room for the whole
    /// rows of `texture` that `bytes` reach into. Then it does `work`.
    fn through_rows(
        &self,
        (name, texture, bytes): (NonZeroU32, &Texture, usize),
        [shared, scratch]: [u32; 2],
        work: impl FnOnce(&Context),
    ) -> Result<()> {
        // SAFETY: see the module.
        self.context.lock().enter(1, |context| unsafe {
            let (gl, buffer) = (&context.gl, glow::NativeBuffer(name));
            ensure!(gl.is_buffer(buffer), "the buffer is not one of this GL context");
            gl.bind_buffer(shared, Some(buffer));
            let size = gl.get_buffer_parameter_i32(shared, glow::BUFFER_SIZE) as usize;
            ensure!(bytes <= size, "the buffer has {size} bytes, and the tensor needs {bytes}");
            let is_mapped = gl.get_buffer_parameter_i32(shared, glow::BUFFER_MAPPED) != 0
                && gl.get_buffer_parameter_i32(shared, glow::BUFFER_ACCESS_FLAGS) as u32
                    & glow::MAP_PERSISTENT_BIT
                    == 0;
            ensure!(!is_mapped, "the buffer is mapped");
            let rows = gl.create_buffer().map_err(refused)?;
            context.deletions.lock().push(Object::Buffer(rows));
            gl.bind_buffer(scratch, Some(rows));
            gl.buffer_data_size(scratch, texture.room(bytes) as i32, glow::STREAM_COPY);
            work(context);
            Ok(())
        })
    }

    pub(crate) fn copy_in(&self, from: NonZeroU32, to: &Resource, bytes: usize) -> Result<()> {
        let to: &Texture = resource_as(to)?;
        // SAFETY: see the module. The scratch buffer has these rows.
        self.through_rows((from, to, bytes), [PACK, UNPACK], |Context { gl, .. }| unsafe {
            gl.copy_buffer_sub_data(PACK, UNPACK, 0, 0, bytes as i32);
            gl.bind_texture(TEXTURE_2D, Some(to.name));
            let (width, rows) = (to.width as i32, to.rows(bytes as u64) as i32);
            let (format, start) = (glow::RGBA_INTEGER, glow::PixelUnpackData::BufferOffset(0));
            gl.tex_sub_image_2d(
                TEXTURE_2D,
                0,
                0,
                0,
                width,
                rows,
                format,
                glow::UNSIGNED_INT,
                start,
            );
        })
    }

    pub(crate) fn copy_out(&self, from: &Resource, to: NonZeroU32, bytes: usize) -> Result<()> {
        let from: &Texture = resource_as(from)?;
        // SAFETY: see the module. The scratch buffer has these rows.
        self.through_rows((to, from, bytes), [UNPACK, PACK], |context| unsafe {
            read_rows(context, from, bytes, glow::PixelPackData::BufferOffset(0));
            context.gl.copy_buffer_sub_data(PACK, UNPACK, 0, 0, bytes as i32);
        })
    }
}
