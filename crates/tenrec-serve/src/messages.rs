//! The messages of `tensorflow.serving`, with only the fields that Tenrec uses.
//!
//! Those parts of a request that grow when they are decoded stay encoded, until their size has
//! been checked.

use std::collections::BTreeMap;

use prost::encoding::{DecodeContext, decode_key, skip_field};
use prost::{Message, Oneof};
use tenrec_core::{Bytes, Result, ensure};
use tenrec_proto::{Any, TensorProto};

/// Far more than a message has, unless it lists examples or elements.
pub(crate) const MAX_FIELDS: usize = 1 << 16;

/// Decodes a message that has at most `max_fields` at its top level.
pub(crate) fn decode<M: Message + Default>(bytes: Bytes, max_fields: usize) -> Result<M> {
    let (mut rest, mut count) = (&bytes[..], 0);
    // A field takes two bytes or more. Damage is left for the decoder to report.
    while bytes.len() / 2 > max_fields
        && let Ok((tag, kind)) = decode_key(&mut rest)
        && skip_field(kind, tag, &mut rest, DecodeContext::default()).is_ok()
    {
        count += 1;
        ensure!(count <= max_fields, ResourceExhausted, "a message has over {max_fields} fields");
    }
    tenrec_proto::decode(bytes)
}

#[derive(Clone, PartialEq, Message)]
pub struct ModelSpec {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(oneof = "VersionChoice", tags = "2, 4")]
    pub choice: Option<VersionChoice>,
    #[prost(string, tag = "3")]
    pub signature_name: String,
}

#[derive(Clone, PartialEq, Oneof)]
pub enum VersionChoice {
    #[prost(message, tag = "2")]
    Number(i64),
    #[prost(string, tag = "4")]
    Label(String),
}

#[derive(Clone, PartialEq, Message)]
pub struct PredictRequest {
    #[prost(message, optional, tag = "1")]
    pub model_spec: Option<ModelSpec>,
    /// Encoded [`TensorProto`]s.
    #[prost(btree_map = "string, bytes", tag = "2")]
    pub inputs: BTreeMap<String, Bytes>,
    #[prost(string, repeated, tag = "3")]
    pub output_filter: Vec<String>,
}

#[derive(Clone, PartialEq, Message)]
pub struct PredictResponse {
    #[prost(btree_map = "string, message", tag = "1")]
    pub outputs: BTreeMap<String, TensorProto>,
    #[prost(message, optional, tag = "2")]
    pub model_spec: Option<ModelSpec>,
}

/// A [`TensorProto`]'s rank, at no cost in memory.
#[derive(Message)]
pub(crate) struct TensorCensus {
    #[prost(message, optional, tag = "2")]
    pub shape: Option<ShapeCensus>,
}

#[derive(Message)]
pub(crate) struct ShapeCensus {
    #[prost(message, repeated, tag = "2")]
    pub dim: Vec<()>,
}

/// A `ClassificationRequest` or a `RegressionRequest`.
#[derive(Clone, PartialEq, Message)]
pub struct ExamplesRequest {
    #[prost(message, optional, tag = "1")]
    pub model_spec: Option<ModelSpec>,
    #[prost(message, optional, tag = "2")]
    pub input: Option<Input>,
}

/// One of these is an encoded [`ExampleList`].
#[derive(Clone, PartialEq, Message)]
pub struct Input {
    #[prost(bytes = "bytes", optional, tag = "1")]
    pub example_list: Option<Bytes>,
    #[prost(bytes = "bytes", optional, tag = "2")]
    pub example_list_with_context: Option<Bytes>,
}

#[derive(Clone, PartialEq, Message)]
pub struct ExampleList {
    #[prost(bytes = "bytes", repeated, tag = "1")]
    pub examples: Vec<Bytes>,
    #[prost(bytes = "bytes", tag = "2")]
    pub context: Bytes,
}

/// A `ClassificationResponse` or a `RegressionResponse`.
#[derive(Clone, PartialEq, Message)]
pub struct ExamplesResponse {
    /// An encoded [`ClassificationResult`] or [`RegressionResult`].
    #[prost(bytes = "bytes", optional, tag = "1")]
    pub result: Option<Bytes>,
    #[prost(message, optional, tag = "2")]
    pub model_spec: Option<ModelSpec>,
}

#[derive(Clone, PartialEq, Message)]
pub struct ClassificationResult {
    #[prost(message, repeated, tag = "1")]
    pub classifications: Vec<Classifications>,
}

#[derive(Clone, PartialEq, Message)]
pub struct Classifications {
    #[prost(message, repeated, tag = "1")]
    pub classes: Vec<Class>,
}

#[derive(Clone, PartialEq, Message)]
pub struct Class {
    #[prost(string, tag = "1")]
    pub label: String,
    #[prost(float, tag = "2")]
    pub score: f32,
}

#[derive(Clone, PartialEq, Message)]
pub struct RegressionResult {
    #[prost(message, repeated, tag = "1")]
    pub regressions: Vec<f32>,
}

#[derive(Clone, PartialEq, Message)]
pub struct MultiInferenceRequest {
    #[prost(message, repeated, tag = "1")]
    pub tasks: Vec<InferenceTask>,
    #[prost(message, optional, tag = "2")]
    pub input: Option<Input>,
}

#[derive(Clone, PartialEq, Message)]
pub struct InferenceTask {
    #[prost(message, optional, tag = "1")]
    pub model_spec: Option<ModelSpec>,
    #[prost(string, tag = "2")]
    pub method_name: String,
}

#[derive(Clone, PartialEq, Message)]
pub struct MultiInferenceResponse {
    #[prost(message, repeated, tag = "1")]
    pub results: Vec<InferenceResult>,
}

#[derive(Clone, PartialEq, Message)]
pub struct InferenceResult {
    #[prost(message, optional, tag = "1")]
    pub model_spec: Option<ModelSpec>,
    #[prost(bytes = "bytes", optional, tag = "2")]
    pub classification_result: Option<Bytes>,
    #[prost(bytes = "bytes", optional, tag = "3")]
    pub regression_result: Option<Bytes>,
}

/// A `GetModelMetadataRequest`, or without fields a `GetModelStatusRequest`.
#[derive(Clone, PartialEq, Message)]
pub struct ModelRequest {
    #[prost(message, optional, tag = "1")]
    pub model_spec: Option<ModelSpec>,
    #[prost(string, repeated, tag = "2")]
    pub metadata_field: Vec<String>,
}

#[derive(Clone, PartialEq, Message)]
pub struct GetModelMetadataResponse {
    #[prost(message, optional, tag = "1")]
    pub model_spec: Option<ModelSpec>,
    #[prost(btree_map = "string, message", tag = "2")]
    pub metadata: BTreeMap<String, Any>,
}

/// The signatures stay encoded, so that clients get every field of them.
#[derive(Clone, PartialEq, Message)]
pub struct SignatureDefMap {
    #[prost(btree_map = "string, bytes", tag = "1")]
    pub signature_def: BTreeMap<String, Vec<u8>>,
}

/// That part of a `MetaGraphDef`.
#[derive(Message)]
pub(crate) struct MetaGraphSignatures {
    #[prost(btree_map = "string, bytes", tag = "5")]
    pub signature_def: BTreeMap<String, Vec<u8>>,
}

/// That part of a `SignatureDef`.
#[derive(Message)]
pub(crate) struct SignatureDefaults {
    #[prost(btree_map = "string, message", tag = "4")]
    pub defaults: BTreeMap<String, TensorProto>,
}

#[derive(Clone, PartialEq, Message)]
pub struct GetModelStatusResponse {
    #[prost(message, repeated, tag = "1")]
    pub model_version_status: Vec<ModelVersionStatus>,
}

#[derive(Clone, PartialEq, Message)]
pub struct ModelVersionStatus {
    #[prost(int64, tag = "1")]
    pub version: i64,
    #[prost(int32, tag = "2")]
    pub state: i32,
    #[prost(message, optional, tag = "3")]
    pub status: Option<StatusProto>,
}

#[derive(Clone, PartialEq, Message)]
pub struct StatusProto {
    #[prost(int32, tag = "1")]
    pub error_code: i32,
    #[prost(string, tag = "2")]
    pub error_message: String,
}

#[derive(Clone, PartialEq, Message)]
pub struct ReloadConfigRequest {
    /// An encoded `ModelServerConfig`.
    #[prost(bytes = "bytes", tag = "1")]
    pub config: Bytes,
}

#[derive(Clone, PartialEq, Message)]
pub struct ReloadConfigResponse {
    #[prost(message, optional, tag = "1")]
    pub status: Option<StatusProto>,
}

/// A record of a warm-up file.
#[derive(Clone, PartialEq, Message)]
pub struct PredictionLog {
    #[prost(message, optional, tag = "2")]
    pub classify_log: Option<LoggedCall>,
    #[prost(message, optional, tag = "3")]
    pub regress_log: Option<LoggedCall>,
    #[prost(message, optional, tag = "4")]
    pub multi_inference_log: Option<LoggedCall>,
    #[prost(message, optional, tag = "6")]
    pub predict_log: Option<LoggedCall>,
}

#[derive(Clone, PartialEq, Message)]
pub struct LoggedCall {
    #[prost(bytes = "bytes", tag = "1")]
    pub request: Bytes,
}
