use tenrec_core::{DType, Value};
use tenrec_proto::{Example, FeatureKind, decode};

use super::*;

fn read(text: &str, dtype: DType) -> Result<Value> {
    Json::parse(text)?.tensor(dtype)
}

#[test]
fn numbers_and_bytes_are_exact() {
    let floats = read(" [[0.1, -Infinity], [NaN, 2E+1]]\n", DType::F32).unwrap();
    assert_eq!(format!("{:?}", floats.as_slice::<f32>().unwrap()), "[0.1, -inf, NaN, 20.0]");
    assert_eq!(floats.shape()[..], [2, 2]);
    let integers = read("[9007199254740993, -9223372036854775808, 2.0]", DType::I64).unwrap();
    assert_eq!(integers.to_i64s().unwrap(), [(1 << 53) + 1, i64::MIN, 2]);
    assert_eq!(read("18446744073709551615", DType::U64), Value::scalar(u64::MAX));
    let strings = read(r#"["\u00e9\"]", {"b64": "YQA="}, {"b64": "YQ\nA"}]"#, DType::String);
    assert_eq!(strings.unwrap().strings().unwrap(), ["é\"]", "a\0", "a\0"]);
    assert_eq!(read("[[], []]", DType::I32).unwrap().shape()[..], [2, 0]);
}

#[test]
fn ragged_arrays_and_unfit_numbers_are_refused() {
    for (text, dtype, message) in [
        ("[[1], [2, 3]]", DType::I32, "the arrays at depth 1 differ in length"),
        ("[[1], 2]", DType::I32, "the arrays at depth 1 differ in length"),
        ("[[], [[]]]", DType::I32, "[] is no int32"),
        ("[1, [2]]", DType::I32, "[2] is no int32"),
        ("[1.0, 1.5]", DType::I32, "1.5 is no int32"),
        ("[256]", DType::U8, "256 does not fit in uint8"),
        ("[-1]", DType::U64, "-1 does not fit in uint64"),
        ("1e6", DType::F16, "1000000.0 does not fit in float16"),
        ("1e39", DType::F32, "1e39 does not fit in float32"),
        (r#"{"b64": "YQ", "c": 1}"#, DType::String, r#"{"b64": "YQ", "c": 1} is no string"#),
    ] {
        assert_eq!(read(text, dtype).unwrap_err().message(), message);
    }
}

#[test]
fn the_grammar_is_that_of_serde_json() {
    let pieces =
        ["[", "]", "{", "}", ",", ":", "\"é\"", "\"", "0", "1", "-", ".", "e", " ", "null"];
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..50_000 {
        let text: String = (0..random.usize(..7)).flat_map(|_| random.choice(pieces)).collect();
        let theirs = serde_json::from_str::<serde_json::Value>(&text).map_err(|it| it.to_string());
        let is_valid = theirs.as_ref().err().is_none_or(|error| error.contains("out of range"));
        let is_comparable = theirs.is_ok() || !is_valid;
        assert!(!is_comparable || Json::parse(&text).is_ok() == is_valid, "{text}");
    }
    assert!(Json::parse(&"[".repeat(1 << 20)).unwrap_err().message().contains("128 deep"));
}

#[test]
fn a_feature_takes_its_kind_from_its_values() {
    let json = Json::parse(r#"{"a": [1, 2.5], "b": [true, 7], "c": {"b64": "AA=="}, "d": []}"#);
    let example: Example = decode(json.unwrap().example().unwrap()).unwrap();
    let kinds = Vec::from_iter(example.features.unwrap().feature.into_values().map(|it| it.kind));
    use FeatureKind::*;
    let [Some(Floats(a)), Some(Integers(b)), Some(Strings(c)), None] = &kinds[..] else {
        panic!("{kinds:?}")
    };
    assert_eq!(
        (&a.value[..], &b.value[..], &c.value[0][..]),
        (&[1.0, 2.5][..], &[1, 7][..], &[0][..])
    );
    let mixed = Json::parse(r#"{"a": [1, "x"]}"#).unwrap().example().unwrap_err();
    assert_eq!(mixed.message(), "feature 'a': \"x\" is no int64");
}
