//! Keras files, layers models and TF1 checkpoints, against what `record.py` got from their makers.

mod bad_input;
mod old_files;

use std::collections::BTreeMap;
use std::fs;
use std::io::{Cursor, Read, Write};
use std::path::{Path, PathBuf};

use serde_json::{Value as Json, json};
use tenrec::*;
use tenrec_core::{Bytes, Value};

fn recorded(name: &str) -> PathBuf {
    [env!("CARGO_MANIFEST_DIR"), "tests/keras/recorded", name].iter().collect()
}

fn records() -> Vec<Json> {
    let lines = fs::read_to_string(recorded("results.jsonl")).unwrap();
    lines.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

fn record(file: &str) -> Json {
    records().into_iter().find(|record| record["file"] == file).unwrap()
}

fn list(json: &Json) -> impl Iterator<Item = &Json> {
    json.as_array().unwrap().iter()
}

fn decode(json: &Json) -> Value {
    let dtype = DType::from_name(json[0].as_str().unwrap()).unwrap();
    let shape = Vec::from_iter(list(&json[1]).map(|size| size.as_u64().unwrap() as usize));
    let elements = list(&json[2]);
    let text = |json: &Json| Bytes::from(json.as_str().unwrap().to_owned());
    match dtype {
        DType::String => Value::from_strings(shape, elements.map(text).collect()),
        _ => Value::from_f64s(dtype, shape, &Vec::from_iter(elements.flat_map(Json::as_f64))),
    }
    .unwrap()
}

fn is_close(got: &Tensor, wanted: &Json) -> bool {
    let (got, wanted) = (internal::value(got).unwrap(), decode(wanted));
    let tolerance = if wanted.dtype() == DType::F16 { 1e-2 } else { 1e-4 };
    let is_near = |(a, b): (&f64, f64)| (a - b).abs() <= tolerance * (1.0 + b.abs());
    (got.dtype(), got.shape()) == (wanted.dtype(), wanted.shape())
        && match (got.to_f64s(), wanted.to_f64s()) {
            (Ok(got), Ok(wanted)) => got.iter().zip(wanted).all(is_near),
            _ => got == wanted,
        }
}

fn run(model: &Model, inputs: &Json) -> Result<BTreeMap<String, Tensor>> {
    let inputs = inputs.as_object().unwrap().iter();
    let inputs = Vec::from_iter(inputs.map(|(name, x)| (name, internal::tensor(decode(x)))));
    model.run(inputs.iter().map(|(name, x)| (name.as_str(), x)))
}

/// Asserts that the model at `path` makes the runs of `record`, one after the other.
#[track_caller]
fn assert_runs(path: &Path, record: &Json) {
    let model = Model::load(path).unwrap();
    for step in list(&record["runs"]) {
        let (got, wanted) = (run(&model, &step[0]).unwrap(), step[1].as_object().unwrap());
        assert_eq!(Vec::from_iter(got.keys()), Vec::from_iter(wanted.keys()), "{path:?}");
        let wrong = Vec::from_iter(got.iter().filter(|(name, y)| !is_close(y, &wanted[*name])));
        assert!(wrong.is_empty(), "{path:?}: {wrong:?}");
    }
}

/// The files in an archive, by their names.
type Members = BTreeMap<String, Vec<u8>>;

fn unzip(name: &str) -> Members {
    let mut archive = zip::ZipArchive::new(fs::File::open(recorded(name)).unwrap()).unwrap();
    let member = |index| {
        let (mut file, mut content) = (archive.by_index(index).ok()?, Vec::new());
        file.read_to_end(&mut content).unwrap();
        Some((file.name().unwrap().to_string(), content))
    };
    (0..).map_while(member).collect()
}

fn zip(members: &Members) -> Vec<u8> {
    let mut archive = zip::ZipWriter::new(Cursor::new(Vec::new()));
    for (name, content) in members {
        archive.start_file(name, zip::write::SimpleFileOptions::default()).unwrap();
        archive.write_all(content).unwrap();
    }
    archive.finish().unwrap().into_inner()
}

#[test]
fn every_recorded_model_gives_what_its_maker_gives() {
    let records = records();
    assert!(records.len() > 20);
    records.iter().for_each(|it| assert_runs(&recorded(it["file"].as_str().unwrap()), it));
}

#[test]
fn a_model_loads_unzipped_zipped_again_and_under_any_name() -> Result<()> {
    let (folder, members) = (tempfile::tempdir()?, unzip("vocabularies3.keras"));
    for (name, content) in &members {
        let path = folder.path().join("unzipped").join(name);
        fs::create_dir_all(path.parent().unwrap())?;
        fs::write(path, content)?;
    }
    let nested = members.into_iter().map(|(name, content)| (format!("model/{name}"), content));
    fs::write(folder.path().join("again.zip"), zip(&nested.collect()))?;
    for name in ["unzipped", "unzipped/config.json", "again.zip"] {
        assert_runs(&folder.path().join(name), &record("vocabularies3.keras"));
    }
    fs::create_dir(folder.path().join("one"))?;
    fs::copy(recorded("packed.h5"), folder.path().join("one/old.keras"))?;
    assert_runs(&folder.path().join("one"), &record("packed.h5"));
    Ok(())
}

#[test]
fn a_layer_is_fetched_by_its_name() -> Result<()> {
    let signature = Model::load(recorded("small.keras"))?.default_signature()?;
    let x = Tensor::new([1, 3, 2], &[0.5f32; 6])?;
    assert_eq!(signature.fetch([("x", &x)], &["both"])?["both"].shape()?, [1, 4]);
    Ok(())
}

#[test]
fn fine_tuning_gets_the_gradients_of_keras_and_leaves_frozen_layers_alone() -> Result<()> {
    let (model, record) = (Model::load(recorded("small.keras"))?, record("small.keras"));
    let cell = |side| {
        ["kernel", "recurrent_kernel", "bias"].map(|it| format!("both/{side}_gru/cell/{it}"))
    };
    let [norm, head] =
        [["norm/gamma", "norm/beta"], ["head/kernel", "head/bias"]].map(|it| it.map(String::from));
    let names = [&norm[..], &cell("forward"), &cell("backward"), &head].concat();
    let variables = model.trainable_variables()?;
    assert_eq!((variables.len(), model.variables()?.len()), (names.len(), names.len() + 4));

    let loss = || run(&model, &record["runs"][0][0])?["head"].square()?.sum(&[0, 1]);
    let mut tape = Tape::new();
    let before = tape.record(loss)?;
    let gradients = tape.gradients(&before, names.iter().map(|name| &variables[name]))?;
    for ((got, wanted), name) in gradients.iter().zip(list(&record["gradients"])).zip(&names) {
        assert!(is_close(got.as_ref().unwrap(), wanted), "{name}: {got:?}");
    }
    Sgd::new(0.01).build(&variables)?.minimize(loss)?;
    assert!(loss()?.to_vec::<f32>()? < before.to_vec::<f32>()?);
    Ok(())
}

#[test]
fn a_checkpoint_loads_by_any_of_its_names() -> Result<()> {
    for name in ["checkpoint", "model.ckpt-2", "model.ckpt-2.meta", "model.ckpt-2.index"] {
        assert_runs(&recorded("tf1").join(name), &record("tf1"));
    }
    let (earlier, step) = (Model::load(recorded("tf1/model.ckpt-1"))?, &record("tf1")["runs"][0]);
    assert!(!is_close(&run(&earlier, &step[0])?["loss"], &step[1]["loss"]));
    assert_eq!(Vec::from_iter(earlier.trainable_variables()?.keys()), ["bias", "kernel"]);

    let x = internal::tensor(decode(&step[0]["x"]));
    let signature = Model::load(recorded("tf1"))?.default_signature()?;
    assert!(is_close(&signature.fetch([("x", &x)], &["scores"])?["scores"], &step[1]["scores"]));
    Ok(())
}
