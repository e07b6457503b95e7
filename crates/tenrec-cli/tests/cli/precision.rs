//! `--precision`, `tenrec tune` and its file.

use tenrec_core::Value;

use super::*;

/// Numbers from -1 to 1 that are the same in every release, as the sample's fingerprint needs.
fn numbers(seed: usize, shape: [usize; 2]) -> Value {
    let number = |at: usize| ((at + seed) * (at + 7 * seed) % 2003) as f32 / 1001.0 - 1.0;
    Value::from_slice(shape, &Vec::from_iter((0..shape[0] * shape[1]).map(number))).unwrap()
}

/// Writes `name`, a model of three layers, and eight samples for it.
fn write_model(folder: &Path, name: &str, seed: usize) {
    let mut graph = Graph::default();
    let mut add = |name: String, op: &str, inputs, attrs| {
        let node = graph.add(Node { name, op: op.into(), inputs, attrs, ..Node::default() });
        tenrec_graph::Output { node: node.unwrap(), index: 0 }
    };
    let shape = tenrec_core::PartialShape::from_iter([None, Some(512)]);
    let mut x =
        add("x".into(), "Placeholder", vec![], attrs! { "dtype" => DType::F32, "shape" => shape });
    for layer in 0..3 {
        let value = attrs! { "dtype" => DType::F32, "value" => numbers(seed + layer, [512, 512]) };
        let weights = add(format!("weights{layer}"), "Const", vec![], value);
        x = add(format!("layer{layer}"), "MatMul", vec![x, weights], attrs! { "T" => DType::F32 });
    }
    let def = tenrec_formats::graph_to_def(&graph, &Library::default()).unwrap();
    fs::write(folder.join(name), def.encode_to_vec()).unwrap();
    let mut samples = fs::File::create(folder.join("x.npy")).unwrap();
    tenrec_formats::write_npy(&numbers(99, [8, 512]), &mut samples).unwrap();
}

fn outputs(flags: &str, scratch: &Path) -> Vec<f64> {
    fn flatten(json: &Json, to: &mut Vec<f64>) {
        match json {
            Json::Array(items) => items.iter().for_each(|item| flatten(item, to)),
            Json::Object(fields) => fields.values().for_each(|field| flatten(field, to)),
            other => to.extend(other.as_f64()),
        }
    }
    let mut numbers = Vec::new();
    flatten(&json(&format!("run {{}}/model.pb -i {{}}/x.npy {flags}"), scratch), &mut numbers);
    numbers
}

fn drift(flags: &str, scratch: &Path) -> f64 {
    let [got, exact] = [flags, "--precision float32"].map(|flags| outputs(flags, scratch));
    let error: f64 = got.iter().zip(&exact).map(|(x, y)| (x - y).powi(2)).sum();
    (error / exact.iter().map(|y| y * y).sum::<f64>()).sqrt()
}

#[test]
fn a_tuning_keeps_its_bound_and_fits_only_its_own_weights() {
    let scratch = &tempfile::tempdir().unwrap();
    let scratch = scratch.path();
    write_model(scratch, "model.pb", 1);
    for bound in [0.0, 0.005, 0.5] {
        let command = format!(
            "tune {{}}/model.pb -i {{}}/x.npy --batch 8 --max-drift {bound} -o {{}}/t.json"
        );
        let told = json(&command, scratch)["drift"].as_f64().unwrap();
        let measured = drift("--tuning {}/t.json", scratch);
        assert!(
            measured <= bound && (measured - told).abs() < 1e-4,
            "{measured}, {told} for {bound}"
        );
    }
    assert_eq!(drift("--tuning {}/t.json", scratch), drift("--precision int8", scratch));
    write_model(scratch, "other.pb", 2);
    fails("run {}/other.pb -i {}/x.npy --tuning {}/t.json", scratch, &["t.json", "other weights"]);
    fails("run {}/model.pb -i {}/x.npy --tuning {}/x.npy", scratch, &["x.npy"]);
    fails("tune {}/model.pb -i {}/x.npy --max-drift NaN", scratch, &["--max-drift"]);
}

#[test]
fn a_tuning_of_version_1_loads() {
    let scratch = &tempfile::tempdir().unwrap();
    write_model(scratch.path(), "model.pb", 1);
    fs::write(scratch.path().join("t.json"), include_str!("tuning-1.json")).unwrap();
    assert!(
        drift("--tuning {}/t.json", scratch.path()) <= drift("--precision int8", scratch.path())
    );
}

#[test]
fn diff_names_the_layers_that_drift() {
    let scratch = &tempfile::tempdir().unwrap();
    write_model(scratch.path(), "model.pb", 1);
    let report = json("diff {}/model.pb -i {}/x.npy --precision int8", scratch.path());
    // A processor without the instructions stays in float32.
    let is_rounded = drift("--precision int8", scratch.path()) > 0.0;
    assert_eq!(report["sources"].as_array().unwrap().len(), if is_rounded { 3 } else { 0 });
}

#[test]
fn an_unknown_precision_lists_the_known_ones() {
    let output = tenrec("run model --precision fp8", &digits());
    assert!(String::from_utf8(output.stderr).unwrap().contains("float32, bfloat16 or int8"));
}
