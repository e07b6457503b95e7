//! Writing `target/dist`.

use std::fs;
use std::path::Path;

use anyhow::{Result, ensure};
use xshell::{Shell, cmd};

use crate::{VERSION, library, library_archive, licences, npm_tarball, target, wheel};

const WASM: &str = "wasm32-unknown-unknown";

pub fn build(sh: &Shell) -> Result<()> {
    cmd!(sh, "cargo build --locked --release").run()?;
    build_wheel(sh)?;
    let _web = sh.push_dir("web");
    cmd!(sh, "npm ci --no-audit --no-fund").run()?;
    Ok(cmd!(sh, "npm run build").run()?)
}

fn build_wheel(sh: &Shell) -> Result<()> {
    const THIRD_PARTY: &str = "LICENSE-THIRD-PARTY";
    let wheels = target().join("wheels");
    sh.remove_path(&wheels)?;
    licences::write(sh, "tenrec-python", "host-tuple", &sh.create_dir(&wheels)?)?;
    // maturin takes the licences that lie beside pyproject.toml.
    sh.copy_file(wheels.join(THIRD_PARTY), THIRD_PARTY)?;
    let built = cmd!(sh, "maturin build --release --auditwheel check --out {wheels}").run();
    sh.remove_path(THIRD_PARTY)?;
    Ok(built?)
}

/// Packs what was built. A failure leaves the earlier packages as they were.
pub fn pack(sh: &Shell) -> Result<()> {
    let (staging, dist) = (target().join("dist-staging"), target().join("dist"));
    sh.remove_path(&staging)?;
    let out = sh.create_dir(staging.join("out"))?;
    command_line(sh, &out)?;
    c_library(sh, &sh.create_dir(staging.join("c"))?, &out)?;
    sh.copy_file(wheel(sh, &target().join("wheels"))?, &out)?;
    npm_package(sh, &sh.create_dir(staging.join("npm"))?, &out)?;

    sh.remove_path(&dist)?;
    fs::rename(&out, &dist)?;
    sh.remove_path(&staging)?;
    for path in sh.read_dir(&dist)? {
        println!("{:6.2} MB  {}", fs::metadata(&path)?.len() as f64 / 1e6, path.display());
    }
    Ok(())
}

fn strip(sh: &Shell, name: &str, to: &Path) -> Result<()> {
    let built = target().join("release").join(name);
    Ok(cmd!(sh, "strip -o {to} {built}").quiet().run()?)
}

fn command_line(sh: &Shell, out: &Path) -> Result<()> {
    strip(sh, "tenrec", &out.join("tenrec"))?;
    library::check_needs(sh, &out.join("tenrec"))?;
    licences::write(sh, "tenrec-cli", "host-tuple", out)
}

fn c_library(sh: &Shell, prefix: &Path, out: &Path) -> Result<()> {
    let stripped = prefix.with_extension("so");
    strip(sh, "libtensorflow.so", &stripped)?;
    library::check_size(&stripped)?;
    library::check_needs(sh, &stripped)?;
    cmd!(sh, "scripts/install-c-library {prefix} {stripped}").quiet().run()?;
    licences::write(sh, "tenrec-capi", "host-tuple", prefix)?;

    // No entry for `.`, which would change the mode of the folder that it is unpacked in.
    let entries = sh.read_dir(prefix)?;
    let names = entries.iter().filter_map(|path| path.file_name());
    let archive = out.join(library_archive());
    let tar = cmd!(sh, "tar --sort=name --owner=0 --group=0 -czf {archive} -C {prefix} {names...}");
    Ok(tar.quiet().run()?)
}

fn npm_package(sh: &Shell, package: &Path, out: &Path) -> Result<()> {
    cmd!(sh, "cp -R web/package.json web/dist {package}").quiet().run()?;
    sh.copy_file("docs/browser.md", package.join("README.md"))?;
    licences::write(sh, "tenrec-web*", WASM, package)?;
    let _package = sh.push_dir(package);
    let name = cmd!(sh, "npm pack --loglevel=warn --pack-destination {out}").read()?;
    ensure!(name == npm_tarball(), "web/package.json makes {name}, but the crates are {VERSION}");
    Ok(())
}
