//! What a SavedModel says about its variables.

use std::collections::BTreeMap;

use prost::Message;
use tenrec_core::Bytes;

use crate::BytesList;

/// A `MetaGraphDef` of which only the parts about variables are kept, and those still encoded.
#[derive(Clone, PartialEq, Message)]
pub struct MetaGraphVariables {
    #[prost(btree_map = "string, bytes", tag = "4")]
    pub collection_def: BTreeMap<String, Bytes>,
    #[prost(bytes = "bytes", tag = "7")]
    pub object_graph_def: Bytes,
}

/// A `CollectionDef` of encoded messages.
#[derive(Clone, PartialEq, Message)]
pub struct BytesCollection {
    #[prost(message, optional, tag = "2")]
    pub bytes_list: Option<BytesList>,
}

#[derive(Clone, PartialEq, Message)]
pub struct VariableDef {
    /// The tensor that is its handle or reference.
    #[prost(string, tag = "1")]
    pub variable_name: String,
}

#[derive(Clone, PartialEq, Message)]
pub struct SavedObjectGraph {
    #[prost(message, repeated, tag = "1")]
    pub nodes: Vec<SavedObject>,
    #[prost(btree_map = "string, message", tag = "2")]
    pub concrete_functions: BTreeMap<String, SavedConcreteFunction>,
}

#[derive(Clone, PartialEq, Message)]
pub struct SavedObject {
    #[prost(message, optional, tag = "7")]
    pub variable: Option<SavedVariable>,
}

#[derive(Clone, PartialEq, Message)]
pub struct SavedVariable {
    #[prost(bool, tag = "3")]
    pub trainable: bool,
}

#[derive(Clone, PartialEq, Message)]
pub struct SavedConcreteFunction {
    /// The objects that are the function's last arguments.
    #[prost(int32, repeated, tag = "2")]
    pub bound_inputs: Vec<i32>,
}
