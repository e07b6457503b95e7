//! What the fuzz targets in `fuzz/` do with an input. Tests run the same code on seeded mutations,
//! and on the inputs in `found/`, each of which once showed a fault.
//!
//! A fault is a panic, an abort, a hang, or an error with the code `Internal`.

mod choices;
mod input;
mod keras;
mod models;
mod mutate;
mod ops;
mod segment;
mod serve;
mod tflite;
mod weights;
mod worker;
mod xla;

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

pub use input::Input;
pub use mutate::mutated;
use tenrec_core::{Cancellation, Charge, Code, Result};
use tenrec_runtime::{Engine, FileAccess, Options};

/// An input may ask for a vast tensor or an endless loop. Neither is a fault.
const MEMORY: usize = 16 << 20;
const TIME: Duration = Duration::from_millis(500);

pub struct Target {
    pub name: &'static str,
    /// It gets an empty folder for its files.
    check: fn(&Input, &Path) -> Result<()>,
    /// The seeds that are not files in `seeds/`.
    more_seeds: fn() -> Result<Vec<Input>>,
}

pub const MODELS: Target =
    Target { name: "models", check: models::check, more_seeds: models::seeds };
pub const KERAS: Target = Target { name: "keras", check: keras::check, more_seeds: keras::seeds };
pub const TFLITE: Target =
    Target { name: "tflite", check: tflite::check, more_seeds: tflite::seeds };
pub const XLA: Target = Target { name: "xla", check: xla::check, more_seeds: xla::seeds };
pub const WEIGHTS: Target =
    Target { name: "weights", check: weights::check, more_seeds: weights::seeds };
pub const SEGMENT: Target =
    Target { name: "segment", check: segment::check, more_seeds: segment::seeds };
pub const OPS: Target = Target { name: "ops", check: ops::check, more_seeds: ops::seeds };

pub const WORKER: Target =
    Target { name: "worker", check: worker::check, more_seeds: worker::seeds };
pub const SERVE: Target = Target { name: "serve", check: serve::check, more_seeds: serve::seeds };
pub const TARGETS: [Target; 9] = [MODELS, KERAS, TFLITE, XLA, WEIGHTS, SEGMENT, OPS, WORKER, SERVE];

impl Target {
    /// Whether the input is accepted. A fault panics, or worse.
    pub fn run(&self, input: &[u8]) -> Result<()> {
        self.run_within(TIME, input)
    }

    /// Like [`run`](Self::run), but work is stopped after `time`.
    pub fn run_within(&self, time: Duration, input: &[u8]) -> Result<()> {
        Charge::set_limit(MEMORY);
        let folder = tempfile::tempdir().expect("there is room for a temporary folder");
        let check = || (self.check)(&Input::parse(input), folder.path());
        sound(Cancellation::after(time).scope(check))
    }

    /// Inputs to start from, made of the project's own files.
    pub fn seeds(&self) -> Result<Vec<Input>> {
        let files = self.files_in("seeds")?.into_iter().map(|(_, content)| Input::parse(&content));
        Ok(files.chain((self.more_seeds)()?).collect())
    }

    /// The inputs that once showed a fault, with their paths.
    pub fn found(&self) -> Result<Vec<(PathBuf, Vec<u8>)>> {
        self.files_in("found")
    }

    fn files_in(&self, folder: &str) -> Result<Vec<(PathBuf, Vec<u8>)>> {
        let entries =
            fs::read_dir(in_repository("crates/tenrec-fuzz").join(folder).join(self.name));
        let mut paths = Vec::from_iter(entries.into_iter().flatten().flatten().map(|it| it.path()));
        paths.sort();
        paths.into_iter().map(|path| Ok((path.clone(), fs::read(path)?))).collect()
    }
}

fn in_repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..").join(path)
}

/// `result`, unless it tells of a bug.
#[track_caller]
fn sound<T>(result: Result<T>) -> Result<T> {
    if let Err(error) = &result {
        assert_ne!(error.code(), Code::Internal, "{error}");
    }
    result
}

/// For an engine whose ops reach no file outside `folder`.
fn options(folder: &Path) -> Options {
    let files = FileAccess::below(folder).unwrap_or(FileAccess::NOTHING);
    Options { threads: Some(1), files, ..Options::default() }
}

fn engine(folder: &Path) -> Arc<Engine> {
    Engine::new(options(folder))
}
