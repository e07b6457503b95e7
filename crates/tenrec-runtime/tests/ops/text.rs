//! String ops. The expected values are TensorFlow's.

use tenrec_ops::attrs;

use super::*;

const INVALID: Code = Code::InvalidArgument;

fn text(text: &str) -> Value {
    strings(&[], &[text])
}

fn texts(texts: &[&str]) -> Value {
    strings(&[texts.len()], texts)
}

#[test]
fn each_string_is_mapped() {
    let characters = attrs! {"unit" => "UTF8_CHAR"};
    let cases: [(_, _, _, &[Value], _); 10] = [
        ("StringLower", attrs! {}, "ÀB", &[], "Àb"),
        ("StringUpper", attrs! {"encoding" => "utf-8"}, "àß", &[], "ÀSS"),
        ("StringStrip", attrs! {}, "\x0b a b\n", &[], "a b"),
        ("Substr", attrs! {}, "hello", &[scalar(-3), scalar(-1)], "llo"),
        ("Substr", characters.clone(), "naïve", &[scalar(2), scalar(2)], "ïv"),
        ("Substr", characters, "naïve", &[scalar(2), scalar(-1)], ""),
        ("EncodeBase64", attrs! {"pad" => true}, "??>?", &[], "Pz8-Pw=="),
        ("DecodeBase64", attrs! {}, "Pz8-Pw", &[], "??>?"),
        ("StringJoin", attrs! {"separator" => "-"}, "a", &[text("b")], "a-b"),
        (
            "StringFormat",
            attrs! {"template" => "%s: %s"},
            "a\n",
            &[vector(&[0.1f32; 7])],
            r#""a\n": [0.1 0.1 0.1 ... 0.1 0.1 0.1]"#,
        ),
    ];
    for (op, attrs, input, others, want) in cases {
        assert_eq!(run(op, attrs, &[&[text(input)], others].concat()), text(want), "{op}");
    }
    assert_fails("Substr", attrs! {}, &[text("a"), scalar(2), scalar(1)], INVALID, "[-1, 1]");
    assert_fails("DecodeBase64", attrs! {}, &[text("a+b/")], INVALID, "base64");
}

#[test]
fn patterns_mean_what_they_do_in_re2() {
    let cases = [
        (r"\w+", "naïve", "<na>ï<ve>"),
        (r"\b", "ïa", "ï<>a<>"),
        ("a*", "baï", "<>b<a>ï<>"),
        ("[[a&&]", "[&b", "<[><&>b"),
        (r"[\d-z]", "1-y", "<1><->y"),
        (r"x{,2}|\<", "x{,2}<", "<x{,2}><<>"),
        (r"\Q.*\E|\101", "A.*", "<A><.*>"),
        (r"(?i)\p{^Greek}[[:punct:]]", "α!b!", "α!<b!>"),
    ];
    for (pattern, input, want) in cases {
        let inputs = [text(input), text(pattern), text(r"<\0>")];
        assert_eq!(run("RegexReplace", attrs! {}, &inputs), text(want), "{pattern}");
    }
    let matches =
        run("StaticRegexFullMatch", attrs! {"pattern" => "a|ab"}, &[texts(&["ab", "abc"])]);
    assert_eq!(matches, bools(&[2], &[true, false]));
    for pattern in ["a)(b", "[z-a]", "a**", r"\1", "a{1001}", "(?x)a", "[a"] {
        assert_fails("RegexFullMatch", attrs! {}, &[text(""), text(pattern)], INVALID, pattern);
    }
}

#[test]
fn strings_are_joined() {
    let grid = strings(&[2, 2], &["a", "b", "c", "d"]);
    assert_eq!(run("ReduceJoin", attrs! {}, &[grid.clone(), vector(&[0, 1])]), text("acbd"));
    assert_fails("ReduceJoin", attrs! {}, &[grid.clone(), scalar(2)], Code::OutOfRange, "axis 2");
    let segments = run("UnsortedSegmentJoin", attrs! {}, &[grid, vector(&[1, 1]), scalar(2)]);
    assert_eq!(segments, strings(&[2, 2], &["", "", "ac", "bd"]));
    let grams = |pad_width: i32| {
        attrs! {
            "separator" => "", "ngram_widths" => [3], "left_pad" => "<", "right_pad" => ">",
            "pad_width" => pad_width, "preserve_short_sequences" => true,
        }
    };
    let words = [texts(&["a", "b", "c"]), vector(&[0i64, 2, 3])];
    assert_eq!(
        run_all("StringNGrams", grams(1), &words),
        [texts(&["<ab", "ab>", "<c>"]), words[1].clone()]
    );
    assert_eq!(run("StringNGrams", grams(0), &words), texts(&["ab", "c"]));
    let known = [Known::Shape(DType::String, &[-1, 3, 4]), Known::Value(scalar(-1))];
    assert_eq!(infer("ReduceJoin", attrs! {"keep_dims" => true}, &known), ["[?,3,1]"]);
}

#[test]
fn numbers_become_text_and_back() {
    let numbers = &[vector(&[-1.5f32, 999999.5, 0.00001])];
    let cases = [
        (attrs! {"shortest" => true}, ["-1.5", "1e+06", "1e-05"]),
        (attrs! {"scientific" => true, "precision" => 1}, ["-1.5e+00", "1.0e+06", "1.0e-05"]),
        (attrs! {"precision" => 0, "width" => 4, "fill" => "0"}, ["-002", "1000000", "0000"]),
    ];
    for (attrs, want) in cases {
        assert_eq!(run("AsString", attrs, numbers), texts(&want));
    }
    assert_eq!(
        run("StringToNumber", attrs! {}, &[texts(&[" .5 ", "-0x1.8p1"])]),
        vector(&[0.5f32, -3.0])
    );
    let ints = attrs! {"out_type" => DType::I32};
    assert_fails("StringToNumber", ints.clone(), &[text("2147483648")], INVALID, "int32");
    let padded = run(
        "DecodePaddedRaw",
        ints.clone().with("little_endian", false),
        &[text("\0\0\x01"), scalar(4)],
    );
    assert_eq!(padded, vector(&[256]));
    assert_fails("DecodeRaw", ints.clone(), &[text("abc")], INVALID, "3 bytes");
    assert_eq!(
        run("ParseTensor", ints, &[run("SerializeTensor", attrs! {}, &[padded])]),
        vector(&[256])
    );
}

#[test]
fn csv_fields_take_quotes_and_defaults() {
    let decode =
        |record| try_run("DecodeCSV", attrs! {}, &[texts(&[record]), vector(&[7]), texts(&[])]);
    assert_eq!(decode(r#","a,""b""#).unwrap(), [vector(&[7]), texts(&["a,\"b"])]);
    for (record, words) in
        [("1,", "no default"), ("1", "2 fields"), ("1,\"a", "closed"), ("x,a", "int32")]
    {
        assert!(decode(record).unwrap_err().message().contains(words), "{record}");
    }
}

#[test]
fn unicode_is_decoded_repaired_and_encoded() {
    let (damaged, utf8) =
        (&[Value::string(&b"a\xe2\x82\xc3\xa9"[..])], attrs! {"input_encoding" => "UTF-8"});
    let decoded = run_all("UnicodeDecodeWithOffsets", utf8.clone(), damaged);
    assert_eq!(decoded, [vector(&[0i64, 3]), vector(&[97, 0xfffd, 0xe9]), vector(&[0i64, 1, 3])]);
    assert_fails("UnicodeDecode", utf8.with("errors", "strict"), damaged, INVALID, "not valid");
    let codes = [vector(&[0x1f600, 0xd800]), vector(&[0i64, 2])];
    let wide = run("UnicodeEncode", attrs! {"output_encoding" => "UTF-16-BE"}, &codes);
    let narrowing = attrs! {"input_encoding" => "utf-16", "output_encoding" => "UTF-8"};
    assert_eq!(run("UnicodeTranscode", narrowing, &[wide]), texts(&["😀\u{fffd}"]));
    let scripts =
        run("UnicodeScript", attrs! {}, &[vector(&[32, 65, 0x4e00, 0x1e900, 0xd800, -1])]);
    assert_eq!(scripts, vector(&[0, 25, 17, 167, 103, -1]));
}
