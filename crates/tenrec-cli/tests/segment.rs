//! `tenrec segment`, run as a user would.

#![cfg(feature = "segment")]

use std::path::Path;
use std::process::Command;

use image::{GrayImage, Luma};
use serde_json::{Value as Json, json};

/// The command's report, or else its message.
fn segment(folder: &Path, arguments: &str) -> Result<Json, String> {
    let mut command = Command::new(env!("CARGO_BIN_EXE_tenrec"));
    command.args(["--json", "segment"]).args(arguments.split(' ')).current_dir(folder);
    let output = command.output().unwrap();
    let message = String::from_utf8_lossy(&output.stderr).into();
    serde_json::from_slice(&output.stdout).ok().filter(|_| output.status.success()).ok_or(message)
}

#[test]
fn a_model_trained_on_one_image_labels_others() {
    let folder = tempfile::tempdir().unwrap();
    let (path, run) = (|name| folder.path().join(name), |words| segment(folder.path(), words));
    let halves = |edge: u32, [left, right]: [u8; 2]| {
        GrayImage::from_fn(20, 10, |x, _| Luma([if x < edge { left } else { right }]))
    };
    halves(10, [30, 200]).save(path("a.png")).unwrap();
    halves(4, [30, 200]).save(path("b.png")).unwrap();
    halves(10, [1, 5]).save(path("labels.png")).unwrap();

    let trained = run("train a.png -l labels.png -o model --filters original --trees 9").unwrap();
    assert_eq!(trained["classes"][1], json!({ "name": "5", "value": 5, "pixels": 100 }));
    assert_eq!(trained["out_of_bag_accuracy"], 1.0);
    run("apply model b.png -o out.png").unwrap();
    assert_eq!(image::open(path("out.png")).unwrap().into_luma8(), halves(4, [1, 5]));
    assert_eq!(run("features a.png -o features.tif --sigmas 1,2").unwrap()["features"], 14);
    let compared = run("bench model b.png --device CPU:0").unwrap();
    assert_eq!(compared["devices"][1]["differing_pixels"], 0);
    for time in ["copy_ms", "compile_ms", "compute_ms"] {
        assert!(compared["devices"][1][time].as_f64().unwrap().is_finite());
    }

    halves(4, [1, 9]).save(path("more.png")).unwrap();
    let both = run("train a.png b.png -l labels.png -l more.png -o both --trees 3").unwrap();
    assert_eq!(both["classes"][0]["pixels"], 140);
    assert_eq!(
        (&both["read"][1]["image"], &both["read"][1]["width"]),
        (&json!("b.png"), &json!(20))
    );
    run("features b.png -o b.zarr --filters original").unwrap();
    run("apply model b.zarr --output-dir zarrs").unwrap();
    assert!(path("zarrs/b.labels.zarr/0/.zarray").exists());

    let refusal = |words| run(words).unwrap_err();
    assert!(refusal("train a.png b.png -l labels.png -o x").contains("its own --labels"));
    assert!(refusal("apply model a.png -o x.tif --series 1").contains("no series or position 1"));
    assert!(refusal("apply model a.png -o x.tif --axes Z2YX").contains("does not fit"));
    let attributes = std::fs::read_to_string(path("b.zarr/.zattrs")).unwrap();
    std::fs::write(path("b.zarr/.zattrs"), attributes.replacen("1.0", "3.0", 1)).unwrap();
    assert!(refusal("apply model b.zarr -o x.tif").contains("1 x 3, but the model is for 1 x 1"));
    run("apply model b.zarr -o stretched.tif --ignore-pixel-size").unwrap();
    assert!(refusal("apply model a.png b.png -o x.tif").contains("--output-dir"));
    assert!(refusal("apply model a.png -o a.png").contains("would replace an input"));
    assert!(refusal("apply model a.png -o new/../a.png").contains("would replace an input"));
    assert!(refusal("apply model a.png -o x.jpg").contains("a .jpg file cannot be written"));
    assert!(refusal("features a.png -o x.JPEG").contains("a .jpeg file cannot be written"));
    assert!(refusal("bench model b.png --device bogus").contains("bogus"));
    assert!(refusal("apply model a.png features.tif --output-dir all").contains("14 channels"));
    assert!(!path("all").exists());
    run("apply model a.png b.png --output-dir all --overlay").unwrap();
    assert!(path("all/a.labels.tif").exists() && path("all/b.labels.overlay.png").exists());
}

#[test]
fn a_killed_run_leaves_the_old_output_and_the_next_one_cleans_up() {
    let folder = tempfile::tempdir().unwrap();
    let (path, files) =
        (|name| folder.path().join(name), || folder.path().read_dir().unwrap().count());
    GrayImage::new(1500, 1500).save(path("large.png")).unwrap();
    GrayImage::new(8, 8).save(path("small.png")).unwrap();
    std::fs::write(path("out.tif"), "old").unwrap();
    let mut command = Command::new(env!("CARGO_BIN_EXE_tenrec"));
    command.args("segment features large.png -o out.tif --tile 16".split(' '));
    let mut child = command.current_dir(folder.path()).spawn().unwrap();
    while files() == 3 && child.try_wait().unwrap().is_none() {
        std::thread::yield_now();
    }
    child.kill().unwrap();
    assert!(!child.wait().unwrap().success());
    assert_eq!((std::fs::read(path("out.tif")).unwrap(), files()), (b"old".to_vec(), 4));
    segment(folder.path(), "features small.png -o out.tif").unwrap();
    assert_eq!(files(), 3);
}

#[test]
#[cfg(target_os = "linux")]
fn a_terminal_shows_progress_and_a_pipe_does_not() {
    let folder = tempfile::tempdir().unwrap();
    GrayImage::new(64, 64).save(folder.path().join("cells.png")).unwrap();
    let line = format!("'{}' segment features cells.png -o out.tif", env!("CARGO_BIN_EXE_tenrec"));
    let shows_bar = |program: &str, arguments: &[&str]| {
        let mut command = Command::new(program);
        let output = command.args(arguments).env("TERM", "xterm").current_dir(&folder).output();
        let output = output.unwrap();
        assert!(output.status.success(), "{output:?}");
        String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).contains("%, ")
    };
    assert!(shows_bar("script", &["--quiet", "--return", "--command", &line, "/dev/null"]));
    assert!(!shows_bar("sh", &["-c", &line]));
}
