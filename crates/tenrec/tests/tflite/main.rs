//! TensorFlow Lite models, against the results that `record.py` got from LiteRT.

use std::fs;
use std::path::{Path, PathBuf};

use serde_json::Value as Json;
use tenrec::{Code, DType, Error, Model, Quantization, Tensor, internal};
use tenrec_core::{Bytes, Value};

fn recorded(name: &str, extension: &str) -> PathBuf {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/tflite/recorded");
    folder.join(name).with_extension(extension)
}

fn load(name: &str) -> Result<Model, Error> {
    Model::load(recorded(name, "tflite"))
}

fn value(json: &Json) -> Value {
    let items = |key: &str| json[key].as_array().unwrap().iter();
    let shape = Vec::from_iter(items("shape").map(|size| size.as_u64().unwrap() as usize));
    let text = |item: &Json| Bytes::from(item.as_str().unwrap().to_owned());
    match DType::from_name(json["dtype"].as_str().unwrap()).unwrap() {
        DType::String => Value::from_strings(shape, items("values").map(text).collect()),
        dtype => {
            Value::from_f64s(dtype, shape, &Vec::from_iter(items("values").flat_map(Json::as_f64)))
        }
    }
    .unwrap()
}

fn is_close(got: &Value, want: &Value, tolerance: f64) -> bool {
    let (Ok(ours), Ok(theirs)) = (got.to_f64s(), want.to_f64s()) else { return got == want };
    let unit = |want: f64| if got.dtype().is_float() { want.abs().max(1.0) } else { 1.0 };
    got.to_string() == want.to_string()
        && ours.iter().zip(theirs).all(|(got, want)| (got - want).abs() <= tolerance * unit(want))
}

fn check(name: &str) {
    let case: Json = serde_json::from_slice(&fs::read(recorded(name, "json")).unwrap()).unwrap();
    let (model, mut wrong) = (load(name).unwrap(), Vec::new());
    for (number, run) in case["runs"].as_array().unwrap().iter().enumerate() {
        let side =
            |key: &str| run[key].as_object().unwrap().iter().map(|(name, it)| (&**name, value(it)));
        let inputs = Vec::from_iter(side("inputs").map(|(name, it)| (name, internal::tensor(it))));
        let signature = model.signature(run["signature"].as_str().unwrap()).unwrap();
        let outputs = signature.run(inputs.iter().map(|(name, tensor)| (*name, tensor))).unwrap();
        assert_eq!(outputs.len(), side("outputs").count());
        for (name, want) in side("outputs") {
            let got = internal::value(&outputs[name]).unwrap();
            if !is_close(&got, &want, case["tolerance"].as_f64().unwrap()) {
                wrong.push(format!("run {number}, {name}: {got:?} is not {want:?}"));
            }
        }
    }
    assert!(wrong.is_empty(), "{wrong:#?}");
}

macro_rules! cases {
    ($($name:ident)+) => {
        mod results_are_litert_s {
            $(#[test] fn $name() { super::check(stringify!($name)) })+
        }
    };
}

cases! {
    arithmetic layout volumes float32 float16 sparse external_buffers
    dynamic_range int8 uint8 int16 narrow_weights colours inverted_residuals
    stateful table recurrent integer_lstm
    flex stablehlo namesakes detection mediapipe_layers mediapipe_crop
}

#[test]
fn ends_have_the_file_s_types_and_say_what_their_integers_mean() {
    let signature = load("colours").unwrap().default_signature().unwrap();
    let (image, scores) = (&signature.inputs()[0], &signature.outputs()[0]);
    assert_eq!(image.to_string(), "image: int8[1,2,2,3]");
    assert_eq!(scores.quantization(), Some(Quantization { scale: 0.01, zero_point: -20 }));
    let open = load("stateful").unwrap().signature("add").unwrap();
    assert_eq!(
        (open.inputs()[0].shape(), open.inputs()[0].quantization()),
        (Some(&[None, Some(2)][..]), None)
    );
}

#[test]
fn all_missing_ops_are_listed_at_once() {
    let x = Tensor::new([2], &[1f32, 2.0]).unwrap();
    let error = load("lacking").unwrap().run([("x", &x)]).unwrap_err();
    assert!(error.message().ends_with("lacks: LSH_PROJECTION, edgetpu-custom-op"), "{error}");
}

#[test]
fn an_inconsistent_file_is_refused_with_the_cause() {
    for (name, cause) in [
        ("bad_shape", "tensor 1: its shape [3,5] has 15 elements, but its buffer has 12"),
        ("bad_scales", "tensor 1: it has 3 scales, but axis 0 of [4,3] has 4"),
        ("bad_index", "operator 0: it refers to tensor 9, but there are 3"),
        ("bad_order", "operator 0 (FULLY_CONNECTED): tensor 2 ('y') is used before it has a value"),
    ] {
        let error = load(name).unwrap_err();
        assert!(error.code() == Code::DataLoss && error.message().contains(cause), "{error}");
    }
}

#[test]
fn a_file_that_is_cut_short_is_refused() {
    let content = Bytes::from(fs::read(recorded("external_buffers", "tflite")).unwrap());
    for len in 0..content.len() {
        let error = tenrec_formats::tflite::parse(&content.slice(..len)).unwrap_err();
        assert_eq!(error.code(), Code::DataLoss, "{len}: {error}");
    }
}

#[test]
fn loops_and_state_survive_the_way_from_the_browsers_importer() -> Result<(), Error> {
    use tenrec_formats::tfjs::{decode_translated, encode_translated};
    for name in ["recurrent", "stateful", "integer_lstm", "table"] {
        let file = tenrec_formats::load(recorded(name, "tflite"), None)?;
        let parts = (file.library.len(), file.setup.len());
        let arrived = decode_translated(encode_translated(file)?.into())?;
        assert_eq!((arrived.library.len(), arrived.setup.len()), parts, "{name}");
    }
    Ok(())
}
