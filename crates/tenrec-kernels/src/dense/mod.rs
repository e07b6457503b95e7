//! Matrix products, convolutions and their gradients.
//!
//! Each but [one](depthwise) is [lowered](lower) to one sum of products whose operands are reached
//! through strides alone. Whatever strides cannot express, such as padding, is [laid out](layout)
//! first, so no inner loop has a branch and no convolution is unrolled into a matrix.

mod bands;
mod depthwise;
mod finish;
mod layout;
mod lower;
mod product;
mod registers;
mod shader;
mod workgroup;

use tenrec_core::DType;
use tenrec_core::prim::{Epilogue, Prim};

use crate::{Planner, Tensor};

pub(crate) fn plan(plan: &mut Planner, prim: &Prim, inputs: &[Tensor], out: Tensor) -> Option<()> {
    matches!(out.dtype, DType::F32 | DType::I32 | DType::U32).then_some(())?;
    let (&[a, b], extras) = inputs.split_first_chunk()?;
    let (product, epilogue) = match prim {
        Prim::MatMul(matmul) => (lower::matmul(plan, matmul, a, b)?, matmul.epilogue),
        Prim::Conv(conv, epilogue) if depthwise::suits(conv, plan.limits) => {
            let finish = finish::Finish { epilogue: *epilogue, operands: extras };
            return depthwise::run(plan, conv, [a, b], finish, out);
        }
        Prim::Conv(conv, epilogue) => (lower::convolution(plan, conv, a, b)?, *epilogue),
        Prim::ConvInputGrad(conv) => {
            (lower::input_gradient(plan, conv, a, b)?, Epilogue::default())
        }
        Prim::ConvFilterGrad(conv) => {
            (lower::filter_gradient(plan, conv, a, b)?, Epilogue::default())
        }
        _ => return None,
    };
    product.run(plan, finish::Finish { epilogue, operands: extras }, out)
}
