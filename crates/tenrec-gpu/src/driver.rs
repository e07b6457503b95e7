//! What an API must offer to become a device.

use std::any::Any;
use std::fmt;
use std::ops::Range;
use std::pin::Pin;
use std::sync::Arc;

use tenrec_core::{Download, HostBuffer, Result, err};
use tenrec_kernels::Limits;
use tenrec_shader::Source;

/// A driver's buffer or compiled shader. It is released when the last clone is dropped, which may
/// happen on any thread and while submitted work still uses it.
pub type Resource = Arc<dyn Any + Send + Sync>;

/// The driver's own type behind `resource`.
pub fn resource_as<T: Any>(resource: &Resource) -> Result<&T> {
    resource.downcast_ref().ok_or_else(|| err!(Internal, "a resource of another driver"))
}

pub(crate) const BATCH_SIZES: [usize; 2] = [16, 256];

/// Bytes on their way to the host, with the serial number that the device had reached.
pub type SerialRead = Pin<Box<dyn Future<Output = Result<(HostBuffer, u32)>> + Send>>;

/// One context of one API. Writes, submissions and reads take effect in the order of the calls.
///
/// `ResourceExhausted` means out of memory, and `FailedPrecondition` that the context cannot be
/// used just now. After either, the driver must still work. No method may panic, lost or not.
pub trait Driver: Any + Send + Sync {
    fn info(&self) -> &Info;

    /// A buffer with unspecified content. `bytes` is a positive multiple of 16.
    fn allocate(&self, bytes: u64) -> Result<Resource>;

    /// Fills `buffer` from `offset`, a multiple of 1 MiB. The length of `bytes` is any positive
    /// number, and the rest of its last group of 16 becomes zero.
    fn write(&self, buffer: &Resource, offset: usize, bytes: &[u8]) -> Result<()>;

    /// Compiles `source`, or fails with the build log. With `binary` it loads that instead, or
    /// fails.
    ///
    /// A driver that learns of a failure only later reports a [loss](Self::loss), and should
    /// refuse the same source at once when it has been reopened.
    fn compile(&self, source: &Source, binary: Option<&[u8]>) -> Result<Resource>;

    /// What [`compile`](Self::compile) can load `program` from, if the API gives that out.
    fn binary(&self, _program: &Resource) -> Option<Vec<u8>> {
        None
    }

    /// Starts the dispatches in order, and removes those that it has started from `batch`.
    fn submit(&self, batch: &mut Vec<Dispatch>) -> Result<()>;

    /// So many passes are submitted unasked, and the device works while more are recorded. A read
    /// leaves the device idle, so the first size follows it, and doubles up to the second.
    fn batch_sizes(&self) -> [usize; 2] {
        BATCH_SIZES
    }

    /// Starts to read the first `bytes` of `buffer`, which is any positive number. A native driver
    /// blocks when the future is polled.
    fn read(&self, buffer: &Resource, bytes: usize) -> Download;

    /// [`read`](Self::read), and then the first word of `serial`. A read that did not take place
    /// must not give the word that it should have.
    fn read_with_serial(&self, buffer: &Resource, bytes: usize, serial: &Resource) -> SerialRead {
        let (content, serial) = (self.read(buffer, bytes), self.read(serial, 4));
        Box::pin(async move {
            let (content, serial) = (content.await?, serial.await?);
            Ok((content, serial.bytes().first_chunk().map_or(0, |word| u32::from_le_bytes(*word))))
        })
    }

    /// Why the context is lost, if it is. It is asked after every read, so it must be cheap.
    fn loss(&self) -> Option<String>;
}

/// One run of a shader, whose conventions are those of [`Source`].
#[derive(Clone)]
pub struct Dispatch {
    pub program: Resource,
    pub params: Arc<[u32]>,
    pub inputs: Vec<Binding>,
    pub output: Binding,
    /// Empty unless [`Limits::outputs`] allows them. Each buffer is as large as the first.
    pub more_outputs: Vec<Binding>,
    pub workgroups: [u32; 3],
}

/// The part of a buffer that a shader sees. It is never empty, and outside WGSL it starts at 0,
/// but for a GLSL output: the rows that start in that range are drawn.
#[derive(Clone)]
pub struct Binding {
    pub buffer: Resource,
    pub bytes: Range<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Api {
    Vulkan,
    Metal,
    Dx12,
    OpenCl,
    /// OpenGL ES 3, WebGL2, or a desktop OpenGL that accepts their shaders.
    Gl,
    WebGpu,
}

impl Api {
    /// Those that are searched for devices, the preferred first.
    pub const NATIVE: [Api; 5] = [Api::Vulkan, Api::Metal, Api::Dx12, Api::OpenCl, Api::Gl];

    /// As users spell it in settings.
    pub fn name(self) -> &'static str {
        match self {
            Api::Vulkan => "vulkan",
            Api::Metal => "metal",
            Api::Dx12 => "dx12",
            Api::OpenCl => "opencl",
            Api::Gl => "gl",
            Api::WebGpu => "webgpu",
        }
    }

    /// How to get it, as a sentence.
    pub fn advice(self) -> &'static str {
        match (self, cfg!(target_os = "linux")) {
            (Api::Vulkan, true) => {
                "Install your GPU's Vulkan driver (Debian: mesa-vulkan-drivers or nvidia-vulkan-icd)"
            }
            (Api::OpenCl, true) => {
                "Install your GPU's OpenCL driver (Debian: intel-opencl-icd, mesa-opencl-icd or \
                 nvidia-opencl-icd; pocl-opencl-icd runs on the processor)"
            }
            (Api::Gl, true) => "Install EGL (Debian: libegl1, libegl-mesa0 and libgl1-mesa-dri)",
            (Api::Metal, _) if !cfg!(target_vendor = "apple") => "Use another API here",
            (Api::Dx12, _) if !cfg!(windows) => "Use another API here",
            (Api::Gl | Api::WebGpu, _) => "Use another API here",
            _ => "Install or update the driver from your GPU's maker",
        }
    }

    pub fn from_name(name: &str) -> Option<Api> {
        Api::NATIVE.into_iter().find(|api| api.name().eq_ignore_ascii_case(name))
    }
}

impl fmt::Display for Api {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

/// What kind of hardware a device is, the most capable first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Class {
    Discrete,
    Integrated,
    /// Hardware of which the API says no more.
    Other,
    /// The processor, behind a GPU's API.
    Software,
}

/// By the PCI number of a GPU's maker: AMD's and NVIDIA's have.
#[cfg(any(feature = "wgpu", feature = "opencl"))]
pub(crate) fn has_many_registers(vendor: u32) -> bool {
    matches!(vendor, 0x1002 | 0x10de)
}

#[derive(Clone, Debug, PartialEq)]
pub struct Info {
    pub api: Api,
    pub name: String,
    /// The driver and its version. Compiled shaders are kept for one such string.
    pub driver: String,
    pub class: Class,
    /// In bytes, where the API tells.
    pub memory: Option<u64>,
    pub limits: Limits,
}

impl Info {
    /// Mesa's software drivers silently end an invocation's loops after 65,535 iterations in all.
    /// On hardware, the same bound keeps a pass well inside the system's watchdog time.
    pub const LOOP_ITERATIONS: u32 = 60_000;

    /// The device with its API and its driver's version.
    pub fn identity(&self) -> String {
        format!("{self} {}", self.driver)
    }
}

/// Such as `llvmpipe (vulkan)`.
impl fmt::Display for Info {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ({})", self.name, self.api)
    }
}
