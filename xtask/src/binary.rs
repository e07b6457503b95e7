//! What is promised of the programs and libraries that are shipped.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use goblin::Object;
use goblin::elf::Elf;
use goblin::mach::Mach;

use crate::target::GLIBC;

const MAX_SIZE: u64 = 30_000_000;

/// The C library's parts, and the compiler's unwinder, which glibc itself depends on.
const LINUX: &[&str] =
    &["libc.", "libm.so", "libdl.so", "libpthread.so", "librt.so", "libgcc_s.so", "ld-linux"];

const MACOS: &[&str] = &["/usr/lib/", "/system/library/"];

/// What every Windows has, Visual C++'s runtime, which TensorFlow needs too, and the wheel's host.
const WINDOWS: &[&str] = &[
    "advapi32.",
    "api-ms-win-",
    "bcrypt",
    "combase.",
    "dbghelp.",
    "dxgi.",
    "kernel32.",
    "msvcrt.",
    "ntdll.",
    "ole32.",
    "oleaut32.",
    "python3.",
    "rpcrt4.",
    "setupapi.",
    "user32.",
    "userenv.",
    "vcruntime140.",
    "ws2_32.",
];

pub fn check_size(library: &Path) -> Result<()> {
    let size = library.metadata()?.len();
    ensure!(size <= MAX_SIZE, "the stripped library has {size} bytes; the limit is {MAX_SIZE}");
    Ok(())
}

/// Fails if `binary` would not load on a system with nothing else installed.
pub fn check_needs(binary: &Path) -> Result<()> {
    let check = || match Object::parse(&fs::read(binary)?)? {
        Object::Elf(elf) => check_libraries(&elf.libraries, LINUX).and(check_elf(&elf)),
        // The first is the file itself.
        Object::Mach(Mach::Binary(mach)) => check_libraries(&mach.libs[1..], MACOS),
        Object::PE(pe) => check_libraries(&pe.libraries, WINDOWS),
        _ => bail!("it is no program or library"),
    };
    check().with_context(|| format!("{} cannot be shipped", binary.display()))
}

fn check_libraries(needed: &[&str], known: &[&str]) -> Result<()> {
    let is_known = |name: &str| known.iter().any(|it| name.to_lowercase().starts_with(it));
    let foreign = Vec::from_iter(needed.iter().copied().filter(|name| !is_known(name))).join(", ");
    ensure!(foreign.is_empty(), "it needs more than the system's libraries: {foreign}");
    Ok(())
}

fn check_elf(elf: &Elf<'_>) -> Result<()> {
    if let Some(folder) = elf.rpaths.iter().chain(&elf.runpaths).next() {
        bail!("it looks for libraries in {folder}");
    }
    let numbers = |version: &str| Vec::from_iter(version.split('.').flat_map(str::parse::<u32>));
    for library in elf.verneed.iter().flatten() {
        for name in library.iter().filter_map(|need| elf.dynstrtab.get_at(need.vna_name)) {
            if let Some(version) = name.strip_prefix("GLIBC_") {
                ensure!(numbers(version) <= numbers(GLIBC), "it needs glibc {version}");
            }
        }
    }
    Ok(())
}

#[cfg(all(test, target_os = "linux", target_env = "gnu"))]
mod tests {
    use xshell::{Shell, cmd};

    use super::*;

    #[test]
    fn a_library_that_needs_too_much_or_is_too_large_is_refused() {
        let sh = Shell::new().unwrap();
        let folder = sh.create_temp_dir().unwrap();
        sh.change_dir(folder.path());
        let link = |name: &str, source: &str, flags: &str| {
            sh.write_file("a.c", source).unwrap();
            cmd!(sh, "cc -shared -fPIC a.c -o {name} -Wl,--no-as-needed,{flags}").run().unwrap();
            folder.path().join(name)
        };
        let plain = link("libplain.so", "void a(void) {}", "-lm");
        check_needs(&plain).and(check_size(&plain)).unwrap();
        let newer = "int gettid(void); int a(void) { return gettid(); }";
        for (source, flags, fault) in [
            ("", "-L.,-lplain", ": libplain.so"),
            ("", "-rpath,/opt", "in /opt"),
            (newer, "-lm", "glibc 2.30"),
        ] {
            let error = check_needs(&link("libneedy.so", source, flags)).unwrap_err();
            assert!(format!("{error:#}").ends_with(fault), "{error:#}");
        }
        fs::File::create(&plain).unwrap().set_len(MAX_SIZE + 1).unwrap();
        assert!(check_size(&plain).is_err());
    }
}
