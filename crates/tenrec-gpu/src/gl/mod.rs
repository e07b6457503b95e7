//! OpenGL ES 3 and WebGL2, with fragment shaders only.
//!
//! All `unsafe` here is for glow, whose every call is. They are sound because the context is
//! current, the objects are its own, and the pixel store is reset before any transfer.

#[cfg(feature = "egl")]
pub mod egl;
mod indexed;
mod outputs;
mod picture;
mod platform;
mod program;
mod read;
#[cfg(feature = "egl")]
mod reset;
#[cfg(feature = "native")]
mod shared;
mod state;
mod texture;

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

pub use glow;
use glow::HasContext;
use indexed::Indexed;
use parking_lot::Mutex;
pub use picture::Picture;
pub use platform::{Platform, Restore};
use program::Program;
use state::HostState;
use tenrec_core::{Download, Result, bail, ensure, err};
use texture::Texture;

use crate::driver::BATCH_SIZES;
use crate::{
    Api, Binding, Class, Dialect, Dispatch, Driver, Info, Limits, Resource, Source, resource_as,
};

pub struct GlDriver {
    context: Arc<Mutex<Context>>,
    info: Info,
}

/// Objects that were dropped, perhaps where the context is not current.
type DeletionQueue = Arc<Mutex<Vec<Object>>>;

enum Object {
    Texture(glow::Texture),
    Program(glow::Program),
    Buffer(glow::Buffer),
    Fence(glow::Fence),
}

// SAFETY: a fence is a name, which is only used where its context is current.
unsafe impl Send for Object {}

struct Context {
    gl: glow::Context,
    platform: Box<dyn Platform>,
    indexed: Indexed,
    draw_objects: DrawObjects,
    max_side: u32,
    deletions: DeletionQueue,
    /// The programs that copy to and from the host's textures, by name.
    copiers: HashMap<&'static str, Resource>,
    loss: Option<String>,
}

// SAFETY: there is only one thread.
#[cfg(all(target_arch = "wasm32", not(target_feature = "atomics")))]
unsafe impl Send for Context {}

/// The objects that every draw uses.
#[derive(Clone, Copy)]
struct DrawObjects {
    framebuffer: glow::Framebuffer,
    vertices: glow::VertexArray,
    /// Unfiltered, so that any texture is complete whatever its own parameters.
    sampler: glow::Sampler,
}

fn refused(reason: String) -> tenrec_core::Error {
    err!(Internal, "{reason}")
}

fn check_version(gl: &glow::Context) -> Result<()> {
    let version = gl.version();
    let is_enough = match version.is_embedded {
        true => version.major >= 3 || cfg!(target_arch = "wasm32"),
        false => {
            (version.major, version.minor) >= (4, 3)
                || gl.supported_extensions().contains("GL_ARB_ES3_compatibility")
        }
    };
    ensure!(is_enough, Unimplemented, "Tenrec needs OpenGL ES 3.0 or OpenGL 4.3");
    Ok(())
}

impl GlDriver {
    /// # Safety
    /// `gl` must belong to the context that `platform` enters.
    pub unsafe fn new(gl: glow::Context, platform: Box<dyn Platform>) -> Result<GlDriver> {
        check_version(&gl)?;
        platform.enter()?;
        // SAFETY: see the module. None of these calls changes a binding.
        let made =
            unsafe { DrawObjects::new(&gl).map(|draw_objects| (draw_objects, describe(&gl))) };
        platform.leave();
        let (draw_objects, (mut info, max_side)) = made.map_err(refused)?;
        let (deletions, copiers, loss) = Default::default();
        let indexed = if platform.is_shared() { Indexed::of(&gl) } else { Indexed::default() };
        let mut context =
            Context { gl, platform, indexed, draw_objects, max_side, deletions, copiers, loss };
        info.limits.outputs = context.most_outputs();
        Ok(GlDriver { context: Arc::new(Mutex::new(context)), info })
    }

    /// Changes what [`Driver::info`] says, where the platform knows better.
    pub fn info_mut(&mut self) -> &mut Info {
        &mut self.info
    }

    /// Lends out the context. `work` may change the bindings of texture unit 0.
    pub fn with_gl<T>(&self, work: impl FnOnce(&glow::Context) -> Result<T>) -> Result<T> {
        self.context.lock().enter(1, |context| work(&context.gl))
    }
}

impl DrawObjects {
    unsafe fn new(gl: &glow::Context) -> Result<DrawObjects, String> {
        // SAFETY: see the module.
        unsafe {
            let sampler = gl.create_sampler()?;
            for filter in [glow::TEXTURE_MIN_FILTER, glow::TEXTURE_MAG_FILTER] {
                gl.sampler_parameter_i32(sampler, filter, glow::NEAREST as i32);
            }
            let (framebuffer, vertices) = (gl.create_framebuffer()?, gl.create_vertex_array()?);
            Ok(DrawObjects { framebuffer, vertices, sampler })
        }
    }
}

/// Also the longest side of a texture, which is a power of two.
unsafe fn describe(gl: &glow::Context) -> (Info, u32) {
    // SAFETY: see the module.
    let (name, driver, side, units, viewport) = unsafe {
        let mut viewport = [0; 2];
        gl.get_parameter_i32_slice(glow::MAX_VIEWPORT_DIMS, &mut viewport);
        let [side, units] = [glow::MAX_TEXTURE_SIZE, glow::MAX_TEXTURE_IMAGE_UNITS]
            .map(|limit| gl.get_parameter_i32(limit));
        let [name, driver] = [glow::RENDERER, glow::VERSION].map(|it| gl.get_parameter_string(it));
        (name, driver, side, units, viewport)
    };
    // A texture of 8192 squared has 1 GiB, and drivers refuse much more.
    let side = 1 << side.min(viewport[0]).min(viewport[1]).clamp(1, 8192).ilog2();
    let software = ["llvmpipe", "softpipe", "swiftshader", "basic render", "software"];
    let is_processor = software.iter().any(|word| name.to_lowercase().contains(word));
    let buffer_bytes = 16 * u64::from(side).pow(2);
    let limits = Limits {
        dialect: Dialect::Glsl,
        is_processor,
        buffer_bytes,
        window_bytes: buffer_bytes,
        inputs: units.clamp(1, 16) as usize,
        outputs: 1,
        workgroup_invocations: 1,
        workgroup_bytes: 0,
        workgroups: u32::MAX,
        loop_iterations: Info::LOOP_ITERATIONS,
        features: Default::default(),
    };
    let class = if is_processor { Class::Software } else { Class::Other };
    (Info { api: Api::Gl, name, driver, class, memory: None, limits }, side)
}

impl Context {
    /// Does `work` in a known state, in which it may use `units` texture units.
    fn enter<T>(&mut self, units: usize, work: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        self.enter_with_outputs(units, 1, work)
    }

    /// The same, for `work` that draws to as many as `outputs` textures at once.
    fn enter_with_outputs<T>(
        &mut self,
        units: usize,
        outputs: usize,
        work: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<T> {
        self.platform.enter()?;
        let result = self.ensure_alive().and_then(|()| {
            let (gl, units) = (&self.gl, units.max(1) as u32);
            // SAFETY: see the module.
            unsafe {
                let is_shared = self.platform.is_shared();
                let host = is_shared.then(|| HostState::set_aside(self, units, outputs));
                self.delete_dropped();
                gl.bind_framebuffer(glow::FRAMEBUFFER, Some(self.draw_objects.framebuffer));
                gl.bind_vertex_array(Some(self.draw_objects.vertices));
                (0..units).for_each(|unit| gl.bind_sampler(unit, Some(self.draw_objects.sampler)));
                gl.active_texture(glow::TEXTURE0);
                let result = work(self);
                // An attached texture would outlive its deletion.
                self.attach(None);
                // In a browser only a read asks, since that waits for the other process anyway.
                let errors = if self.platform.is_remote() { Ok(()) } else { self.check_errors() };
                host.into_iter().for_each(|host| host.restore(self));
                self.ensure_alive()?;
                result.and_then(|result| errors.map(|()| result))
            }
        });
        self.platform.leave();
        result
    }

    /// After any error, a lack of memory too, nobody knows what the textures hold. The error flag
    /// of a shared context is the host's to read.
    fn check_errors(&self) -> Result<()> {
        // SAFETY: see the module.
        match (!self.platform.is_shared()).then(|| unsafe { self.gl.get_error() }) {
            None | Some(glow::NO_ERROR) => Ok(()),
            Some(glow::OUT_OF_MEMORY) => bail!(Internal, "OpenGL has run out of memory"),
            Some(error) => bail!(Internal, "OpenGL reports error {error:#x}"),
        }
    }

    fn ensure_alive(&mut self) -> Result<()> {
        self.loss = self.loss.take().or_else(|| self.platform.loss());
        self.loss.as_ref().map_or(Ok(()), |reason| bail!(Unavailable, "{reason}"))
    }

    unsafe fn delete_dropped(&self) {
        for object in std::mem::take(&mut *self.deletions.lock()) {
            // SAFETY: see the module.
            unsafe {
                match object {
                    Object::Texture(texture) => self.gl.delete_texture(texture),
                    Object::Program(program) => self.gl.delete_program(program),
                    Object::Buffer(buffer) => self.gl.delete_buffer(buffer),
                    Object::Fence(fence) => self.gl.delete_sync(fence),
                }
            }
        }
    }

    /// Makes `texture` what is drawn to and read from.
    fn attach(&self, texture: Option<glow::Texture>) {
        let (target, point) = (glow::FRAMEBUFFER, glow::COLOR_ATTACHMENT0);
        // SAFETY: see the module.
        unsafe { self.gl.framebuffer_texture_2d(target, point, glow::TEXTURE_2D, texture, 0) };
    }

    /// Attaches `texture`, and says whether it can be drawn to.
    fn can_draw_to(&self, texture: glow::Texture) -> bool {
        self.attach(Some(texture));
        // SAFETY: see the module.
        unsafe { self.gl.check_framebuffer_status(glow::FRAMEBUFFER) == glow::FRAMEBUFFER_COMPLETE }
    }

    /// Runs `program` on every texel of some `rows` of the attached texture.
    fn draw(
        &self,
        program: &Program,
        params: &[u32],
        inputs: &[glow::Texture],
        (width, rows): (u32, Range<u32>),
    ) {
        let gl = &self.gl;
        // SAFETY: see the module.
        unsafe {
            for (unit, &input) in (glow::TEXTURE0..).zip(inputs) {
                gl.active_texture(unit);
                gl.bind_texture(glow::TEXTURE_2D, Some(input));
            }
            program.select(gl, params, width);
            self.indexed.viewport(gl, [0.0, rows.start as f32, width as f32, rows.len() as f32]);
            gl.draw_arrays(glow::TRIANGLES, 0, 3);
        }
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        self.copiers.clear();
        if self.platform.enter().is_ok() {
            if self.ensure_alive().is_ok() {
                // SAFETY: see the module.
                unsafe {
                    self.delete_dropped();
                    self.gl.delete_framebuffer(self.draw_objects.framebuffer);
                    self.gl.delete_vertex_array(self.draw_objects.vertices);
                    self.gl.delete_sampler(self.draw_objects.sampler);
                }
            }
            self.platform.leave();
        }
    }
}

impl Driver for GlDriver {
    fn info(&self) -> &Info {
        &self.info
    }

    fn allocate(&self, bytes: u64) -> Result<Resource> {
        Ok(Arc::new(self.context.lock().enter(1, |context| Texture::new(context, bytes))?))
    }

    fn write(&self, buffer: &Resource, offset: usize, bytes: &[u8]) -> Result<()> {
        let texture: &Texture = resource_as(buffer)?;
        self.context.lock().enter(1, |context| texture.write(&context.gl, offset, bytes))
    }

    fn compile(&self, source: &Source, binary: Option<&[u8]>) -> Result<Resource> {
        let compile = |context: &mut Context| Program::new(context, source, binary);
        Ok(Arc::new(self.context.lock().enter(1, compile)?))
    }

    fn binary(&self, program: &Resource) -> Option<Vec<u8>> {
        let program: &Program = resource_as(program).ok()?;
        // glow would read the error flag, which in a shared context is the host's.
        let is_own = !self.context.lock().platform.is_shared();
        self.with_gl(|gl| Ok(is_own.then(|| program.binary(gl)).flatten())).ok()?
    }

    fn submit(&self, batch: &mut Vec<Dispatch>) -> Result<()> {
        let units = batch.iter().map(|dispatch| dispatch.inputs.len()).max().unwrap_or(0);
        let more = batch.iter().map(|dispatch| dispatch.more_outputs.len()).max().unwrap_or(0);
        let names = |bindings: &[Binding]| -> Result<Vec<glow::Texture>> {
            bindings.iter().map(|it| Ok(resource_as::<Texture>(&it.buffer)?.name)).collect()
        };
        self.context.lock().enter_with_outputs(units, 1 + more, |context| {
            for Dispatch { program, params, inputs, output, more_outputs, .. } in batch.drain(..) {
                let (program, inputs) = (resource_as::<Program>(&program)?, names(&inputs)?);
                let texture: &Texture = resource_as(&output.buffer)?;
                context.attach(Some(texture.name));
                let rows = texture.rows(output.bytes.start)..texture.rows(output.bytes.end);
                let draw = || context.draw(program, &params, &inputs, (texture.width, rows));
                context.with_more_outputs(&names(&more_outputs)?, draw);
            }
            // SAFETY: see the module.
            unsafe { context.gl.flush() };
            Ok(())
        })
    }

    fn batch_sizes(&self) -> [usize; 2] {
        let platform = &self.context.lock().platform;
        match (platform.is_shared(), platform.is_remote()) {
            // The host's state must be set aside each time.
            (true, _) => [BATCH_SIZES[1]; 2],
            // Draws pass through another process, which should start on them early.
            (_, true) => [12; 2],
            _ => BATCH_SIZES,
        }
    }

    fn read(&self, buffer: &Resource, bytes: usize) -> Download {
        read::start(self.context.clone(), buffer, bytes)
    }

    fn loss(&self) -> Option<String> {
        let context = &mut *self.context.lock();
        if context.loss.is_none() && context.platform.enter().is_ok() {
            _ = context.ensure_alive();
            context.platform.leave();
        }
        context.loss.clone()
    }
}
