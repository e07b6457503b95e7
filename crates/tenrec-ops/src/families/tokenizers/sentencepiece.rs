//! SentencePiece, whose model is a resource, and the fast tokenizer, whose model is a tensor.

use std::sync::Arc;

use tenrec_text::{Encoder, FastDecoder, FastEncoder, Framing, Search, SentencePiece};

use super::Column::{Ends, RowSplits, Starts, Values as Pieces};
use super::{detokenize, in_model, model, tokenize, vectors};
use crate::families::state::resource::{find_or_create, scalar_inputs};
use crate::prelude::*;

macro_rules! tokenize_arguments {
    ($model:literal $(, $offsets:literal)?) => {
        concat!(
            $model,
            ", input: string, nbest_size: int32, alpha: float32, add_bos: bool, add_eos: bool, \
             reverse: bool -> output_values: out_type, output_splits: Tsplits"
            $(, $offsets)?
        )
    };
}

const fn tokenizer(name: &'static str, arguments: &'static str) -> Op {
    let attrs = "out_type: {int32, string} = int32; Tsplits: {int32, int64} = int64; return_nbest: bool = false";
    Op::new(name, arguments, attrs).stateful().infer(framed).host(encode)
}

const fn mapping(name: &'static str, arguments: &'static str, host: HostFn) -> Op {
    Op::new(name, arguments, "").stateful().infer(|cx| infer::one(cx.shape(1).clone())).host(host)
}

pub(super) const OPS: &[Op] = &[
    Op::new(
        "SentencepieceOp",
        "-> handle: resource",
        "model: string = ''; container: string = ''; shared_name: string = ''; \
         use_node_name_sharing: bool = false",
    )
    .stateful()
    .infer(infer::scalars)
    .host(create),
    tokenizer("SentencepieceTokenizeOp", tokenize_arguments!("sp_handle: resource")),
    tokenizer(
        "SentencepieceTokenizeWithOffsetsOp",
        tokenize_arguments!("sp_handle: resource", ", output_offset_starts: int64, output_offset_limits: int64"),
    ),
    Op::new(
        "SentencepieceDetokenizeOp",
        "sp_handle: resource, input_values: T, input_splits: Tsplits, add_bos: bool, add_eos: bool, \
         reverse: bool -> output: string",
        "T: {int32, string} = int32; Tsplits: {int32, int64} = int64",
    )
    .stateful()
    .infer(framed)
    .host(decode),
    Op::new("SentencepieceVocabSizeOp", "sp_handle: resource -> vocab_size: int32", "")
        .stateful()
        .infer(scalar_inputs)
        .host(|cx| Ok(smallvec![Value::scalar(resource(cx)?.vocabulary_size() as i32)?])),
    mapping("SentencepieceIdToStringOp", "sp_handle: resource, input: int32 -> values: string", |cx| {
        let (model, ids) = (resource(cx)?, cx.input(1));
        let pieces = ids.as_slice()?.iter().map(|&id| model.piece(id).cloned());
        Ok(smallvec![NewStrings::collect(ids.shape(), pieces)?])
    }),
    mapping("SentencepieceStringToIdOp", "sp_handle: resource, input: string -> values: int32", |cx| {
        let (model, pieces) = (resource(cx)?, cx.input(1));
        let ids = Vec::from_iter(pieces.strings()?.iter().map(|piece| model.id(piece) as i32));
        Ok(smallvec![Value::from_slice(pieces.shape(), &ids)?])
    }),
    Op::new(
        "TFText>FastSentencepieceTokenize",
        tokenize_arguments!("sp_model: uint8"),
        "out_type: {int32} = int32; Tsplits: {int32, int64} = int32",
    )
    .infer(framed)
    .host(|cx| {
        let (model, framing) = (model(cx, 0)?, framing(cx)?);
        let encoder = FastEncoder::new(&model).map_err(in_model)?;
        tokenize(cx, cx.input(1), &[Pieces, RowSplits], &|part| {
            part.rows(|text, tokens| {
                encoder.encode(text, framing, tokens);
                Ok(())
            })
        })
    }),
    Op::new(
        "TFText>FastSentencepieceDetokenize",
        "sp_model: uint8, input_values: int32, input_splits: Tsplits -> output: string",
        "Tsplits: {int32, int64} = int64",
    )
    .infer(vectors)
    .host(|cx| {
        let model = model(cx, 0)?;
        let decoder = FastDecoder::new(&model).map_err(in_model)?;
        detokenize(cx, cx.input(1).as_slice()?, cx.input(2), |ids, text| decoder.decode(ids, text))
    }),
];

/// The last three inputs are the flags of a [`Framing`].
fn framed(cx: &Infer<'_>) -> Result<Shapes> {
    (cx.inputs.len() - 3..cx.inputs.len()).try_for_each(|input| cx.check_scalar(input))?;
    vectors(cx)
}

fn framing(cx: &HostCall<'_>) -> Result<Framing> {
    let flag = |from_end: usize| cx.input(cx.inputs.len() - from_end).to_i64().map(|it| it != 0);
    Ok(Framing { adds_bos: flag(3)?, adds_eos: flag(2)?, reverses: flag(1)? })
}

fn resource<'a>(cx: &'a HostCall<'_>) -> Result<&'a SentencePiece> {
    cx.input(0).object("a SentencePiece model")
}

fn create(cx: &mut HostCall<'_>) -> Result<Values> {
    let file = cx.attrs.bytes("model")?;
    // A graph runs this again for each request. The model keeps its file, so no other has its address.
    let own_name = (!cx.node.is_empty()).then(|| format!("{} {:p}", cx.node, file.as_ptr()));
    let shared_name = Some(cx.attrs.str("shared_name")?).filter(|name| !name.is_empty());
    let model: Arc<SentencePiece> =
        find_or_create(cx, shared_name.or(own_name.as_deref()), || {
            SentencePiece::new(file.clone()).map_err(in_model)
        })?;
    Ok(smallvec![Value::resource(model)])
}

fn encode(cx: &mut HostCall<'_>) -> Result<Values> {
    let [_, texts, sizes, alphas] = cx.args();
    for option in [sizes, alphas] {
        let fits = option.shape().rank() == 0 || option.count() == texts.count();
        ensure!(
            fits,
            "'nbest_size' and 'alpha' must be scalars, or have one number for each string"
        );
    }
    let (sizes, alphas) = (sizes.as_slice::<i32>()?, alphas.as_slice::<f32>()?);
    let lists_best = cx.attrs.bool("return_nbest")?;
    let search = |position: usize| match sizes[position % sizes.len()] {
        size @ 1.. if lists_best => Ok(Search::NBest(size as usize)),
        size if lists_best => {
            bail!("with 'return_nbest', 'nbest_size' must be positive, not {size}")
        }
        0 | 1 => Ok(Search::Best),
        size => Ok(Search::Sample {
            among: size.try_into().ok(),
            alpha: alphas[position % alphas.len()],
        }),
    };
    let (model, framing, seed) = (resource(cx)?, framing(cx)?, cx.host.entropy());
    tokenize(cx, texts, &[Pieces, RowSplits, Starts, Ends], &|part| {
        let mut encoder = Encoder::new(model, framing, seed ^ part.first as u64)?;
        part.any_rows(|position, text, tokens| encoder.encode(text, search(position)?, tokens))
    })
}

fn decode(cx: &mut HostCall<'_>) -> Result<Values> {
    let ([_, tokens, splits], model, reverses) = (cx.args(), resource(cx)?, framing(cx)?.reverses);
    let pieces: Result<Vec<(&[u8], u32)>> = match tokens.dtype() {
        DType::String => {
            tokens.strings()?.iter().map(|piece| Ok((&piece[..], model.id(piece)))).collect()
        }
        _ => tokens.as_slice()?.iter().map(|&id| Ok((&model.piece(id)?[..], id as u32))).collect(),
    };
    detokenize(cx, &pieces?, splits, |pieces, text| match reverses {
        true => model.decode(&Vec::from_iter(pieces.iter().rev().copied()), text),
        false => model.decode(pieces, text),
    })
}
