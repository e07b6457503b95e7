//! What the recorded cases of TensorFlow Text cannot show: errors, sampling and damaged models.

use std::collections::BTreeMap;

use tenrec_ops::attrs;

use super::*;

/// A SentencePiece model with no rules of normalisation. `algorithm` is 1 for unigram and 2 for BPE.
fn sentencepiece(algorithm: u8, pieces: &[(&str, f32)]) -> Value {
    let field = |tag: u8, content: &[u8]| [&[tag << 3 | 2, content.len() as u8], content].concat();
    let mut model =
        [field(1, b"\x0a\x01?\x18\x02"), field(2, &[0x18, algorithm]), field(3, b"\x18\x00")]
            .concat();
    for (text, score) in pieces {
        model.extend(field(
            1,
            &[&field(1, text.as_bytes())[..], &[0x15], &score.to_le_bytes()].concat(),
        ));
    }
    run("SentencepieceOp", attrs! { "model" => Bytes::from(model) }, &[])
}

fn tokenize_inputs(model: Value, texts: &[&str], nbest: i32, alpha: f32) -> Vec<Value> {
    let texts = strings(&[texts.len()], texts);
    [vec![model, texts, scalar(nbest), scalar(alpha)], vec![bools(&[], &[false]); 3]].concat()
}

/// Checks how often "abc" is cut in each way, to within six standard deviations.
#[track_caller]
fn assert_shares(model: &Value, nbest: i32, alpha: f32, odds: &[(&[i32], f64)]) {
    const DRAWS: usize = 4000;
    let inputs = tokenize_inputs(model.clone(), &["abc"; DRAWS], nbest, alpha);
    let outputs = run_all("SentencepieceTokenizeOp", attrs! {}, &inputs);
    let (ids, mut counts) = (outputs[0].as_slice::<i32>().unwrap(), BTreeMap::new());
    for row in outputs[1].to_i64s().unwrap().windows(2) {
        *counts.entry(&ids[row[0] as usize..row[1] as usize]).or_insert(0.0) += 1.0 / DRAWS as f64;
    }
    let total: f64 = odds.iter().map(|(_, odds)| odds).sum();
    let is_near = |(way, odds): &(&[i32], f64)| (counts[way] - odds / total).abs() < 0.05;
    assert!(counts.len() == odds.len() && odds.iter().all(is_near), "{counts:?}");
}

#[test]
fn sampling_follows_the_scores() {
    let pieces = [("a", -1.0), ("b", -1.0), ("c", -1.0), ("ab", -0.5), ("bc", -1.5)];
    let ways: [&[i32]; 3] = [&[4, 3], &[1, 5], &[1, 2, 3]];
    let odds = Vec::from_iter(
        ways.into_iter().zip([-1.5, -2.5, -3.0].map(|score: f64| (0.5 * score).exp())),
    );
    assert_shares(&sentencepiece(1, &pieces), -1, 0.5, &odds);
    assert_shares(&sentencepiece(1, &pieces), 2, 0.5, &odds[..2]);
    let dropout = Vec::from_iter(ways.into_iter().zip([0.6, 0.4 * 0.6, 0.4 * 0.4]));
    assert_shares(&sentencepiece(2, &pieces), -1, 0.4, &dropout);
}

#[test]
fn bad_requests_are_errors() {
    let (model, invalid) = (sentencepiece(1, &[("a", -1.0)]), Code::InvalidArgument);
    assert_fails(
        "SentencepieceOp",
        attrs! { "model" => "text" },
        &[],
        invalid,
        "the tokenizer's model",
    );
    let ids = [model.clone(), vector(&[2])];
    assert_fails("SentencepieceIdToStringOp", attrs! {}, &ids, Code::OutOfRange, "[0, 2)");
    let mut inputs = tokenize_inputs(model, &["a"], 0, 1.0);
    inputs[4] = bools(&[], &[true]);
    assert_fails("SentencepieceTokenizeOp", attrs! {}, &inputs, invalid, "no piece '<s>'");
    inputs[2] = vector(&[1, 1]);
    assert_fails("SentencepieceTokenizeOp", attrs! {}, &inputs, invalid, "one number for each");
    let form = attrs! { "normalization_form" => "NFX" };
    assert_fails("NormalizeUTF8", form, &[Value::string("a")], invalid, "NFX");
}

#[test]
fn an_empty_match_is_no_delimiter() {
    let inputs = [strings(&[1], &["aé  b"]), Value::string("( *)"), Value::string("()")];
    let tokens = run("RegexSplitWithOffsets", attrs! {}, &inputs);
    assert_eq!(tokens, strings(&[2], &["aé", "b"]));
}

#[test]
fn damaged_models_never_panic_or_hang() {
    let mut random = fastrand::Rng::with_seed(1);
    let (mut models, mut refusals) = (0, 0);
    let mut damage = |bytes: &[u8]| {
        let mut bytes = bytes.to_vec();
        for _ in 0..random.usize(1..40) {
            let at = random.usize(..bytes.len());
            bytes[at] = [0, 1, 0xff, random.u8(..)][random.usize(..4)];
        }
        bytes
    };
    for (op, attrs, inputs) in recorded::calls_of_tensors() {
        let model = inputs.iter().position(|input| input.dtype() == DType::U8);
        if op != "SentencepieceOp" && !(op.contains("Fast") && model.is_some()) {
            continue;
        }
        models += 1;
        for _ in 0..100 {
            let mut inputs = inputs.clone();
            let result = if let Some(model) = model {
                inputs[model] = vector(&damage(inputs[model].bytes().unwrap()));
                try_run(&op, attrs.clone(), &inputs)
            } else {
                let file = Bytes::from(damage(attrs.bytes("model").unwrap()));
                try_run(&op, attrs! { "model" => file }, &[]).and_then(|mut model| {
                    let inputs = tokenize_inputs(model.remove(0), &["the ﬁve\tTenrecs é"], 0, 1.0);
                    try_run("SentencepieceTokenizeOp", attrs! {}, &inputs)
                })
            };
            refusals += usize::from(result.is_err());
        }
    }
    assert!(models > 8 && refusals > 100, "{refusals} refusals of {models} models");
}
