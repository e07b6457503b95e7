//! Gives the shared library the name and the symbol versions that TensorFlow's clients look for.

use std::env;
use std::path::PathBuf;
use std::process::Command;

fn link_with(argument: &str) {
    println!("cargo::rustc-cdylib-link-arg={argument}");
}

/// The folder in which the Rust toolchain keeps its own `ld.lld`.
fn bundled_lld() -> Option<PathBuf> {
    let sysroot = Command::new(env::var_os("RUSTC")?).args(["--print", "sysroot"]).output().ok()?;
    let sysroot = PathBuf::from(String::from_utf8(sysroot.stdout).ok()?.trim());
    let folder = sysroot.join("lib/rustlib").join(env::var_os("HOST")?).join("bin/gcc-ld");
    folder.is_dir().then_some(folder)
}

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    println!("cargo::rerun-if-changed=versions.map");
    println!("cargo::rustc-check-cfg=cfg(has_symbol_versions)");
    match env::var("CARGO_CFG_TARGET_OS").as_deref() {
        Ok("linux") => {}
        Ok("macos") => return link_with("-Wl,-install_name,@rpath/libtensorflow.2.dylib"),
        _ => return,
    }
    link_with("-Wl,-soname,libtensorflow.so.2");
    // Idle pool threads outlive `dlclose`, so their code must stay mapped.
    link_with("-Wl,-z,nodelete");
    // Its own calls must not go to another TensorFlow or LiteRT in the process.
    link_with("-Wl,-Bsymbolic-functions");
    // GNU ld refuses a version script beside the one that rustc writes; lld merges them.
    match (bundled_lld(), env::var("CARGO_MANIFEST_DIR")) {
        (Some(folder), Ok(package)) => {
            link_with(&format!("-B{}", folder.display()));
            link_with("-fuse-ld=lld");
            println!("cargo::rustc-cfg=has_symbol_versions");
            link_with(&format!("-Wl,--version-script={package}/versions.map"));
        }
        _ => println!("cargo::warning=no rust-lld, so libtensorflow gets no symbol versions"),
    }
}
