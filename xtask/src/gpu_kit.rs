//! Writing the archive that checks and times Tenrec on a machine with a GPU, and trying it.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use xshell::{Shell, cmd};

use crate::target::Target;
use crate::{binary, build_folder, licences};

const NAME: &str = "tenrec-gpu-kit";
const MAX_SIZE: u64 = 30_000_000;
const OP_CASES: &str = "crates/tenrec-runtime/tests/ops/recorded/values.jsonl";

fn archive() -> PathBuf {
    build_folder().join(format!("{NAME}.tar.xz"))
}

/// As the packages are built, so that either reuses the other's build.
pub fn build(sh: &Shell, target: &Target) -> Result<()> {
    target.configure(sh)?;
    sh.set_var("CARGO_PROFILE_RELEASE_STRIP", "symbols");
    Ok(cmd!(sh, "cargo build --locked --release").run()?)
}

/// Packs what was built. A failure leaves the earlier archive as it was.
pub fn pack(sh: &Shell, target: &Target) -> Result<()> {
    let (staging, archive) = (build_folder().join("gpu-kit-staging"), archive());
    sh.remove_path(&staging)?;
    let kit = sh.create_dir(staging.join(NAME))?;
    for name in ["tenrec", "libtensorflow.so"] {
        let built = target.built().join(name);
        binary::check_needs(&built)?;
        sh.copy_file(built, &kit)?;
    }
    let is_script = |path: &PathBuf| path.extension().is_some_and(|it| it == "py");
    let scripts = sh.read_dir("xtask/gpu-kit")?.into_iter().filter(is_script);
    scripts.chain([OP_CASES.into()]).try_for_each(|path| sh.copy_file(path, &kit))?;
    sh.copy_file("docs/gpu-kit.md", kit.join("README.md"))?;
    // The command is linked from every crate that the library is.
    licences::write(sh, "tenrec-cli", &target.triple, &kit)?;

    let packed = staging.join("packed");
    let tar = cmd!(sh, "tar --sort=name --owner=0 --group=0 -cJf {packed} -C {staging} {NAME}");
    tar.env("XZ_OPT", "-2").quiet().run()?;
    let size = packed.metadata()?.len();
    ensure!(size <= MAX_SIZE, "the kit has {size} bytes; the limit is {MAX_SIZE}");
    std::fs::rename(packed, &archive)?;
    println!("{:6.2} MB  {}", size as f64 / 1e6, archive.display());
    Ok(sh.remove_path(staging)?)
}

/// Runs the kit at its small size, outside the checkout.
pub fn check(sh: &Shell) -> Result<()> {
    let (home, archive) = (sh.create_temp_dir()?, archive());
    sh.change_dir(home.path());
    cmd!(sh, "tar -xf {archive}").run()?;
    cmd!(sh, "python3 {NAME} --small").run()?;
    let report = sh.read_file("tenrec-gpu-report.md")?;
    ensure!(report.contains(" 0 failed, 0 out of time"), "the kit did not finish:\n{report}");
    Ok(())
}
