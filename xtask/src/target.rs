//! A platform that packages are made for: its file names, its compiler, and how its programs run here.

use std::env;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use xshell::{Cmd, Shell, cmd};

use crate::{VERSION, build_folder, root};

/// The oldest glibc that the packages run on: that of RHEL 8, Debian 10 and Node's own builds.
pub const GLIBC: &str = "2.28";

#[derive(Clone, Copy, PartialEq)]
pub enum System {
    Glibc,
    Musl,
    MacOs,
    Msvc,
    MinGw,
}

pub struct Target {
    pub triple: String,
    pub arch: String,
    pub system: System,
    /// Whether the programs are left unoptimised.
    pub is_debug: bool,
    /// Whether `--target` chose it. Then only the packages for this one platform are meant.
    pub is_named: bool,
    host: String,
}

impl Target {
    pub fn new(sh: &Shell, triple: Option<&str>, is_debug: bool) -> Result<Target> {
        let host = cmd!(sh, "rustc --print host-tuple").read()?;
        let (is_named, triple) = (triple.is_some(), triple.unwrap_or(&host));
        let (arch, system) = match triple.split_once('-') {
            Some((arch @ ("x86_64" | "aarch64"), rest)) => (arch, rest),
            _ => ("", ""),
        };
        let system = match system {
            "unknown-linux-gnu" => System::Glibc,
            "unknown-linux-musl" => System::Musl,
            "apple-darwin" => System::MacOs,
            "pc-windows-msvc" => System::Msvc,
            "pc-windows-gnu" => System::MinGw,
            _ => bail!("there are no packages for {triple}: docs/packages.md lists the targets"),
        };
        let (triple, arch) = (triple.into(), arch.into());
        Ok(Target { triple, arch, system, is_debug, is_named, host })
    }

    /// Whether this machine's Python and Node can load what is built.
    pub fn is_host(&self) -> bool {
        self.triple == self.host
    }

    pub fn is_windows(&self) -> bool {
        matches!(self.system, System::Msvc | System::MinGw)
    }

    pub fn profile(&self) -> &'static str {
        if self.is_debug { "dev" } else { "release" }
    }

    /// Where Cargo puts what it builds.
    pub fn built(&self) -> PathBuf {
        build_folder().join(&self.triple).join(if self.is_debug { "debug" } else { "release" })
    }

    /// Where the packages go.
    pub fn dist(&self) -> PathBuf {
        build_folder().join(if self.is_named { &self.triple } else { "" }).join("dist")
    }

    pub fn program(&self, name: &str) -> String {
        if self.is_windows() { format!("{name}.exe") } else { name.into() }
    }

    pub fn library(&self, name: &str) -> String {
        match self.system {
            System::Glibc | System::Musl => format!("lib{name}.so"),
            System::MacOs => format!("lib{name}.dylib"),
            System::Msvc | System::MinGw => format!("{name}.dll"),
        }
    }

    pub fn library_archive(&self) -> String {
        let system = match self.system {
            System::Glibc => "linux",
            System::Musl => "linux-musl",
            System::MacOs => "macos",
            System::Msvc => "windows",
            System::MinGw => "windows-gnu",
        };
        format!("libtensorflow-tenrec-{VERSION}-{system}-{}.tar.gz", self.arch)
    }

    /// The C compiler, which is the linker too.
    pub fn compiler(&self, sh: &Shell) -> Result<PathBuf> {
        let arch = &self.arch;
        Ok(match self.system {
            System::Glibc => self.conda(sh)?.join(format!("bin/{arch}-conda-linux-gnu-gcc")),
            System::Musl => format!("{arch}-linux-musl-gcc").into(),
            System::MacOs => "cc".into(),
            System::Msvc => "clang".into(),
            System::MinGw => format!("{arch}-w64-mingw32-gcc").into(),
        })
    }

    /// Has Cargo, in `sh`, build for this target and run its tests here.
    pub fn configure(&self, sh: &Shell) -> Result<()> {
        let name = self.triple.replace('-', "_");
        let cargo = |key| format!("CARGO_TARGET_{}_{key}", name.to_uppercase());
        // Cargo finds Apple's and Microsoft's tools by itself.
        if !matches!(self.system, System::MacOs | System::Msvc) {
            let compiler = self.compiler(sh)?;
            sh.set_var(format!("CC_{name}"), &compiler);
            sh.set_var(cargo("LINKER"), &compiler);
        }
        if self.system == System::Musl {
            // A static C library allows no shared library.
            let flags = format!("-Ctarget-feature=-crt-static -L{}", self.unwinder(sh)?.display());
            sh.set_var(cargo("RUSTFLAGS"), flags);
        }
        if let runner @ [_, ..] = &self.runner(sh, None)?[..] {
            sh.set_var(cargo("RUNNER"), runner.join(" ".as_ref()));
        }
        sh.set_var("CARGO_BUILD_TARGET", &self.triple);
        Ok(())
    }

    /// Runs `program`, which finds shared libraries in `libraries` too.
    pub fn run<'a>(&self, sh: &'a Shell, program: &Path, libraries: &Path) -> Result<Cmd<'a>> {
        let mut words = self.runner(sh, Some(libraries))?;
        words.push(program.into());
        let (variable, mut folders) = match self.system {
            System::Glibc | System::Musl => ("LD_LIBRARY_PATH", vec![]),
            System::MacOs => ("DYLD_LIBRARY_PATH", vec![]),
            _ if cfg!(windows) => ("PATH", env::split_paths(&sh.var("PATH")?).collect()),
            _ => ("WINEPATH", vec![]),
        };
        folders.insert(0, libraries.into());
        Ok(sh.cmd(&words[0]).args(&words[1..]).env(variable, env::join_paths(folders)?))
    }

    /// The words before a program's name. With glibc they load the oldest one that is promised.
    fn runner(&self, sh: &Shell, libraries: Option<&Path>) -> Result<Vec<OsString>> {
        let (arch, mut words) = (&self.arch, Vec::new());
        if matches!(self.system, System::Glibc | System::Musl) && arch != env::consts::ARCH {
            words.push(format!("qemu-{arch}").into());
        }
        if self.system == System::Glibc {
            let glibc = self.conda(sh)?.join(format!("{arch}-conda-linux-gnu/sysroot/lib64"));
            let compiler = self.compiler(sh)?;
            let unwinder = cmd!(sh, "{compiler} -print-file-name=libgcc_s.so.1").read()?;
            let folders = [Some(&*glibc), Path::new(&unwinder).parent(), libraries];
            let folders = env::join_paths(folders.into_iter().flatten())?;
            let loader = glibc.join(format!("ld-{GLIBC}.so"));
            words.extend([loader.into(), "--library-path".into(), folders]);
        }
        if self.is_windows() && !cfg!(windows) {
            words.push(root().join("scripts/wine").into());
        }
        Ok(words)
    }

    /// An installation of conda-forge's GCC for the oldest glibc, which is made on first use.
    fn conda(&self, sh: &Shell) -> Result<PathBuf> {
        let cache = env::var_os("XDG_CACHE_HOME").map(PathBuf::from);
        let cache = cache.or_else(|| Some(env::home_dir()?.join(".cache"))).context("no home")?;
        let prefix = cache.join(format!("tenrec/gcc-{}-glibc-{GLIBC}", self.arch));
        let done = prefix.join("installed");
        if !done.exists() {
            let arch = self.arch.trim_start_matches("x86_");
            cmd!(sh, "micromamba create --quiet --yes --prefix {prefix} --channel conda-forge")
                .args([
                    format!("gcc_impl_linux-{arch}=15"),
                    format!("sysroot_linux-{arch}={GLIBC}"),
                ])
                .run()
                .context("micromamba is needed, to install the compiler for an old glibc")?;
            // These would put the prefix on the library path of all that is linked.
            let versions = prefix.join(format!("lib/gcc/{}-conda-linux-gnu", self.arch));
            for version in sh.read_dir(versions)? {
                sh.remove_path(version.join("specs"))?;
            }
            sh.write_file(done, "")?;
        }
        Ok(prefix)
    }

    /// A folder with Rust's static unwinder under the name of GCC's, which a musl system may lack.
    fn unwinder(&self, sh: &Shell) -> Result<PathBuf> {
        let triple = &self.triple;
        let libraries = cmd!(sh, "rustc --print target-libdir --target {triple}").read()?;
        let folder = sh.create_dir(build_folder().join(triple).join("unwinder"))?;
        let archive = Path::new(&libraries).join("self-contained/libunwind.a");
        sh.copy_file(archive, folder.join("libgcc_s.a"))?;
        Ok(folder)
    }
}
