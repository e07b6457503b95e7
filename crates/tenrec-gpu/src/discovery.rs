//! Which devices an API offers. Its library is loaded when it is first asked.

use std::sync::{Arc, OnceLock};

use tenrec_core::{Result, bail, ensure};

use crate::deferred::Deferred;
use crate::{Api, Class, Driver, Faults, Gpu, Info, Settings};

type Open = dyn Fn() -> Result<Arc<dyn Driver>> + Send + Sync;

/// A device that can be opened, any number of times. Each time gives a context of its own.
#[derive(Clone)]
pub struct Adapter {
    pub info: Info,
    open: Arc<Open>,
}

impl Adapter {
    pub fn new(
        info: Info,
        open: impl Fn() -> Result<Arc<dyn Driver>> + Send + Sync + 'static,
    ) -> Adapter {
        Adapter { info, open: Arc::new(open) }
    }

    pub fn driver(&self) -> Result<Arc<dyn Driver>> {
        let _span = tracing::debug_span!("open", device = %self.info).entered();
        (self.open)().map_err(|error| error.within(format_args!("cannot open {}", self.info)))
    }

    pub fn open(&self, settings: &Settings) -> Result<Gpu> {
        Ok(Gpu::new(self.driver()?, settings))
    }

    /// Like [`open`](Self::open), when the device gets its first work. A failure is then a loss.
    pub fn open_later(&self, settings: &Settings) -> Gpu {
        Gpu::new(Arc::new(Deferred::new(self.clone())), settings)
    }

    /// The same device, whose every context fails as `faults` says.
    pub fn with_faults(&self, faults: &Faults) -> Adapter {
        let (open, faults) = (self.open.clone(), faults.clone());
        Adapter::new(self.info.clone(), move || Ok(faults.wrap(open()?)))
    }
}

static FOUND: [OnceLock<Result<Vec<Adapter>>>; 6] = [const { OnceLock::new() }; 6];

/// Whether a search so far has found a GPU.
pub(crate) fn has_found_hardware() -> bool {
    let mut found = FOUND.iter().filter_map(OnceLock::get).flatten().flatten();
    found.any(|adapter| adapter.info.class != Class::Software)
}

/// The devices of `api`, the most capable first, or why there is none. A process searches once.
pub fn adapters(api: Api) -> Result<&'static [Adapter]> {
    let found = FOUND[api as usize].get_or_init(|| {
        let mut adapters = search(api)?;
        ensure!(!adapters.is_empty(), NotFound, "no driver offers a device");
        adapters.sort_by_key(|adapter| adapter.info.class);
        Ok(adapters)
    });
    found.as_deref().map_err(Clone::clone)
}

fn search(api: Api) -> Result<Vec<Adapter>> {
    let is_apple = cfg!(target_vendor = "apple");
    match api {
        Api::Metal if !is_apple => bail!(Unimplemented, "only Apple's systems have it"),
        Api::Vulkan if is_apple => bail!(Unimplemented, "Apple's systems have Metal instead"),
        Api::Dx12 if !cfg!(windows) => bail!(Unimplemented, "only Windows has it"),
        #[cfg(feature = "wgpu")]
        Api::Vulkan | Api::Metal | Api::Dx12 => Ok(crate::wgpu::adapters(api)),
        #[cfg(feature = "opencl")]
        Api::OpenCl => crate::opencl::adapters(),
        #[cfg(feature = "egl")]
        Api::Gl => crate::gl::egl::adapters(),
        _ => bail!(Unimplemented, "this build has no driver for it"),
    }
}
