//! What a SavedModel says about its variables and custom gradients.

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
    #[prost(message, optional, tag = "9")]
    pub constant: Option<SavedConstant>,
    #[prost(message, optional, tag = "12")]
    pub captured_tensor: Option<CapturedTensor>,
}

#[derive(Clone, PartialEq, Message)]
pub struct SavedConstant {
    /// The name of its node in the graph.
    #[prost(string, tag = "1")]
    pub operation: String,
}

/// A tensor inside a function, which a gradient function uses.
#[derive(Clone, PartialEq, Message)]
pub struct CapturedTensor {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(string, tag = "2")]
    pub concrete_function: String,
}

#[derive(Clone, PartialEq, Message)]
pub struct SavedVariable {
    #[prost(bool, tag = "3")]
    pub trainable: bool,
    #[prost(string, tag = "6")]
    pub name: String,
}

#[derive(Clone, PartialEq, Message)]
pub struct SavedConcreteFunction {
    /// The objects that are the function's last arguments.
    #[prost(int32, repeated, tag = "2")]
    pub bound_inputs: Vec<i32>,
    /// An encoded [`StructuredValue`].
    #[prost(bytes = "bytes", tag = "4")]
    pub output_signature: Bytes,
}

/// What a Python function returns, as far as a gradient function does.
#[derive(Clone, PartialEq, Message)]
pub struct StructuredValue {
    #[prost(bytes = "bytes", optional, tag = "1")]
    pub none_value: Option<Bytes>,
    #[prost(bytes = "bytes", optional, tag = "33")]
    pub tensor_spec_value: Option<Bytes>,
    /// Of encoded values, like the tuple.
    #[prost(message, optional, tag = "51")]
    pub list_value: Option<BytesList>,
    #[prost(message, optional, tag = "52")]
    pub tuple_value: Option<BytesList>,
}

/// A `MetaGraphDef` of which only the way to the registered gradients is kept.
#[derive(Clone, PartialEq, Message)]
pub struct MetaGraphGradients {
    #[prost(message, optional, tag = "2")]
    pub graph_def: Option<GraphGradients>,
    #[prost(bytes = "bytes", tag = "7")]
    pub object_graph_def: Bytes,
}

#[derive(Clone, PartialEq, Message)]
pub struct GraphGradients {
    #[prost(message, optional, tag = "2")]
    pub library: Option<LibraryGradients>,
}

#[derive(Clone, PartialEq, Message)]
pub struct LibraryGradients {
    #[prost(message, repeated, tag = "3")]
    pub registered_gradients: Vec<RegisteredGradient>,
}

#[derive(Clone, PartialEq, Message)]
pub struct RegisteredGradient {
    #[prost(string, tag = "1")]
    pub gradient_func: String,
    #[prost(string, tag = "2")]
    pub registered_op_type: String,
}
