//! The messages of `tensorflow.eager.EagerService`, `tensorflow.WorkerService` and gRPC's health
//! service. As in `tenrec-proto`, each declares only the fields that Tenrec uses.

use std::collections::BTreeMap;

use prost::{Message, Oneof};
use tenrec_core::{Buffer, Bytes, HostBuffer, Result, Value};
use tenrec_formats::AttrMap;
use tenrec_proto::{FunctionDef, FunctionDefLibrary, TensorProto, TensorShapeProto};

/// An operation with this id gets its outputs in the reply, and leaves none on the worker.
pub const NO_ID: i64 = -1;

#[derive(Clone, PartialEq, Message)]
pub struct ServerDef {
    #[prost(message, optional, tag = "1")]
    pub cluster: Option<ClusterDef>,
    #[prost(string, tag = "2")]
    pub job_name: String,
    #[prost(int32, tag = "3")]
    pub task_index: i32,
    /// An encoded `ConfigProto`, which is passed on whole.
    #[prost(bytes = "bytes", tag = "4")]
    pub default_session_config: Bytes,
    #[prost(string, tag = "5")]
    pub protocol: String,
    #[prost(message, optional, tag = "7")]
    pub cluster_device_filters: Option<ClusterDeviceFilters>,
}

#[derive(Clone, PartialEq, Message)]
pub struct ClusterDef {
    #[prost(message, repeated, tag = "1")]
    pub job: Vec<JobDef>,
}

#[derive(Clone, PartialEq, Message)]
pub struct JobDef {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(btree_map = "int32, string", tag = "2")]
    pub tasks: BTreeMap<i32, String>,
}

#[derive(Clone, PartialEq, Message)]
pub struct ClusterDeviceFilters {
    #[prost(message, repeated, tag = "1")]
    pub jobs: Vec<JobDeviceFilters>,
}

#[derive(Clone, PartialEq, Message)]
pub struct JobDeviceFilters {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(btree_map = "int32, message", tag = "2")]
    pub tasks: BTreeMap<i32, TaskDeviceFilters>,
}

#[derive(Clone, PartialEq, Message)]
pub struct TaskDeviceFilters {
    #[prost(string, repeated, tag = "1")]
    pub device_filters: Vec<String>,
}

#[derive(Clone, PartialEq, Message)]
pub struct DeviceAttributes {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(string, tag = "2")]
    pub device_type: String,
    #[prost(int64, tag = "4")]
    pub memory_limit: i64,
    /// Random, and new in each process.
    #[prost(fixed64, tag = "6")]
    pub incarnation: u64,
}

/// `GetStatusResponse` and `UpdateContextResponse`.
#[derive(Clone, PartialEq, Message)]
pub struct DeviceList {
    #[prost(message, repeated, tag = "1")]
    pub devices: Vec<DeviceAttributes>,
}

#[derive(Clone, PartialEq, Message)]
pub struct CreateContextRequest {
    #[prost(message, optional, tag = "1")]
    pub server_def: Option<ServerDef>,
    #[prost(int64, tag = "3")]
    pub keep_alive_secs: i64,
    #[prost(message, repeated, tag = "6")]
    pub devices: Vec<DeviceAttributes>,
    #[prost(fixed64, tag = "7")]
    pub context_id: u64,
    #[prost(fixed64, tag = "8")]
    pub view_id: u64,
    #[prost(bool, tag = "10")]
    pub clear_existing_contexts: bool,
}

#[derive(Clone, PartialEq, Message)]
pub struct CreateContextResponse {
    #[prost(message, repeated, tag = "2")]
    pub devices: Vec<DeviceAttributes>,
}

#[derive(Clone, PartialEq, Message)]
pub struct UpdateContextRequest {
    #[prost(message, optional, tag = "1")]
    pub server_def: Option<ServerDef>,
    #[prost(message, repeated, tag = "2")]
    pub devices: Vec<DeviceAttributes>,
    #[prost(fixed64, tag = "3")]
    pub context_id: u64,
    #[prost(fixed64, tag = "4")]
    pub view_id: u64,
}

/// `KeepAliveRequest`, and the start of `WaitQueueDoneRequest`.
#[derive(Clone, PartialEq, Message)]
pub struct ContextId {
    #[prost(fixed64, tag = "1")]
    pub context_id: u64,
}

#[derive(Clone, PartialEq, Message)]
pub struct KeepAliveResponse {
    #[prost(fixed64, tag = "1")]
    pub view_id: u64,
}

#[derive(Clone, PartialEq, Message)]
pub struct CloseContextRequest {
    #[prost(fixed64, tag = "1")]
    pub context_id: u64,
    #[prost(fixed64, tag = "2")]
    pub view_id: u64,
}

#[derive(Clone, PartialEq, Message)]
pub struct EnqueueRequest {
    #[prost(fixed64, tag = "1")]
    pub context_id: u64,
    /// Encoded [`QueueItem`]s, which is how the queue and the journal keep them.
    #[prost(bytes = "bytes", repeated, tag = "3")]
    pub queue: Vec<Bytes>,
}

#[derive(Clone, PartialEq, Message)]
pub struct QueueItem {
    #[prost(oneof = "Command", tags = "1, 2, 3, 4, 5, 6, 8")]
    pub command: Option<Command>,
}

#[derive(Clone, PartialEq, Oneof)]
pub enum Command {
    #[prost(message, tag = "1")]
    Release(RemoteTensorHandle),
    #[prost(message, tag = "2")]
    Run(Operation),
    #[prost(message, tag = "3")]
    Store(SendTensorOp),
    #[prost(message, boxed, tag = "4")]
    Register(Box<RegisterFunctionOp>),
    #[prost(message, tag = "5")]
    CleanUp(CleanupFunctionOp),
    #[prost(message, tag = "6")]
    Sync(()),
    #[prost(message, tag = "8")]
    Remove(RemoveFunctionOp),
}

#[derive(Clone, PartialEq, Message)]
pub struct RemoteTensorHandle {
    #[prost(int64, tag = "1")]
    pub op_id: i64,
    #[prost(int32, tag = "2")]
    pub output_num: i32,
    #[prost(string, tag = "3")]
    pub device: String,
    #[prost(int32, tag = "5")]
    pub dtype: i32,
}

#[derive(Clone, PartialEq, Message)]
pub struct Operation {
    #[prost(int64, tag = "1")]
    pub id: i64,
    #[prost(string, tag = "2")]
    pub name: String,
    #[prost(btree_map = "string, message", tag = "5")]
    pub attrs: AttrMap,
    #[prost(string, tag = "6")]
    pub device: String,
    #[prost(bool, tag = "7")]
    pub is_component_function: bool,
    #[prost(int64, tag = "8")]
    pub func_step_id: i64,
    #[prost(bool, tag = "9")]
    pub is_function: bool,
    #[prost(message, repeated, tag = "10")]
    pub inputs: Vec<Input>,
}

/// It has one of the two.
#[derive(Clone, PartialEq, Message)]
pub struct Input {
    #[prost(message, optional, tag = "1")]
    pub handle: Option<RemoteTensorHandle>,
    #[prost(message, optional, boxed, tag = "2")]
    pub tensor: Option<Box<TensorProto>>,
}

#[derive(Clone, PartialEq, Message)]
pub struct SendTensorOp {
    #[prost(int64, tag = "1")]
    pub op_id: i64,
    #[prost(message, repeated, tag = "2")]
    pub tensors: Vec<TensorProto>,
    #[prost(string, tag = "3")]
    pub device: String,
}

#[derive(Clone, PartialEq, Message)]
pub struct RegisterFunctionOp {
    #[prost(message, optional, tag = "1")]
    pub function: Option<FunctionDef>,
    #[prost(bool, tag = "2")]
    pub is_component_function: bool,
    #[prost(message, optional, tag = "3")]
    pub library: Option<FunctionDefLibrary>,
}

#[derive(Clone, PartialEq, Message)]
pub struct RemoveFunctionOp {
    #[prost(string, tag = "1")]
    pub name: String,
}

#[derive(Clone, PartialEq, Message)]
pub struct CleanupFunctionOp {
    #[prost(int64, tag = "1")]
    pub step_id: i64,
}

#[derive(Clone, PartialEq, Message)]
pub struct EnqueueResponse {
    #[prost(message, repeated, tag = "1")]
    pub replies: Vec<Reply>,
}

/// `QueueResponse` and `RunComponentFunctionResponse`.
#[derive(Clone, PartialEq, Message)]
pub struct Reply {
    #[prost(message, repeated, tag = "1")]
    pub shapes: Vec<TensorShapeProto>,
    #[prost(message, repeated, tag = "2")]
    pub tensors: Vec<TensorProto>,
}

#[derive(Clone, PartialEq, Message)]
pub struct RunComponentFunctionRequest {
    #[prost(fixed64, tag = "1")]
    pub context_id: u64,
    #[prost(message, optional, tag = "2")]
    pub operation: Option<Operation>,
    #[prost(int32, repeated, tag = "3")]
    pub output_nums: Vec<i32>,
}

#[derive(Clone, PartialEq, Message)]
pub struct RecvTensorRequest {
    #[prost(int64, tag = "1")]
    pub step_id: i64,
    #[prost(string, tag = "2")]
    pub key: String,
    #[prost(int64, tag = "7")]
    pub request_id: i64,
}

#[derive(Clone, PartialEq, Message)]
pub struct RecvTensorResponse {
    #[prost(message, optional, tag = "1")]
    pub tensor: Option<TensorProto>,
    #[prost(bool, tag = "2")]
    pub is_dead: bool,
}

#[derive(Clone, PartialEq, Message)]
pub struct HealthCheckRequest {
    #[prost(string, tag = "1")]
    pub service: String,
}

#[derive(Clone, PartialEq, Message)]
pub struct HealthCheckResponse {
    /// 1 is serving, and 3 an unknown service.
    #[prost(int32, tag = "1")]
    pub status: i32,
}

/// The message for a value on the host. It shares the elements.
pub(crate) fn tensor(value: &Value) -> Result<TensorProto> {
    let Some(Buffer::Host(buffer)) = value.buffer() else { return TensorProto::from_value(value) };
    Ok(TensorProto {
        dtype: value.dtype() as i32,
        tensor_shape: Some(value.shape().into()),
        tensor_content: Bytes::from_owner(buffer.clone()),
        ..TensorProto::default()
    })
}

impl Command {
    /// The encoded [`QueueItem`]. It shares no memory with a tensor, whose owner may write to it.
    pub(crate) fn encoded(self) -> Result<Bytes> {
        let item = QueueItem { command: Some(self) };
        let length = crate::net::checked_length(&item)?;
        let mut buffer = HostBuffer::zeroed(length)?;
        item.encode_raw(&mut buffer.bytes_mut().unwrap_or_default());
        Ok(Bytes::from_owner(buffer))
    }
}
