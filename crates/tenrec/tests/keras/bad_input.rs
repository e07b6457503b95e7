//! Files that must be refused, and what is said of them.

use super::*;

#[track_caller]
fn assert_refused(path: &Path, words: &[&str]) {
    let error = Model::load(path).unwrap_err();
    assert!(words.iter().all(|word| error.message().contains(word)), "{error}");
}

#[track_caller]
fn assert_content_refused(name: &str, content: &[u8], words: &[&str]) {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join(name), content).unwrap();
    assert_refused(&folder.path().join(name), words);
}

/// The archive with another configuration.
fn edited(name: &str, edit: impl FnOnce(&mut Json)) -> Vec<u8> {
    let mut members = unzip(name);
    let mut config = serde_json::from_slice(&members["config.json"]).unwrap();
    edit(&mut config);
    members.insert("config.json".into(), config.to_string().into());
    zip(&members)
}

#[test]
fn all_layers_with_code_are_named_with_the_command_to_export_them() {
    let end = if cfg!(windows) { "custom.keras\" converted" } else { "custom.keras converted" };
    let words = ["'code' (Lambda), 'mine' (Attention)", "import sys, keras;", end];
    assert_refused(&recorded("custom.keras"), &words);
    let old =
        edited("nesting2.keras", |it| it["config"]["layers"][2]["class_name"] = json!("Mine"));
    let end = if cfg!(windows) { "a b.keras\" converted" } else { "a b.keras' converted" };
    assert_content_refused("a b.keras", &old, &["(Mine)", "tf_keras as keras", end]);
}

#[test]
fn settings_that_might_change_the_result_are_refused() {
    for (key, value, words) in [
        ("gain", json!(2), "layer 'base' (Dense): Tenrec does not know the setting gain=2"),
        ("activation", json!("mine"), "activation=\"mine\" is not supported"),
        ("dtype", json!("float8_from_float32"), "quantization to float8"),
        ("units", json!(5), "units=5"),
        ("use_bias", json!(false), "more weights"),
    ] {
        let content = edited("small.keras", |it| it["config"]["layers"][1]["config"][key] = value);
        assert_content_refused("a.keras", &content, &[words]);
    }
}

#[test]
fn a_file_of_weights_is_called_that() {
    assert_refused(&recorded("weights.h5"), &["weights but no model"]);
    let weights = &unzip("small.keras")["model.weights.h5"];
    assert_content_refused("renamed.hdf5", weights, &["weights but no model"]);
}

#[test]
fn nothing_outside_an_hdf5_file_is_read() {
    for name in ["linked.h5", "external.h5", "virtual.h5"] {
        assert_refused(&recorded(name), &["links to another file"]);
    }
}

#[test]
fn damage_is_noticed() -> Result<()> {
    for name in ["small.keras", "nesting3.keras", "nesting2.h5"] {
        let content = fs::read(recorded(name))?;
        for length in [3, 40, content.len() / 2, content.len() - 1] {
            assert_content_refused(name, &content[..length], &["truncated"]);
        }
    }
    let mut content = fs::read(recorded("small.keras"))?;
    let in_weights = content.len() - 2000;
    content[in_weights] ^= 1;
    assert_content_refused("a.keras", &content, &["corrupt"]);
    assert_content_refused("a.keras", &zip(&[("a".into(), vec![0])].into()), &["no Keras model"]);
    Ok(())
}

#[test]
fn a_zip_bomb_is_refused_by_the_size_that_it_states_and_cannot_exceed_that() {
    let content = zip(&unzip("small.keras"));
    let is_entry = |at: &usize| content[*at..].starts_with(b"PK\x01\x02");
    for entry in (0..content.len()).filter(is_entry) {
        for (size, words) in [(1u32 << 30, "over the limit"), (10, "")] {
            let mut content = content.clone();
            content[entry + 24..][..4].copy_from_slice(&size.to_le_bytes());
            assert_content_refused("a.keras", &content, &[words]);
        }
    }
}

#[test]
fn cycles_and_models_that_multiply_are_refused() {
    let model = |layers: Vec<Json>, output: Json| {
        let input =
            json!({"class_name": "InputLayer", "name": "x", "config": {"batch_input_shape": [1]}});
        let layers = [vec![input], layers].concat();
        let config =
            json!({"layers": layers, "input_layers": [["x", 0, 0]], "output_layers": [output]});
        json!({"class_name": "Model", "name": "y", "config": config})
    };
    let refuse = |model: Json, words| {
        let file = json!({"modelTopology": model, "weightsManifest": []});
        assert_content_refused("model.json", file.to_string().as_bytes(), &[words]);
    };
    let looped = json!({"class_name": "Identity", "name": "y", "inbound_nodes": [[["y", 0, 0]]]});
    refuse(model(vec![looped], json!(["y", 0, 0])), "cycle");
    let twice = |mut inner: Json, _| {
        inner["inbound_nodes"] = json!([[["x", 0, 0]], [["y", 1, 0]]]);
        model(vec![inner], json!(["y", 2, 0]))
    };
    refuse((0..30).fold(model(Vec::new(), json!(["x", 0, 0])), twice), "over 200000 layers");
}

#[test]
fn half_a_model_is_called_that() {
    assert_content_refused(
        "model.json",
        &unzip("small.keras")["config.json"],
        &["without its weights"],
    );
    let folder = tempfile::tempdir().unwrap();
    fs::copy(recorded("tf1/checkpoint"), folder.path().join("checkpoint")).unwrap();
    assert_refused(folder.path(), &["weights alone"]);
}

#[test]
fn a_sequential_model_takes_another_batch_than_it_was_built_with() -> Result<()> {
    let fix = |it: &mut Json| it["config"]["layers"][0]["config"]["batch_shape"][0] = json!(32);
    let folder = tempfile::tempdir()?;
    fs::write(folder.path().join("built.keras"), edited("small.keras", fix))?;
    assert_runs(&folder.path().join("built.keras"), &record("small.keras"));
    Ok(())
}
