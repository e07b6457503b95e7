//! Matrix products, convolutions and their gradients.
//!
//! Each but a [depthwise] convolution is [lowered](lower) to sums of products whose operands are
//! reached through strides alone, so no convolution is unrolled into a matrix. [Padding](padding) is
//! a test as the input is loaded. What else strides cannot express is [laid out](layout) first.

mod bands;
mod blocks;
mod broadcast;
mod depthwise;
mod finish;
mod halves;
mod input_gradient;
mod layout;
mod lower;
mod matrices;
mod padding;
mod product;
mod registers;
mod shader;
pub(crate) mod tiles;
mod workgroup;

use tenrec_core::prim::Prim;
use tenrec_core::{DType, KernelSpec};

use crate::{Planner, Tensor};
use finish::Finish;

pub(crate) fn plan(
    plan: &mut Planner,
    spec: &KernelSpec<'_>,
    inputs: &[Tensor],
    out: Tensor,
) -> Option<()> {
    let epilogue = spec.prim.epilogue().copied().unwrap_or_default();
    let is_plain =
        matches!(out.dtype, DType::F32 | DType::I32 | DType::U32) && epilogue.narrow.is_none();
    let (&[a, b], operands) = inputs.split_first_chunk().filter(|_| is_plain)?;
    let finish = Finish { epilogue, operands };
    plan.weights.extend(spec.inputs[1].constant.map(|_| b.storage));
    let product = match spec.prim {
        Prim::MatMul(matmul) => lower::matmul(plan, matmul, a, b)?,
        Prim::Conv(conv, _) if depthwise::suits(conv, plan.limits) => {
            return depthwise::run(plan, conv, [a, b], finish, out);
        }
        Prim::Conv(conv, _) => lower::convolution(plan, conv, a, b)?,
        Prim::ConvInputGrad(conv) => return input_gradient::run(plan, conv, [a, b], out),
        Prim::ConvFilterGrad(conv) => lower::filter_gradient(plan, conv, a, b)?,
        _ => return None,
    };
    product.rounding(halves::Examples::of(spec, plan.limits, a)).run(plan, finish, out)
}
