//! Training, applying, and the model's file.

use super::*;

const SIZE: [usize; 3] = [1, 36, 48];

#[test]
fn a_few_strokes_label_the_rest_whatever_the_tiles() {
    for size in [SIZE, [4, 24, 24]] {
        let scratch = Scratch::new();
        let squares = Squares::new(&scratch, size);
        let training = squares.train_on(&cpu(2), &squares.labels, 1).unwrap();
        let labels = scratch.apply(&cpu(1), &training.classifier, &squares.image);
        let accuracy = 1.0 - differences(&labels, &squares.truth) as f64 / labels.len() as f64;
        let estimate = training.out_of_bag_accuracy.unwrap();
        assert!(accuracy > 0.92 && (estimate - accuracy).abs() < 0.04, "{accuracy} {estimate}");
        assert_eq!(scratch.apply(&in_pieces(11), &training.classifier, &squares.image), labels);
    }
}

#[test]
fn the_seed_alone_decides_the_forest() {
    let scratch = Scratch::new();
    let squares = Squares::new(&scratch, SIZE);
    let model =
        |workers, seed| squares.train_on(&workers, &squares.labels, seed).unwrap().classifier;
    assert!(model(cpu(1), 5) == model(in_pieces(4), 5));
    assert!(model(cpu(1), 5) != model(cpu(1), 6));
}

#[test]
fn labels_are_the_most_probable_classes() {
    let scratch = Scratch::new();
    let squares = Squares::new(&scratch, SIZE);
    let model = squares.model();
    let shares = pixels(&scratch.try_apply(&in_pieces(17), &model, &squares.image, true).unwrap());
    let (dark, bright) = shares.split_at(shares.len() / 2);
    assert!(dark.iter().zip(bright).all(|(dark, bright)| (dark + bright - 1.0).abs() < 1e-6));
    let likeliest = dark.iter().map(|&dark| if dark >= 0.5 { 3.0 } else { 300.0 });
    assert_eq!(scratch.apply(&cpu(1), &model, &squares.image), Vec::from_iter(likeliest));
}

#[test]
fn a_png_holds_the_same_labels_and_an_overlay_tints_them() {
    let scratch = Scratch::new();
    let squares = Squares::new(&scratch, SIZE);
    let mut model = squares.model();
    (model.classes[0].color, model.classes[1].color) = (Some([255, 0, 0]), Some([0, 0, 255]));
    let (path, overlay) = (scratch.path().with_extension("PNG"), scratch.path());
    let outputs = Outputs { path: &path, probabilities: false, overlay: Some(&overlay) };
    apply(&cpu(1), &model, &squares.image, &outputs, &drop).unwrap();
    assert_eq!(scratch.file_count(), 4);
    let [labels, colours] = [path, overlay].map(|path| pixels(&Image::open(&path).unwrap()));
    assert_eq!(labels, scratch.apply(&cpu(1), &model, &squares.image));
    let (red, blue) = (&colours[..labels.len()], &colours[2 * labels.len()..]);
    assert!((0..labels.len()).all(|at| (red[at] > blue[at]) == (labels[at] == 3.0)));
}

#[test]
fn a_saved_model_loads_as_it_was() {
    let scratch = Scratch::new();
    let (model, path) = (Squares::new(&scratch, SIZE).model(), scratch.path());
    model.save(&path).unwrap();
    assert!(Classifier::load(&path).unwrap() == model);
}

/// It says "edge" where the image is bright, or where the surroundings vary.
const VERSION_1: &str = include_str!("model-1.json");

#[test]
fn a_model_of_version_1_still_gives_its_labels() {
    let scratch = Scratch::new();
    let model = Classifier::load(&scratch.file(VERSION_1)).unwrap();
    let image = scratch.image([1, 1, 7], &[0.0, 0.0, 0.0, 0.0, 9.0, 9.0, 9.0]);
    assert_eq!(model.features.count(), 12);
    assert_eq!(scratch.apply(&cpu(1), &model, &image), [1.0, 1.0, 1.0, 7.0, 7.0, 7.0, 7.0]);
}

#[test]
fn a_damaged_or_newer_model_is_refused() {
    let scratch = Scratch::new();
    for (from, to, words) in [
        ("\"version\": 1", "\"version\": 2", "format version 2"),
        ("tenrec-segment", "other", "neither a model"),
        ("\"laplacian\"", "\"gabor\"", "gabor"),
        ("[0, -1, -1, 11", "[12, -1, -1, 11", "feature 12"),
        ("11, -1, -1]", "11, -1]", "lacks some of its leaves"),
        ("[4.5, 1.0]", "[4.5]", "1 thresholds"),
        ("\"channels\": 1", "\"channels\": 0", "features"),
        ("]\n  }\n}", "]", "truncated"),
    ] {
        assert!(VERSION_1.contains(from), "{from}");
        assert_refused(Classifier::load(&scratch.file(VERSION_1.replace(from, to))), words);
    }
}

#[test]
fn each_of_several_images_may_show_some_of_the_classes() {
    let scratch = Scratch::new();
    let images = [[10.0, 50.0], [90.0, 50.0]].map(|row| scratch.image([1, 8, 2], &row.repeat(8)));
    let paths = [[7.0, 5.0], [2.0, 0.0]].map(|row| scratch.image([1, 8, 2], &row.repeat(8)).path);
    let read = |at: usize| Labels::read(&paths[at], &images[at]).unwrap();
    let named = r#"{"interval": {"min": [0, 0], "max": [1, 7]}, "labels": {"a": [[0, 0]]}}"#;
    let named = Labels::read(&scratch.file(named), &images[1]).unwrap();
    assert_refused(Labels::unite(&mut [read(0), named]), "cannot be matched");
    let mut labels = [0, 1].map(read);
    Labels::unite(&mut labels).unwrap();
    assert_eq!(labels.each_ref().map(Labels::counts), [[0, 8, 8], [8, 0, 0]]);
    let features =
        FeatureSet::new(&images[0], &[Family::Gaussian, Family::Original], &[0.1], false);
    let examples = Vec::from_iter(images.into_iter().zip(labels));
    let model = train(&cpu(1), &examples, features.unwrap(), Default::default(), &drop).unwrap();
    let all = scratch.image([1, 1, 3], &[10.0, 50.0, 90.0]);
    assert_eq!(scratch.apply(&cpu(1), &model.classifier, &all), [7.0, 5.0, 2.0]);
}

#[test]
fn pixels_of_another_size_are_refused_with_both_sizes() {
    let scratch = Scratch::new();
    let sized = |x: f64, z: Option<f64>, unit: &str| {
        let (pixel_size, unit) = (Some([x, x]), Some(unit.into()));
        let calibration = Calibration { pixel_size, spacing: z, unit, ..Default::default() };
        scratch.calibrated(stack([2, 1, 1]), &[0.0; 2], &calibration)
    };
    let features = |image: &Image, by_slice| {
        let new = FeatureSet::new(image, &Family::DEFAULT, &[1.0], by_slice).unwrap();
        serde_json::from_value::<FeatureSet>(serde_json::json!(new)).unwrap()
    };
    let (trained, unknown) = (sized(0.5, Some(2.0), "um"), scratch.image([2, 1, 1], &[0.0; 2]));
    let check = |image: &Image| features(&trained, false).check_pixel_size(image);
    for image in [&trained, &unknown, &sized(600.0, Some(1700.0), "nm")] {
        check(image).unwrap();
    }
    let words = "pixels of 0.65 x 0.65 x 2 um, but the model is for 0.5 x 0.5 x 2 um";
    assert_refused(check(&sized(0.65, Some(2.0), "micron")), words);
    assert_refused(check(&sized(0.5, Some(1.0), "um")), "0.5 x 0.5 x 1 um");
    let flat = features(&trained, true);
    flat.check_pixel_size(&sized(0.5, Some(1.0), "um")).unwrap();
    flat.check_pixel_size(&sized(1.0 / 72.0, None, "inch")).unwrap();
    assert_refused(features(&unknown, false).check_pixel_size(&trained), "proportions 1 x 1 x 4");
}

#[test]
fn unusable_labels_are_refused() {
    let scratch = Scratch::new();
    let squares = Squares::new(&scratch, [1, 2, 2]);
    for (size, labels, words) in [
        ([1, 1, 4], [1.0, 2.0, 0.0, 0.0], "the labels are 4 x 1, but the image is 2 x 2"),
        ([1, 2, 2], [0.0; 4], "no pixel is labelled"),
        ([1, 2, 2], [4.0, 4.0, 0.0, 0.0], "only class '4'"),
        ([1, 2, 2], [1.0, 2.5, 0.0, 0.0], "2.5 is not a whole number"),
        ([1, 2, 2], [1.0, -1.0, 0.0, 0.0], "-1 is not a whole number"),
    ] {
        assert_refused(squares.train_on(&cpu(1), &scratch.image(size, &labels).path, 1), words);
    }
}

#[test]
fn an_unusable_image_is_refused_and_leaves_no_file() {
    let scratch = Scratch::new();
    let model = Classifier::load(&scratch.file(VERSION_1)).unwrap();
    let two_channels = Extent { channels: 2, ..stack([1, 1, 1]) };
    let two_channels = scratch.calibrated(two_channels, &[0.0; 2], &Calibration::default());
    let mut values = vec![0.0; 40 * 300];
    values[39 * 300 + 290] = f32::NAN;
    let late_nan = scratch.image([1, 40, 300], &values);
    let (workers, files) = (in_pieces(20), scratch.file_count());
    assert_refused(scratch.try_apply(&workers, &model, &two_channels, false), "has 2 channels");
    assert_refused(
        scratch.try_apply(&workers, &model, &late_nan, false),
        "x 290, y 39, z 0 is NaN",
    );
    assert_eq!(scratch.file_count(), files);
    assert_refused(check_outputs(&[&late_nan.path], &[&late_nan.path]), "replace an input");
}
