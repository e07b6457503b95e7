//! Configurations that today's Keras no longer writes, most of them as layers models.

use super::*;

/// Runs `layers`, which follow an input `x` and end in `y`, on one sample.
fn run_layers(version: &str, layers: &[Json], shape: &[usize], x: &[f32]) -> Result<Vec<f32>> {
    let input =
        json!({"class_name": "InputLayer", "name": "x", "config": {"batch_input_shape": shape}});
    let layers = [&[input], layers].concat();
    let config =
        json!({"layers": layers, "input_layers": [["x", 0, 0]], "output_layers": [["y", 0, 0]]});
    let model = json!({"class_name": "Model", "config": config});
    let topology = json!({"keras_version": version, "model_config": model});
    let folder = tempfile::tempdir()?;
    let file = json!({"modelTopology": topology, "weightsManifest": []});
    fs::write(folder.path().join("model.json"), file.to_string())?;
    Model::load(folder.path())?.run([("x", &Tensor::new(shape, x)?)])?["y"].to_vec()
}

fn layer(class: &str, name: &str, mut config: Json, input: &str) -> Json {
    config["trainable"] = json!(true);
    let calls = json!([[[input, 0, 0, {}]]]);
    json!({"class_name": class, "name": name, "config": config, "inbound_nodes": calls})
}

#[test]
fn an_op_layer_runs_its_op_with_its_constants() -> Result<()> {
    let attr =
        json!({"T": {"type": "DT_FLOAT"}, "Tidx": {"type": "DT_INT32"}, "keep_dims": {"b": false}});
    let config = json!({"node_def": {"op": "Sum", "attr": attr}, "constants": {"1": [2]}});
    let layers = [layer("TensorFlowOpLayer", "y", config, "x")];
    assert_eq!(run_layers("2.2.4-tf", &layers, &[1, 2, 2], &[1.0, 2.0, 3.0, 4.0])?, [3.0, 7.0]);
    Ok(())
}

#[test]
fn bilinear_upsampling_is_that_of_tensorflow_js() -> Result<()> {
    let layers =
        [layer("UpSampling2D", "y", json!({"size": [1, 2], "interpolation": "bilinear"}), "x")];
    let run = |version| run_layers(version, &layers, &[1, 1, 2, 1], &[0.0, 4.0]);
    assert_eq!(run("tfjs-layers 4.22.0")?, [0.0, 2.0, 4.0, 4.0]);
    assert_eq!(run("3.16.0")?, [0.0, 1.0, 3.0, 4.0]);
    Ok(())
}

#[test]
fn a_mask_passes_a_time_distributed_layer_as_in_the_keras_that_saved_it() -> Result<()> {
    let inner = layer("Rescaling", "inner", json!({"scale": 1, "offset": 1}), "");
    let layers = [
        layer("Masking", "masked", json!({}), "x"),
        layer("TimeDistributed", "each", json!({ "layer": inner }), "masked"),
        layer("GlobalAveragePooling1D", "y", json!({}), "each"),
    ];
    for (version, mean) in [("3.15.1", 3.0), ("3.16.0", 2.0)] {
        assert_eq!(run_layers(version, &layers, &[1, 2, 1], &[2.0, 0.0])?, [mean], "{version}");
    }
    Ok(())
}

#[test]
fn tensorflow_js_pools_over_masked_steps_and_reshapes_with_null() -> Result<()> {
    let layers = [
        layer("Reshape", "steps", json!({"target_shape": [null, 1]}), "x"),
        layer("Masking", "masked", json!({}), "steps"),
        layer("GlobalAveragePooling1D", "y", json!({}), "masked"),
    ];
    assert_eq!(run_layers("tfjs-layers 4.22.0", &layers, &[1, 2], &[2.0, 0.0])?, [1.0]);
    Ok(())
}

#[test]
fn early_keras_3_drops_masks_in_merging_layers() -> Result<()> {
    let mut sum = layer("Add", "sum", json!({}), "");
    sum["inbound_nodes"] = json!([[["masked", 0, 0, {}], ["masked", 0, 0, {}]]]);
    let layers = [
        layer("Masking", "masked", json!({}), "x"),
        sum,
        layer("GlobalAveragePooling1D", "y", json!({}), "sum"),
    ];
    for (version, mean) in [("3.3.3", 2.0), ("3.4.1", 4.0)] {
        assert_eq!(run_layers(version, &layers, &[1, 2, 1], &[2.0, 0.0])?, [mean], "{version}");
    }
    Ok(())
}

#[test]
fn sparsemax_is_that_of_the_keras_that_saved_it() -> Result<()> {
    let layers = [layer("Activation", "y", json!({"activation": "sparsemax"}), "x")];
    let run = |version| run_layers(version, &layers, &[1, 3], &[1.0, 0.5, -1.0]);
    assert_eq!((run("3.15.1")?, run("3.16.0")?), (vec![0.25, 0.0, 0.0], vec![0.75, 0.25, 0.0]));
    Ok(())
}

#[test]
fn grouped_attention_loads_under_the_name_that_it_was_exported_as() -> Result<()> {
    let (folder, mut members) = (tempfile::tempdir()?, unzip("attention3.keras"));
    let config = String::from_utf8(members["config.json"].clone()).unwrap();
    assert!(config.contains("GroupedQuery"));
    members.insert("config.json".into(), config.replace("GroupedQuery", "GroupQuery").into());
    fs::write(folder.path().join("old.keras"), zip(&members))?;
    assert_runs(&folder.path().join("old.keras"), &record("attention3.keras"));
    Ok(())
}
