//! The `tenrec` command: runs, inspects and times models. Its binary and the Python package call it.
//!
//! This crate is internal. Its interface may change in any release.

mod bench;
mod completions;
#[cfg(feature = "debug")]
mod debugging;
#[cfg(feature = "debug")]
mod diff;
#[cfg(feature = "gpu")]
mod gpu;
mod inputs;
mod inspect;
mod json;
mod model;
mod npy;
mod ops;
mod quantized;
mod run;
#[cfg(feature = "segment")]
mod segment;
#[cfg(feature = "serve")]
mod serve;
#[cfg(any(feature = "cluster", feature = "serve"))]
mod service;
mod table;
mod top;
#[cfg(feature = "debug")]
mod tune;
#[cfg(feature = "cluster")]
mod worker;
mod workload;

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::io::{self, Write};
use std::sync::Mutex;

use clap::{Parser, Subcommand};
use tenrec::Result;

#[derive(Parser)]
#[command(name = "tenrec", version, about = "Runs TensorFlow models.")]
struct Arguments {
    #[command(subcommand)]
    command: Command,
    /// Print JSON instead of text
    #[arg(long, global = true)]
    json: bool,
}

#[derive(Subcommand)]
enum Command {
    /// Run a model once, and print or save its outputs
    Run(run::Arguments),
    /// Show a model's signatures, shapes, size and ops
    Inspect(inspect::Arguments),
    /// Measure a model's load time, latency and time per op
    Bench(bench::Arguments),
    /// Find the first node at which two devices, or optimised and plain execution, disagree.
    /// With --precision, list how much each layer adds to the drift
    #[cfg(feature = "debug")]
    Diff(diff::Arguments),
    /// Choose each layer's precision so that the outputs for some samples stay close to float32's
    #[cfg(feature = "debug")]
    Tune(tune::Arguments),
    /// List the ops that Tenrec has
    Ops(ops::Arguments),
    /// Serve models over REST and gRPC, as TensorFlow Serving does
    #[cfg(feature = "serve")]
    Serve(Box<serve::Arguments>),
    /// Serve this machine's devices to a TensorFlow cluster
    #[cfg(feature = "cluster")]
    Worker(worker::Arguments),
    /// List the devices, say why an API is absent, or save the default device
    #[cfg(feature = "gpu")]
    Devices(gpu::devices::Arguments),
    /// Compile every shader on each GPU, and compare its results with the CPU's
    #[cfg(feature = "gpu")]
    Doctor(gpu::doctor::Arguments),
    /// Compile a model's shaders ahead of time
    #[cfg(feature = "gpu")]
    Warm(gpu::warm::Arguments),
    /// Classify the pixels of microscope images, after training on a few of them
    #[cfg(feature = "segment")]
    #[command(subcommand)]
    Segment(segment::Command),
    /// Print a script that completes tenrec's commands and flags in a shell
    Completions(completions::Arguments),
}

/// What a command found, for people and for programs.
trait Report {
    fn text(&self) -> Result<String>;

    fn json(&self) -> Result<serde_json::Value>;

    /// Whether the command exits with 0.
    fn is_success(&self) -> bool {
        true
    }
}

/// Says, once, how something was understood.
fn note(text: String) {
    static SAID: Mutex<BTreeSet<String>> = Mutex::new(BTreeSet::new());
    if SAID.lock().is_ok_and(|mut said| said.insert(text.clone())) {
        let _ = writeln!(io::stderr(), "note: {text}");
    }
}

/// glibc gives freed blocks back to the system, and the next run or request then faults them in
/// again. Its thresholds only rise to these values by chance, so start with them.
fn keep_freed_memory() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    // SAFETY: these only set thresholds, under the allocator's lock.
    unsafe {
        libc::mallopt(libc::M_MMAP_THRESHOLD, 32 << 20);
        libc::mallopt(libc::M_TRIM_THRESHOLD, 64 << 20);
    }
}

/// Takes a whole command line, and gives the exit status. Bad usage and `--help` end the process.
pub fn main(arguments: Vec<OsString>) -> u8 {
    keep_freed_memory();
    let Arguments { command, json } = Arguments::parse_from(arguments);
    match execute(command, json) {
        Ok(is_success) => u8::from(!is_success),
        Err(error) => {
            #[cfg(feature = "gpu")]
            gpu::clear_progress();
            let _ = writeln!(io::stderr(), "error: {error}");
            1
        }
    }
}

fn execute(command: Command, json: bool) -> Result<bool> {
    let report: Box<dyn Report> = match command {
        Command::Run(arguments) => Box::new(run::run(arguments)?),
        Command::Inspect(arguments) => Box::new(inspect::inspect(arguments)?),
        Command::Bench(arguments) => Box::new(bench::bench(arguments)?),
        #[cfg(feature = "debug")]
        Command::Diff(arguments) => diff::diff(arguments)?,
        #[cfg(feature = "debug")]
        Command::Tune(arguments) => Box::new(tune::tune(arguments)?),
        Command::Ops(arguments) => Box::new(ops::list(arguments)?),
        #[cfg(feature = "serve")]
        Command::Serve(arguments) => return serve::serve(&arguments, json).map(|()| true),
        #[cfg(feature = "cluster")]
        Command::Worker(arguments) => return worker::serve(&arguments, json).map(|()| true),
        #[cfg(feature = "gpu")]
        Command::Devices(arguments) => Box::new(gpu::devices::devices(arguments)?),
        #[cfg(feature = "gpu")]
        Command::Doctor(arguments) => Box::new(gpu::doctor::doctor(arguments)?),
        #[cfg(feature = "gpu")]
        Command::Warm(arguments) => Box::new(gpu::warm::warm(arguments)?),
        #[cfg(feature = "segment")]
        Command::Segment(command) => segment::run(command)?,
        Command::Completions(arguments) => Box::new(completions::script(arguments)),
    };
    #[cfg(feature = "gpu")]
    gpu::clear_progress();
    let output = if json { format!("{}\n", report.json()?) } else { report.text()? };
    match io::stdout().write_all(output.as_bytes()) {
        // A reader such as `head` has seen all it wants.
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => {}
        written => written?,
    }
    Ok(report.is_success())
}
