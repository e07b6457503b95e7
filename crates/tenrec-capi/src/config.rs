//! What a `ConfigProto` means, for contexts and sessions alike.

use std::sync::Arc;

use tenrec_proto::ConfigProto;
use tenrec_runtime::{Engine, FileAccess, Options};

use crate::prelude::*;

/// More than anyone has a use for, and few enough to list.
const MAX_CPUS: i32 = 1024;

/// What Tenrec's own setters add to the options of a context or a session.
#[derive(Clone, Default)]
pub(crate) struct GpuOptions {
    pub fail_fast: Option<bool>,
    #[cfg(feature = "gpu")]
    pub host: Option<Arc<dyn tenrec_gpu::Driver>>,
}

const ALLOW_FILES: &str = "TENREC_ALLOW_FILES";

/// What the environment allows to all ops, if it says.
fn allowed_files() -> Result<Option<FileAccess>> {
    let setting = std::env::var_os(ALLOW_FILES).unwrap_or_default();
    Ok(Some(match setting.to_str() {
        Some("") => return Ok(None),
        Some("all") => FileAccess::ALL,
        Some("none") => FileAccess::NOTHING,
        _ => FileAccess::below(setting.as_ref()).map_err(|error| error.within(ALLOW_FILES))?,
    }))
}

/// Whether a SavedModel may use the paths that its caller names. A setting allows no more than it
/// says, since a service may feed what strangers sent.
pub(crate) fn allows_named_paths() -> bool {
    std::env::var_os(ALLOW_FILES).unwrap_or_default().is_empty()
}

/// Ops run one after another, so only the intra-op thread count has an effect.
#[cfg_attr(not(feature = "gpu"), expect(unused_variables))]
pub(crate) fn engine(config: &ConfigProto, gpus: &GpuOptions) -> Result<Arc<Engine>> {
    let threads = usize::try_from(config.intra_op_parallelism_threads).ok().filter(|&n| n > 0);
    let cpus = config.device_count.get("CPU").copied().unwrap_or(1);
    ensure!(
        (1..=MAX_CPUS).contains(&cpus),
        "device_count asks for {cpus} CPUs, not 1 to {MAX_CPUS}"
    );
    // A program that names its ops has allowed them, as in TensorFlow. A model's ops are its own.
    let allowed = allowed_files()?;
    let files = allowed.clone().unwrap_or(FileAccess::ALL);
    let model_files = allowed.unwrap_or(FileAccess::NOTHING);
    let options = Options {
        precision: tenrec_core::Precision::from_env()?,
        threads,
        cpus: cpus as usize,
        files,
        model_files,
        ..Options::default()
    };
    #[cfg(feature = "gpu")]
    let options = {
        let most = config.device_count.get("GPU").map(|&most| most.max(0) as usize);
        let GpuOptions { fail_fast, host } = gpus.clone();
        let gpus =
            tenrec_runtime::device::GpuOptions { most, fail_fast, host, ..Default::default() };
        options.with_gpus(gpus)?
    };
    crate::debugging::with_debug_tools(Engine::new(options))
}
