//! `tenrec run` takes bytes and examples as the server does.

use serde_json::{Value, json};
use tenrec_formats::framed_record;
use tenrec_formats::json::Json;

use crate::rig::*;

#[test]
fn examples_come_as_json_bytes_or_files() {
    let folder = Folder::new();
    // The record for 0 ends in zero bytes, which an .npy file cannot hold.
    let record = |x: &str| Json::parse(&format!(r#"{{"x": {x}}}"#)).unwrap().example().unwrap();
    folder.write("one.bin", record("0.0"));
    folder.write("two.tfrecord", ["0.0", "2.5"].map(|x| framed_record(&record(x))).concat());
    folder.write("two.json", r#"[{"x": 0.0}, {"x": [2.5]}]"#);
    folder.write("other", "words");
    let run = |flag, source| folder.tenrec(&["run", "m", "--json", "-s", "regress", flag, source]);
    let (one, two) = (json!([[0.0]]), json!([[0.0], [2.5]]));
    for (flag, source, expected) in [
        ("-i", r#"{"b64": "Cg8KDQoBeBIIEgYKBAAAAAA="}"#, &one),
        ("-i", r#"{"inputs": [{"b64": "Cg8KDQoBeBIIEgYKBAAAAAA="}]}"#, &one),
        ("--example", r#"{"x": 0.0}"#, &one),
        ("--example", "inputs=one.bin", &one),
        ("--example", "two.tfrecord", &two),
        ("--example", "two.json", &two),
    ] {
        let report: Value = serde_json::from_str(&run(flag, source).unwrap()).unwrap();
        assert_eq!(&report["outputs"]["outputs"]["values"], expected, "{source}");
    }
    assert!(run("--example", "other").unwrap_err().contains("other: not JSON"));
}
