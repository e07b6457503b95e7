//! WordPiece, on a lookup table or on the model of the fast tokenizer.

use tenrec_text::{FastWordpiece, Wordpiece};

use super::Column::{Ends, RowLengths, RowSplits, Starts, Values as Pieces};
use super::{detokenize, in_model, model, tokenize, vectors};
use crate::families::state::table::Table;
use crate::prelude::*;

pub(super) const OPS: &[Op] = &[
    Op::new(
        "WordpieceTokenizeWithOffsets",
        "input_values: string, vocab_lookup_table: resource -> output_values: string, \
         output_row_lengths: int64, start_values: int64, limit_values: int64",
        "suffix_indicator: string; max_bytes_per_word: int; max_chars_per_token: int = 0; \
         use_unknown_token: bool; unknown_token: string; split_unknown_characters: bool = false; \
         output_row_partition_type: {'row_lengths', 'row_splits'} = 'row_lengths'",
    )
    .stateful()
    .infer(|cx| cx.check_scalar(1).and(vectors(cx)))
    .host(tokenize_by_table),
    Op::new(
        "FastWordpieceTokenizeWithOffsets",
        "input_values: string, wp_model: uint8 -> output_subwords: string, output_ids: int64, \
         output_row_splits: int64, start_values: int64, end_values: int64",
        "",
    )
    .infer(vectors)
    .host(|cx| {
        let model = model(cx, 1)?;
        let tokenizer = FastWordpiece::new(&model).map_err(in_model)?;
        tokenize(cx, cx.input(0), &[Pieces, Pieces, RowSplits, Starts, Ends], &|part| {
            part.rows(|text, tokens| tokenizer.tokenize(text, tokens))
        })
    }),
    Op::new(
        "TFText>FastWordpieceDetokenize",
        "input_values: int32, input_row_splits: int64, wp_model: uint8 -> output_words: string",
        "",
    )
    .infer(vectors)
    .host(|cx| {
        let model = model(cx, 2)?;
        let tokenizer = FastWordpiece::new(&model).map_err(in_model)?;
        detokenize(cx, cx.input(0).as_slice()?, cx.input(1), |ids, text| {
            tokenizer.detokenize(ids, text)
        })
    }),
];

fn tokenize_by_table(cx: &mut HostCall<'_>) -> Result<Values> {
    let attrs = cx.attrs;
    let max_characters = attrs.size("max_chars_per_token").ok().filter(|&count| count > 0);
    let wants_splits = attrs.str("output_row_partition_type")? == "row_splits";
    let columns = [Pieces, if wants_splits { RowSplits } else { RowLengths }, Starts, Ends];
    Table::of(cx.input(1))?.as_vocabulary(|contains, longest_piece| {
        tokenize(cx, cx.input(0), &columns, &|part| {
            let mut tokenizer = Wordpiece {
                contains,
                longest_piece,
                suffix_indicator: attrs.bytes("suffix_indicator")?,
                unknown: attrs
                    .bool("use_unknown_token")?
                    .then_some(&attrs.bytes("unknown_token")?[..]),
                max_word_bytes: attrs.size("max_bytes_per_word")?,
                max_piece_characters: max_characters.unwrap_or(usize::MAX),
                splits_unknown: attrs.bool("split_unknown_characters")?,
                scratch: Default::default(),
            };
            part.rows(|word, tokens| {
                tokenizer.tokenize(word, tokens);
                Ok(())
            })
        })
    })
}
