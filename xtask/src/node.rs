//! The package for Node: its JavaScript, which is the same everywhere, and an addon for each platform.

use std::path::Path;

use anyhow::{Result, ensure};
use serde_json::{Value as Json, json};
use xshell::{Cmd, Shell, cmd};

use crate::target::{System, Target};
use crate::{NPM, VERSION, binary, licences};

const NAME: &str = "tenrec-node";

/// Those that a release has addons for, as `node/src/addon.ts` names them.
const PLATFORMS: &str =
    "darwin-arm64 darwin-x64 linux-arm64 linux-arm64-musl linux-x64 linux-x64-musl win32-x64";

/// Node for Windows is built with Microsoft's compiler, and napi-rs links to no other.
pub fn has_addon(target: &Target) -> bool {
    target.system != System::MinGw
}

/// The package for the target, and the fields that keep npm from installing it elsewhere.
fn platform(target: &Target) -> (String, Json) {
    let cpu = if target.arch == "x86_64" { "x64" } else { "arm64" };
    let (os, libc) = match target.system {
        System::Glibc => ("linux", Some("glibc")),
        System::Musl => ("linux", Some("musl")),
        System::MacOs => ("darwin", None),
        System::Msvc | System::MinGw => ("win32", None),
    };
    let mut fields = json!({ "os": [os], "cpu": [cpu] });
    if let Some(libc) = libc {
        fields["libc"] = json!([libc]);
    }
    let suffix = if target.system == System::Musl { "-musl" } else { "" };
    (format!("{NAME}-{os}-{cpu}{suffix}"), fields)
}

fn tarball(name: &str) -> String {
    format!("{name}-{VERSION}.tgz")
}

/// Builds the JavaScript. The addon is built with the other programs, so that they share crates.
pub fn build(sh: &Shell) -> Result<()> {
    let _node = sh.push_dir("node");
    cmd!(sh, "{NPM} ci --no-audit --no-fund").run()?;
    Ok(cmd!(sh, "{NPM} run build").run()?)
}

/// Writes the addon's package to `out`, and the main one if this machine can try it.
pub fn pack(sh: &Shell, target: &Target, staging: &Path, out: &Path) -> Result<()> {
    let mut main: Json = serde_json::from_str(&sh.read_file("node/package.json")?)?;
    ensure!(main["version"] == VERSION, "node/package.json is not of version {VERSION}");

    let ((name, mut manifest), folder) = (platform(target), sh.create_dir(staging.join("addon"))?);
    manifest["name"] = name.into();
    manifest["description"] = format!("The addon of {NAME} for {}.", target.triple).into();
    manifest["main"] = "index.node".into();
    ["version", "license", "engines"].into_iter().for_each(|key| manifest[key] = main[key].clone());
    let addon = target.built().join(target.library("tenrec_node"));
    binary::check_needs(&addon)?;
    sh.copy_file(addon, folder.join("index.node"))?;
    licences::write(sh, NAME, &target.triple, &folder)?;
    npm_pack(sh, &folder, &manifest, out)?;
    if !target.is_host() {
        return Ok(());
    }

    // As optional dependencies they would fail a user's `npm ci`, until a registry has them all.
    for addon in PLATFORMS.split(' ').map(|platform| format!("{NAME}-{platform}")) {
        main["peerDependencies"][&addon] = VERSION.into();
        main["peerDependenciesMeta"][&addon] = json!({ "optional": true });
    }
    let folder = sh.create_dir(staging.join("main"))?;
    cmd!(sh, "cp -R node/dist LICENSE-APACHE LICENSE-MIT {folder}").quiet().run()?;
    sh.copy_file("docs/node.md", folder.join("README.md"))?;
    npm_pack(sh, &folder, &main, out)
}

fn npm_pack(sh: &Shell, folder: &Path, manifest: &Json, out: &Path) -> Result<()> {
    let _folder = sh.push_dir(folder);
    sh.write_file("package.json", format!("{manifest:#}\n"))?;
    cmd!(sh, "{NPM} pack --loglevel=warn --pack-destination {out}").read()?;
    Ok(())
}

/// Installs the packages under tfjs-node's name, and gives the command that runs its example.
pub fn install<'a>(sh: &'a Shell, target: &Target) -> Result<Cmd<'a>> {
    let [main, addon] = [NAME, &platform(target).0].map(|name| target.dist().join(tarball(name)));
    sh.write_file("package.json", "{}")?;
    cmd!(sh, "{NPM} install --no-audit --no-fund --ignore-scripts")
        .arg(format!("@tensorflow/tfjs-node@file:{}", main.display()))
        .arg(addon)
        .run()?;
    cmd!(sh, "{NPM} ci --no-audit --no-fund --ignore-scripts").run()?;
    Ok(cmd!(sh, "node node/classify.cjs digits/model digits/seven.png"))
}
