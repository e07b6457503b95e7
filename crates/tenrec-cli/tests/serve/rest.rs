//! Each REST route.

use std::process::Command;

use serde_json::json;

use crate::rig::*;

fn post_gzipped(folder: &Folder, server: &Server, body: &str) -> (u16, String) {
    folder.write("body", body);
    let packed = Command::new("gzip").arg("-c").arg(folder.path("body")).output().unwrap().stdout;
    let headers = format!("Content-Encoding: gzip\r\nContent-Length: {}\r\n", packed.len());
    response(server.begin("POST /v1/models/m:predict", &headers, &packed))
}

#[test]
fn predictions_come_in_rows_and_in_columns() {
    let (folder, big) = (Folder::new(), format!("[{}1.0]", "1.0,".repeat(50_000)));
    let server = folder.serve(&[]);
    for (request, reply) in [
        (
            r#"{"instances": [[0.1], [NaN], [-Infinity]]}"#,
            r#"{"predictions":[[0.1],[NaN],[-Infinity]]}"#,
        ),
        (r#"{"instances": [1.0, 2.0, 5.0]}"#, r#"{"predictions":[1.0,2.0,5.0]}"#),
        (r#"{"instances": [{"x": [3]}, {"x": [4]}]}"#, r#"{"predictions":[[3.0],[4.0]]}"#),
        ("\u{feff}{\"inputs\": {\"x\": [[2]], \"other\": 1}}\r\n", r#"{"outputs":[[2.0]]}"#),
        (&format!(r#"{{"inputs": {big}}}"#), &format!(r#"{{"outputs":{big}}}"#)),
        (
            r#"{"instances": [{"id": 9007199254740993, "text": "é\""}], "signature_name": "echo"}"#,
            r#"{"predictions":[{"id":9007199254740993,"text":"é\"","text_bytes":{"b64":"w6ki"}}]}"#,
        ),
        (
            r#"{"signature_name": "echo", "inputs": {"id": [-1], "text": [{"b64": "/wA="}]}}"#,
            r#"{"outputs":{"id":[-1],"text":[{"b64":"/wA="}],"text_bytes":[{"b64":"/wA="}]}}"#,
        ),
    ] {
        assert_eq!(server.post("m:predict", request), (200, reply.into()));
    }
    assert_eq!(post_gzipped(&folder, &server, ONE).1, r#"{"predictions":[[1.0]]}"#);
}

#[test]
fn examples_are_classified_and_regressed() {
    let folder = Folder::new();
    let server = folder.serve(&[]);
    let request = r#"{"signature_name": "classify", "examples": [{"x": 1.5, "other": ["a"]}]}"#;
    assert_eq!(
        server.post("m:classify", request).1,
        r#"{"results":[[["1.5",1.5],["-1.5",-1.5]]]}"#
    );
    let request =
        r#"{"signature_name": "regress", "context": {"x": 7.0}, "examples": [{}, {"x": 2.0}]}"#;
    assert_eq!(server.post("m/versions/1:regress", request).1, r#"{"results":[7.0,2.0]}"#);
    assert_refused(server.post("m:regress", r#"{"examples": [{}]}"#), 400, "cannot regress");
}

#[test]
fn a_model_has_a_status_metadata_and_metrics() {
    let folder = Folder::new();
    let server = folder.serve(&["--rest_api_enable_cors_support"]);
    let status = json!({"error_code": "OK", "error_message": ""});
    let version = json!({"version": "1", "state": "AVAILABLE", "status": status});
    assert_eq!(server.describe("m"), json!({"model_version_status": [version]}));
    let metadata = server.describe("m/versions/1/metadata");
    assert_eq!(metadata["model_spec"], json!({"name": "m", "signature_name": "", "version": "1"}));
    let shape = json!({"dim": [{"size": "-1", "name": ""}], "unknown_rank": false});
    assert_eq!(
        metadata["metadata"]["signature_def"]["signature_def"]["echo"]["inputs"]["id"],
        json!({"dtype": "DT_INT64", "name": "id:0", "tensor_shape": shape})
    );
    assert_eq!(response(server.begin("OPTIONS /v1/models/m:predict", "", b"")).0, 200);
    server.version("m");
    server.post("unheard-of:predict", ONE);
    for line in [
        r#":tensorflow:serving:request_count{model_name="m",status="OK"} 1"#,
        r#":tensorflow:serving:request_count{model_name="",status="NOT_FOUND"} 1"#,
        r#":tensorflow:serving:request_latency_count{model_name="m",API="predict",entrypoint="REST"} 1"#,
    ] {
        assert!(server.has_metric(line), "{line}");
    }
}

#[test]
fn a_bad_request_is_told_its_fault() {
    let folder = Folder::new();
    let server = folder.serve(&["--max_request_bytes=1M"]);
    let deep = format!(r#"{{"inputs": {}}}"#, "[".repeat(500_000));
    for (body, words) in [
        ("", "not valid JSON"),
        (r#"{"instances": [1,]}"#, "offset 17"),
        (&deep, "nested more than 128 deep"),
        ("[1]", "expected an object"),
        ("{}", "Missing 'inputs' or 'instances' key"),
        (r#"{"instances": []}"#, "at least one"),
        (r#"{"instances": [1], "inputs": 1}"#, "only one"),
        (r#"{"instances": [[1], [2, 3]]}"#, "differ in length"),
        (r#"{"instances": [[1, 2]]}"#, "must be float32[?,1], but is float32[1,2]"),
        (r#"{"instances": ["1"]}"#, "is no float32"),
        (r#"{"instances": [{"x": 1}, {}]}"#, "instance 1"),
        (r#"{"instances": [{"x": 1, "factor": 2}]}"#, "no input 'factor'"),
        (r#"{"signature_name": "z", "inputs": 1}"#, "no signature 'z'"),
        (
            r#"{"signature_name": "echo", "inputs": {"id": [1]}}"#,
            "input 'text', string[?], is missing",
        ),
        (r#"{"signature_name": "echo", "inputs": {"text": {"b64": "!"}}}"#, "not base64"),
    ] {
        assert_refused(server.post("m:predict", body), 400, words);
    }
    let large = " ".repeat(8 << 20);
    assert_refused(server.post("m:predict", &large), 413, "--max_request_bytes");
    assert_refused(post_gzipped(&folder, &server, &large), 413, "--max_request_bytes");
    assert_refused(server.post("n:predict", ONE), 404, "Latest(n)");
    assert_refused(server.post("m/versions/9:predict", ONE), 404, "Specific(m, 9)");
    assert_refused(server.post("m/labels/a:predict", ONE), 400, "label: a");
    assert_refused(server.post("m", ONE), 400, "Malformed request");
    assert_refused(server.get("/v1/models/%ff"), 400, "Malformed request");
    assert_refused(server.get("/v1/models/m/versions/2"), 404, "version 2");
    assert_eq!(server.version("m"), 1);
}
