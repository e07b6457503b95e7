//! Installing the packages outside the checkout, and running the example model through each.

use std::fs::File;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use flate2::read::GzDecoder;
use xshell::{Cmd, Shell, TempDir, cmd};

use crate::target::Target;
use crate::{NPM, binary, build_folder, node, npm_tarball, root, wheel};

/// What TensorFlow gives for the sample, to five places.
const SEVEN: &str = "0.99998";

pub fn packages(sh: &Shell, target: &Target) -> Result<()> {
    let (_home, dist) = (move_out(sh)?, target.dist());
    let home = sh.current_dir();

    let tenrec = home.join(target.program("tenrec"));
    sh.copy_file(dist.join(target.program("tenrec")), &tenrec)?;
    binary::check_needs(&tenrec)?;
    command_line(target.run(sh, &tenrec, &home)?)?;
    c_library(sh, target)?;

    if !target.is_host() {
        println!("The wheel and the npm packages were not tried: they need {}.", target.triple);
        return Ok(());
    }
    let (wheel, pip) = (wheel(sh, &dist)?, in_venv(sh, "pip"));
    python(sh, cmd!(sh, "{pip} install {wheel}"))?;
    let python = in_venv(sh, "python");
    let locate = "import tenrec._native as module; print(module.__file__)";
    binary::check_needs(cmd!(sh, "{python} -c {locate}").read()?.as_ref())?;
    if !target.is_named {
        npm_package(sh, &dist.join(npm_tarball()))?;
    }
    if node::has_addon(target) {
        expect(node::install(sh, target)?, &format!("7 {SEVEN}"))?;
    }
    Ok(())
}

fn c_library(sh: &Shell, target: &Target) -> Result<()> {
    let (prefix, archive) =
        (sh.create_dir("prefix")?, target.dist().join(target.library_archive()));
    tar::Archive::new(GzDecoder::new(File::open(archive)?)).unpack(&prefix)?;
    let libraries = prefix.join("lib");
    binary::check_needs(&libraries.join(target.library("tensorflow")))?;

    let flags = if target.is_windows() {
        "-Iprefix/include -Lprefix/lib -ltensorflow".into()
    } else {
        let find = cmd!(sh, "pkg-config --cflags --libs tensorflow");
        find.env("PKG_CONFIG_LIBDIR", "prefix/lib/pkgconfig").read()?
    };
    let classify = sh.current_dir().join(target.program("classify"));
    let (compiler, flags) = (target.compiler(sh)?, flags.split_whitespace());
    cmd!(sh, "{compiler} c/classify.c {flags...} -o {classify}").run()?;
    let classify = target.run(sh, &classify, &libraries)?;
    expect(classify.args(["digits/model", "digits/seven.png"]), &format!("7 {SEVEN}"))
}

fn npm_package(sh: &Shell, tarball: &Path) -> Result<()> {
    sh.write_file("package.json", "{}")?;
    cmd!(sh, "{NPM} install --no-audit --no-fund {tarball}").run()?;
    let classify = cmd!(sh, "node node/classify.mjs digits/tfjs/model.json digits/seven.json");
    expect(classify, &format!("7 {SEVEN}"))
}

pub fn crates(sh: &Shell) -> Result<()> {
    cmd!(sh, "cargo package --locked --workspace --no-verify --allow-dirty").run()?;
    let (_home, root) = (move_out(sh)?, root());
    let (home, pip) = (sh.current_dir(), in_venv(sh, "pip"));
    // Unoptimised, and on top of the dependencies that the tests were built with.
    sh.set_var("CARGO_TARGET_DIR", build_folder());
    sh.set_var("MATURIN_PEP517_ARGS", "--profile dev");
    cmd!(sh, "cargo install --locked --git file://{root} tenrec-cli --debug --root {home}")
        .run()?;
    command_line(cmd!(sh, "{home}/bin/tenrec"))?;
    python(sh, cmd!(sh, "{pip} install git+file://{root}"))
}

fn in_venv(sh: &Shell, program: &str) -> PathBuf {
    sh.current_dir().join("venv").join(if cfg!(windows) { "Scripts" } else { "bin" }).join(program)
}

/// Makes the environment `venv`, installs the package there, and tries it and its command.
fn python(sh: &Shell, install: Cmd<'_>) -> Result<()> {
    sh.set_var("PYTHONPATH", "");
    cmd!(sh, "python3 -m venv venv").run()?;
    install.args(["--quiet", "--disable-pip-version-check"]).run()?;
    let python = in_venv(sh, "python");
    let classify = cmd!(sh, "{python} python/classify.py digits/model digits/seven.json");
    expect(classify, &format!("7 {SEVEN}"))?;
    command_line(sh.cmd(in_venv(sh, "tenrec")))
}

/// Goes to a new folder with copies of the examples, and forgets the libraries that Cargo built.
fn move_out(sh: &Shell) -> Result<TempDir> {
    let home = sh.create_temp_dir()?;
    let path = home.path();
    cmd!(sh, "cp -R examples/digits examples/c examples/node examples/python {path}")
        .quiet()
        .run()?;
    sh.change_dir(path);
    sh.set_var("LD_LIBRARY_PATH", "");
    Ok(home)
}

fn command_line(tenrec: Cmd<'_>) -> Result<()> {
    let arguments = "run digits/model -i digits/seven.png --labels digits/labels.txt --top 1";
    expect(
        tenrec.args(arguments.split(' ')),
        &format!("probabilities: float32[1,10]\n  seven  {SEVEN}"),
    )
}

fn expect(command: Cmd<'_>, expected: &str) -> Result<()> {
    let output = command.read()?;
    println!("$ {command}\n{output}");
    ensure!(output == expected, "the output should be:\n{expected}");
    Ok(())
}
