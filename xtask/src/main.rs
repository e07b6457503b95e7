//! `cargo xtask`: makes the packages, and tries them as their users would.

mod binary;
mod check;
mod dist;
mod gpu_kit;
mod licences;
mod node;
mod target;

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use target::{System, Target};
use xshell::{Shell, cmd};

const USAGE: &str = "\
usage: cargo xtask TASK

  dist [--target T] [--debug] [--no-build]
                     Write the command line, the C library, the wheel and the npm packages to
                     target/dist, or those for the platform T to target/T/dist
  check-dist [--target T]
                     Install those outside the checkout, and run a model through each
  check-crates       Package the crates, and install the command line and the wheel from the last commit
  gpu-kit [--target T] [--no-build]
                     Write target/tenrec-gpu-kit.tar.xz, which checks and times Tenrec on a GPU
  check-gpu-kit      Run that outside the checkout, at its small size
  cross T COMMAND..  Run a command in which Cargo builds for T, and runs tests under its emulator";

const VERSION: &str = env!("CARGO_PKG_VERSION");

const NPM: &str = if cfg!(windows) { "npm.cmd" } else { "npm" };

fn main() -> Result<()> {
    let arguments = Vec::from_iter(std::env::args().skip(1));
    let arguments = Vec::from_iter(arguments.iter().map(String::as_str));
    let sh = Shell::new()?;
    sh.change_dir(root());
    match &arguments[..] {
        ["dist", options @ ..] => {
            let target = target_of(&sh, options, &["--debug", "--no-build"])?;
            if !options.contains(&"--no-build") {
                dist::build(&sh, &target)?;
            }
            dist::pack(&sh, &target)
        }
        ["check-dist", options @ ..] => check::packages(&sh, &target_of(&sh, options, &[])?),
        ["check-crates"] => check::crates(&sh),
        ["gpu-kit", options @ ..] => {
            let target = target_of(&sh, options, &["--no-build"])?;
            ensure!(target.system == System::Glibc, "the kit is for Linux with glibc");
            if !options.contains(&"--no-build") {
                gpu_kit::build(&sh, &target)?;
            }
            gpu_kit::pack(&sh, &target)
        }
        ["check-gpu-kit"] => gpu_kit::check(&sh),
        ["cross", triple, program, arguments @ ..] => {
            Target::new(&sh, Some(triple), true)?.configure(&sh)?;
            Ok(cmd!(sh, "{program} {arguments...}").quiet().run()?)
        }
        _ => bail!(USAGE),
    }
}

/// The target that `options` name. Beside it they may hold only `flags`.
fn target_of(sh: &Shell, options: &[&str], flags: &[&str]) -> Result<Target> {
    let (mut rest, mut triple) = (options.iter(), None);
    while let Some(option) = rest.next() {
        match *option {
            "--target" => triple = Some(*rest.next().context(USAGE)?),
            _ => ensure!(flags.contains(option), USAGE),
        }
    }
    Target::new(sh, triple, options.contains(&"--debug"))
}

fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().expect("xtask is in the repository")
}

fn build_folder() -> PathBuf {
    root().join(std::env::var_os("CARGO_TARGET_DIR").unwrap_or("target".into()))
}

/// The wheel in `folder`. Its name ends in the platforms that maturin found it to run on.
fn wheel(sh: &Shell, folder: &Path) -> Result<PathBuf> {
    let is_wheel = |path: &PathBuf| path.extension().is_some_and(|it| it == "whl");
    let found = sh.read_dir(folder)?.into_iter().find(is_wheel);
    found.with_context(|| format!("there is no wheel in {}", folder.display()))
}

fn npm_tarball() -> String {
    format!("tenrec-{VERSION}.tgz")
}
