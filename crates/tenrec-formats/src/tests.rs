//! Loading whole models from files.

use std::fs;
use std::path::Path;

use tenrec_core::{Code, DType, PartialShape, Value};
use tenrec_ops::attrs;
use tenrec_proto::{self as proto, GraphDef, Message, MetaGraphDef, TensorInfo};

use crate::testing::{graph_def, node};
use crate::*;

fn graph() -> GraphDef {
    let shape = PartialShape::from([None, Some(3)]);
    let (float, string) = (DType::F32, DType::String);
    graph_def([
        node("x", "Placeholder", &[], attrs! { "dtype" => float, "shape" => shape }),
        node("y", "Neg", &["x"], attrs! { "T" => float }),
        node("prefix", "Placeholder", &[], attrs! { "dtype" => string }),
        node("vocabulary", "Placeholder", &[], attrs! { "dtype" => string }),
        node("restore", "NoOp", &[], attrs! {}),
        node("init", "NoOp", &[], attrs! {}),
    ])
}

fn info(name: &str) -> TensorInfo {
    TensorInfo { name: name.into(), dtype: DType::F32 as i32, ..TensorInfo::default() }
}

fn meta_graph(tags: &[&str]) -> MetaGraphDef {
    let tags = tags.iter().map(|&tag| tag.into()).collect();
    let components = vec![info("x:0"), info("y:0")];
    let composite_tensor = Some(proto::CompositeTensor { components });
    let signature = proto::SignatureDef {
        inputs: [("in".into(), info("x:0"))].into(),
        outputs: [("rows".into(), TensorInfo { composite_tensor, ..TensorInfo::default() })].into(),
        ..Default::default()
    };
    let mut graph = graph();
    graph.node.push(node("weight", "VarHandleOp", &[], attrs! {}));
    let node_list = Some(proto::NodeList { value: vec!["init".into()] });
    MetaGraphDef {
        meta_info_def: Some(proto::MetaInfoDef { tags, ..Default::default() }),
        graph_def: Some(graph),
        saver_def: Some(proto::SaverDef {
            filename_tensor_name: "prefix:0".into(),
            restore_op_name: "restore".into(),
            ..Default::default()
        }),
        collection_def: [(
            "legacy_init_op".into(),
            proto::CollectionDef { node_list, any_list: None },
        )]
        .into(),
        signature_def: [("predict".into(), signature)].into(),
        asset_file_def: vec![proto::AssetFileDef {
            tensor_info: Some(info("vocabulary:0")),
            filename: "words.txt".into(),
        }],
    }
}

fn save(folder: &Path, meta_graphs: &[MetaGraphDef]) {
    let meta_graphs = meta_graphs.iter().map(|meta| meta.encode_to_vec().into()).collect();
    let model = proto::SavedModel { saved_model_schema_version: 1, meta_graphs };
    fs::write(folder.join("saved_model.pb"), model.encode_to_vec()).unwrap();
    write_bundle(folder.join("variables/variables"), &[]).unwrap();
}

fn names(endpoints: &[Endpoint]) -> Vec<&str> {
    endpoints.iter().map(|endpoint| &*endpoint.name).collect()
}

/// As a graph is told it.
fn path_in(folder: &Path, file: &str) -> Value {
    let mut path = dunce::canonicalize(folder).unwrap();
    path.extend(file.split('/'));
    Value::string(path.to_str().unwrap().to_owned())
}

#[test]
fn tf1_lists_its_assets_in_a_collection() {
    // A `CollectionDef` by its bytes, so that the field numbers are tested too.
    let encoded = b"\x2a\x1f\x0a\x1d\x12\x1b\x0a\x0e\x0a\x0cvocabulary:0\x12\x09words.txt";
    let mut meta = MetaGraphDef { asset_file_def: vec![], ..meta_graph(&["serve"]) };
    let collection = proto::CollectionDef::decode(&encoded[..]).unwrap();
    meta.collection_def.insert("saved_model_assets".into(), collection);
    let folder = tempfile::tempdir().unwrap();
    save(folder.path(), &[meta]);
    let model = load(folder.path(), None).unwrap();
    let vocabulary = model.graph.find_output("vocabulary").unwrap();
    assert_eq!(model.setup[1].feeds, [(vocabulary, path_in(folder.path(), "assets/words.txt"))]);
}

#[test]
fn a_saved_model_restores_and_then_initialises() {
    let folder = tempfile::tempdir().unwrap();
    save(folder.path(), &[meta_graph(&["serve"])]);
    for path in [folder.path(), &folder.path().join("saved_model.pb")] {
        let model = load(path, None).unwrap();
        assert_eq!(names(&model.signatures["predict"].outputs), ["rows/0", "rows/1"]);
        let feed =
            |tensor, file| (model.graph.find_output(tensor).unwrap(), path_in(folder.path(), file));
        let run =
            |feeds, target| SetupRun { feeds, targets: vec![model.graph.find(target).unwrap()] };
        let asset = feed("vocabulary", "assets/words.txt");
        let restore = run(vec![asset.clone(), feed("prefix", "variables/variables")], "restore");
        assert_eq!(model.setup, [restore, run(vec![asset], "init")]);
    }
}

#[test]
fn tags_choose_the_graph() {
    let folder = tempfile::tempdir().unwrap();
    save(folder.path(), &[meta_graph(&["train", "gpu"]), meta_graph(&["serve"])]);
    assert_eq!(load(&folder, None).unwrap().tags, ["serve"]);
    assert_eq!(load(&folder, Some(&["gpu", "train"])).unwrap().tags, ["train", "gpu"]);
    let error = load(&folder, Some(&["train"])).unwrap_err();
    assert!(error.message().ends_with("the model has [train, gpu] and [serve]"), "{error}");
}

#[test]
fn missing_variables_are_reported_at_once() {
    let folder = tempfile::tempdir().unwrap();
    save(folder.path(), &[meta_graph(&["serve"])]);
    fs::remove_dir_all(folder.path().join("variables")).unwrap();
    let error = load(&folder, None).unwrap_err();
    assert!(error.code() == Code::NotFound && error.message().contains("variables.index"));
}

#[test]
fn a_model_cannot_name_a_file_outside_its_folder() {
    let folder = tempfile::tempdir().unwrap();
    let json = r#"{"modelTopology": {"node": []}, "weightsManifest": [{"paths": ["../w.bin"]}]}"#;
    fs::write(folder.path().join("net.json"), json).unwrap();
    assert_eq!(load(&folder, None).unwrap_err().code(), Code::PermissionDenied);
    let mut meta = meta_graph(&["serve"]);
    meta.asset_file_def[0].filename = "../../words.txt".into();
    save(folder.path(), &[meta]);
    assert_eq!(load(&folder, None).unwrap_err().code(), Code::PermissionDenied);
}

#[test]
fn a_frozen_graph_runs_from_its_placeholders_to_its_ends() {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("frozen.pb"), graph().encode_to_vec()).unwrap();
    let model = load(&folder, None).unwrap();
    let SignatureDef { inputs, outputs } = &model.signatures[DEFAULT_SIGNATURE];
    assert_eq!(
        (model.format, names(inputs), names(outputs)),
        (Format::GraphDef, vec!["x"], vec!["y"])
    );
    assert_eq!((outputs[0].dtype, &outputs[0].shape), (DType::F32, &[None, Some(3)].into()));
}

#[test]
fn a_text_graph_is_its_binary_twin_under_any_name() {
    let text = "# By hand\r\nnode { name: 'x' op: 'Placeholder' attr { key: 'dtype' value { type: DT_FLOAT } }
                attr { key: 'shape' value { shape { dim { size: -1 } dim { size: 3 } } } } }
                node { name: 'y' op: 'Neg' input: 'x' attr { key: 'T' value { type: DT_FLOAT } } }";
    for name in ["graph.pbtxt", "graph.pb"] {
        let folder = tempfile::tempdir().unwrap();
        fs::write(folder.path().join(name), text).unwrap();
        fs::write(folder.path().join("labels.pbtxt"), "item { id: 1 }").unwrap();
        let model = load(&folder, None).unwrap();
        assert_eq!(graph_to_def(&model.graph, &model.library).unwrap().node, graph().node[..2]);
    }
}

#[test]
fn a_folder_leads_to_its_only_model_or_lists_them() {
    let folder = tempfile::tempdir().unwrap();
    let version = folder.path().join("saved_model/1");
    fs::create_dir_all(&version).unwrap();
    save(&version, &[meta_graph(&["serve"])]);
    for name in ["._frozen.pb", "model.onnx"] {
        fs::write(folder.path().join(name), "?").unwrap();
    }
    assert_eq!(load(&folder, None).unwrap().path, version.join("saved_model.pb"));
    fs::write(folder.path().join("frozen.pb"), "?").unwrap();
    let error = load(&folder, None).unwrap_err();
    assert!(error.message().contains("frozen.pb or "), "{error}");
}

#[test]
fn other_files_are_called_what_they_are() {
    let layers = br#"{"modelTopology": {"class_name": "Sequential"}}"#;
    let cases: [(&str, &[u8], &[&str]); 12] = [
        ("a b.keras", b"PK\x03\x04", &["truncated or corrupt"]),
        ("a.h5", b"\x89HDF\r\n\x1a\n", &["truncated or corrupt"]),
        ("a.weights.h5", b"\x89HDF\r\n\x1a\n", &["weights but no model"]),
        ("a.onnx", b"\x08\x07", &["ONNX", "Tenrec reads"]),
        ("blob", b"\x08\x07\x12\x07pytorch", &["ONNX"]),
        ("a.onnx", b"version https://git-lfs.github.com/spec/v1", &["Git LFS"]),
        ("b.pb", b"", &["empty"]),
        ("a.json", layers, &["no layers"]),
        ("b.json", br#"{"modelTopology": {"no"#, &["truncated or corrupt"]),
        ("a.pbtxt", b"\nitem { id: 1 }", &["line 2: GraphDef has no field 'item'"]),
        ("a.txt", b"hello", &["no model"]),
        ("a.pb", b"<!DOCTYPE html>", &["web page"]),
    ];
    for (name, content, words) in cases {
        let folder = tempfile::tempdir().unwrap();
        fs::write(folder.path().join(name), content).unwrap();
        let error = load(folder.path().join(name), None).unwrap_err();
        assert!(words.iter().chain([&name]).all(|word| error.message().contains(word)), "{error}");
        if error.message().ends_with("converted") && name != "a.bin" && name != "blob" {
            assert_eq!(load(&folder, None).unwrap_err(), error);
        }
    }
}

#[test]
fn a_damaged_graph_loads_or_is_an_error_that_names_the_file() {
    let folder = tempfile::tempdir().unwrap();
    save(folder.path(), &[meta_graph(&["serve"])]);
    let path = folder.path().join("saved_model.pb");
    let mut random = fastrand::Rng::with_seed(1);
    let text =
        br"node { name: 'a\101' op: 'Const' attr { key: 'value' value { tensor { dtype: DT_INT32
                  tensor_shape { dim { size: 2 } } int_val: [1, 0x2] } } } } # end";
    for intact in [fs::read(&path).unwrap(), graph().encode_to_vec(), text.into()] {
        for _ in 0..150 {
            let mut content = intact.clone();
            content[random.usize(..intact.len())] = random.u8(..);
            content.truncate(random.usize(..4 * intact.len()));
            fs::write(&path, content).unwrap();
            if let Err(error) = load(&path, None) {
                assert!(error.message().contains("saved_model.pb"), "{error}");
            }
        }
    }
}
