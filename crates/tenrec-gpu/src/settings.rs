//! How a device is run.

use std::fmt;
use std::io::Write;
use std::path::PathBuf;
use std::sync::Arc;

use crate::{Budget, Counters, Limits, Reference, Tile};

/// Called with a shader's name before it is compiled from source.
pub type OnCompile = Arc<dyn Fn(&str) + Send + Sync>;

/// The default reads no environment and touches no file.
#[derive(Clone, Default)]
pub struct Settings {
    /// The most bytes that tensors and the pool take together. `None` is what the device has.
    pub memory_cap: Option<u64>,
    /// Where compiled shaders are kept between runs.
    pub cache: Option<PathBuf>,
    /// Shaders whose primitives run on the CPU instead. A name also covers those with more words,
    /// so that `map-float32-tanh` takes the fused `map-float32-mul-tanh` with it.
    pub avoided: Vec<String>,
    /// What each kind of shader is compared with on its first use. `None` trusts them all.
    pub reference: Option<Arc<Reference>>,
    /// The most multiply-adds in one submission, in place of what suits the kind of device.
    pub work_cap: Option<u64>,
    /// Devices that are opened with the same settings share it.
    pub budget: Arc<Budget>,
    /// In place of the driver's, which they may not exceed. Tests use small ones.
    pub limits: Option<Limits>,
    /// For every product that can use it, in place of a choice by timing. Tests try each.
    pub tile: Option<Tile>,
    pub on_compile: Option<OnCompile>,
    /// Whether warnings go to standard error as well as to `tracing`.
    pub prints_warnings: bool,
    pub counters: Arc<Counters>,
}

impl Settings {
    pub fn warn(&self, message: fmt::Arguments<'_>) {
        tracing::warn!("{message}");
        if self.prints_warnings {
            _ = writeln!(std::io::stderr(), "warning: {message}");
        }
    }

    pub(crate) fn avoids(&self, shader: &str) -> bool {
        self.avoided.iter().any(|name| covers(name, shader))
    }
}

/// Whether the name `shader` has every word of `name`.
pub(crate) fn covers(name: &str, shader: &str) -> bool {
    name.split('-').all(|word| shader.split('-').any(|own| own == word))
}
