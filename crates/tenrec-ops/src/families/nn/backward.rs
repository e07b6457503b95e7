//! The gradient rules of layers. Most of them name the op that does the work.

use crate::prelude::*;

pub(super) fn activation<'a>(f: &Forward<'a>) -> Partials<'a> {
    let known = if matches!(f.name, "Elu" | "Selu") { f.output } else { f.inputs[0] };
    Ok(vec![Some(f.upstream.call(&format!("{}Grad", f.name), &[known], f.attrs.clone()))])
}

pub(super) fn bias_add(cx: &mut Gradient<'_>) -> Result<Gradients> {
    let bias = cx.op_with("BiasAddGrad", cx.upstream, cx.call.attrs.clone())?;
    Ok(smallvec![Some(cx.upstream[0]), Some(bias)])
}

pub(super) fn max_pool<'a>(f: &Forward<'a>) -> Partials<'a> {
    let op = match f.name {
        "MaxPoolV2" => "MaxPoolGradV2".into(),
        name => format!("{name}Grad"),
    };
    let others = [&[f.output, f.upstream], &f.inputs[1..]].concat();
    Ok(vec![Some(f.inputs[0].call(&op, &others, f.attrs.clone()))])
}

pub(super) fn average_pool<'a>(f: &Forward<'a>) -> Partials<'a> {
    let op = format!("{}Grad", f.name);
    Ok(vec![Some(f.inputs[0].op("Shape").call(&op, &[f.upstream], f.attrs.clone()))])
}

pub(super) fn l2_loss<'a>(f: &Forward<'a>) -> Partials<'a> {
    Ok(vec![Some(f.inputs[0] * f.upstream)])
}

fn row_sums(x: Sym<'_>) -> Sym<'_> {
    x.call("Sum", &[x.index(-1)], attrs! {"keep_dims" => true})
}

/// The gradient of the logits, given their softmax and its gradient.
fn through_softmax<'a>(odds: Sym<'a>, upstream: Sym<'a>) -> Sym<'a> {
    (upstream - row_sums(upstream * odds)) * odds
}

pub(super) fn softmax<'a>(f: &Forward<'a>) -> Partials<'a> {
    Ok(vec![Some(through_softmax(f.output, f.upstream))])
}

pub(super) fn log_softmax<'a>(f: &Forward<'a>) -> Partials<'a> {
    Ok(vec![Some(f.upstream - row_sums(f.upstream) * f.output.op("Exp"))])
}

/// The gradient of each row's loss, as a column.
fn row_weights<'a>(f: &Forward<'a>) -> Sym<'a> {
    f.upstream.with("ExpandDims", f.upstream.index(-1))
}

/// A cross-entropy's second output is the gradient of its first, if each row of labels sums to 1.
fn through_cross_entropy<'a>(f: &Forward<'a>, logits: Sym<'a>) -> Sym<'a> {
    let (backprop, upstream) = f.later_outputs[0];
    let direct = row_weights(f) * backprop;
    if f.uses_later_outputs {
        direct + through_softmax(logits.op("Softmax"), upstream)
    } else {
        direct
    }
}

pub(super) fn cross_entropy<'a>(f: &Forward<'a>) -> Partials<'a> {
    let (backprop, upstream) = f.later_outputs[0];
    let logits = f.inputs[0].with("BroadcastTo", backprop.op("Shape"));
    let of_labels = -(row_weights(f) * logits.op("LogSoftmax") + upstream);
    let of_logits = through_cross_entropy(f, logits);
    Ok(vec![Some(of_logits.summed_like(f.inputs[0])), Some(of_labels.summed_like(f.inputs[1]))])
}

pub(super) fn sparse_cross_entropy<'a>(f: &Forward<'a>) -> Partials<'a> {
    Ok(vec![Some(through_cross_entropy(f, f.inputs[0]))])
}

/// For the ops that take an activation's gradient and its input or result, and are linear in the first.
pub(super) fn activation_grad<'a>(f: &Forward<'a>) -> Partials<'a> {
    let (dy, x, up) = (f.inputs[0], f.inputs[1], f.upstream);
    let of_x = match f.name {
        "EluGrad" | "SeluGrad" => Some((up * dy).only_where(x.with("Less", x.number(0.0)))),
        "SoftplusGrad" => Some(x.op("Sigmoid").with("SigmoidGrad", up * dy)),
        "SoftsignGrad" => Some(up * f.output * x.op("Sign") * -2.0 / (x.op("Abs") + 1.0)),
        _ => None,
    };
    Ok(vec![Some(up.call(f.name, &[x], f.attrs.clone())), of_x])
}

pub(super) fn prelu<'a>(f: &Forward<'a>) -> Partials<'a> {
    let (x, slope, up) = (f.inputs[0], f.inputs[1], f.upstream);
    let is_negative = x.with("Less", x.number(0.0));
    let partials =
        [(is_negative.choose(up * slope, up), x), ((up * x).only_where(is_negative), slope)];
    Ok(Vec::from(partials.map(|(partial, input)| Some(partial.summed_like(input)))))
}

pub(super) fn bias_add_grad<'a>(f: &Forward<'a>) -> Partials<'a> {
    Ok(vec![Some(f.inputs[0].op("ZerosLike").call("BiasAdd", &[f.upstream], f.attrs.clone()))])
}

/// The three ops that relate an input, a filter and an output. Each is linear in both its operands,
/// and its gradients are the other two.
struct Convolutions {
    stem: &'static str,
    attrs: Attrs,
}

impl Convolutions {
    fn of(f: &Forward<'_>) -> Result<Convolutions> {
        let mut attrs = f.attrs.clone();
        if f.name != "Conv" {
            return Ok(Convolutions {
                stem: f.name.split("Backprop").next().unwrap_or(f.name),
                attrs,
            });
        }
        let (stem, formats) = match (attrs.ints("strides")?.len(), attrs.int("batch_dims")?) {
            (4, 1) => ("Conv2D", ["NHWC", "NCHW"]),
            (5, 1) => ("Conv3D", ["NDHWC", "NCDHW"]),
            _ => bail!(
                Unimplemented,
                "Conv has a gradient for one batch axis and 2 or 3 spatial ones"
            ),
        };
        attrs.set(
            "data_format",
            formats[usize::from(attrs.str("data_format")? == "CHANNELS_FIRST")],
        );
        let is_dilated = !attrs.ints("dilations")?.is_empty();
        attrs.retain(|name| name != "dilations" || is_dilated);
        Ok(Convolutions { stem, attrs })
    }

    fn output<'a>(&self, x: Sym<'a>, filter: Sym<'a>) -> Option<Sym<'a>> {
        Some(x.call(self.stem, &[filter], self.attrs.clone()))
    }

    fn backprop<'a>(&self, operand: &str, inputs: [Sym<'a>; 3]) -> Option<Sym<'a>> {
        let version = if self.stem == "Conv3D" { "V2" } else { "" };
        let op = format!("{}Backprop{operand}{version}", self.stem);
        Some(inputs[0].call(&op, &inputs[1..], self.attrs.clone().with("Tshape", DType::I32)))
    }

    fn of_input<'a>(&self, x: Sym<'a>, filter: Sym<'a>, dy: Sym<'a>) -> Option<Sym<'a>> {
        self.backprop("Input", [x.shape(), filter, dy])
    }

    fn of_filter<'a>(&self, x: Sym<'a>, filter: Sym<'a>, dy: Sym<'a>) -> Option<Sym<'a>> {
        self.backprop("Filter", [x, filter.shape(), dy])
    }
}

pub(super) fn convolution<'a>(f: &Forward<'a>) -> Partials<'a> {
    let (ops, x, filter, up) = (Convolutions::of(f)?, f.inputs[0], f.inputs[1], f.upstream);
    Ok(match f.inputs.get(2) {
        None => vec![ops.of_input(x, filter, up), ops.of_filter(x, filter, up)],
        Some(&dy) if f.name.contains("Input") => {
            vec![None, ops.of_filter(up, filter, dy), ops.output(up, filter)]
        }
        Some(&dy) => vec![ops.of_input(x, up, dy), None, ops.output(x, up)],
    })
}

pub(super) fn max_pool_grad<'a>(f: &Forward<'a>) -> Partials<'a> {
    let others = [&[f.inputs[1], f.upstream], &f.inputs[3..]].concat();
    let picked = f.inputs[0].call(&f.name.replace("Grad", "GradGrad"), &others, f.attrs.clone());
    Ok(vec![None, None, Some(picked)])
}

pub(super) fn average_pool_grad<'a>(f: &Forward<'a>) -> Partials<'a> {
    Ok(vec![None, Some(f.upstream.call(&f.name.replace("Grad", ""), &[], f.attrs.clone()))])
}

pub(super) fn max_pool_with_argmax<'a>(f: &Forward<'a>) -> Partials<'a> {
    let others = [f.upstream, f.later_outputs[0].0];
    Ok(vec![Some(f.inputs[0].call("MaxPoolGradWithArgmax", &others, f.attrs.clone()))])
}

pub(super) fn dilation<'a>(f: &Forward<'a>) -> Partials<'a> {
    let ops = ["Dilation2DBackpropInput", "Dilation2DBackpropFilter"];
    Ok(Vec::from(
        ops.map(|op| Some(f.inputs[0].call(op, &[f.inputs[1], f.upstream], f.attrs.clone()))),
    ))
}

/// The patches of the elements' positions say where each came from. Padding gets position -1.
pub(super) fn patches<'a>(f: &Forward<'a>) -> Partials<'a> {
    let (shape, count) = (f.inputs[0].shape(), f.inputs[0].op("Size"));
    let positions = (count.count_up() + 1.0).reshape(shape);
    let sources = positions.call(f.name, &[], f.attrs.clone().with("T", DType::I32)) - 1.0;
    Ok(vec![Some(
        f.upstream.call("UnsortedSegmentSum", &[sources, count], attrs! {}).reshape(shape),
    )])
}

pub(super) fn lrn<'a>(f: &Forward<'a>) -> Partials<'a> {
    Ok(vec![Some(f.upstream.call("LRNGrad", &[f.inputs[0], f.output], f.attrs.clone()))])
}

pub(super) fn batch_norm<'a>(f: &Forward<'a>) -> Partials<'a> {
    ensure!(
        !f.uses_later_outputs,
        Unimplemented,
        "{} has a gradient for its first output only",
        f.name
    );
    let (is_training, scale) = (f.attrs.bool("is_training")?, f.inputs[1]);
    let mut others = vec![f.inputs[0], scale];
    others.extend(f.later_outputs[2..].iter().map(|&(reserved, _)| reserved));
    if !is_training {
        others[2..4].copy_from_slice(&f.inputs[3..]);
    }
    let mut partials =
        f.upstream.call_all(&f.name.replace("Norm", "NormGrad"), &others, f.attrs.clone());
    partials.truncate(3);
    if !is_training {
        let inverse = (f.inputs[4] + f64::from(f.attrs.float("epsilon")?)).op("Rsqrt");
        partials.extend([
            -(partials[2] * scale * inverse),
            partials[1] * scale * inverse * inverse * -0.5,
        ]);
    }
    Ok(partials.into_iter().map(Some).collect())
}

/// The second output is the gradient of each sequence's loss.
#[cfg(feature = "training")]
pub(super) fn ctc_loss<'a>(f: &Forward<'a>) -> Partials<'a> {
    ensure!(!f.uses_later_outputs, Unimplemented, "CTCLoss has no second derivative");
    Ok(vec![Some(row_weights(f) * f.later_outputs[0].0)])
}
