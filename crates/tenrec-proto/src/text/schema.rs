//! The names that the text format has for the fields that Tenrec uses.

use Kind::{Bool, DataType, Double, Float, Message, Text};

pub struct Schema {
    pub name: &'static str,
    fields: &'static [Field],
    /// Whether any other field is skipped. Where a misspelt name would change what a graph
    /// computes, the fields to skip are listed instead.
    pub is_open: bool,
}

pub struct Field {
    pub name: &'static str,
    /// Less than 128.
    pub number: u32,
    pub kind: Kind,
    pub is_repeated: bool,
}

#[derive(Clone, Copy)]
pub enum Kind {
    Message(&'static Schema),
    /// A string or bytes.
    Text,
    /// With the least and the greatest.
    Integer(i128, i128),
    Float,
    Double,
    Bool,
    DataType,
    Ignored,
}

impl Schema {
    pub fn find(&self, name: &str) -> Option<&'static Field> {
        self.fields.iter().find(|field| field.name == name)
    }
}

pub const fn closed(name: &'static str, fields: &'static [Field]) -> Schema {
    Schema { name, fields, is_open: false }
}

pub const fn open(name: &'static str, fields: &'static [Field]) -> Schema {
    Schema { name, fields, is_open: true }
}

pub const fn one(name: &'static str, number: u32, kind: Kind) -> Field {
    Field { name, number, kind, is_repeated: false }
}

pub const fn many(name: &'static str, number: u32, kind: Kind) -> Field {
    Field { name, number, kind, is_repeated: true }
}

pub const fn ignored(name: &'static str) -> Field {
    many(name, 0, Kind::Ignored)
}

/// An entry of a map from strings.
macro_rules! entry {
    ($value:expr) => {
        closed("a map's entry", &[one("key", 1, Text), one("value", 2, $value)])
    };
}

const INT32: Kind = Kind::Integer(i32::MIN as i128, i32::MAX as i128);
pub const INT64: Kind = Kind::Integer(i64::MIN as i128, i64::MAX as i128);
pub const UINT32: Kind = Kind::Integer(0, u32::MAX as i128);
const UINT64: Kind = Kind::Integer(0, u64::MAX as i128);

pub static IGNORED: Field = ignored("");
pub static ANYTHING: Schema = open("a message", &[]);

pub static GRAPH: Schema = closed(
    "GraphDef",
    &[
        many("node", 1, Message(&NODE)),
        one("library", 2, Message(&LIBRARY)),
        one("versions", 4, Message(&VERSIONS)),
        ignored("version"),
        ignored("debug_info"),
    ],
);

static NODE: Schema = closed(
    "NodeDef",
    &[
        one("name", 1, Text),
        one("op", 2, Text),
        many("input", 3, Text),
        one("device", 4, Text),
        many("attr", 5, Message(&ATTR_ENTRY)),
        ignored("experimental_debug_info"),
        ignored("experimental_type"),
    ],
);

static VERSIONS: Schema =
    open("VersionDef", &[one("producer", 1, INT32), one("min_consumer", 2, INT32)]);

static ATTR_ENTRY: Schema = entry!(Message(&ATTR));
static ATTR: Schema = closed(
    "AttrValue",
    &[
        one("list", 1, Message(&LIST)),
        one("s", 2, Text),
        one("i", 3, INT64),
        one("f", 4, Float),
        one("b", 5, Bool),
        one("type", 6, DataType),
        one("shape", 7, Message(&SHAPE)),
        one("tensor", 8, Message(&TENSOR)),
        one("placeholder", 9, Text),
        one("func", 10, Message(&CALLEE)),
    ],
);

static LIST: Schema = closed(
    "ListValue",
    &[
        many("s", 2, Text),
        many("i", 3, INT64),
        many("f", 4, Float),
        many("b", 5, Bool),
        many("type", 6, DataType),
        many("shape", 7, Message(&SHAPE)),
        many("tensor", 8, Message(&TENSOR)),
        many("func", 9, Message(&CALLEE)),
    ],
);

static CALLEE: Schema =
    closed("NameAttrList", &[one("name", 1, Text), many("attr", 2, Message(&ATTR_ENTRY))]);

static SHAPE: Schema =
    closed("TensorShapeProto", &[many("dim", 2, Message(&DIM)), one("unknown_rank", 3, Bool)]);

static DIM: Schema = closed("Dim", &[one("size", 1, INT64), ignored("name")]);

static TENSOR: Schema = closed(
    "TensorProto",
    &[
        one("dtype", 1, DataType),
        one("tensor_shape", 2, Message(&SHAPE)),
        one("tensor_content", 4, Text),
        many("float_val", 5, Float),
        many("double_val", 6, Double),
        many("int_val", 7, INT32),
        many("string_val", 8, Text),
        many("scomplex_val", 9, Float),
        many("int64_val", 10, INT64),
        many("bool_val", 11, Bool),
        many("dcomplex_val", 12, Double),
        many("half_val", 13, INT32),
        many("resource_handle_val", 14, Message(&ANYTHING)),
        many("variant_val", 15, Message(&VARIANT)),
        many("uint32_val", 16, UINT32),
        many("uint64_val", 17, UINT64),
        one("float8_val", 18, Text),
        ignored("version_number"),
    ],
);

static VARIANT: Schema = closed(
    "VariantTensorDataProto",
    &[one("type_name", 1, Text), one("metadata", 2, Text), many("tensors", 3, Message(&TENSOR))],
);

static LIBRARY: Schema = closed(
    "FunctionDefLibrary",
    &[
        many("function", 1, Message(&FUNCTION)),
        many("gradient", 2, Message(&GRADIENT)),
        ignored("registered_gradients"),
    ],
);

static GRADIENT: Schema =
    closed("GradientDef", &[one("function_name", 1, Text), one("gradient_func", 2, Text)]);

static FUNCTION: Schema = closed(
    "FunctionDef",
    &[
        one("signature", 1, Message(&OP)),
        many("node_def", 3, Message(&NODE)),
        many("ret", 4, Message(&TEXT_ENTRY)),
        many("attr", 5, Message(&ATTR_ENTRY)),
        many("control_ret", 6, Message(&TEXT_ENTRY)),
        ignored("arg_attr"),
        ignored("resource_arg_unique_id"),
    ],
);

static TEXT_ENTRY: Schema = entry!(Text);
static OP: Schema = open(
    "OpDef",
    &[
        one("name", 1, Text),
        many("input_arg", 2, Message(&ARG)),
        many("output_arg", 3, Message(&ARG)),
        many("attr", 4, Message(&ATTR_DEF)),
        one("description", 6, Text),
        one("is_stateful", 17, Bool),
        many("control_output", 20, Text),
    ],
);

static ARG: Schema = open(
    "ArgDef",
    &[
        one("name", 1, Text),
        one("type", 3, DataType),
        one("type_attr", 4, Text),
        one("number_attr", 5, Text),
        one("type_list_attr", 6, Text),
        one("is_ref", 16, Bool),
    ],
);

static ATTR_DEF: Schema = open(
    "AttrDef",
    &[
        one("name", 1, Text),
        one("type", 2, Text),
        one("default_value", 3, Message(&ATTR)),
        one("has_minimum", 5, Bool),
        one("minimum", 6, INT64),
        one("allowed_values", 7, Message(&ATTR)),
    ],
);

pub static SAVED_MODEL: Schema = closed(
    "SavedModel",
    &[one("saved_model_schema_version", 1, INT64), many("meta_graphs", 2, Message(&META_GRAPH))],
);

static META_GRAPH: Schema = closed(
    "MetaGraphDef",
    &[
        one("meta_info_def", 1, Message(&META_INFO)),
        one("graph_def", 2, Message(&GRAPH)),
        one("saver_def", 3, Message(&SAVER)),
        many("collection_def", 4, Message(&COLLECTION_ENTRY)),
        many("signature_def", 5, Message(&SIGNATURE_ENTRY)),
        many("asset_file_def", 6, Message(&ASSET)),
        one("object_graph_def", 7, Message(&OBJECT_GRAPH)),
    ],
);

static META_INFO: Schema =
    open("MetaInfoDef", &[many("tags", 4, Text), one("tensorflow_version", 5, Text)]);

static SAVER: Schema = open(
    "SaverDef",
    &[
        one("filename_tensor_name", 1, Text),
        one("save_tensor_name", 2, Text),
        one("restore_op_name", 3, Text),
    ],
);

static COLLECTION_ENTRY: Schema = entry!(Message(&COLLECTION));
static COLLECTION: Schema = open(
    "CollectionDef",
    &[
        one("node_list", 1, Message(&TEXT_LIST)),
        one("bytes_list", 2, Message(&TEXT_LIST)),
        one("any_list", 5, Message(&ANY_LIST)),
    ],
);

static TEXT_LIST: Schema = closed("a list", &[many("value", 1, Text)]);

static ANY_LIST: Schema = closed("AnyList", &[many("value", 1, Message(&ANY))]);

static ANY: Schema = open(
    "Any",
    &[
        one("type_url", 1, Text),
        one("value", 2, Text),
        one("tensorflow.AssetFileDef", 2, Message(&ASSET)),
    ],
);

static ASSET: Schema = closed(
    "AssetFileDef",
    &[one("tensor_info", 1, Message(&TENSOR_INFO)), one("filename", 2, Text)],
);

static SIGNATURE_ENTRY: Schema = entry!(Message(&SIGNATURE));
static SIGNATURE: Schema = closed(
    "SignatureDef",
    &[
        many("inputs", 1, Message(&TENSOR_INFO_ENTRY)),
        many("outputs", 2, Message(&TENSOR_INFO_ENTRY)),
        one("method_name", 3, Text),
        ignored("defaults"),
    ],
);

static TENSOR_INFO_ENTRY: Schema = entry!(Message(&TENSOR_INFO));
static TENSOR_INFO: Schema = closed(
    "TensorInfo",
    &[
        one("name", 1, Text),
        one("dtype", 2, DataType),
        one("tensor_shape", 3, Message(&SHAPE)),
        one("coo_sparse", 4, Message(&SPARSE)),
        one("composite_tensor", 5, Message(&COMPOSITE)),
    ],
);

static SPARSE: Schema = closed(
    "CooSparse",
    &[
        one("values_tensor_name", 1, Text),
        one("indices_tensor_name", 2, Text),
        one("dense_shape_tensor_name", 3, Text),
    ],
);

static COMPOSITE: Schema = open("CompositeTensor", &[many("components", 2, Message(&TENSOR_INFO))]);

static OBJECT_GRAPH: Schema = open(
    "SavedObjectGraph",
    &[
        many("nodes", 1, Message(&OBJECT)),
        many("concrete_functions", 2, Message(&CONCRETE_FUNCTION_ENTRY)),
    ],
);

static OBJECT: Schema = open("SavedObject", &[one("variable", 7, Message(&VARIABLE))]);

static VARIABLE: Schema = open("SavedVariable", &[one("trainable", 3, Bool)]);

static CONCRETE_FUNCTION_ENTRY: Schema = entry!(Message(&CONCRETE_FUNCTION));
static CONCRETE_FUNCTION: Schema = open("SavedConcreteFunction", &[many("bound_inputs", 2, INT32)]);
