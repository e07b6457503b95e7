//! The fused ops that Grappler and the TensorFlow.js converter write into graphs.
//!
//! The converter leaves attrs out, so the signatures here are more lenient than TensorFlow's.

use super::activation::{activate, leaky};
use super::batch_norm::normalize;
use super::conv::Convolution;
use crate::prelude::*;

const CONV_ATTRS: &str = "T: {floats} = float32; num_args: int >= 0 = 0; strides: list(int); \
    padding: {'SAME', 'VALID', 'EXPLICIT'}; explicit_paddings: list(int) = []; \
    data_format: {'NHWC', 'NCHW'} = 'NHWC'; filter_format: {'HWIO'} = 'HWIO'; \
    dilations: list(int) = [1, 1, 1, 1]; fused_ops: list(string) = []; epsilon: float = 0.0001; \
    leakyrelu_alpha: float = 0.2";

const CONV: Op =
    Op::new("_FusedConv2D", "input: T, filter: T, args: num_args*T -> output: T", CONV_ATTRS)
        .infer(conv_shape)
        .lower_one(lower_conv);

pub(super) const OPS: &[Op] = &[
    CONV,
    CONV.alias("_FusedDepthwiseConv2dNative"),
    CONV.alias("FusedDepthwiseConv2dNative"),
    Op::new(
        "_FusedMatMul",
        "a: T, b: T, args: num_args*T -> product: T",
        "transpose_a: bool = false; transpose_b: bool = false; T: {floats} = float32; \
         num_args: int >= 0 = 0; fused_ops: list(string) = []; epsilon: float = 0.0001; \
         leakyrelu_alpha: float = 0.2",
    )
    .infer(matmul_shape)
    .lower_one(|cx| {
        let ([a, b], transposes) = (cx.args(), transposes(cx.attrs)?);
        let product = cx.matmul(a, b, transposes)?;
        apply_steps(cx, product, |_, operand| Ok(operand))
    }),
];

/// What can follow the convolution or product, and how many of the `args` each step takes.
const STEPS: &[(&str, usize)] = &[
    ("NoOp", 0),
    ("BiasAdd", 1),
    ("FusedBatchNorm", 4),
    ("Add", 1),
    ("Prelu", 1),
    ("Relu", 0),
    ("Relu6", 0),
    ("LeakyRelu", 0),
    ("Elu", 0),
    ("Sigmoid", 0),
    ("Tanh", 0),
    ("GeluExact", 0),
    ("GeluApproximate", 0),
    ("_MklSwish", 0),
    ("_FusedHardSwish", 0),
];

/// Each of the `fused_ops`, with the positions of the inputs that it takes.
fn steps(call: &Call) -> Result<Vec<(&'static str, std::ops::Range<usize>)>> {
    let (mut steps, mut next) = (Vec::new(), 2);
    let names = call.attrs.strs("fused_ops")?;
    for name in &names {
        let Some(&(step, count)) = STEPS.iter().find(|(step, _)| step.eq_ignore_ascii_case(name))
        else {
            let known: Vec<_> = STEPS.iter().map(|(step, _)| *step).collect();
            bail!(Unimplemented, "'{name}' cannot be fused; these can: {}", known.join(", "))
        };
        steps.push((step, next..next + count));
        next += count;
    }
    let (wanted, given) = (next - 2, call.inputs.len() - 2);
    ensure!(wanted == given, "the fused ops {names:?} take {wanted} args, but got {given}");
    Ok(steps)
}

fn check_steps(cx: &Infer<'_>, output: &PartialShape, channels: Dim) -> Result<()> {
    for (step, inputs) in steps(cx.call)? {
        for input in inputs {
            match step {
                "Add" => drop(cx.shape(input).merge(output)?),
                "Prelu" => drop(cx.shape(input).broadcast(output)?.merge(output)?),
                _ => {
                    // The converter keeps the leading ones of a bias that came from an `Add`.
                    let shape = cx.shape(input);
                    let last = shape.dims().and_then(|dims| *dims.last()?);
                    let fits = |count: Dim| count.zip(channels).is_none_or(|(a, b)| a == b);
                    ensure!(
                        shape.count() == Some(1) || fits(shape.count()) && fits(last),
                        "{step} takes one number per channel of {output}, but got shape {shape}"
                    );
                }
            }
        }
    }
    Ok(())
}

/// Applies the steps to `x`, whose channels are last. `pack` gives that layout to an operand that
/// broadcasts against the op's output.
fn apply_steps(
    cx: &mut Lower<'_>,
    mut x: Val,
    pack: impl Fn(&mut Lower<'_>, Val) -> Result<Val>,
) -> Result<Val> {
    for (step, inputs) in steps(cx.call)? {
        let mut args = cx.inputs[inputs].to_vec();
        for arg in &mut args {
            let count = cx.count(*arg);
            let is_image = matches!(step, "Add" | "Prelu");
            *arg = if is_image { pack(cx, *arg)? } else { cx.reshape(*arg, [count])? };
        }
        x = match (step, &args[..]) {
            ("NoOp", _) => x,
            ("Prelu", &[alpha]) => leaky(cx, x, alpha)?,
            (_, &[addend]) => cx.add(x, addend)?,
            (_, &[scale, offset, mean, variance]) => {
                normalize(cx, x, [scale, offset, mean, variance], "epsilon")?
            }
            _ => activate(cx, step, x)?,
        };
    }
    Ok(x)
}

fn conv_shape(cx: &Infer<'_>) -> Result<Shapes> {
    let convolution = Convolution::of(cx.call)?;
    let output = convolution.output(cx.shape(0), cx.shape(1))?;
    check_steps(cx, &output, convolution.sliding.layout.image("output", &output)?.channels)?;
    infer::one(output)
}

fn lower_conv(cx: &mut Lower<'_>) -> Result<Val> {
    let convolution = Convolution::of(cx.call)?;
    let (layout, sums) =
        (convolution.sliding.layout, convolution.apply(cx, cx.input(0), cx.input(1))?);
    let result = apply_steps(cx, sums, |cx, operand| {
        let shape = cx.shape(operand);
        let operand = cx.reshape(operand, [&[1; 4][shape.rank()..], &shape].concat())?;
        layout.pack(cx, operand)
    })?;
    layout.unpack(cx, result)
}

fn transposes(attrs: &Attrs) -> Result<[bool; 2]> {
    Ok([attrs.bool("transpose_a")?, attrs.bool("transpose_b")?])
}

fn matmul_shape(cx: &Infer<'_>) -> Result<Shapes> {
    let mut operands = [cx.dims::<2>(0)?, cx.dims(1)?];
    for (dims, is_transposed) in operands.iter_mut().zip(transposes(cx.attrs)?) {
        dims.rotate_left(is_transposed.into());
    }
    let [[rows, width], [height, columns]] = operands;
    infer::same_dim("the inner sizes of 'a' and 'b'", width, height)?;
    let output = [rows, columns].into();
    check_steps(cx, &output, columns)?;
    infer::one(output)
}
