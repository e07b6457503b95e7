//! Files as users bring them. Each gives the result of a clean one, or a message that says why not.

use image::codecs::jpeg::JpegEncoder;
use image::codecs::png::PngEncoder;
use image::{DynamicImage, ImageEncoder};
use tenrec_core::Value;

use super::*;

const LFS_POINTER: &str =
    "version https://git-lfs.github.com/spec/v1\noid sha256:4d7a\nsize 41302\n";

fn words() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/cli/recorded/words")
}

/// Every file under `folder`, relative to it.
fn files_in(folder: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder).unwrap().map(Result::unwrap);
    let within = |entry: fs::DirEntry| match Path::new(&entry.file_name()) {
        name if entry.path().is_dir() => {
            files_in(&entry.path()).iter().map(|file| name.join(file)).collect()
        }
        name => vec![name.to_owned()],
    };
    entries.flat_map(within).collect()
}

fn write(path: &Path, content: impl AsRef<[u8]>) {
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(path, content).unwrap();
}

fn copy(from: &Path, to: &Path) {
    for file in files_in(from) {
        write(&to.join(&file), fs::read(from.join(&file)).unwrap());
    }
}

fn write_npy(path: &Path, value: &Value) {
    tenrec_formats::write_npy(value, &mut fs::File::create(path).unwrap()).unwrap();
}

/// The values of the only output, and what was said on standard error.
#[track_caller]
fn outcome(arguments: &str, scratch: &Path) -> (Json, String) {
    let output = tenrec(&format!("{arguments} --json"), scratch);
    assert!(output.status.success(), "{output:?}");
    let report: Json = serde_json::from_slice(&output.stdout).unwrap();
    let only = report["outputs"].as_object().unwrap().values().next().unwrap();
    (only["values"].clone(), String::from_utf8(output.stderr).unwrap())
}

/// Gives the notes.
#[track_caller]
fn sees_a_seven(arguments: &str, scratch: &Path) -> String {
    let (values, notes) = outcome(arguments, scratch);
    assert!((values[0][7].as_f64().unwrap() - SEVEN).abs() < 1e-6, "{arguments}: {values}");
    notes
}

fn seven() -> DynamicImage {
    image::open(digits().join("seven.png")).unwrap()
}

#[test]
fn an_array_of_another_type_or_without_a_batch_axis_is_converted_with_a_note() {
    let scratch = tempfile::tempdir().unwrap();
    let pixels = Vec::from_iter(seven().as_bytes().iter().copied().map(f64::from));
    for (dtype, shape) in
        [(DType::F64, &[1, 8, 8, 1][..]), (DType::F32, &[8, 8, 1]), (DType::U8, &[8, 8, 1])]
    {
        let value = Value::from_f64s(dtype, shape, &pixels).unwrap();
        write_npy(&scratch.path().join("x.npy"), &value);
        assert_eq!(
            sees_a_seven("run model -i {}/x.npy", scratch.path()),
            format!("note: input 'image' is {value}, and was converted to float32[1,8,8,1]\n")
        );
    }
    write_npy(
        &scratch.path().join("x.npy"),
        &Value::from_f64s(DType::F32, [1, 8, 8], &pixels).unwrap(),
    );
    fails(
        "run model -i {}/x.npy",
        scratch.path(),
        &["must be float32[?,8,8,1], but is float32[1,8,8]"],
    );
}

#[test]
fn an_integer_that_would_not_fit_is_refused() {
    let scratch = tempfile::tempdir().unwrap();
    write_graph(scratch.path(), &["Sub"]);
    let run = "run {}/graph.pb -i a={}/a.npy -i b=1.0";
    write_npy(&scratch.path().join("a.npy"), &Value::vector(&[5, i64::from(i32::MAX)]).unwrap());
    assert_eq!(outcome(run, scratch.path()).0, json!([4, i32::MAX - 1]));
    write_npy(&scratch.path().join("a.npy"), &Value::vector(&[5, 1i64 << 32]).unwrap());
    fails(run, scratch.path(), &["a.npy", "takes int32", "4294967296 (element 1"]);
}

#[test]
fn a_picture_is_the_same_in_any_encoding() {
    let scratch = tempfile::tempdir().unwrap();
    let path = scratch.path().join("x.png");
    let encodings: [DynamicImage; 5] = [
        seven().to_rgb8().into(),
        seven().to_rgba8().into(),
        seven().to_luma_alpha8().into(),
        seven().to_luma16().into(),
        seven().to_rgba16().into(),
    ];
    for picture in encodings {
        picture.save(&path).unwrap();
        sees_a_seven("run model -i {}/x.png", scratch.path());
    }

    let mut paletted = png::Encoder::new(fs::File::create(&path).unwrap(), 8, 8);
    paletted.set_color(png::ColorType::Indexed);
    paletted.set_palette(Vec::from_iter((0..=255).flat_map(|index| [255 - index; 3])));
    let indices = Vec::from_iter(seven().as_bytes().iter().map(|grey| 255 - grey));
    paletted.write_header().unwrap().write_image_data(&indices).unwrap();
    sees_a_seven("run model -i {}/x.png", scratch.path());

    image::RgbImage::from_pixel(8, 8, [200, 100, 0].into()).save(&path).unwrap();
    let (grey, _) = outcome("run model -i {}/x.png -o serving_default_image", scratch.path());
    assert!((grey[0][0][0][0].as_f64().unwrap() - (0.299 * 200.0 + 0.587 * 100.0)).abs() < 0.01);
}

#[test]
fn a_picture_is_turned_as_its_exif_says() {
    fn write(mut encoder: impl ImageEncoder, orientation: u8) {
        let one_entry = b"II*\0\x08\0\0\0\x01\0\x12\x01\x03\0\x01\0\0\0";
        encoder.set_exif_metadata([one_entry, &[orientation][..], &[0; 7]].concat()).unwrap();
        // Each undoes itself, except for the two quarter turns.
        let inverse = if matches!(orientation, 6 | 8) { 14 - orientation } else { orientation };
        let mut picture = seven();
        picture.apply_orientation(image::metadata::Orientation::from_exif(inverse).unwrap());
        picture.write_with_encoder(encoder).unwrap();
    }
    let scratch = tempfile::tempdir().unwrap();
    let file = |name| fs::File::create(scratch.path().join(name)).unwrap();
    let pixels = |orientation| {
        write(PngEncoder::new(file("x.png")), orientation);
        outcome("run model -i {}/x.png -o serving_default_image", scratch.path()).0
    };
    (2..=8).for_each(|orientation| assert_eq!(pixels(orientation), pixels(1), "{orientation}"));
    write(image::codecs::webp::WebPEncoder::new_lossless(file("x.webp")), 6);
    assert_eq!(
        outcome("run model -i {}/x.webp -o serving_default_image", scratch.path()).0,
        pixels(1)
    );
    write(JpegEncoder::new_with_quality(file("x.jpg"), 100), 6);
    assert!(outcome("run model -i {}/x.jpg", scratch.path()).0[0][7].as_f64().unwrap() > 0.999);
}

#[test]
fn text_from_windows_in_a_folder_with_spaces_and_accents_is_read() {
    let scratch = tempfile::tempdir().unwrap();
    let folder = scratch.path().join("mes données = 1");
    copy(&digits(), &folder);
    for name in ["labels.txt", "seven.json", "tfjs/model.json"] {
        let text = fs::read_to_string(folder.join(name)).unwrap();
        write(&folder.join(name), format!("\u{feff}{}\r\n", text.replace('\n', "\r\n")));
    }
    for model in ["model", "model/saved_model.pb", "tfjs", "tfjs/model.json"] {
        let run = format!("run {{}}/{model} -i {{}}/seven.json --labels {{}}/labels.txt --top 10");
        let text = succeeds(&run, &folder);
        assert!(text.contains("  seven  0.99998\n") && text.contains("\n  zero   0.0"), "{text}");
    }
}

#[test]
fn a_saved_model_in_text_format_with_sharded_variables_runs() {
    assert!(files_in(&words().join("variables")).len() > 2);
    let (values, _) = outcome(r#"run {} -i ["é","one","two"]"#, &words());
    assert_eq!(values, json!([4.5, 2.5, 8.5]));
}

#[test]
fn the_newest_of_numbered_versions_runs() {
    let scratch = tempfile::tempdir().unwrap();
    copy(&words(), &scratch.path().join("9"));
    copy(&digits().join("model"), &scratch.path().join("10"));
    let notes = sees_a_seven("run {} -i seven.png", scratch.path());
    let newest = format!("10{}saved_model.pb\n", std::path::MAIN_SEPARATOR);
    assert!(notes.starts_with("note: using") && notes.ends_with(&newest), "{notes}");
    fs::create_dir(scratch.path().join("11")).unwrap();
    fails("run {} -i seven.png", scratch.path(), &["11: the folder has no saved_model.pb"]);
}

#[cfg(unix)]
#[test]
fn a_hugging_face_cache_is_read_through_its_links() {
    for (model, input) in [
        (words(), r#"["é"]"#),
        (digits().join("model"), "seven.png"),
        (digits().join("tfjs"), "seven.png"),
    ] {
        let cache = tempfile::tempdir().unwrap();
        write(&cache.path().join("refs/main"), "c0ffee");
        fs::create_dir_all(cache.path().join("snapshots/decade")).unwrap();
        for (number, file) in files_in(&model).iter().enumerate() {
            let (blob, link) =
                (format!("blobs/{number}"), cache.path().join("snapshots/c0ffee").join(file));
            write(&cache.path().join(&blob), fs::read(model.join(file)).unwrap());
            fs::create_dir_all(link.parent().unwrap()).unwrap();
            std::os::unix::fs::symlink("../".repeat(1 + file.iter().count()) + &blob, link)
                .unwrap();
        }
        let (expected, _) = outcome(&format!("run {{}} -i {input}"), &model);
        for path in ["{}", "{}/snapshots/c0ffee"] {
            assert_eq!(outcome(&format!("run {path} -i {input}"), cache.path()).0, expected);
        }
        fails("inspect {}/snapshots", cache.path(), &["several models", "c0ffee or", "decade"]);
        fs::remove_dir_all(cache.path().join("blobs")).unwrap();
        fails(
            "inspect {}/snapshots/c0ffee",
            cache.path(),
            &["(a link to ../../blobs/", "No such file"],
        );
    }
}

#[test]
fn an_lfs_pointer_in_place_of_any_file_is_named() {
    for (model, input) in [(words(), r#"["é"]"#), (digits().join("tfjs"), "seven.png")] {
        for file in files_in(&model) {
            let scratch = tempfile::tempdir().unwrap();
            copy(&model, scratch.path());
            write(&scratch.path().join(&file), LFS_POINTER);
            let words = [file.to_str().unwrap(), "Git LFS pointer", "git lfs pull"];
            fails(&format!("run {{}} -i {input}"), scratch.path(), &words);
        }
    }
    let scratch = tempfile::tempdir().unwrap();
    write(&scratch.path().join("x"), LFS_POINTER);
    fails("run model -i {}/x", scratch.path(), &["Git LFS pointer"]);
    fails("run model -i seven.png --labels {}/x", scratch.path(), &["Git LFS pointer"]);
}
