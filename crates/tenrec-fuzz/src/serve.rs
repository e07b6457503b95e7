//! Requests to a model server that has no network, and its configuration files. The name is the
//! route, and the file the body.

use std::path::Path;
use std::sync::LazyLock;

use tenrec::Context;
use tenrec_core::{Bytes, Result, Value};
use tenrec_formats::json::Json;
use tenrec_proto::{Message, TensorProto};
use tenrec_serve::IsolatedServer;
use tenrec_serve::messages::{self, *};

use crate::{Input, in_repository};

static SERVER: LazyLock<Result<IsolatedServer>> = LazyLock::new(|| {
    let model = in_repository("crates/tenrec-cli/tests/serve/saved_model.pbtxt");
    IsolatedServer::new(Context::builder().threads(1).build()?, "m", &model)
});

pub(crate) fn check(input: &Input, _: &Path) -> Result<()> {
    let server = SERVER.as_ref().map_err(Clone::clone)?;
    server.answer(&input.name, Bytes::copy_from_slice(input.file(0))).map(drop)
}

const TEXTS: [(&str, &str); 10] = [
    ("POST m:predict", r#"{"instances": [[1.5e1], [NaN], [-Infinity]]}"#),
    (
        "POST m/versions/1:predict",
        r#"{"signature_name": "echo", "instances": [{"id": -7, "text": {"b64": "AP8="}}]}"#,
    ),
    ("POST m:predict", r#"{"signature_name": "echo", "inputs": {"id": [1], "text": ["\u00e9"]}}"#),
    (
        "POST m:classify",
        r#"{"signature_name": "classify", "context": {"a": [true, 2]}, "examples": [{"x": 1.0}]}"#,
    ),
    ("POST m:regress", r#"{"signature_name": "regress", "examples": [{"x": [2.0], "s": "a"}]}"#),
    ("GET m/versions/1", ""),
    ("GET m/metadata", ""),
    (
        "models",
        "model_config_list { config { name: 'a' base_path: '/a' version_labels { key: 'b' value: 1 }
         model_version_policy { specific { versions: [1, 2] } } } }",
    ),
    ("batching", "max_batch_size { value: 8 } allowed_batch_sizes: 2 allowed_batch_sizes: 8"),
    ("monitoring", "prometheus_config { enable: true, path: \"/metrics\" }"),
];

pub(crate) fn seeds() -> Result<Vec<Input>> {
    let spec = |signature: &str| {
        let choice = Some(VersionChoice::Number(1));
        Some(ModelSpec { name: "m".into(), choice, signature_name: signature.into() })
    };
    let id = TensorProto {
        int64_val: vec![7],
        tensor_content: Bytes::new(),
        ..TensorProto::from_value(&Value::vector(&[0i64; 2])?)?
    };
    let text = TensorProto::from_value(&Value::from_strings([1], vec!["a".into()])?)?;
    let inputs =
        [("id", id), ("text", text)].map(|(name, it)| (name.into(), it.encode_to_vec().into()));
    let predict = PredictRequest {
        model_spec: spec("echo"),
        inputs: inputs.into(),
        output_filter: vec!["id".into()],
    };
    let example = Json::parse(r#"{"x": 1.5}"#)?.example()?;
    let list = ExampleList { examples: vec![example.clone()], context: example }.encode_to_vec();
    let input =
        Some(messages::Input { example_list: None, example_list_with_context: Some(list.into()) });
    let examples =
        |name| ExamplesRequest { model_spec: spec(name), input: input.clone() }.encode_to_vec();
    let task = |name| InferenceTask {
        model_spec: spec(name),
        method_name: format!("tensorflow/serving/{name}"),
    };
    let both = MultiInferenceRequest {
        tasks: vec![task("classify"), task("regress")],
        input: input.clone(),
    };
    let model = ModelRequest { model_spec: spec(""), metadata_field: vec!["signature_def".into()] };
    let calls = [
        ("Predict", predict.encode_to_vec()),
        ("Classify", examples("classify")),
        ("Regress", examples("regress")),
        ("MultiInference", both.encode_to_vec()),
        ("GetModelMetadata", model.encode_to_vec()),
        ("GetModelStatus", model.encode_to_vec()),
    ];
    let all = TEXTS.map(|(route, body)| (route, body.into())).into_iter().chain(calls);
    Ok(all.map(|(route, body)| Input::new(route, [body])).collect())
}
