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

/// What the program's runs may use, and what a SavedModel may while it loads. A program that names
/// the ops to run has allowed them, as in TensorFlow; one that loads a model has named none yet.
fn file_access() -> Result<(FileAccess, FileAccess)> {
    const VARIABLE: &str = "TENREC_ALLOW_FILES";
    let setting = std::env::var_os(VARIABLE).unwrap_or_default();
    let access = match setting.to_str() {
        Some("") => return Ok((FileAccess::All, FileAccess::Nothing)),
        Some("all") => FileAccess::All,
        Some("none") => FileAccess::Nothing,
        _ => FileAccess::below(setting.as_ref()).map_err(|error| error.within(VARIABLE))?,
    };
    Ok((access.clone(), access))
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
    let (files, model_files) = file_access()?;
    let options =
        Options { threads, cpus: cpus as usize, files, model_files, ..Options::default() };
    #[cfg(feature = "gpu")]
    let options = {
        let most = config.device_count.get("GPU").map(|&most| most.max(0) as usize);
        let GpuOptions { fail_fast, host } = gpus.clone();
        let gpus =
            tenrec_runtime::device::GpuOptions { most, fail_fast, host, ..Default::default() };
        options.with_gpus(gpus)?
    };
    crate::debugging::equipped(Engine::new(options))
}
