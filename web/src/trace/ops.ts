// The ops that a trace may put off.

const names = (text: string): ReadonlySet<string> => new Set(text.trim().split(/\s+/));

/** Their first input is data, and their second is weights. */
export const PRODUCTS = names(`
  BatchMatMulV2 _FusedMatMul Conv2D _FusedConv2D Conv3D DepthwiseConv2dNative FusedDepthwiseConv2dNative`);

/**
 * Pure ops whose outputs' shapes follow from their inputs' shapes and their kernel's literals. No value makes one
 * fail, given what the kernels do first: they check a gather's indices, and keep zeros from an integer division.
 */
export const DEFERRABLE = names(`${[...PRODUCTS].join(' ')}
  Abs Acos Acosh AddN AddV2 All Any ArgMax ArgMin Asin Asinh Atan Atan2 Atanh AvgPool AvgPool3D BatchToSpaceND
  BitwiseAnd Cast Ceil ClipByValue ConcatV2 Conv2DBackpropInput Conv3DBackpropInputV2 Cos Cosh Cumprod Cumsum
  DepthToSpace DivNoNan Einsum Elu Equal Erf Exp Expm1 Floor FloorDiv FloorMod FusedBatchNorm GatherV2 Greater
  GreaterEqual IsFinite IsInf IsNan LeakyRelu Less LessEqual Log Log1p LogicalAnd LogicalNot LogicalOr Max Maximum
  MaxPool MaxPool3D Mean Min Minimum MirrorPad Mul Neg NotEqual OneHot OnesLike Pack PadV2 Pow Prelu Prod RealDiv
  Reciprocal Relu Relu6 ResizeBilinear ResizeNearestNeighbor ReverseV2 Round Rsqrt SelectV2 Selu Sigmoid Sign Sin
  Sinh Slice Softmax Softplus SpaceToBatchND SplitV Sqrt Square SquaredDifference StridedSlice Sub Sum Tan Tanh Tile
  Transpose Unpack ZerosLike`);
