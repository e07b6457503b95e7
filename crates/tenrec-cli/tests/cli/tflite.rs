//! Quantized inputs and outputs, and a model's metadata.

use super::*;

/// It gives the mean of each channel. Its metadata makes pixels `(x - [0, 255, 51]) / 255`.
const COLOURS: &str = "../../crates/tenrec/tests/tflite/recorded/colours.tflite";

/// The report of the scores, and the notes.
fn run(arguments: &str, scratch: &Path) -> (Json, String) {
    let output = tenrec(&format!("run {COLOURS} {arguments} --json"), scratch);
    assert!(output.status.success(), "{output:?}");
    let report: Json = serde_json::from_slice(&output.stdout).unwrap();
    (report["outputs"]["scores"].clone(), String::from_utf8(output.stderr).unwrap())
}

fn pixels(pixel: &str) -> String {
    format!("--input [[[{pixel},{pixel}],[{pixel},{pixel}]]]")
}

#[test]
fn integers_are_taken_as_they_are_and_floats_are_quantized() {
    let (scores, notes) = run(&pixels("[10,60,-40]"), Path::new(""));
    assert_eq!(
        (&scores["dtype"], &scores["values"], &*notes),
        (&json!("int8"), &json!([[-20, 30, -70]]), "")
    );
    let (scores, notes) = run(&pixels("[0,0.5,9]"), Path::new(""));
    assert_eq!(scores["values"], json!([[-20, 30, 97]]));
    assert!(notes.contains("quantized to int8 (scale 0.01, zero point 10)"), "{notes}");
    assert!(notes.contains("4 of its 12 numbers were cut to fit -1.38 to 1.17"), "{notes}");
}

#[test]
fn a_picture_is_normalized_and_labelled_as_the_metadata_says() {
    let scratch = tempfile::tempdir().unwrap();
    let picture = image::RgbImage::from_pixel(5, 5, image::Rgb([102, 204, 204]));
    picture.save(scratch.path().join("a.png")).unwrap();
    let ranking = |arguments: &str| {
        let (scores, _) = run(&format!("--input {{}}/a.png{arguments}"), scratch.path());
        let class = |it: &Json| {
            format!("{} {:.2}", it["label"].as_str().unwrap(), it["score"].as_f64().unwrap())
        };
        Vec::from_iter(scores["top"][0].as_array().unwrap().iter().map(class))
    };
    assert_eq!(ranking(""), ["blue 0.60", "red 0.40", "green -0.20"]);
    assert_eq!(ranking(" --scale 1,0 --top 1"), ["red 0.60"]);
    fs::write(scratch.path().join("labels.txt"), "r\ng\nb\n").unwrap();
    assert_eq!(ranking(" --labels {}/labels.txt --top 1"), ["b 0.60"]);
}

#[test]
fn without_metadata_a_picture_spans_its_quantized_input() {
    let scratch = tempfile::tempdir().unwrap();
    let picture = image::RgbImage::from_pixel(4, 4, image::Rgb([0, 77, 255]));
    picture.save(scratch.path().join("a.png")).unwrap();
    let model = COLOURS.replace("colours", "uint8");
    let output =
        tenrec(&format!("run {model} --input {{}}/a.png --output image --json"), scratch.path());
    let report: Json = serde_json::from_slice(&output.stdout).unwrap();
    assert_eq!(report["outputs"]["image"]["values"][0][0][0], json!([0, 77, 255]));
}

#[test]
fn inspection_shows_scales_and_missing_ops() {
    let text = succeeds(&format!("inspect {COLOURS}"), Path::new(""));
    assert!(text.starts_with("TensorFlow Lite model"), "{text}");
    assert!(text.contains("input   image: int8[1,2,2,3], scale 0.01, zero point 10"), "{text}");
    let text =
        succeeds(&format!("inspect {}", COLOURS.replace("colours", "lacking")), Path::new(""));
    assert!(text.contains("lacks these ops: LSH_PROJECTION, edgetpu-custom-op"), "{text}");
}
