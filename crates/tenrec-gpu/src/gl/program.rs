//! A fragment shader, linked with the triangle that covers its output.

use glow::HasContext;
use tenrec_core::{Result, bail, ensure, err};

use super::{Context, DeletionQueue, Object, refused};
use crate::Source;

const TRIANGLE: &str = "#version 300 es
void main() { gl_Position = vec4(gl_VertexID == 1 ? 3 : -1, gl_VertexID == 2 ? 3 : -1, 0, 1); }";

pub(super) struct Program {
    name: glow::Program,
    params: Option<glow::UniformLocation>,
    out_width: Option<glow::UniformLocation>,
    deletions: DeletionQueue,
}

// SAFETY: there is only one thread.
#[cfg(all(target_arch = "wasm32", not(target_feature = "atomics")))]
unsafe impl Send for Program {}
// SAFETY: as above.
#[cfg(all(target_arch = "wasm32", not(target_feature = "atomics")))]
unsafe impl Sync for Program {}

impl Drop for Program {
    fn drop(&mut self) {
        self.deletions.lock().push(Object::Program(self.name));
    }
}

/// Whether programs can be saved and loaded.
fn has_binaries(gl: &glow::Context) -> bool {
    // SAFETY: see the module.
    !cfg!(target_arch = "wasm32")
        && unsafe { gl.get_parameter_i32(glow::NUM_PROGRAM_BINARY_FORMATS) } > 0
}

impl Program {
    /// A binary is the driver's number for its format, and then the driver's bytes.
    pub fn new(context: &Context, source: &Source, binary: Option<&[u8]>) -> Result<Program> {
        let gl = &context.gl;
        // SAFETY: see the module.
        unsafe {
            let name = gl.create_program().map_err(refused)?;
            let deletions = context.deletions.clone();
            let mut program = Program { name, params: None, out_width: None, deletions };
            match binary {
                Some(binary) => program.load(gl, binary)?,
                None => program.link(gl, &source.text)?,
            }
            gl.use_program(Some(name));
            for unit in 0..source.inputs as i32 {
                gl.uniform_1_i32(
                    gl.get_uniform_location(name, &format!("in{unit}")).as_ref(),
                    unit,
                );
            }
            program.params = gl.get_uniform_location(name, "params");
            program.out_width = gl.get_uniform_location(name, "out_width");
            Ok(program)
        }
    }

    unsafe fn load(&self, gl: &glow::Context, binary: &[u8]) -> Result<()> {
        let parts = binary.split_first_chunk().filter(|_| has_binaries(gl));
        let (format, buffer) = parts.ok_or_else(|| err!(DataLoss, "not a program's binary"))?;
        let binary =
            glow::ProgramBinary { format: u32::from_le_bytes(*format), buffer: buffer.into() };
        // SAFETY: see the module.
        unsafe {
            gl.program_binary(self.name, &binary);
            ensure!(gl.get_program_link_status(self.name), DataLoss, "the binary is outdated");
        }
        Ok(())
    }

    unsafe fn link(&self, gl: &glow::Context, fragment: &str) -> Result<()> {
        // SAFETY: see the module.
        unsafe {
            let mut shaders = Vec::new();
            for (kind, text) in [(glow::VERTEX_SHADER, TRIANGLE), (glow::FRAGMENT_SHADER, fragment)]
            {
                let shader = gl.create_shader(kind).map_err(refused)?;
                gl.shader_source(shader, text);
                gl.compile_shader(shader);
                gl.attach_shader(self.name, shader);
                shaders.push(shader);
            }
            if has_binaries(gl) {
                gl.program_binary_retrievable_hint(self.name, true);
            }
            gl.link_program(self.name);
            let log = (!gl.get_program_link_status(self.name)).then(|| {
                let logs = shaders.iter().map(|&shader| gl.get_shader_info_log(shader));
                logs.chain([gl.get_program_info_log(self.name)]).collect::<String>()
            });
            // They go with the program.
            shaders.into_iter().for_each(|shader| gl.delete_shader(shader));
            log.map_or(Ok(()), |log| bail!(Internal, "{log}"))
        }
    }

    pub fn binary(&self, gl: &glow::Context) -> Option<Vec<u8>> {
        // SAFETY: see the module.
        let binary = has_binaries(gl).then(|| unsafe { gl.get_program_binary(self.name) })??;
        Some([&binary.format.to_le_bytes()[..], &binary.buffer].concat())
    }

    pub unsafe fn select(&self, gl: &glow::Context, params: &[u32], out_width: u32) {
        // SAFETY: see the module.
        unsafe {
            gl.use_program(Some(self.name));
            gl.uniform_4_u32_slice(self.params.as_ref(), params);
            gl.uniform_1_u32(self.out_width.as_ref(), out_width);
        }
    }
}
