//! Installing the library, and compiling and running programs on it.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use tempfile::TempDir;

pub fn repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..").join(path)
}

/// The standard output of a command that must succeed and write no error.
#[track_caller]
pub fn succeed(command: &mut Command) -> String {
    let output = command.output().unwrap();
    let errors = String::from_utf8_lossy(&output.stderr);
    assert!(
        output.status.success() && errors.is_empty(),
        "{command:?}: {}\n{errors}",
        output.status
    );
    String::from_utf8(output.stdout).unwrap()
}

#[track_caller]
pub fn silent(command: &mut Command) {
    assert_eq!(succeed(command), "");
}

/// A temporary prefix with the library and its headers.
pub struct Rig(TempDir);

impl Rig {
    pub fn new() -> Rig {
        let prefix = TempDir::new_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
        let library = env::current_exe().unwrap().with_file_name("libtensorflow.so");
        let script = repository("scripts/install-c-library");
        silent(Command::new("sh").args([&script, prefix.path(), &library]));
        Rig(prefix)
    }

    pub fn write(&self, name: &str, content: &str) -> PathBuf {
        let path = self.0.path().join(name);
        fs::write(&path, content).unwrap();
        path
    }

    pub fn compile(&self, source: &Path, libraries: &[&str]) -> PathBuf {
        let (mut cc, is_c) = (Command::new("cc"), source.extension().is_some_and(|it| it == "c"));
        cc.current_dir(&self.0).args([
            if is_c { "-std=gnu11" } else { "-std=c++17" },
            "-Wall",
            "-Werror",
            "-pthread",
            "-Iinclude",
            "-Llib",
        ]);
        cc.arg("-I").arg(repository("crates/tenrec-capi/tests/c"));
        silent(cc.arg(source).args(libraries).args(["-o", "program"]));
        self.0.path().join("program")
    }

    /// `TENREC_TEST_RUNNER` may name a tool to run it under, such as Valgrind, with its flags.
    pub fn command(&self, program: &Path) -> Command {
        let runner = env::var("TENREC_TEST_RUNNER").unwrap_or_default();
        let mut words = runner.split_whitespace().map(Path::new).chain([program]);
        let mut command = Command::new(words.next().unwrap());
        command.args(words);
        command.env("LD_LIBRARY_PATH", self.0.path().join("lib"));
        command
    }
}
