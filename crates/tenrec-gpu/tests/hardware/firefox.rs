//! WebGL as Firefox has it: a texture that is refused raises an error, and the context lives on.

use std::cell::Cell;
use std::ffi::c_void;
use std::sync::Arc;

use tenrec_core::{Code, Device, HostBuffer, Result};
use tenrec_gpu::gl::egl::{Headless, address};
use tenrec_gpu::gl::{GlDriver, Platform, glow};
use tenrec_gpu::{Api, Gpu, Settings, testing};

use crate::{attempt, sample};

thread_local! {
    static IS_FULL: Cell<bool> = const { Cell::new(false) };
    static ERROR: Cell<u32> = const { Cell::new(0) };
}

type TexStorage = extern "system" fn(u32, i32, u32, i32, i32);

extern "system" fn tex_storage(target: u32, levels: i32, format: u32, width: i32, height: i32) {
    if IS_FULL.get() {
        return ERROR.set(glow::OUT_OF_MEMORY);
    }
    // SAFETY: that is the function's type.
    let real: TexStorage = unsafe { std::mem::transmute(address("glTexStorage2D")) };
    real(target, levels, format, width, height);
}

extern "system" fn get_error() -> u32 {
    // SAFETY: that is the function's type.
    let real: extern "system" fn() -> u32 = unsafe { std::mem::transmute(address("glGetError")) };
    let (first, later) = (ERROR.take(), real());
    if first == 0 { later } else { first }
}

struct Firefox {
    context: Headless,
    is_shared: bool,
}

impl Platform for Firefox {
    fn enter(&self) -> Result<()> {
        self.context.enter()
    }

    fn leave(&self) {
        self.context.leave();
    }

    fn loss(&self) -> Option<String> {
        None
    }

    fn is_shared(&self) -> bool {
        self.is_shared
    }

    fn is_remote(&self) -> bool {
        true
    }
}

fn open(is_shared: bool) -> Gpu {
    let context = Headless::new().unwrap();
    let load = |name: &str| match name {
        "glTexStorage2D" => tex_storage as *const c_void,
        "glGetError" => get_error as *const c_void,
        _ => address(name),
    };
    context.enter().unwrap();
    // SAFETY: the context is current.
    let gl = unsafe { glow::Context::from_loader_function(load) };
    context.leave();
    // SAFETY: the functions were loaded from this context.
    let driver = unsafe { GlDriver::new(gl, Box::new(Firefox { context, is_shared })) };
    Gpu::new(Arc::new(driver.unwrap()), &Settings::default())
}

#[test]
fn a_refused_texture_is_an_error_and_never_zeros() {
    let (Some(_), sample) = (testing::adapter(Api::Gl), sample("map-tanh-float32")) else { return };
    for is_shared in [false, true] {
        let gpu = open(is_shared);
        IS_FULL.set(true);
        let large = gpu.upload(&HostBuffer::zeroed(4 << 20).unwrap());
        assert_eq!(large.err().unwrap().code(), Code::ResourceExhausted);
        IS_FULL.set(false);
        attempt(&gpu, &sample).unwrap();

        IS_FULL.set(true);
        let small = gpu.upload(&HostBuffer::zeroed(5000).unwrap());
        IS_FULL.set(false);
        let error = small.and_then(|_| attempt(&gpu, &sample)).unwrap_err();
        let code = if is_shared { Code::ResourceExhausted } else { Code::Unavailable };
        assert!(error.code() == code && error.message().contains("out of memory"), "{error}");
    }
}
