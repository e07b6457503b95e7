//! Arithmetic between layers: Keras 3's operations, and the TensorFlow functions that Keras 2
//! wraps in a `TFOpLambda`. Both go by one name here, in lower case and without underscores.

mod indexing;
mod math;
pub(crate) mod raw;
mod shapes;

use tenrec_core::{DType, Result};

pub(crate) use self::indexing::element;
use crate::call::Call;
use crate::definition::{Definition, branching, layer};
use crate::layers;
use crate::setting::Setting;
use crate::tensor::Tensor;

const FAMILIES: &[&[Definition]] = &[math::OPS, shapes::OPS, indexing::OPS];

/// `parameters` may come with the call or among the settings.
pub(crate) const fn op(
    names: &'static str,
    parameters: &'static str,
    build: for<'a> fn(Call<'a>) -> Result<Tensor<'a>>,
) -> Definition {
    layer(names, "", build).arguments(parameters).operation()
}

pub(crate) const fn op_with_outputs(
    names: &'static str,
    parameters: &'static str,
    build: for<'a> fn(Call<'a>) -> Result<Vec<Tensor<'a>>>,
) -> Definition {
    branching(names, "", build).arguments(parameters).operation()
}

/// By a class such as `LogicalAnd`, or a function such as `math.logical_and`.
pub(crate) fn find(name: &str) -> Option<(&'static Definition, &'static str)> {
    let namespaces =
        ["compat.v1.", "__operators__.", "keras.backend.", "linalg.", "math.", "nn.", "reduce_"];
    let plain = namespaces.into_iter().fold(name, |name, it| name.strip_prefix(it).unwrap_or(name));
    let plain = plain.replace('_', "").to_ascii_lowercase();
    // These differ from their namesakes.
    let is_distinct =
        matches!(name, "ReLU" | "compat.v1.image.resize" | "compat.v1.where" | "linalg.normalize");
    let name = if is_distinct { name } else { &plain };
    Definition::find(FAMILIES, name).or_else(|| Definition::find(layers::OPS, name))
}

/// As tensors of one type. A constant takes that of the others, unless it would lose its fraction.
fn promoted<'a>(operands: &[Setting<'a>]) -> Result<Vec<Tensor<'a>>> {
    let rank = |operand: &&Setting<'_>| {
        let dtype = operand.natural_dtype();
        (dtype.is_float(), dtype != DType::Bool, operand.computed().is_some(), dtype.size())
    };
    let dtype = operands.iter().max_by_key(rank).map_or(DType::F32, |it| it.natural_dtype());
    operands.iter().map(|operand| operand.tensor_of(dtype)).collect()
}

/// Keras computes with integers in float32 where the result has a fraction.
fn as_float(x: Tensor<'_>) -> Tensor<'_> {
    if x.dtype().is_float() { x } else { x.cast(DType::F32) }
}
