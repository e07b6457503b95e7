//! SentencePiece (Kudo and Richardson, 2018), as TensorFlow Text has it: version 0.1.96.

mod bpe;
mod encoder;
mod fast;
mod normalizer;
mod proto;
mod unigram;

use rustc_hash::FxHashMap;
use tenrec_core::{Bytes, Object, Result, ensure, err};

pub use encoder::{Encoder, Search};
pub use fast::{FastDecoder, FastEncoder};
use normalizer::{Normalized, Normalizer};
use proto::{Kind, ModelProto};

use crate::trie::{self, Trie};
use crate::utf8;

/// What stands for a space in pieces.
const SPACE: &[u8] = "▁".as_bytes();

/// How a row begins and ends, and whether it is then reversed.
#[derive(Clone, Copy)]
pub struct Framing {
    pub adds_bos: bool,
    pub adds_eos: bool,
    pub reverses: bool,
}

/// A piece of a normalised text, which starts where the one before it ends.
#[derive(Clone, Copy)]
struct Cut {
    id: u32,
    end: usize,
}

pub struct SentencePiece {
    model: ModelProto,
    /// Tries of the pieces that text can match, and of those among them that the user defined.
    pieces: Vec<u8>,
    symbols: Vec<u8>,
    /// The other pieces.
    reserved: FxHashMap<Bytes, u32>,
    unknown: u32,
    /// The id for each byte, if unknown text falls back on bytes.
    byte_ids: Vec<u32>,
    scores: unigram::Scores,
}

impl Object for SentencePiece {
    fn describe(&self) -> String {
        "a SentencePiece model".into()
    }
}

impl SentencePiece {
    pub fn new(file: Bytes) -> Result<SentencePiece> {
        let model: ModelProto = tenrec_proto::decode(file)?;
        let (mut pieces, mut symbols, mut reserved) =
            (Vec::new(), Vec::new(), FxHashMap::default());
        for (piece, id) in model.pieces.iter().zip(0..) {
            ensure!(!piece.text.is_empty(), "piece {id} is empty");
            match piece.kind() {
                Kind::Normal | Kind::Unused => pieces.push((&piece.text[..], id)),
                Kind::UserDefined => symbols.push((&piece.text[..], id)),
                _ => _ = reserved.insert(piece.text.clone(), id),
            }
        }
        pieces.extend(&symbols);
        let unknown = model.pieces.iter().position(|piece| piece.kind() == Kind::Unknown);
        let byte_id = |byte: usize| {
            let id = reserved.get(format!("<0x{byte:02X}>").as_bytes()).copied();
            id.ok_or_else(|| err!("the model falls back on bytes, but has no piece for {byte}"))
        };
        let byte_count = if model.trainer.has_byte_fallback { 256 } else { 0 };
        Ok(SentencePiece {
            unknown: unknown.ok_or_else(|| err!("the model has no unknown piece"))? as u32,
            byte_ids: (0..byte_count).map(byte_id).collect::<Result<_>>()?,
            pieces: trie::build(pieces)?,
            symbols: trie::build(symbols)?,
            scores: unigram::Scores::of(&model.pieces),
            reserved,
            model,
        })
    }

    pub fn vocabulary_size(&self) -> usize {
        self.model.pieces.len()
    }

    pub fn piece(&self, id: i32) -> Result<&Bytes> {
        let (piece, count) = (self.model.pieces.get(id as usize), self.vocabulary_size());
        Ok(&piece.ok_or_else(|| err!(OutOfRange, "id {id} is not in [0, {count})"))?.text)
    }

    pub fn id(&self, piece: &[u8]) -> u32 {
        let reserved = self.reserved.get(piece).copied();
        reserved.or_else(|| Trie::new(&self.pieces).get(piece)).unwrap_or(self.unknown)
    }

    fn kind(&self, id: u32) -> Kind {
        self.model.pieces[id as usize].kind()
    }

    /// The ids that begin and end a row.
    fn frame(&self, framing: Framing) -> Result<[Option<u32>; 2]> {
        let id = |is_wanted: bool, piece: &str| {
            let id = is_wanted.then(|| self.id(piece.as_bytes()));
            ensure!(id != Some(self.unknown), "the model has no piece '{piece}'");
            Ok(id)
        };
        let trainer = &self.model.trainer;
        Ok([id(framing.adds_bos, &trainer.bos)?, id(framing.adds_eos, &trainer.eos)?])
    }

    /// Adds the text of `pieces`, which come with their ids, to `output`. One that the model lacks
    /// stands for itself.
    pub fn decode(&self, pieces: &[(&[u8], u32)], output: &mut Vec<u8>) -> Result<()> {
        let ModelProto { trainer, normalizer, denormalizer, .. } = &self.model;
        let drops_first_space = normalizer.adds_space || normalizer.removes_extra_spaces;
        let start = output.len();
        let is_byte = |&(_, id): &(&[u8], u32)| self.kind(id) == Kind::Byte;
        for run in pieces.chunk_by(|a, b| is_byte(a) && is_byte(b)) {
            let (mut piece, id) = run[0];
            match self.kind(id) {
                Kind::Control => {}
                Kind::Byte => append_bytes(run.iter().map(|&(piece, _)| piece), output),
                Kind::Unknown if self.model.pieces[id as usize].text == piece => {
                    output.extend_from_slice(trainer.unknown_surface.as_bytes());
                }
                Kind::Unknown => output.extend_from_slice(piece),
                _ => {
                    if drops_first_space && output.len() == start {
                        piece = piece.strip_prefix(SPACE).unwrap_or(piece);
                    }
                    append_unescaped(piece, output);
                }
            }
        }
        if !denormalizer.rules.is_empty() {
            let mut restored = Normalized::default();
            let denormalizer = Normalizer::new(denormalizer, Trie::new(&[]), false)?;
            denormalizer.normalize(&output[start..], &mut restored);
            output.splice(start.., restored.text);
        }
        Ok(())
    }
}

fn append_unescaped(mut piece: &[u8], output: &mut Vec<u8>) {
    while let [first, rest @ ..] = piece {
        let (byte, rest) = piece.strip_prefix(SPACE).map_or((*first, rest), |rest| (b' ', rest));
        output.push(byte);
        piece = rest;
    }
}

/// Pieces such as `<0x41>`. Each byte that is no part of a character becomes U+FFFD.
fn append_bytes<'a>(pieces: impl Iterator<Item = &'a [u8]>, output: &mut Vec<u8>) {
    let byte = |piece: &[u8]| u8::from_str_radix(str::from_utf8(piece.get(3..5)?).ok()?, 16).ok();
    let bytes = Vec::from_iter(pieces.map(|piece| byte(piece).unwrap_or(0xff)));
    for (character, span) in utf8::characters(&bytes) {
        match character {
            Some(_) => output.extend_from_slice(&bytes[span]),
            None => span.for_each(|_| output.extend_from_slice("\u{fffd}".as_bytes())),
        }
    }
}
