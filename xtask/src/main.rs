//! `cargo xtask`: makes the packages, and tries them as their users would.

mod check;
mod dist;
mod library;
mod licences;

use std::env::consts::{ARCH, OS};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use xshell::Shell;

const USAGE: &str = "\
usage: cargo xtask TASK

  dist [--no-build]  Write the command line, the C library, the wheel and the npm package to target/dist
  check-dist         Install those outside the checkout, and run a model through each
  check-crates       Package the crates, and install the command line and the wheel from the last commit";

const VERSION: &str = env!("CARGO_PKG_VERSION");

fn main() -> Result<()> {
    let arguments = Vec::from_iter(std::env::args().skip(1));
    let sh = Shell::new()?;
    sh.change_dir(root());
    ensure!(OS == "linux", "packages are made only on Linux");
    match Vec::from_iter(arguments.iter().map(String::as_str))[..] {
        ["dist"] => dist::build(&sh).and_then(|()| dist::pack(&sh)),
        ["dist", "--no-build"] => dist::pack(&sh),
        ["check-dist"] => check::packages(&sh),
        ["check-crates"] => check::crates(&sh),
        _ => bail!(USAGE),
    }
}

fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().expect("xtask is in the repository")
}

fn target() -> PathBuf {
    root().join(std::env::var_os("CARGO_TARGET_DIR").unwrap_or("target".into()))
}

fn library_archive() -> String {
    format!("libtensorflow-tenrec-{VERSION}-{OS}-{ARCH}.tar.gz")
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
