//! The command line, run as a user would.

#[cfg(feature = "debug")]
#[path = "cli/debugging.rs"]
mod debugging;
#[path = "cli/files.rs"]
mod files;
#[cfg(feature = "debug")]
#[path = "cli/precision.rs"]
mod precision;
#[path = "cli/tflite.rs"]
mod tflite;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Output};

use serde_json::{Value as Json, json};
use tenrec_core::DType;
use tenrec_graph::{Graph, Library, Node};
use tenrec_ops::attrs;
use tenrec_proto::Message;

/// What TensorFlow gives for the sample.
const SEVEN: f64 = 0.999_977_6;

fn digits() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../../examples/digits")
}

/// Runs in the example's folder. `{}` in the arguments stands for `scratch`.
fn tenrec(arguments: &str, scratch: &Path) -> Output {
    let arguments = arguments.split(' ').map(|word| word.replace("{}", scratch.to_str().unwrap()));
    Command::new(env!("CARGO_BIN_EXE_tenrec"))
        .args(arguments)
        .current_dir(digits())
        .output()
        .unwrap()
}

#[track_caller]
fn succeeds(arguments: &str, scratch: &Path) -> String {
    let output = tenrec(arguments, scratch);
    assert!(output.status.success() && output.stderr.is_empty(), "{output:?}");
    String::from_utf8(output.stdout).unwrap()
}

#[track_caller]
fn json(arguments: &str, scratch: &Path) -> Json {
    serde_json::from_str(&succeeds(&format!("{arguments} --json"), scratch)).unwrap()
}

#[track_caller]
fn fails(arguments: &str, scratch: &Path, words: &[&str]) {
    let output = tenrec(arguments, scratch);
    let message = String::from_utf8_lossy(&output.stderr);
    assert_eq!((output.status.code(), &output.stdout[..]), (Some(1), &[][..]), "{message}");
    assert!(words.iter().all(|word| message.contains(word)), "{message}");
}

/// A frozen graph at `folder/graph.pb`, with placeholders `a` and `b` and one node of each op.
fn write_graph(folder: &Path, ops: &[&str]) {
    let mut graph = Graph::default();
    for name in ["a", "b"] {
        let attrs = attrs! { "dtype" => DType::I32 };
        graph
            .add(Node { name: name.into(), op: "Placeholder".into(), attrs, ..Node::default() })
            .unwrap();
    }
    for op in ops {
        let inputs = ["a", "b"].map(|name| graph.find_output(name).unwrap()).into();
        let (name, attrs) = (format!("out/{op}"), attrs! { "T" => DType::I32 });
        graph.add(Node { name, op: (*op).into(), inputs, attrs, ..Node::default() }).unwrap();
    }
    let def = tenrec_formats::graph_to_def(&graph, &Library::default()).unwrap();
    fs::write(folder.join("graph.pb"), def.encode_to_vec()).unwrap();
}

#[test]
fn the_readme_example_sees_a_seven() {
    let text = succeeds("run model --input seven.png --labels labels.txt --top 2", Path::new(""));
    assert_eq!(text, "probabilities: float32[1,10]\n  seven  0.99998\n  five   0.00002\n");
    let report = json("run model -i image=seven.png --threads 1 --resize 8x8", Path::new(""));
    assert!(
        (report["outputs"]["probabilities"]["values"][0][7].as_f64().unwrap() - SEVEN).abs() < 1e-6
    );
}

#[test]
fn a_picture_is_resized_converted_and_scaled() {
    let scratch = tempfile::tempdir().unwrap();
    let large =
        image::open(digits().join("seven.png")).unwrap().resize(32, 32, image::imageops::Nearest);
    large.to_rgb8().save(scratch.path().join("large.jpg")).unwrap();
    let report = json("run model -i {}/large.jpg --top 1", scratch.path());
    assert_eq!(report["outputs"]["probabilities"]["top"][0][0]["index"], 7);
    let report =
        json("run model -i seven.png --scale -1,1 -o serving_default_image", scratch.path());
    let pixels = &report["outputs"]["serving_default_image"]["values"][0];
    assert_eq!(pixels[0][0][0], -1.0);
}

#[test]
fn saved_outputs_can_be_inputs() {
    let scratch = tempfile::tempdir().unwrap();
    write_graph(scratch.path(), &["Sub"]);
    succeeds("run {}/graph.pb -i a=[[5,7]] -i b=-1 --output-dir {}/new", scratch.path());
    let mut archive = zip::ZipWriter::new(fs::File::create(scratch.path().join("b.npz")).unwrap());
    archive.start_file("b.npy", zip::write::SimpleFileOptions::default()).unwrap();
    std::io::copy(
        &mut fs::File::open(scratch.path().join("new/out_Sub.npy")).unwrap(),
        &mut archive,
    )
    .unwrap();
    archive.finish().unwrap();
    for b in ["b={}/new/out_Sub.npy", "{}/b.npz"] {
        let report = json(&format!("run {{}}/graph.pb -i {{\"a\":10}} -i {b}"), scratch.path());
        let expected = json!({ "dtype": "int32", "shape": [1, 2], "values": [[4, 2]] });
        assert_eq!(report["outputs"]["out/Sub"], expected);
    }
}

#[test]
fn wrong_inputs_name_what_would_be_accepted() {
    let (none, spec) = (Path::new(""), "float32[?,8,8,1]");
    fails("run model", none, &["no value was given for 'image'", spec]);
    fails("run model -i picture=seven.png", none, &["no input 'picture'", spec]);
    fails("run model -i [1,2]", none, &["is float32[2]", spec]);
    fails("run model -i absent.npy", none, &["absent.npy", "(os error 2)"]);
    fails("run model -i train.py", none, &["train.py", "not an .npy"]);
    fails("run model -i seven.png -s train", none, &["no signature 'train'", "serving_default"]);
    fails("run model -i seven.png -o Relu", none, &["2 nodes end in 'Relu'"]);
    fails("run model -i seven.png --labels train.py", none, &["labels", "float32[1,10]"]);
    fails("run model -i seven.png --device GPU:7", none, &["GPU:7"]);
    fails("run nowhere", none, &["nowhere"]);
}

#[test]
fn a_damaged_model_is_named_and_nothing_is_written() {
    let files =
        ["saved_model.pb", "variables/variables.index", "variables/variables.data-00000-of-00001"];
    let damages: [fn(&mut Vec<u8>); 2] =
        [|bytes| bytes.truncate(bytes.len() / 2), |bytes| bytes[2] ^= 0x47];
    for (damaged, damage) in files.iter().flat_map(|file| damages.map(|damage| (file, damage))) {
        let scratch = tempfile::tempdir().unwrap();
        fs::create_dir(scratch.path().join("variables")).unwrap();
        for file in &files {
            let mut bytes = fs::read(digits().join("model").join(file)).unwrap();
            if file == damaged {
                damage(&mut bytes);
            }
            fs::write(scratch.path().join(file), bytes).unwrap();
        }
        let damaged = damaged.replace('/', std::path::MAIN_SEPARATOR_STR);
        fails("run {} -i seven.png --output-dir {}/out", scratch.path(), &[&damaged]);
        assert!(!scratch.path().join("out").exists());
    }
}

#[test]
fn missing_ops_matter_only_to_the_outputs_that_need_them() {
    let scratch = tempfile::tempdir().unwrap();
    write_graph(scratch.path(), &["Zap", "Mul", "Alien"]);
    fails("run {}/graph.pb -i a=2 -i b=3", scratch.path(), &["lacks: Alien, Zap"]);
    assert_eq!(
        succeeds("run {}/graph.pb -i a=2 -i b=3 -o out/Mul", scratch.path()),
        "out/Mul: int32[]\n  [6]\n"
    );
    let report = json("inspect {}/graph.pb", scratch.path());
    assert_eq!(report["signatures"]["serving_default"]["missing_ops"], json!(["Alien", "Zap"]));
}

#[test]
fn inspect_checks_ops_and_types() {
    let scratch = tempfile::tempdir().unwrap();
    let inspect = || {
        let mut command = Command::new(env!("CARGO_BIN_EXE_tenrec"));
        let output = command.args(["inspect", "--check"]).arg(scratch.path()).output().unwrap();
        (output.status.code(), String::from_utf8(output.stdout).unwrap())
    };
    for (op, code) in [("Mul", 0), ("Alien", 1)] {
        write_graph(scratch.path(), &[op]);
        assert_eq!(inspect().0, Some(code), "{op}");
    }
    let graph = r#"
        node { name: "x" op: "Placeholder" attr { key: "dtype" value { type: DT_STRING } } }
        node { name: "y" op: "Exp" input: "x" attr { key: "T" value { type: DT_STRING } } }"#;
    fs::write(scratch.path().join("graph.pb"), graph).unwrap();
    let (code, text) = inspect();
    assert!(code == Some(1) && text.contains("Tenrec cannot run node 'y' (Exp)"), "{text}");
    assert!(!succeeds("inspect {}", scratch.path()).contains("has all of these ops"));
}

#[test]
fn json_for_an_inner_tensor_takes_that_tensors_type() {
    let scratch = tempfile::tempdir().unwrap();
    write_graph(scratch.path(), &["Less"]);
    let report = json("run {}/graph.pb -i out/Less=[true,false]", scratch.path());
    assert_eq!(report["outputs"]["out/Less"]["values"], json!([true, false]));
}

#[test]
fn inspect_bench_and_ops_report() {
    let none = Path::new("");
    let text = succeeds("inspect model --nodes", none);
    assert!(
        text.contains("input   image: float32[?,8,8,1]") && text.contains("/MaxPool2d\n"),
        "{text}"
    );

    let report = json("bench model --runs 8 --batch 3", none);
    let convolutions =
        report["ops"].as_array().unwrap().iter().filter(|row| row["kernel"] == "conv");
    assert_eq!(convolutions.map(|row| row["launches"].as_f64().unwrap()).sum::<f64>(), 2.0);
    assert_eq!(report["runs"], 8);

    assert!(
        succeeds("ops concatv2", none)
            .contains("ConcatV2(values: N*T, axis: Tidx) -> (output: T)\n")
    );
}

#[cfg(unix)]
#[test]
fn the_shell_completes_commands_and_flags() {
    let none = Path::new("");
    let script = succeeds("completions bash", none)
        + "COMP_WORDS=(tenrec run --lab); COMP_CWORD=2; _tenrec tenrec --lab run; echo $COMPREPLY";
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, script).unwrap();
    assert_eq!(Command::new("bash").arg(file.path()).output().unwrap().stdout, b"--labels\n");
    for shell in ["elvish", "fish", "powershell", "zsh"] {
        assert!(succeeds(&format!("completions {shell}"), none).contains("output-dir"));
    }
}
