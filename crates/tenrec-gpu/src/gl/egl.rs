//! A context of Tenrec's own, without a window, through EGL.

use std::cell::Cell;
use std::ffi::c_void;
use std::iter::once_with;
use std::ptr::{null, null_mut};
use std::sync::{Arc, LazyLock};

use khronos_egl as egl;
use tenrec_core::{Error, Result, err};

use super::reset::ResetStatus;
use super::{GlDriver, Platform};
use crate::{Adapter, Class, Driver};

type Library = egl::DynamicInstance<egl::EGL1_5>;

const PLATFORM_DEVICE: egl::Enum = 0x313f;
const PLATFORM_SURFACELESS: egl::Enum = 0x31dd;
/// `EGL_CONTEXT_OPENGL_RESET_NOTIFICATION_STRATEGY_EXT`, which more drivers take than EGL 1.5's.
const RESET_STRATEGY: egl::Int = 0x3138;

fn library() -> Result<&'static Library> {
    // SAFETY: the system's EGL library is what its name says.
    static LIBRARY: LazyLock<Option<Library>> =
        LazyLock::new(|| unsafe { Library::load_required() }.ok());
    LIBRARY.as_ref().ok_or_else(|| err!(NotFound, "the EGL 1.5 library is not installed"))
}

fn failure(error: egl::Error) -> Error {
    err!(Unavailable, "EGL reports {error:?}")
}

/// The address of a GL or EGL function, or null.
pub fn address(name: &str) -> *const c_void {
    library().ok().and_then(|egl| egl.get_proc_address(name)).map_or(null(), |it| it as _)
}

/// A display is never terminated, since the process may have other users of it.
#[derive(Clone, Copy)]
struct Display(egl::Display);

// SAFETY: EGL is thread-safe.
unsafe impl Send for Display {}
// SAFETY: as above.
unsafe impl Sync for Display {}

/// One display for each device, and then those that the system chooses a device for.
fn displays(egl: &'static Library) -> [Box<dyn Iterator<Item = Display>>; 2] {
    type QueryDevices = unsafe extern "system" fn(i32, *mut *mut c_void, *mut i32) -> u32;
    let (mut devices, mut count) = ([null_mut(); 64], 0);
    if let Some(query) = egl.get_proc_address("eglQueryDevicesEXT") {
        // SAFETY: that is the function's type, and it is told how much room the array has.
        unsafe {
            let query = std::mem::transmute::<extern "system" fn(), QueryDevices>(query);
            query(devices.len() as i32, devices.as_mut_ptr(), &raw mut count);
        }
    }
    // SAFETY: each platform is given what it expects.
    let of =
        move |kind, it| unsafe { egl.get_platform_display(kind, it, &[egl::ATTRIB_NONE]).ok() };
    let started = move |it: Option<_>| it.filter(|&it| egl.initialize(it).is_ok()).map(Display);
    let devices = devices.into_iter().take(count as usize).map(move |it| of(PLATFORM_DEVICE, it));
    let surfaceless = once_with(move || of(PLATFORM_SURFACELESS, null_mut()));
    // SAFETY: every platform has a default display.
    let default = once_with(|| unsafe { egl.get_display(egl::DEFAULT_DISPLAY) });
    [
        Box::new(devices.filter_map(started)),
        Box::new(surfaceless.chain(default).filter_map(started)),
    ]
}

pub(crate) fn adapters() -> Result<Vec<Adapter>> {
    let adapter = |display| {
        let open = move || Ok(Arc::new(Headless::on(display)?.into_driver()?) as Arc<dyn Driver>);
        open().map(|first| Adapter::new(first.info().clone(), open))
    };
    let [devices, defaults] = displays(library()?);
    offered(devices.map(adapter), defaults.map(adapter))
}

/// Every one of `devices` that works, or else the first of `defaults` that does.
fn offered(
    devices: impl Iterator<Item = Result<Adapter>>,
    mut defaults: impl Iterator<Item = Result<Adapter>>,
) -> Result<Vec<Adapter>> {
    let (mut adapters, mut failure) = (Vec::<Adapter>::new(), None);
    let mut works = |found: Result<Adapter>| found.map_err(|it| _ = failure.get_or_insert(it)).ok();
    for adapter in devices.filter_map(&mut works) {
        // Mesa stands in for each GPU that it has no driver for, with the same software.
        let is_twin = adapters.iter().any(|earlier| earlier.info == adapter.info);
        adapters.extend((!is_twin || adapter.info.class != Class::Software).then_some(adapter));
    }
    if adapters.is_empty() {
        adapters.extend(defaults.find_map(works));
    }
    failure.filter(|_| adapters.is_empty()).map_or(Ok(adapters), Err)
}

/// What was current on a thread.
#[derive(Clone, Copy, Default)]
struct Current {
    api: egl::Enum,
    display: Option<egl::Display>,
    surfaces: [Option<egl::Surface>; 2],
    context: Option<egl::Context>,
}

/// An OpenGL ES 3 context that is current only between [`Platform::enter`] and
/// [`Platform::leave`], so any thread can use it.
pub struct Headless {
    egl: &'static Library,
    display: egl::Display,
    context: egl::Context,
    displaced: Cell<Current>,
    reset: ResetStatus,
}

// SAFETY: EGL's handles are valid on every thread, and it refuses to make a context current on two.
unsafe impl Send for Headless {}

impl Headless {
    /// A context on the first GPU. Tests and examples play the host application with one.
    pub fn new() -> Result<Headless> {
        let display = displays(library()?).into_iter().flatten().next();
        Headless::on(display.ok_or_else(|| err!(NotFound, "no driver offers a device"))?)
    }

    fn on(Display(display): Display) -> Result<Headless> {
        let egl = library()?;
        let needs = [
            egl::SURFACE_TYPE,
            egl::PBUFFER_BIT,
            egl::RENDERABLE_TYPE,
            egl::OPENGL_ES3_BIT,
            egl::NONE,
        ];
        let config = egl.choose_first_config(display, &needs).map_err(failure)?;
        let config = config.ok_or_else(|| err!(NotFound, "the driver lacks OpenGL ES 3"))?;
        let api = egl.query_api();
        egl.bind_api(egl::OPENGL_ES_API).map_err(failure)?;
        let create = |extra: &[egl::Int]| {
            let attributes = [&[egl::CONTEXT_MAJOR_VERSION, 3], extra, &[egl::NONE]].concat();
            egl.create_context(display, config, None, &attributes)
        };
        let context =
            create(&[RESET_STRATEGY, egl::LOSE_CONTEXT_ON_RESET]).or_else(|_| create(&[]));
        _ = egl.bind_api(api);
        let (context, displaced) = (context.map_err(failure)?, Cell::default());
        Ok(Headless { egl, display, context, displaced, reset: ResetStatus::default() })
    }

    fn into_driver(mut self) -> Result<GlDriver> {
        self.enter()?;
        // SAFETY: the context is current.
        let gl = unsafe { glow::Context::from_loader_function(address) };
        self.reset = ResetStatus::load(&gl, address);
        self.leave();
        // SAFETY: the functions were loaded from this context.
        unsafe { GlDriver::new(gl, Box::new(self)) }
    }
}

impl Platform for Headless {
    fn enter(&self) -> Result<()> {
        let egl = self.egl;
        let displaced = Current {
            api: egl.query_api(),
            display: egl.get_current_display(),
            surfaces: [egl::DRAW, egl::READ].map(|which| egl.get_current_surface(which)),
            context: egl.get_current_context(),
        };
        _ = egl.bind_api(egl::OPENGL_ES_API);
        egl.make_current(self.display, None, None, Some(self.context)).map_err(|error| {
            _ = egl.bind_api(displaced.api);
            match error {
                egl::Error::BadAccess => {
                    err!(FailedPrecondition, "another window system's GL context is current")
                }
                _ => failure(error),
            }
        })?;
        self.displaced.set(displaced);
        Ok(())
    }

    fn leave(&self) {
        let Current { api, display, surfaces: [draw, read], context } = self.displaced.get();
        _ = self.egl.make_current(display.unwrap_or(self.display), draw, read, context);
        _ = self.egl.bind_api(api);
    }

    fn loss(&self) -> Option<String> {
        // SAFETY: it is asked while the context is current.
        unsafe { self.reset.loss() }
    }

    fn is_shared(&self) -> bool {
        false
    }
}

impl Drop for Headless {
    fn drop(&mut self) {
        _ = self.egl.destroy_context(self.display, self.context);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Api, Info};

    #[test]
    fn every_device_that_works_is_offered() {
        let Some(real) = crate::testing::adapter(Api::Gl) else { return };
        let device = |name: &str| {
            let class = if name == "software" { Class::Software } else { Class::Other };
            let info = Info { name: name.into(), class, ..real.info.clone() };
            tenrec_core::ensure!(name != "broken", NotFound, "the driver lacks OpenGL ES 3");
            Ok(Adapter::new(info, || Err(err!("it is a mock"))))
        };
        let names = |devices: &str, defaults: &str| {
            let found = offered(devices.split(' ').map(device), defaults.split(' ').map(device))?;
            Result::<_>::Ok(Vec::from_iter(found.iter().map(|it| &*it.info.name)).join(" "))
        };
        assert_eq!(names("broken a software b b software", "c").unwrap(), "a software b b");
        assert_eq!(names("broken", "broken c d").unwrap(), "c");
        assert!(names("broken", "broken").unwrap_err().message().contains("lacks OpenGL ES 3"));
    }
}
