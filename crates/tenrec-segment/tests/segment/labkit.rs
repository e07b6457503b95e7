//! Labkit's files.

use base64::Engine;
use serde_json::json;

use super::*;

const FILTERS: &str = "sc.fiji.labkit.pixel_classification.pixel_feature.filter";

/// Writes a Java object stream, with each class described once and then referred to.
struct Java {
    bytes: Vec<u8>,
    /// What each handle stands for: a class's name, or nothing.
    handles: Vec<&'static str>,
}

impl Java {
    fn put(&mut self, bytes: &[u8]) -> &mut Java {
        self.bytes.extend(bytes);
        self
    }

    fn text(&mut self, text: &str) -> &mut Java {
        self.put(&(text.len() as u16).to_be_bytes()).put(text.as_bytes())
    }

    fn reference(&mut self, handle: usize) -> &mut Java {
        self.put(&[0x71]).put(&(0x7e_0000 + handle as u32).to_be_bytes())
    }

    /// Starts an object or an array. Each field is its type code and then its name.
    fn start(&mut self, class: &'static str, flags: u8, fields: &[&str]) -> &mut Java {
        self.put(&[if class.starts_with('[') { 0x75 } else { 0x73 }]);
        if let Some(handle) = self.handles.iter().position(|known| *known == class) {
            self.reference(handle);
        } else {
            self.put(&[0x72]).text(class).put(&[0; 8]).handles.push(class);
            self.put(&[flags, 0, fields.len() as u8]);
            for (code, name) in fields.iter().map(|field| field.split_at(1)) {
                self.put(code.as_bytes()).text(name);
                if matches!(code, "L" | "[") {
                    self.put(&[0x74]).text("Ljava/lang/Object;").handles.push("");
                }
            }
            self.put(&[0x78, 0x70]);
        }
        self.handles.push("");
        self
    }

    fn array(&mut self, class: &'static str, len: u32) -> &mut Java {
        self.start(class, 2, &[]).put(&len.to_be_bytes())
    }

    fn node(&mut self, feature: i32, threshold: f64, forest: usize) -> &mut Java {
        let fields =
            ["Im_Attribute", "Dm_SplitPoint", "Lm_MotherForest", "[m_ClassProbs", "[m_Successors"];
        self.start("FastRandomTree", 2, &fields).put(&feature.to_be_bytes());
        self.put(&threshold.to_be_bytes()).reference(forest)
    }
}

/// Stumps, each with its feature, its threshold and the weights of its two leaves.
fn stream(stumps: &[(i32, f64, [[f64; 2]; 2])]) -> Vec<u8> {
    let mut java = Java { bytes: vec![0xac, 0xed, 0, 5], handles: vec![] };
    java.start("hr.irb.fastRandomForest.FastRandomForest", 2, &["Lm_Notes", "Lm_bagger"]);
    let forest = java.handles.len() - 1;
    java.start("java.util.ArrayList", 3, &["Isize"]).put(&[0, 0, 0, 1, 0x77, 4, 0, 0, 0, 1]);
    java.put(&[0x74]).text("an item that takes a handle").put(&[0x78]).handles.push("");
    java.start("FastRfBagging", 2, &["[m_Classifiers"]).array("[LClassifier;", stumps.len() as u32);
    for &(feature, threshold, leaves) in stumps {
        java.node(feature, threshold, forest).put(&[0x70]).array("[LFastRandomTree;", 2);
        for weights in leaves {
            let weights = weights.map(f64::to_be_bytes);
            java.node(-1, f64::NAN, forest).array("[D", 2).put(weights.as_flattened()).put(&[0x70]);
        }
    }
    java.bytes
}

fn two_stumps() -> Vec<u8> {
    stream(&[(0, 5.0, [[3.0, 0.0], [0.0, 1.0]]), (3, 8.0, [[1.0, 0.0], [0.0, 2.0]])])
}

/// Its features are two channels, and then the largest of each one's neighbours.
fn load(scratch: &Scratch, stream: &[u8], filter: &str) -> Result<Classifier> {
    let file = json!({
        "features": {
            "globals": { "channelSetting": "MULTIPLE_2", "numDimensions": 2, "sigmas": [1.0] },
            "ops": [
                { "class": format!("{FILTERS}.identity.IdentityFeature") },
                { "class": format!("{FILTERS}.{filter}"), "radius": 1.0 },
            ],
        },
        "classNames": ["background", "cell"],
        "classifier": base64::engine::general_purpose::STANDARD.encode(stream),
    });
    Classifier::load(&scratch.file(format!("\u{feff}{file}")))
}

#[test]
fn a_classifier_adds_its_leaves_as_they_are_and_the_first_class_wins_a_tie() {
    let scratch = Scratch::new();
    let model = load(&scratch, &two_stumps(), "stats.SingleMaxFeature").unwrap();
    let channels = [[0.0, 5.0, 5.0, 4.0], [0.0, 0.0, 0.0, 8.0]];
    let extent = Extent { channels: 2, ..stack([1, 1, 4]) };
    let image = scratch.calibrated(extent, channels.as_flattened(), &Calibration::default());
    assert_eq!(scratch.apply(&cpu(1), &model, &image), [0.0, 0.0, 1.0, 0.0]);
    let shares = pixels(&scratch.try_apply(&cpu(1), &model, &image, true).unwrap());
    assert_eq!(shares, [1.0, 0.5, 0.0, 0.6, 0.0, 0.5, 1.0, 0.4]);
}

#[test]
fn a_filter_that_is_not_implemented_is_named() {
    let filter = "deprecated.gabor.GaborFeature";
    assert_refused(load(&Scratch::new(), &two_stumps(), filter), filter);
}

#[test]
fn retired_filters_are_ours_at_a_smaller_scale() {
    let (scratch, old) = (Scratch::new(), "net.imglib2.trainable_segmention.pixel_feature.filter");
    let ops = [
        "identity.IdendityFeature",
        "gauss.GaussFeature",
        "dog.DifferenceOfGaussiansFeature",
        "gradient.GradientFeature",
        "gauss.GaussianBlurFeature",
    ];
    let file = json!({
        "features": {
            "globals": { "channelSetting": "SINGLE", "numDimensions": 2, "sigmas": [5.0, 10.0] },
            "ops": ops.map(|name| json!({ "class": format!("{old}.{name}") })),
        },
        "classNames": ["background", "cell"],
        "classifier": base64::engine::general_purpose::STANDARD.encode(two_stumps()),
    });
    let features = Classifier::load(&scratch.file(file.to_string())).unwrap().features;
    let at = |filter: &str, sigma: f64| json!({ "filter": filter, "sigma": sigma });
    let difference = json!({ "filter": "difference", "sigma": 2.0, "minus_sigma": 4.0 });
    let (blur, slope) = (|sigma| at("gaussian", sigma), |sigma| at("gradient", sigma));
    let want = [
        blur(0.0),
        blur(2.0),
        blur(4.0),
        difference,
        slope(0.0),
        slope(2.0),
        slope(4.0),
        blur(5.0),
        blur(10.0),
    ];
    assert_eq!(json!(features)["filters"], json!(want));
}

#[test]
fn a_tiff_s_values_stand_for_the_sets_of_labels_beside_it() {
    let scratch = Scratch::new();
    let squares = Squares::new(&scratch, [1, 1, 5]);
    let path = scratch.image([1, 1, 5], &[0.0, 1.0, 2.0, 3.0, 3.0]).path;
    let list = |text: &str| fs::write(Labels::list_beside(&path), text).unwrap();
    list(r#"{"labelSets": [[], ["label 10"], ["label 9"], ["label 10", "label 9"]]}"#);
    assert_eq!(Labels::read(&path, &squares.image).unwrap().counts(), [3, 1]);
    let classes = squares.train_on(&cpu(1), &path, 1).unwrap().classifier.classes;
    assert_eq!(classes[1], Class { name: "label 10".into(), value: 2, color: None });
    list(r#"{"labelSets": [[], ["a"], ["b"]]}"#);
    assert_refused(Labels::read(&path, &squares.image), "lacks the value 3");
}

#[test]
fn a_labeling_may_be_in_latin_1() {
    let scratch = Scratch::new();
    let text = b"{\"interval\": {\"min\": [0, 0], \"max\": [1, 0]}, \"pixelSizes\": [{\"unit\": \"\xb5m\"}],
        \"labels\": {\"a\": [[0, 0]], \"gr\xfcn\": [[1, 0]]}}";
    let training = Squares::new(&scratch, [1, 1, 2]).train_on(&cpu(1), &scratch.file(text), 1);
    assert_eq!(training.unwrap().classifier.classes[1].name, "gr\u{fc}n");
}

#[test]
fn a_damaged_stream_is_an_error_and_never_a_crash() {
    let (scratch, whole, mut rng) = (Scratch::new(), two_stumps(), fastrand::Rng::with_seed(5));
    let load = |stream: &[u8]| load(&scratch, stream, "stats.MaxFeature");
    for len in (4..whole.len()).step_by(7) {
        assert_refused(load(&whole[..len]), "truncated");
    }
    let refused = (0..300).filter(|_| {
        let mut damaged = whole.clone();
        damaged[rng.usize(..whole.len())] = rng.u8(..);
        load(&damaged).is_err()
    });
    assert!(refused.count() > 100);
    assert_refused(load(&stream(&[(4, 0.0, [[1.0; 2]; 2])])), "feature 4");
    assert_refused(load(&[&whole[..4], &[0x73; 5000]].concat()), "nested");
}

#[test]
fn a_labeling_keeps_the_order_of_its_labels_and_the_earliest_label_of_a_pixel() {
    let scratch = Scratch::new();
    let squares = Squares::new(&scratch, [2, 3, 4]);
    let text = r##"{"interval": {"min": [0, 0, 0], "max": [3, 2, 1], "n": 3}, "colors": {"a": "#FF8000"},
        "labels": {"z": [[3, 2, 1], [0.0, 0.0, 0.0]], "unused": [], "a": [[0, 0, 0], [1, 0, 0]]}}"##;
    assert_eq!(Labels::read(&scratch.file(text), &squares.image).unwrap().counts(), [2, 0, 1]);
    let classes = squares.train_on(&cpu(1), &scratch.file(text), 1).unwrap().classifier.classes;
    assert_eq!(classes[2], Class { name: "a".into(), value: 3, color: Some([255, 128, 0]) });
    for (from, to, words) in [
        ("[[3, 2, 1]", "[[4, 2, 1]", "pixel [4, 2, 1] of label 'z' lies outside"),
        ("[[3, 2, 1]", "[[2.5, 2, 1]", "between pixels"),
        ("[[3, 2, 1]", "[[3, 2]", "lies outside"),
        ("\"max\": [3", "\"max\": [5", "the labels are 6 x 3 x 2"),
        (", [1, 0, 0]", "", "only class 'z'"),
    ] {
        assert_refused(squares.train_on(&cpu(1), &scratch.file(text.replace(from, to)), 1), words);
    }
}
