//! A printed shader, and how a driver calls it.
//!
//! Memory is an array of little-endian 32-bit words, padded to a multiple of 16 bytes. Narrower
//! elements are packed as on the host, and wider ones take several words. A shader reads some
//! buffers, writes one other, and takes every size as a parameter, so a new shape compiles nothing.
//!
//! | | Entry | Output | Input `i` | Parameters |
//! |---|---|---|---|---|
//! | WGSL | `main` | binding 1 | binding `2 + i` | binding 0, a uniform array of `vec4<u32>` |
//! | OpenCL C | `run` | argument 0 | argument `1 + i` | one `uint4` each, after the inputs |
//! | GLSL ES | a fragment shader | colour 0 | `usampler2D in{i}` | `uvec4 params[]` |
//!
//! In GLSL a buffer is an `RGBA32UI` texture whose width is a power of two, with word `4 * t` at
//! the start of texel `t` in row-major order. The driver covers the output with one triangle and
//! sets `uniform uint out_width`; each fragment computes its own texel. It may do so for several
//! outputs of one size, which are then colours 0, 1 and so on.

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Dialect {
    Wgsl,
    /// OpenCL C 1.2.
    OpenCl,
    /// GLSL ES 3.00, which has no workgroups and no scattered writes.
    Glsl,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Source {
    /// For logs and reports, such as `matmul-tiled`.
    pub name: String,
    pub text: String,
    pub inputs: usize,
    /// How many groups of four words the parameters take. At least 1.
    pub param_vectors: usize,
    /// Invocations per workgroup. GLSL ignores it.
    pub workgroup: [u32; 3],
    /// Whether every index into a shared array is proved to be in range, and so needs no clamp.
    pub is_in_range: bool,
    pub has_loops: bool,
}
