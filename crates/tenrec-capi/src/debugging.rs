//! The debugging that a client gets without calling a function of Tenrec's own.

use std::sync::Arc;

use tenrec_proto::{RunMetadata, RunOptions};
use tenrec_runtime::Engine;

use crate::prelude::*;

/// A new engine, with the tools that the environment asks for.
pub(crate) fn with_debug_tools(engine: Arc<Engine>) -> Result<Arc<Engine>> {
    #[cfg(feature = "debug")]
    tenrec_debug::attach_from_environment(&engine)?;
    Ok(engine)
}

/// Does `run`, and gathers what `options` ask for.
#[cfg_attr(not(feature = "debug"), expect(unused_variables))]
pub(crate) fn with_metadata<T>(
    engine: &Engine,
    options: &RunOptions,
    run: impl FnOnce() -> T,
) -> (T, RunMetadata) {
    #[cfg(feature = "debug")]
    if options.trace_level > 0 {
        let (result, stats) = tenrec_debug::with_step_stats(engine, run);
        return (result, RunMetadata { step_stats: Some(stats), ..RunMetadata::default() });
    }
    (run(), RunMetadata::default())
}
