//! The fields of a SentencePiece model that encoding and decoding use.

use prost::Message;
use tenrec_core::Bytes;

#[derive(Message)]
pub(super) struct ModelProto {
    #[prost(message, repeated, tag = 1)]
    pub pieces: Vec<Piece>,
    #[prost(message, required, tag = 2)]
    pub trainer: TrainerSpec,
    #[prost(message, required, tag = 3)]
    pub normalizer: NormalizerSpec,
    #[prost(message, required, tag = 5)]
    pub denormalizer: NormalizerSpec,
}

#[derive(Message)]
pub(super) struct Piece {
    #[prost(bytes = "bytes", tag = 1)]
    pub text: Bytes,
    #[prost(float, tag = 2)]
    pub score: f32,
    #[prost(enumeration = "Kind", required, tag = 3)]
    pub kind: i32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, prost::Enumeration)]
pub(super) enum Kind {
    Normal = 1,
    Unknown = 2,
    Control = 3,
    UserDefined = 4,
    Unused = 5,
    Byte = 6,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, prost::Enumeration)]
pub(super) enum Algorithm {
    Unigram = 1,
    Bpe = 2,
    Word = 3,
    Character = 4,
}

#[derive(Message)]
pub(super) struct TrainerSpec {
    #[prost(enumeration = "Algorithm", required, tag = 3)]
    pub algorithm: i32,
    #[prost(bool, tag = 24)]
    pub is_space_a_suffix: bool,
    #[prost(bool, tag = 35)]
    pub has_byte_fallback: bool,
    #[prost(string, required, tag = 44, default = " \u{2047} ")]
    pub unknown_surface: String,
    #[prost(string, required, tag = 46, default = "<s>")]
    pub bos: String,
    #[prost(string, required, tag = 47, default = "</s>")]
    pub eos: String,
}

#[derive(Message)]
pub(super) struct NormalizerSpec {
    /// The size of a trie, the trie, and the replacements that its values point to.
    #[prost(bytes = "bytes", tag = 2)]
    pub rules: Bytes,
    #[prost(bool, required, tag = 3, default = true)]
    pub adds_space: bool,
    #[prost(bool, required, tag = 4, default = true)]
    pub removes_extra_spaces: bool,
    #[prost(bool, required, tag = 5, default = true)]
    pub escapes_spaces: bool,
}
