//! Each gRPC method.

use tenrec_core::{Code, Value};
use tenrec_formats::json::Json;
use tenrec_proto::{Message, TensorProto, decode};
use tenrec_serve::messages::*;

use crate::rig::*;

pub const HEALTH: &str = "/grpc.health.v1.Health/Check";
pub const RELOAD: &str = "/tensorflow.serving.ModelService/HandleReloadConfigRequest";

fn prediction(method: &str) -> String {
    format!("/tensorflow.serving.PredictionService/{method}")
}

pub fn one() -> PredictRequest {
    request("", "x", &Value::from_slice([1, 1], &[1f32]).unwrap())
}

#[test]
fn every_method_answers() {
    let folder = Folder::new();
    folder.add(3);
    let server = folder.serve(&[]);
    block_on(async {
        let mut grpc = Grpc::connect(&server.grpc).await;
        let reply = grpc.predict(&one()).await.unwrap();
        assert_eq!(reply.outputs["y"].float_val, [3.0]);
        let choice = Some(VersionChoice::Number(3));
        assert_eq!(
            reply.model_spec,
            Some(ModelSpec { choice, ..spec("serving_default").unwrap() })
        );

        let examples = vec![Json::parse(r#"{"x": 2.5}"#).unwrap().example().unwrap()];
        let example_list =
            Some(ExampleList { examples, ..Default::default() }.encode_to_vec().into());
        let input = Some(Input { example_list, example_list_with_context: None });
        let request = |name| ExamplesRequest { model_spec: spec(name), input: input.clone() };
        let classes: ExamplesResponse =
            grpc.call(&prediction("Classify"), &request("classify")).await.unwrap();
        let result: ClassificationResult = decode(classes.result.clone().unwrap()).unwrap();
        assert_eq!(
            result.classifications[0].classes[1],
            Class { label: "-2.5".into(), score: -2.5 }
        );
        let numbers: ExamplesResponse =
            grpc.call(&prediction("Regress"), &request("regress")).await.unwrap();
        assert_eq!(
            decode::<RegressionResult>(numbers.result.clone().unwrap()).unwrap().regressions,
            [2.5]
        );
        let task = |name| InferenceTask {
            model_spec: spec(name),
            method_name: format!("tensorflow/serving/{name}"),
        };
        let both = MultiInferenceRequest { tasks: vec![task("classify"), task("regress")], input };
        let both: MultiInferenceResponse =
            grpc.call(&prediction("MultiInference"), &both).await.unwrap();
        assert_eq!(both.results[0].classification_result, classes.result);
        assert_eq!(both.results[1].regression_result, numbers.result);

        let model =
            ModelRequest { model_spec: spec(""), metadata_field: vec!["signature_def".into()] };
        let reply: GetModelMetadataResponse =
            grpc.call(&prediction("GetModelMetadata"), &model).await.unwrap();
        let signatures: SignatureDefMap =
            decode(reply.metadata["signature_def"].value.clone()).unwrap();
        assert_eq!(signatures.signature_def.len(), 7);
        let reply: GetModelStatusResponse =
            grpc.call("/tensorflow.serving.ModelService/GetModelStatus", &model).await.unwrap();
        assert_eq!(
            Vec::from_iter(reply.model_version_status.iter().map(|it| (it.version, it.state))),
            [(3, 30)]
        );
        assert_eq!(grpc.call::<i32>(HEALTH, &String::new()).await, Ok(1));
        assert_eq!(
            grpc.call::<i32>(HEALTH, &"x".to_owned()).await.unwrap_err().code(),
            Code::NotFound
        );
    });
}

#[test]
fn a_bad_call_is_told_its_fault() {
    let folder = Folder::new();
    let server = folder.serve(&["--max_request_bytes=1M"]);
    let with = |float_val: Vec<f32>, dims: &[usize]| {
        let tensor_shape = Some((&tenrec_core::Shape::from(dims)).into());
        let tensor = TensorProto { dtype: 1, tensor_shape, float_val, ..Default::default() };
        framed(&PredictRequest {
            inputs: [("x".into(), tensor.encode_to_vec().into())].into(),
            ..one()
        })
    };
    let (invalid, exhausted, integer) =
        (Code::InvalidArgument, Code::ResourceExhausted, Value::scalar(1).unwrap());
    block_on(async {
        let mut grpc = Grpc::connect(&server.grpc).await;
        for (body, code, words) in [
            (framed(&()), invalid, "Missing ModelSpec"),
            (framed(&one()).slice(..9), invalid, "one whole message"),
            (b"\0\0\0\0\x01\xff"[..].into(), invalid, "not a valid PredictRequest"),
            (framed(&request("", "x", &integer)), invalid, "must be float32"),
            (framed(&request("z", "x", &integer)), Code::FailedPrecondition, "no signature"),
            (
                framed(&PredictRequest { output_filter: vec!["factor".into()], ..one() }),
                invalid,
                "no output",
            ),
            (
                framed(&PredictRequest { output_filter: vec![String::new(); 100_000], ..one() }),
                exhausted,
                "fields",
            ),
            (with(vec![1.0; 3], &[2, 1]), invalid, "3 elements"),
            (with(vec![1.0], &[1 << 28, 1]), exhausted, "--max_request_bytes"),
            (with(vec![1.0; 1 << 19], &[1 << 19, 1]), exhausted, "--max_request_bytes"),
            (with(vec![1.0], &[1; 300]), invalid, "300 axes"),
        ] {
            let error = grpc.send(PREDICT, body, None).await.unwrap_err();
            assert!(error.code() == code && error.message().contains(words), "{error:?}");
        }
        assert_eq!(grpc.call::<()>("/a/b", &()).await.unwrap_err().code(), Code::Unimplemented);
        assert_eq!(grpc.call::<()>(RELOAD, &()).await.unwrap_err().code(), Code::PermissionDenied);
        grpc.predict(&one()).await.unwrap();
    });
}
