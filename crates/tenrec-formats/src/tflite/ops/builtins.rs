//! The builtin operators.

use super::Detail::{self, *};
use super::Meaning::{self, *};
use super::{custom, flow, layers, math, recurrent, stablehlo};

pub(super) fn find(code: i32) -> Option<(&'static str, Meaning)> {
    BUILTINS.get(usize::try_from(code).ok()?).copied()
}

const KEEP_DIMS: &[Detail] = &[Flag("keep_dims", 0)];
const SEEDS: &[Detail] = &[Long("seed", 0), Long("seed2", 1)];
const SUPPRESSION: &[Detail] = &[Always("pad_to_max_output_size"), Scalars(&[2, 3, 4, 5])];

/// In the order of their codes.
const BUILTINS: [(&str, Meaning); 210] = [
    ("ADD", Computes("AddV2", &[Fused(0)])),
    ("AVERAGE_POOL_2D", Formula(layers::average_pool)),
    ("CONCATENATION", Formula(math::concatenation)),
    ("CONV_2D", Formula(layers::conv_2d)),
    ("DEPTHWISE_CONV_2D", Formula(layers::depthwise_conv_2d)),
    ("DEPTH_TO_SPACE", Moves("DepthToSpace", &[Int("block_size", 0)])),
    ("DEQUANTIZE", Formula(math::convert)),
    ("EMBEDDING_LOOKUP", Formula(|op| math::lookup(op, 1, 0, 0, 0))),
    ("FLOOR", Computes("Floor", &[])),
    ("FULLY_CONNECTED", Formula(layers::fully_connected)),
    ("HASHTABLE_LOOKUP", Missing),
    ("L2_NORMALIZATION", Formula(math::l2_normalization)),
    ("L2_POOL_2D", Formula(layers::l2_pool)),
    (
        "LOCAL_RESPONSE_NORMALIZATION",
        Computes(
            "LRN",
            &[Int("depth_radius", 0), Float("bias", 1), Float("alpha", 2), Float("beta", 3)],
        ),
    ),
    ("LOGISTIC", Computes("Sigmoid", &[])),
    ("LSH_PROJECTION", Missing),
    ("LSTM", Formula(recurrent::lstm)),
    ("MAX_POOL_2D", Formula(layers::max_pool)),
    ("MUL", Computes("Mul", &[Fused(0)])),
    ("RELU", Formula(|op| math::clamp(op, 0.0, f64::INFINITY))),
    ("RELU_N1_TO_1", Formula(|op| math::clamp(op, -1.0, 1.0))),
    ("RELU6", Formula(|op| math::clamp(op, 0.0, 6.0))),
    ("RESHAPE", Formula(math::reshape)),
    (
        "RESIZE_BILINEAR",
        Scales("ResizeBilinear", &[Flag("align_corners", 2), Flag("half_pixel_centers", 3)]),
    ),
    ("RNN", Formula(recurrent::rnn)),
    ("SOFTMAX", Formula(math::softmax)),
    ("SPACE_TO_DEPTH", Moves("SpaceToDepth", &[Int("block_size", 0)])),
    ("SVDF", Formula(recurrent::svdf)),
    ("TANH", Computes("Tanh", &[])),
    ("CONCAT_EMBEDDINGS", Missing),
    ("SKIP_GRAM", Missing),
    ("CALL", Formula(|op| flow::call(op, 0))),
    ("CUSTOM", Formula(custom::translate)),
    ("EMBEDDING_LOOKUP_SPARSE", Missing),
    ("PAD", Moves("Pad", &[])),
    ("UNIDIRECTIONAL_SEQUENCE_RNN", Formula(recurrent::sequence_rnn)),
    ("GATHER", Formula(|op| math::lookup(op, 0, 1, op.options.int(0)?, op.options.int(1)?))),
    ("BATCH_TO_SPACE_ND", Moves("BatchToSpaceND", &[])),
    ("SPACE_TO_BATCH_ND", Moves("SpaceToBatchND", &[])),
    ("TRANSPOSE", Moves("Transpose", &[])),
    ("MEAN", Scales("Mean", KEEP_DIMS)),
    ("SUB", Computes("Sub", &[Fused(0)])),
    ("DIV", Computes("Div", &[Fused(0)])),
    ("SQUEEZE", Moves("Squeeze", &[Ints("squeeze_dims", 0)])),
    ("UNIDIRECTIONAL_SEQUENCE_LSTM", Formula(recurrent::sequence_lstm)),
    ("STRIDED_SLICE", Formula(math::strided_slice)),
    ("BIDIRECTIONAL_SEQUENCE_RNN", Formula(recurrent::bidirectional_rnn)),
    ("EXP", Computes("Exp", &[])),
    ("TOPK_V2", Computes("TopKV2", &[Scalars(&[1])])),
    ("SPLIT", Moves("Split", &[Scalars(&[0])])),
    ("LOG_SOFTMAX", Computes("LogSoftmax", &[])),
    ("DELEGATE", Missing),
    ("BIDIRECTIONAL_SEQUENCE_LSTM", Formula(recurrent::bidirectional_lstm)),
    ("CAST", Raw("Cast", &[])),
    ("PRELU", Computes("Prelu", &[])),
    ("MAXIMUM", Computes("Maximum", &[])),
    ("ARG_MAX", Computes("ArgMax", &[Scalars(&[1])])),
    ("MINIMUM", Computes("Minimum", &[])),
    ("LESS", Computes("Less", &[])),
    ("NEG", Computes("Neg", &[])),
    ("PADV2", Moves("PadV2", &[Scalars(&[2])])),
    ("GREATER", Computes("Greater", &[])),
    ("GREATER_EQUAL", Computes("GreaterEqual", &[])),
    ("LESS_EQUAL", Computes("LessEqual", &[])),
    ("SELECT", Moves("Select", &[])),
    ("SLICE", Moves("Slice", &[])),
    ("SIN", Computes("Sin", &[])),
    ("TRANSPOSE_CONV", Formula(layers::transpose_conv)),
    ("SPARSE_TO_DENSE", Moves("SparseToDense", &[Flag("validate_indices", 0), Scalars(&[3])])),
    ("TILE", Moves("Tile", &[])),
    ("EXPAND_DIMS", Moves("ExpandDims", &[])),
    ("EQUAL", Computes("Equal", &[])),
    ("NOT_EQUAL", Computes("NotEqual", &[])),
    ("LOG", Computes("Log", &[])),
    ("SUM", Scales("Sum", KEEP_DIMS)),
    ("SQRT", Computes("Sqrt", &[])),
    ("RSQRT", Computes("Rsqrt", &[])),
    ("SHAPE", Computes("Shape", &[])),
    ("POW", Computes("Pow", &[])),
    ("ARG_MIN", Computes("ArgMin", &[Scalars(&[1])])),
    (
        "FAKE_QUANT",
        Computes(
            "FakeQuantWithMinMaxArgs",
            &[Float("min", 0), Float("max", 1), Int("num_bits", 2), Flag("narrow_range", 3)],
        ),
    ),
    ("REDUCE_PROD", Computes("Prod", KEEP_DIMS)),
    ("REDUCE_MAX", Scales("Max", KEEP_DIMS)),
    ("PACK", Moves("Pack", &[Int("axis", 1)])),
    ("LOGICAL_OR", Raw("LogicalOr", &[])),
    ("ONE_HOT", Moves("OneHot", &[Int("axis", 0), Scalars(&[1, 2, 3])])),
    ("LOGICAL_AND", Raw("LogicalAnd", &[])),
    ("LOGICAL_NOT", Raw("LogicalNot", &[])),
    ("UNPACK", Moves("Unpack", &[Int("axis", 1)])),
    ("REDUCE_MIN", Scales("Min", KEEP_DIMS)),
    ("FLOOR_DIV", Computes("FloorDiv", &[])),
    ("REDUCE_ANY", Raw("Any", KEEP_DIMS)),
    ("SQUARE", Computes("Square", &[])),
    ("ZEROS_LIKE", Computes("ZerosLike", &[])),
    ("FILL", Moves("Fill", &[Scalars(&[1])])),
    ("FLOOR_MOD", Computes("FloorMod", &[])),
    ("RANGE", Computes("Range", &[Scalars(&[0, 1, 2])])),
    (
        "RESIZE_NEAREST_NEIGHBOR",
        Moves("ResizeNearestNeighbor", &[Flag("align_corners", 0), Flag("half_pixel_centers", 1)]),
    ),
    ("LEAKY_RELU", Computes("LeakyRelu", &[Float("alpha", 0)])),
    ("SQUARED_DIFFERENCE", Computes("SquaredDifference", &[])),
    ("MIRROR_PAD", Moves("MirrorPad", &[Word("mode", 0, &["REFLECT", "SYMMETRIC"])])),
    ("ABS", Computes("Abs", &[])),
    ("SPLIT_V", Moves("SplitV", &[Scalars(&[2])])),
    ("UNIQUE", Computes("Unique", &[])),
    ("CEIL", Computes("Ceil", &[])),
    ("REVERSE_V2", Moves("ReverseV2", &[])),
    ("ADD_N", Computes("AddN", &[])),
    ("GATHER_ND", Moves("GatherNd", &[])),
    ("COS", Computes("Cos", &[])),
    ("WHERE", Computes("Where", &[])),
    ("RANK", Computes("Rank", &[])),
    ("ELU", Computes("Elu", &[])),
    ("REVERSE_SEQUENCE", Moves("ReverseSequence", &[Int("seq_dim", 0), Int("batch_dim", 1)])),
    ("MATRIX_DIAG", Moves("MatrixDiag", &[])),
    ("QUANTIZE", Formula(math::convert)),
    ("MATRIX_SET_DIAG", Moves("MatrixSetDiag", &[])),
    ("ROUND", Computes("Round", &[])),
    ("HARD_SWISH", Formula(math::hard_swish)),
    ("IF", Formula(flow::branch)),
    ("WHILE", Formula(flow::repeat)),
    ("NON_MAX_SUPPRESSION_V4", Computes("NonMaxSuppressionV4", SUPPRESSION)),
    ("NON_MAX_SUPPRESSION_V5", Computes("NonMaxSuppressionV5", SUPPRESSION)),
    ("SCATTER_ND", Raw("ScatterNd", &[])),
    ("SELECT_V2", Moves("SelectV2", &[])),
    ("DENSIFY", Raw("Identity", &[])),
    ("SEGMENT_SUM", Computes("SegmentSum", &[])),
    ("BATCH_MATMUL", Formula(layers::batch_matmul)),
    ("PLACEHOLDER_FOR_GREATER_OP_CODES", Missing),
    ("CUMSUM", Computes("Cumsum", &[Flag("exclusive", 0), Flag("reverse", 1), Scalars(&[1])])),
    ("CALL_ONCE", Formula(flow::call_once)),
    ("BROADCAST_TO", Moves("BroadcastTo", &[])),
    ("RFFT2D", Computes("RFFT2D", &[])),
    ("CONV_3D", Formula(layers::conv_3d)),
    ("IMAG", Raw("Imag", &[])),
    ("REAL", Raw("Real", &[])),
    ("COMPLEX_ABS", Raw("ComplexAbs", &[])),
    ("HASHTABLE", Formula(flow::table)),
    ("HASHTABLE_FIND", Formula(flow::table_find)),
    ("HASHTABLE_IMPORT", Raw("LookupTableImportV2", &[])),
    ("HASHTABLE_SIZE", Formula(flow::table_size)),
    ("REDUCE_ALL", Raw("All", KEEP_DIMS)),
    ("CONV_3D_TRANSPOSE", Formula(layers::conv_3d_transpose)),
    ("VAR_HANDLE", Formula(flow::variable)),
    ("READ_VARIABLE", Formula(flow::read_variable)),
    ("ASSIGN_VARIABLE", Formula(flow::assign_variable)),
    ("BROADCAST_ARGS", Raw("BroadcastArgs", &[])),
    ("RANDOM_STANDARD_NORMAL", Raw("RandomStandardNormal", SEEDS)),
    ("BUCKETIZE", Computes("Bucketize", &[Floats("boundaries", 0)])),
    ("RANDOM_UNIFORM", Raw("RandomUniform", SEEDS)),
    ("MULTINOMIAL", Computes("Multinomial", SEEDS)),
    ("GELU", Formula(math::gelu)),
    ("DYNAMIC_UPDATE_SLICE", Moves("XlaDynamicUpdateSlice", &[])),
    ("RELU_0_TO_1", Formula(|op| math::clamp(op, 0.0, 1.0))),
    ("UNSORTED_SEGMENT_PROD", Computes("UnsortedSegmentProd", &[Scalars(&[2])])),
    ("UNSORTED_SEGMENT_MAX", Computes("UnsortedSegmentMax", &[Scalars(&[2])])),
    ("UNSORTED_SEGMENT_SUM", Computes("UnsortedSegmentSum", &[Scalars(&[2])])),
    ("ATAN2", Computes("Atan2", &[])),
    ("UNSORTED_SEGMENT_MIN", Computes("UnsortedSegmentMin", &[Scalars(&[2])])),
    ("SIGN", Computes("Sign", &[])),
    ("BITCAST", Raw("Bitcast", &[])),
    ("BITWISE_XOR", Raw("BitwiseXor", &[])),
    ("RIGHT_SHIFT", Raw("RightShift", &[])),
    ("STABLEHLO_LOGISTIC", Computes("Sigmoid", &[])),
    ("STABLEHLO_ADD", Computes("AddV2", &[])),
    ("STABLEHLO_DIVIDE", Computes("Div", &[])),
    ("STABLEHLO_MULTIPLY", Computes("Mul", &[])),
    ("STABLEHLO_MAXIMUM", Computes("Maximum", &[])),
    ("STABLEHLO_RESHAPE", Missing),
    ("STABLEHLO_CLAMP", Missing),
    ("STABLEHLO_CONCATENATE", Missing),
    ("STABLEHLO_BROADCAST_IN_DIM", Missing),
    ("STABLEHLO_CONVOLUTION", Missing),
    ("STABLEHLO_SLICE", Missing),
    ("STABLEHLO_CUSTOM_CALL", Missing),
    ("STABLEHLO_REDUCE", Missing),
    ("STABLEHLO_ABS", Computes("Abs", &[])),
    ("STABLEHLO_AND", Formula(|op| math::bitwise(op, "LogicalAnd", "BitwiseAnd"))),
    ("STABLEHLO_COSINE", Computes("Cos", &[])),
    ("STABLEHLO_EXPONENTIAL", Computes("Exp", &[])),
    ("STABLEHLO_FLOOR", Computes("Floor", &[])),
    ("STABLEHLO_LOG", Computes("Log", &[])),
    ("STABLEHLO_MINIMUM", Computes("Minimum", &[])),
    ("STABLEHLO_NEGATE", Computes("Neg", &[])),
    ("STABLEHLO_OR", Formula(|op| math::bitwise(op, "LogicalOr", "BitwiseOr"))),
    ("STABLEHLO_POWER", Computes("Pow", &[])),
    ("STABLEHLO_REMAINDER", Computes("TruncateMod", &[])),
    ("STABLEHLO_RSQRT", Computes("Rsqrt", &[])),
    ("STABLEHLO_SELECT", Moves("SelectV2", &[])),
    ("STABLEHLO_SUBTRACT", Computes("Sub", &[])),
    ("STABLEHLO_TANH", Computes("Tanh", &[])),
    ("STABLEHLO_SCATTER", Formula(stablehlo::scatter)),
    ("STABLEHLO_COMPARE", Missing),
    ("STABLEHLO_CONVERT", Raw("Cast", &[])),
    ("STABLEHLO_DYNAMIC_SLICE", Missing),
    ("STABLEHLO_DYNAMIC_UPDATE_SLICE", Missing),
    ("STABLEHLO_PAD", Formula(stablehlo::pad)),
    ("STABLEHLO_IOTA", Missing),
    ("STABLEHLO_DOT_GENERAL", Missing),
    ("STABLEHLO_REDUCE_WINDOW", Formula(stablehlo::reduce_window)),
    ("STABLEHLO_SORT", Missing),
    ("STABLEHLO_WHILE", Formula(flow::repeat)),
    ("STABLEHLO_GATHER", Formula(stablehlo::gather)),
    ("STABLEHLO_TRANSPOSE", Missing),
    ("DILATE", Formula(stablehlo::dilate)),
    ("STABLEHLO_RNG_BIT_GENERATOR", Missing),
    ("REDUCE_WINDOW", Formula(stablehlo::plain_reduce_window)),
    ("STABLEHLO_COMPOSITE", Formula(|op| flow::call(op, 1))),
    ("STABLEHLO_SHIFT_LEFT", Raw("LeftShift", &[])),
    ("STABLEHLO_CBRT", Missing),
    ("STABLEHLO_CASE", Formula(flow::case)),
];

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_op_exists_and_has_the_attrs_that_it_is_given() {
        for (builtin, meaning) in BUILTINS {
            let (Computes(op, details)
            | Scales(op, details)
            | Moves(op, details)
            | Raw(op, details)) = meaning
            else {
                continue;
            };
            let signature = tenrec_ops::find(op).expect(builtin).signature();
            for detail in details {
                if let Int(attr, _)
                | Long(attr, _)
                | Float(attr, _)
                | Flag(attr, _)
                | Ints(attr, _)
                | Floats(attr, _)
                | Word(attr, ..)
                | Always(attr) = detail
                {
                    assert!(signature.attr(attr).is_some(), "{builtin}: {attr}");
                }
            }
        }
    }
}
