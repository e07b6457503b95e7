//! Building the packages, and writing them to their folder.

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use flate2::{Compression, write::GzEncoder};
use xshell::{Shell, cmd};

use crate::target::{GLIBC, System, Target};
use crate::{NPM, VERSION, binary, licences, node, npm_tarball, wheel};

const WASM: &str = "wasm32-unknown-unknown";

pub fn build(sh: &Shell, target: &Target) -> Result<()> {
    if target.is_host() {
        node::build(sh)?;
    }
    if !target.is_named {
        let _web = sh.push_dir("web");
        cmd!(sh, "{NPM} ci --no-audit --no-fund").run()?;
        cmd!(sh, "{NPM} run build -- --threads").run()?;
    }
    target.configure(sh)?;
    sh.set_var("CARGO_PROFILE_RELEASE_STRIP", "symbols");
    let profile = target.profile();
    cmd!(sh, "cargo build --locked --profile {profile} -p tenrec-capi -p tenrec-cli")
        .args(node::has_addon(target).then_some("--package=tenrec-node"))
        .run()?;
    build_wheel(sh, target)
}

fn wheels(target: &Target) -> PathBuf {
    target.built().join("wheels")
}

fn build_wheel(sh: &Shell, target: &Target) -> Result<()> {
    const THIRD_PARTY: &str = "LICENSE-THIRD-PARTY";
    let (wheels, triple, profile) = (wheels(target), &target.triple, target.profile());
    sh.remove_path(&wheels)?;
    licences::write(sh, "tenrec-python", triple, &sh.create_dir(&wheels)?)?;
    let policy = match target.system {
        System::Glibc => Some(format!("--compatibility=manylinux_{}", GLIBC.replace('.', "_"))),
        System::Musl => Some("--compatibility=musllinux_1_2".into()),
        _ => None,
    };
    // maturin takes the licences that lie beside pyproject.toml.
    sh.copy_file(wheels.join(THIRD_PARTY), THIRD_PARTY)?;
    let built = cmd!(sh, "maturin build --target {triple} --profile {profile} --out {wheels}")
        .args(["--auditwheel", "check"])
        .args(policy)
        .run();
    sh.remove_path(THIRD_PARTY)?;
    Ok(built?)
}

/// Packs what was built. A failure leaves the earlier packages as they were.
pub fn pack(sh: &Shell, target: &Target) -> Result<()> {
    let (staging, dist) = (target.dist().with_file_name("dist-staging"), target.dist());
    sh.remove_path(&staging)?;
    let out = sh.create_dir(staging.join("out"))?;
    command_line(sh, target, &out)?;
    c_library(sh, target, &sh.create_dir(staging.join("c"))?, &out)?;
    sh.copy_file(wheel(sh, &wheels(target))?, &out)?;
    if node::has_addon(target) {
        node::pack(sh, target, &staging.join("node"), &out)?;
    }
    if !target.is_named {
        npm_package(sh, &sh.create_dir(staging.join("npm"))?, &out)?;
    }

    sh.remove_path(&dist)?;
    fs::rename(&out, &dist)?;
    sh.remove_path(&staging)?;
    for path in sh.read_dir(&dist)? {
        println!("{:6.2} MB  {}", fs::metadata(&path)?.len() as f64 / 1e6, path.display());
    }
    Ok(())
}

fn command_line(sh: &Shell, target: &Target, out: &Path) -> Result<()> {
    let program = target.built().join(target.program("tenrec"));
    binary::check_needs(&program)?;
    sh.copy_file(program, out)?;
    licences::write(sh, "tenrec-cli", &target.triple, out)
}

fn c_library(sh: &Shell, target: &Target, prefix: &Path, out: &Path) -> Result<()> {
    let library = target.built().join(target.library("tensorflow"));
    binary::check_needs(&library)?;
    if !target.is_debug {
        binary::check_size(&library)?;
    }
    cmd!(sh, "sh scripts/install-c-library {prefix} {library}").quiet().run()?;
    licences::write(sh, "tenrec-capi", &target.triple, prefix)?;

    let file = File::create(out.join(target.library_archive()))?;
    let mut archive = tar::Builder::new(GzEncoder::new(file, Compression::default()));
    archive.mode(tar::HeaderMode::Deterministic);
    archive.follow_symlinks(false);
    // No entry for `.`, which would change the mode of the folder that it is unpacked in.
    archive.append_dir_all("", prefix)?;
    archive.into_inner()?.finish()?;
    Ok(())
}

fn npm_package(sh: &Shell, package: &Path, out: &Path) -> Result<()> {
    cmd!(sh, "cp -R web/package.json web/dist {package}").quiet().run()?;
    sh.copy_file("docs/browser.md", package.join("README.md"))?;
    licences::write(sh, "tenrec-web*", WASM, package)?;
    let _package = sh.push_dir(package);
    let name = cmd!(sh, "{NPM} pack --loglevel=warn --pack-destination {out}").read()?;
    ensure!(name == npm_tarball(), "web/package.json makes {name}, but the crates are {VERSION}");
    Ok(())
}
