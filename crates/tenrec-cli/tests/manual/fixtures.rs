//! A reader's folder, with the files that the manual's commands name.

use std::fs::{self, File};
use std::os::unix::fs::symlink;
use std::path::PathBuf;
use std::process::Command;

use image::{GrayImage, Luma};
use tempfile::TempDir;
use tenrec_core::Value;
use tenrec_formats::write_npy;

use crate::pages::repository;

const LOGARITHM: &str = r#"
node { name: "x" op: "Placeholder" attr { key: "dtype" value { type: DT_FLOAT } } }
node { name: "culprit" op: "Log" input: "x" attr { key: "T" value { type: DT_FLOAT } } }"#;

const ENCODER: &str = r#"
node { name: "ids" op: "Placeholder" attr { key: "dtype" value { type: DT_INT32 } } }
node { name: "mask" op: "Placeholder" attr { key: "dtype" value { type: DT_INT32 } } }
node { name: "kept" op: "Mul" input: "ids" input: "mask" attr { key: "T" value { type: DT_INT32 } } }"#;

const NODE_PROGRAM: &str = "
const tf = require('@tensorflow/tfjs-node');
tf.node.loadSavedModel('model').then((model) => {
  const odds = model.predict(tf.tensor(require('./examples/digits/seven.json')));
  require('node:assert').deepStrictEqual(odds.argMax(1).arraySync(), [7]);
});";

/// Cargo builds in the repository, and npm with the installed Node's headers instead of a download.
const TOOLS: &str = r#"
cargo() { command cargo "$1" --manifest-path "$MANIFEST" "${@:2}"; }
npm() { npm_config_nodedir=$(node -p 'path.resolve(process.execPath, "../..")') command npm "$@"; }"#;

pub struct Folder(TempDir);

impl Folder {
    pub fn new() -> Folder {
        // Outside the repository, where npm would look for a project.
        let folder = Folder(TempDir::new().unwrap());
        for name in ["bin", "encoder", "photos", "target", "versions"] {
            fs::create_dir(folder.path(name)).unwrap();
        }
        symlink(env!("CARGO_BIN_EXE_tenrec"), folder.path("bin/tenrec")).unwrap();
        for name in ["examples", "include", "python", "scripts", "target/dist"] {
            symlink(repository(name), folder.path(name)).unwrap();
        }
        folder.add_models();
        folder.add_micrographs();
        folder
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn add_models(&self) {
        let digits = repository("examples/digits");
        symlink(digits.join("model"), self.path("model")).unwrap();
        symlink(digits.join("model"), self.path("versions/1")).unwrap();
        symlink(digits.join("labels.txt"), self.path("classes.txt")).unwrap();
        let lite = repository("crates/tenrec/tests/tflite/recorded/colours.tflite");
        symlink(lite, self.path("colours.tflite")).unwrap();
        symlink(repository("crates/tenrec/tests/xla/exported"), self.path("exported")).unwrap();
        let keras = repository("crates/tenrec/tests/keras/recorded");
        symlink(keras.join("small.keras"), self.path("small.keras")).unwrap();
        symlink(keras.join("tf1"), self.path("training")).unwrap();
        let seven = image::open(digits.join("seven.png")).unwrap();
        seven.into_rgb8().save(self.path("photo.jpg")).unwrap();
        let mut batch = zip::ZipWriter::new(File::create(self.path("batch.npz")).unwrap());
        batch.start_file("image.npy", zip::write::SimpleFileOptions::default()).unwrap();
        write_npy(&Value::from_slice([2, 8, 8, 1], &[9f32; 128]).unwrap(), &mut batch).unwrap();
        batch.finish().unwrap();

        fs::write(self.path("logarithm.pbtxt"), LOGARITHM).unwrap();
        fs::write(self.path("encoder/graph.pbtxt"), ENCODER).unwrap();
        let ids = Value::from_slice([1, 3], &[7, 8, 9]).unwrap();
        write_npy(&ids, &mut File::create(self.path("ids.npy")).unwrap()).unwrap();
    }

    fn add_micrographs(&self) {
        for (name, [left, right]) in
            [("photos/a.png", [30, 200]), ("photos/b.png", [200, 30]), ("scribbles.png", [1, 2])]
        {
            let halves = GrayImage::from_fn(12, 4, |x, _| Luma([if x < 6 { left } else { right }]));
            halves.save(self.path(name)).unwrap();
        }
        // The only feature is the image itself, so this converts it.
        self.run("tenrec segment features photos/a.png --filters original --output cells.tif");
        fs::copy(self.path("cells.tif"), self.path("slide.tif")).unwrap();
    }

    /// Programs that were written for TensorFlow. The one in C is linked against a copy of the
    /// library that is then removed.
    pub fn add_programs(&self) {
        fs::write(self.path("package.json"), "{}").unwrap();
        fs::write(self.path("your-program.js"), NODE_PROGRAM).unwrap();
        self.run(
            "scripts/install-c-library old
            cc examples/c/matmul.c -Iold/include -Lold/lib -ltensorflow -o your-program
            rm -r old",
        );
    }

    /// What `script` prints. It must succeed.
    pub fn run(&self, script: &str) -> String {
        let output = self.shell(script).output().unwrap();
        assert!(output.status.success(), "{script}\n{}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap()
    }

    /// Runs `script` here, with this folder for its home, its settings and its caches.
    pub fn shell(&self, script: &str) -> Command {
        let home = self.0.path();
        let script = script.replace("~/", &format!("{}/", home.display()));
        let path = format!("{}/bin:{}", home.display(), std::env::var("PATH").unwrap());
        let target = repository(&std::env::var("CARGO_TARGET_DIR").unwrap_or("target".into()));
        let mut shell = Command::new("bash");
        shell.args(["-euc", &format!("{TOOLS}\n{script}")]).current_dir(home);
        shell.env("PATH", path).env("MANIFEST", repository("Cargo.toml"));
        // Cargo's path has the library that the tests were built with.
        shell.env("CARGO_TARGET_DIR", target).env_remove("LD_LIBRARY_PATH");
        for name in ["XDG_CONFIG_HOME", "XDG_CACHE_HOME", "XDG_RUNTIME_DIR", "TENREC_CACHE_DIR"] {
            shell.env(name, home);
        }
        shell.envs([("TENREC_DEVICE", ""), ("TENREC_BACKENDS", "none")]);
        shell
    }
}
