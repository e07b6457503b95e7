//! Installing the packages outside the checkout, and running the example model through each.

use anyhow::{Result, ensure};
use xshell::{Cmd, Shell, TempDir, cmd};

use crate::{library_archive, npm_tarball, root, target, wheel};

/// What TensorFlow gives for the sample, to five places.
const SEVEN: &str = "0.99998";

pub fn packages(sh: &Shell) -> Result<()> {
    let (_home, dist) = (move_out(sh)?, target().join("dist"));
    let home = sh.current_dir();

    sh.copy_file(dist.join("tenrec"), "tenrec")?;
    command_line(cmd!(sh, "{home}/tenrec"))?;

    let (archive, prefix) = (dist.join(library_archive()), sh.create_dir("prefix")?);
    cmd!(sh, "tar -xzf {archive} -C {prefix}").run()?;
    sh.set_var("PKG_CONFIG_LIBDIR", prefix.join("lib/pkgconfig"));
    cmd!(sh, "sh -c 'cc c/classify.c $(pkg-config --cflags --libs tensorflow) -o classify'")
        .run()?;
    let classify = cmd!(sh, "{home}/classify digits/model digits/seven.png");
    expect(classify.env("LD_LIBRARY_PATH", prefix.join("lib")), &format!("7 {SEVEN}"))?;

    let wheel = wheel(sh, &dist)?;
    python(sh, cmd!(sh, "{home}/venv/bin/pip install {wheel}"))?;

    let tarball = dist.join(npm_tarball());
    sh.write_file("package.json", "{}")?;
    cmd!(sh, "npm install --no-audit --no-fund {tarball}").run()?;
    let classify = cmd!(sh, "node node/classify.mjs digits/tfjs/model.json digits/seven.json");
    expect(classify, &format!("7 {SEVEN}"))
}

pub fn crates(sh: &Shell) -> Result<()> {
    cmd!(sh, "cargo package --locked --workspace --no-verify --allow-dirty").run()?;
    let (_home, root, target) = (move_out(sh)?, root(), target());
    let home = sh.current_dir();
    // Unoptimised, and on top of the dependencies that the tests were built with.
    cmd!(sh, "cargo install --locked --git file://{root} tenrec-cli --root {home}")
        .arg("--debug")
        .env("CARGO_TARGET_DIR", &target)
        .run()?;
    command_line(cmd!(sh, "{home}/bin/tenrec"))?;

    sh.set_var("MATURIN_PEP517_ARGS", "--profile dev");
    python(
        sh,
        cmd!(sh, "{home}/venv/bin/pip install git+file://{root}").env("CARGO_TARGET_DIR", target),
    )
}

/// Makes the environment `venv`, installs the package there, and tries it and its command.
fn python(sh: &Shell, install: Cmd<'_>) -> Result<()> {
    let home = sh.current_dir();
    sh.set_var("PYTHONPATH", "");
    cmd!(sh, "python3 -m venv venv").run()?;
    install.args(["--quiet", "--disable-pip-version-check"]).run()?;
    let classify =
        cmd!(sh, "{home}/venv/bin/python python/classify.py digits/model digits/seven.json");
    expect(classify, &format!("7 {SEVEN}"))?;
    command_line(cmd!(sh, "{home}/venv/bin/tenrec"))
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
