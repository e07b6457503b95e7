//! The user's settings, and the devices that they select.

use tenrec_core::environment::{switch, variable};
use tenrec_core::{Result, bail, err};

use crate::discovery::has_found_hardware;
use crate::{Adapter, Api, Class, Info, Saved, Settings, adapters};

/// The environment variables and the saved settings. Reading them loads no driver.
#[derive(Clone, Debug)]
pub struct Environment {
    /// `TENREC_BACKENDS`.
    pub apis: Vec<Api>,
    /// `TENREC_SOFTWARE_GPUS`.
    pub lists_software: bool,
    /// `TENREC_DEVICE`.
    pub device: Option<String>,
    /// `TENREC_GPU_MEMORY`.
    pub memory_cap: Option<u64>,
    /// `TENREC_WARNINGS`.
    pub prints_warnings: bool,
    /// `TENREC_GPU_SHADERS`: software devices get the shaders that hardware gets, to test those.
    pub has_gpu_shaders: bool,
    pub saved: Saved,
}

fn apis(text: &str) -> Result<Vec<Api>> {
    let mut apis = Vec::new();
    for name in text.split(',').map(str::trim).filter(|name| !["", "none"].contains(name)) {
        let known = || err!("'{name}' is not one of {}", Api::NATIVE.map(Api::name).join(", "));
        apis.extend(Some(Api::from_name(name).ok_or_else(known)?).filter(|it| !apis.contains(it)));
    }
    Ok(apis)
}

/// Whether the machine may have a GPU. On Linux each has a file in `/dev`, and looking there saves
/// loading three APIs' libraries only to find their software devices. A user who has pointed at
/// drivers, or a search that has found a GPU, knows better.
fn may_have_hardware() -> bool {
    let pointers = [
        "TENREC_BACKENDS",
        "VK_ICD_FILENAMES",
        "VK_DRIVER_FILES",
        "VK_ADD_DRIVER_FILES",
        "OCL_ICD_VENDORS",
        "OCL_ICD_FILENAMES",
        "__EGL_VENDOR_LIBRARY_FILENAMES",
    ];
    let signs =
        ["dri", "nvidia", "kfd", "dxg", "mali", "kgsl", "galcore", "nvhost", "pvr", "accel"];
    let is_sign = |file: std::fs::DirEntry| {
        signs.iter().any(|sign| file.file_name().to_string_lossy().starts_with(sign))
    };
    !cfg!(target_os = "linux")
        || pointers.iter().any(|name| std::env::var_os(name).is_some_and(|it| !it.is_empty()))
        || has_found_hardware()
        || std::fs::read_dir("/dev").map_or(true, |files| files.flatten().any(is_sign))
}

impl Environment {
    pub fn read() -> Result<Environment> {
        Environment::with(Saved::load()?)
    }

    pub fn with(saved: Saved) -> Result<Environment> {
        Ok(Environment {
            apis: variable("TENREC_BACKENDS", apis)?.unwrap_or(Api::NATIVE.into()),
            lists_software: variable("TENREC_SOFTWARE_GPUS", switch)?.unwrap_or(false),
            device: variable("TENREC_DEVICE", |name| Ok(name.into()))?,
            memory_cap: variable("TENREC_GPU_MEMORY", tenrec_core::parse_bytes)?,
            prints_warnings: variable("TENREC_WARNINGS", switch)?.unwrap_or(false),
            has_gpu_shaders: variable("TENREC_GPU_SHADERS", switch)?.unwrap_or(false),
            saved,
        })
    }

    /// Every device of the APIs in use. Their libraries are loaded as the iterator reaches them.
    pub fn all(&self) -> impl Iterator<Item = &'static Adapter> {
        self.apis.iter().flat_map(|&api| adapters(api).unwrap_or_default())
    }

    /// `GPU:0`, `GPU:1` and so on, for a user who asks for a GPU.
    pub fn searched(&self) -> Vec<&'static Adapter> {
        self.all().filter(|it| self.lists_software || it.info.class != Class::Software).collect()
    }

    /// The same for a program that only lists its devices, unless the machine seems to have no GPU.
    pub fn listed(&self) -> Vec<&'static Adapter> {
        if self.lists_software || may_have_hardware() {
            return self.searched();
        }
        let settings = Settings { prints_warnings: self.prints_warnings, ..Settings::default() };
        settings.warn(format_args!(
            "no GPU is listed, since /dev has no GPU's file. To search all the same, set \
             TENREC_BACKENDS or TENREC_DEVICE, or run `tenrec devices`"
        ));
        Vec::new()
    }

    /// The device that `name` means: `GPU:n`, `gpu` for the best, an API, or part of its own name.
    pub fn find(&self, name: &str) -> Result<&'static Adapter> {
        let lower = name.to_lowercase();
        let number = lower.strip_prefix("gpu:").and_then(|number| number.parse::<usize>().ok());
        let best = |adapter: &&Adapter| adapter.info.class;
        let found = match (number, Api::from_name(name)) {
            (Some(number), _) => self.searched().get(number).copied(),
            (_, Some(api)) => match adapters(api) {
                Ok(adapters) => adapters.first(),
                Err(why) => bail!("no device matches '{name}': {why}. {}", api.advice()),
            },
            _ if lower == "gpu" => self.searched().into_iter().min_by_key(best),
            _ => (self.all().filter(|it| it.info.to_string().to_lowercase().contains(&lower)))
                .min_by_key(best),
        };
        found.ok_or_else(|| {
            let listed = self.searched().into_iter().enumerate();
            let listed = listed.map(|(number, adapter)| format!(", GPU:{number} {}", adapter.info));
            let names = format!("CPU:0{}", String::from_iter(listed));
            err!("no device matches '{name}': there is {names}. `tenrec devices` tells more")
        })
    }

    /// How the user wants the device of `info` to be run.
    pub fn settings(&self, info: &Info) -> Settings {
        Settings {
            memory_cap: self.memory_cap,
            cache: crate::files::cache_folder(),
            avoided: self.saved.avoided(info),
            prints_warnings: self.prints_warnings,
            limits: self
                .has_gpu_shaders
                .then(|| crate::Limits { is_processor: false, ..info.limits.clone() }),
            ..Settings::default()
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn apis_keep_their_order() {
        assert_eq!(apis("gl, Vulkan,gl,"), Ok(vec![Api::Gl, Api::Vulkan]));
        assert_eq!(apis("none"), Ok(vec![]));
        assert!(apis("cuda").unwrap_err().message().contains("vulkan, metal"));
    }
}
