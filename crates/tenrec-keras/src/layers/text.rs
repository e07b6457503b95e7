//! Layers with a vocabulary.

use tenrec_core::{Bytes, DType, Result, Value, bail, ensure, err};
use tenrec_ops::attrs;

use super::categorical::{Encoding, encode, encoding, hash};
use crate::call::Call;
use crate::definition::{Definition, layer};
use crate::tensor::Tensor;

const PUNCTUATION: &str = r"[!-/:-@\[-`{-~]";

pub(super) const LAYERS: &[Definition] = &[
    layer(
        "StringLookup IntegerLookup",
        "vocabulary vocabulary_size vocabulary_dtype has_input_vocabulary max_tokens idf_weights \
         num_oov_indices=1 oov_token oov_method salt mask_token invert output_mode \
         pad_to_max_tokens encoding",
        lookup,
    )
    .weights("!idf_weights?output_mode=tf_idf"),
    layer(
        "TextVectorization",
        "vocabulary vocabulary_size has_input_vocabulary max_tokens idf_weights standardize split \
         ngrams output_mode output_sequence_length pad_to_max_tokens encoding num_oov_indices=1 \
         oov_token=\"[UNK]\" mask_token=\"\"",
        vectorize,
    )
    .weights("!idf_weights?output_mode=tf_idf"),
];

/// Ids go to the mask, then to the buckets for unknown tokens, then to the tokens in order.
struct Vocabulary<'a> {
    cx: Call<'a>,
    tokens: Value,
    first_unknown: i64,
    first_token: i64,
    /// How many ids an encoding has room for.
    depth: i64,
}

impl<'a> Vocabulary<'a> {
    fn of(cx: Call<'a>) -> Result<Vocabulary<'a>> {
        let mut words = words(cx)?;
        let special = |key| cx.get(key).given().map(|it| word(it.json));
        let mask = special("mask_token").filter(|_| encoding(cx) == Ok(Encoding::Int));
        let (first_unknown, unknown) = (mask.iter().len(), cx.get("num_oov_indices").int()?.max(0));
        let first_token = first_unknown + unknown as usize;
        let starts_with_specials = words.len() >= first_token
            && words[..first_unknown] == *mask.as_slice()
            && words[first_unknown..first_token]
                .iter()
                .all(|it| Some(it) == special("oov_token").as_ref());
        words.drain(..if starts_with_specials { first_token } else { 0 });
        let size = (first_token + words.len()) as i64;
        let stated = cx.get("vocabulary_size").given().map_or(Ok(size), |stated| stated.int())?;
        ensure!(stated == size, DataLoss, "its vocabulary has {size} tokens, not {stated}");
        let tokens = match cx.variant() {
            "IntegerLookup" => {
                let numbers: Option<Vec<i64>> =
                    words.iter().map(|word| word.parse().ok()).collect();
                Value::vector(&numbers.ok_or_else(|| err!(DataLoss, "a token is no integer"))?)?
            }
            _ => Value::from_strings([words.len()], words.into_iter().map(Bytes::from).collect())?,
        };
        let depth = if cx.is("pad_to_max_tokens") { cx.get("max_tokens").count()? } else { size };
        let (first_unknown, first_token) = (first_unknown as i64, first_token as i64);
        Ok(Vocabulary { cx, tokens, first_unknown, first_token, depth })
    }

    /// Looks `x` up in a table from the tokens to their ids, or the other way.
    fn find(&self, x: Tensor<'a>, is_inverse: bool, default: Tensor<'a>) -> Result<Tensor<'a>> {
        let graph = self.cx.graph;
        let ids = Vec::from_iter((self.first_token..).take(self.tokens.count()));
        let mut sides = [self.tokens.clone(), Value::vector(&ids)?];
        sides.rotate_left(is_inverse.into());
        let attrs = attrs! {
            "shared_name" => &*graph.local_name("table"),
            "key_dtype" => sides[0].dtype(),
            "value_dtype" => sides[1].dtype(),
        };
        let table = graph.node("HashTableV2", &[], attrs);
        let sides = sides.map(|side| graph.fed_at_setup(&graph.local_name("vocabulary"), side));
        graph.run_at_setup(table.op("LookupTableImportV2", &sides));
        Ok(table.op("LookupTableFindV2", &[x, default]).with_shape(&x.shape()))
    }

    fn ids(&self, x: Tensor<'a>) -> Result<Tensor<'a>> {
        let (cx, x) = (self.cx, x.cast(self.tokens.dtype()));
        let number = |id: i64| cx.graph.number(DType::I64, id as f64);
        let buckets = self.first_token - self.first_unknown;
        let mut ids =
            self.find(x, false, number(if buckets == 1 { self.first_unknown } else { -1 }))?;
        if let Some(mask) = cx.get("mask_token").given() {
            let id = number(if self.first_unknown == 1 { 0 } else { self.depth });
            ids = x.op("Equal", &[mask.tensor_of(x.dtype())?]).select(id, ids);
        }
        let is_known = || ids.against("NotEqual", -1.0);
        Ok(match buckets {
            0 => {
                let all = is_known().reduce("All", &Vec::from_iter(0..ids.rank()), false);
                let why = text(cx, "a token is not in the vocabulary, and num_oov_indices is 0");
                ids.after(&[all.op("Assert", &[why])])
            }
            1 => ids,
            _ => {
                let is_hashed = cx.get("oov_method").choice(&["floormod", "farmhash"])? == 1;
                let bucket = match is_hashed || x.dtype() == DType::String {
                    true => hash(cx, x, buckets)?,
                    false => x.against("FloorMod", buckets as f64),
                };
                is_known().select(ids, bucket + self.first_unknown as f64)
            }
        })
    }

    fn encode(&self, ids: Tensor<'a>) -> Result<Tensor<'a>> {
        let cx = self.cx;
        let is_integer = cx.version().is_3() || encoding(cx)? == Encoding::Int;
        let y = encode(cx, ids, self.depth, if is_integer { DType::I64 } else { DType::F32 })?;
        Ok(cx.stored("idf_weights").map_or(y, |weights| y.cast(weights.dtype()) * weights))
    }
}

fn text<'a>(cx: Call<'a>, text: &'static str) -> Tensor<'a> {
    cx.graph.constant(Ok(Value::string(text)))
}

fn word(json: &serde_json::Value) -> String {
    json.as_str().map_or_else(|| json.to_string(), String::from)
}

/// The vocabulary as the settings or the archive have it.
fn words(cx: Call<'_>) -> Result<Vec<String>> {
    let is_utf8 = cx.get("encoding").choice(&["utf-8", "utf8"]);
    match (cx.get("vocabulary").json.as_array(), &cx.layer.vocabulary) {
        _ if is_utf8.is_err() => is_utf8.map(|_| Vec::new()),
        (Some(listed), _) => Ok(listed.iter().map(word).collect()),
        (_, Some(file)) => {
            let text = str::from_utf8(file).map_err(|_| err!("its vocabulary is not UTF-8"))?;
            Ok(lines(text, cx.get("vocabulary_size").int().unwrap_or(0)))
        }
        _ => bail!(DataLoss, "the file does not have its vocabulary"),
    }
}

/// The tokens that Keras joined with line breaks, of which there should be `count`. A model of
/// characters has the line break itself among them, which leaves two empty lines.
fn lines(text: &str, count: i64) -> Vec<String> {
    let is_from_windows = text.matches("\r\n").count() == text.matches('\n').count();
    let mut tokens = Vec::<String>::new();
    for line in text.split(if is_from_windows { "\r\n" } else { "\n" }) {
        match tokens.last_mut() {
            Some(last) if last.is_empty() && line.is_empty() => last.push('\n'),
            _ => tokens.push(line.into()),
        }
    }
    while tokens.len() as i64 > count && tokens.pop_if(|it| matches!(&**it, "" | "\n")).is_some() {}
    tokens
}

fn lookup(cx: Call<'_>) -> Result<Tensor<'_>> {
    let (x, vocabulary) = (cx.input()?, Vocabulary::of(cx)?);
    if !cx.is("invert") {
        return vocabulary.encode(vocabulary.ids(x)?);
    }
    let (ids, dtype) = (x.cast(DType::I64), vocabulary.tokens.dtype());
    let tokens = vocabulary.find(ids, true, cx.get("oov_token").tensor_of(dtype)?)?;
    let mask = cx.get("mask_token").given().map(|mask| mask.tensor_of(dtype)).transpose()?;
    Ok(mask.map_or(tokens, |mask| ids.against("Equal", 0.0).select(mask, tokens)))
}

fn vectorize(cx: Call<'_>) -> Result<Tensor<'_>> {
    let (graph, vocabulary, mut x) = (cx.graph, Vocabulary::of(cx)?, cx.input()?);
    let steps = ["", "lower", "strip_punctuation", "lower_and_strip_punctuation"];
    let steps = cx.get("standardize").choice(&steps)?;
    if steps & 1 != 0 {
        x = x.map("StringLower");
    }
    if steps & 2 != 0 {
        x = x.op_with(
            "StaticRegexReplace",
            &[],
            attrs! { "pattern" => PUNCTUATION, "rewrite" => "" },
        );
    }
    let length = cx.get("output_sequence_length").given().map(|it| it.count()).transpose()?;
    let (tokens, splits) = tokenize(cx, x)?;
    // Padding is the mask, or an id that no encoding counts.
    let padding = if encoding(cx)? == Encoding::Int { 0 } else { vocabulary.depth };
    let ids = vocabulary.ids(tokens)?;
    let shape = graph.ints(&[-1, length.unwrap_or(-1)]).cast(DType::I64);
    let operands: [&[_]; 4] = [&[shape], &[ids], &[ids.like(padding as f64)], &[splits]];
    let dense = graph.node(
        "RaggedTensorToTensor",
        &operands,
        attrs! { "row_partition_types" => ["ROW_SPLITS"] },
    );
    let dense = dense.with_shape(&[x.dim(0), length.map(|length| length as usize)].into());
    let is_flat = x.rank() == 1 && !cx.is("split") && encoding(cx)? == Encoding::Int;
    vocabulary.encode(if is_flat { dense.squeeze(&[1]) } else { dense })
}

/// The tokens of all samples, and where those of each start and end.
fn tokenize<'a>(cx: Call<'a>, x: Tensor<'a>) -> Result<(Tensor<'a>, Tensor<'a>)> {
    let (flat, split) = (x.reshape(&[-1]), cx.get("split"));
    let fits = x.rank() == 1 || x.rank() == 2 && (x.dim(1) == Some(1) || !cx.is("split"));
    ensure!(fits, "its input must have one text for each sample");
    let starts = |x: Tensor<'a>| (x.size(0) + 1.0).count_up().cast(DType::I64);
    let (tokens, splits) = match split.choice(&["", "whitespace", "character"])? {
        0 => (flat, starts(x) * x.expand_to(2, 1).size(1).cast(DType::I64)),
        1 => {
            let words = flat.op("StringSplitV2", &[text(cx, "")]);
            let rows = words.pick(1, 0).expand(0);
            let splits = rows.op_with(
                "LowerBound",
                &[starts(x).expand(0)],
                attrs! { "out_type" => DType::I64 },
            );
            (words.output(1), splits.reshape(&[-1]))
        }
        _ => {
            let splits = flat.op_with("UnicodeDecode", &[], attrs! { "input_encoding" => "UTF-8" });
            let (codes, attrs) = (splits.output(1), attrs! { "output_encoding" => "UTF-8" });
            (codes.op_with("UnicodeEncode", &[starts(codes)], attrs), splits)
        }
    };
    let widths = match (cx.get("ngrams").json.is_array(), cx.get("ngrams").ints()?) {
        (_, widths) if widths.is_empty() => return Ok((tokens, splits)),
        (false, most) => Vec::from_iter(1..=most[0].min(1024)),
        (true, widths) => widths,
    };
    let attrs = attrs! {
        "separator" => " ",
        "ngram_widths" => widths,
        "left_pad" => "",
        "right_pad" => "",
        "pad_width" => 0,
        "preserve_short_sequences" => false,
    };
    let ngrams = tokens.op_with("StringNGrams", &[splits], attrs);
    Ok((ngrams, ngrams.output(1)))
}
