//! Unicode's normal forms, BERT's own normalisation, and the way back to offsets in the source.

use std::any::Any;
use std::sync::Arc;

use tenrec_text::{BertNormalizer, Edits, Form};

use super::{Writer, bytes_in, in_model, model, offsets, read_splits, write_strings};
use crate::families::sparse::ragged::splits_of;
use crate::prelude::*;

const STRINGS: &str = "input: string -> output: string";
const FORM: &str = "normalization_form: string";

pub(super) const OPS: &[Op] = &[
    Op::new("CaseFoldUTF8", STRINGS, "")
        .infer(infer::like_input)
        .host(|cx| normalize(cx, Form::CaseFold)),
    Op::new("NormalizeUTF8", STRINGS, FORM)
        .infer(|cx| form(cx.attrs).and(infer::like_input(cx)))
        .host(|cx| normalize(cx, form(cx.attrs)?)),
    Op::new(
        "NormalizeUTF8WithOffsetsMap",
        "input: string -> output: string, offsets_map: variant",
        FORM,
    )
    .infer(|cx| form(cx.attrs).map(|_| smallvec![cx.shape(0).clone(); 2]))
    .host(normalize_with_maps),
    Op::new(
        "FindSourceOffsets",
        "offsets_map: variant, input_offsets_values: int64, input_offsets_splits: Tsplits \
         -> output_offsets_values: int64",
        "Tsplits: {int32, int64} = int64",
    )
    .infer(|cx| infer::one([cx.shape(1).count()]))
    .host(source_offsets),
    Op::new(
        "FastBertNormalize",
        "input_values: string, fast_bert_normalizer_model: uint8 \
         -> output_values: string, output_offsets: int64, output_row_splits: int64",
        "get_offsets: bool = false",
    )
    .infer(|cx| {
        let [count] = cx.dims(0)?;
        Ok(smallvec![[count].into(), [None].into(), [count.map(|count| count + 1)].into()])
    })
    .host(normalize_for_bert),
];

struct OffsetMap(Edits);

impl Object for OffsetMap {
    fn describe(&self) -> String {
        "a map of offsets".into()
    }
}

fn form(attrs: &Attrs) -> Result<Form> {
    Ok(match &*attrs.str("normalization_form")?.to_ascii_uppercase() {
        "NFC" => Form::Nfc,
        "NFD" => Form::Nfd,
        "NFKC" => Form::Nfkc,
        "NFKD" => Form::Nfkd,
        other => bail!("'normalization_form' must be NFC, NFD, NFKC or NFKD, not '{other}'"),
    })
}

/// What `write` makes of each string of the first input.
fn rewrite<T: Send>(
    cx: &HostCall<'_>,
    write: impl Fn(&[u8], &mut Vec<u8>) -> Result<T> + Sync,
) -> Result<(Value, Vec<T>)> {
    let texts = cx.input(0).strings()?;
    let write: Writer<'_, T> = &|position, output| write(&texts[position], output);
    write_strings(cx, cx.input(0).shape(), bytes_in(texts), write)
}

fn normalize(cx: &HostCall<'_>, form: Form) -> Result<Values> {
    let (output, _) = rewrite(cx, |text, output| {
        form.normalize(text, output, None);
        Ok(())
    })?;
    Ok(smallvec![output])
}

fn normalize_with_maps(cx: &mut HostCall<'_>) -> Result<Values> {
    let form = form(cx.attrs)?;
    let (output, maps) = rewrite(cx, |text, output| {
        let mut edits = Edits::default();
        form.normalize(text, output, Some(&mut edits));
        Ok(Arc::new(OffsetMap(edits)) as Arc<dyn Object>)
    })?;
    Ok(smallvec![output, Value::from_objects(DType::Variant, cx.input(0).shape(), maps)?])
}

fn source_offsets(cx: &mut HostCall<'_>) -> Result<Values> {
    let (maps, wanted) = (cx.input(0).objects()?, cx.input(1).as_slice::<i64>()?);
    let splits = read_splits(cx.input(2), wanted.len())?;
    let mut rows = Vec::from_iter(splits.windows(2).map(|it| &wanted[it[0]..it[1]]));
    // TensorFlow takes no map for an empty row.
    if rows.len() != maps.len() {
        rows.retain(|row| !row.is_empty());
    }
    let counts = [maps.len(), rows.len()];
    ensure!(
        counts[0] == counts[1],
        "there are {} maps for {} rows of offsets",
        counts[0],
        counts[1]
    );
    let mut sources = try_with_capacity(wanted.len())?;
    for (map, row) in maps.iter().zip(rows) {
        let Some(OffsetMap(edits)) = (&**map as &dyn Any).downcast_ref() else {
            bail!("expected a map of offsets, got {}", map.describe())
        };
        sources.extend(row.iter().map(|&offset| edits.source_offset(offset) as i64));
    }
    Ok(smallvec![Value::vector(&sources)?])
}

fn normalize_for_bert(cx: &mut HostCall<'_>) -> Result<Values> {
    let (model, wants_origins) = (model(cx, 1)?, cx.attrs.bool("get_offsets")?);
    let normalizer = BertNormalizer::new(&model).map_err(in_model)?;
    let (output, origins) = rewrite(cx, |text, output| {
        let mut origins = Vec::new();
        normalizer.normalize(text, output, wants_origins.then_some(&mut origins))?;
        Ok(origins)
    })?;
    let splits = offsets(DType::I64, splits_of(origins.iter().map(Vec::len))?.into_iter())?;
    Ok(smallvec![output, Value::vector(&origins.concat())?, splits])
}
