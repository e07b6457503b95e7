//! Dots, convolutions and Fourier transforms.

use super::elementwise::widened;
use super::prelude::*;
use crate::operation::{distinct_axes, permutation};

macro_rules! convolution_attributes {
    ($padding:literal) => {
        concat!(
            "batch_group_count feature_group_count input_batch_dimension input_feature_dimension \
             input_spatial_dimensions kernel_input_feature_dimension \
             kernel_output_feature_dimension kernel_spatial_dimensions lhs_dilation \
             output_batch_dimension output_feature_dimension output_spatial_dimensions ",
            $padding,
            " precision_config rhs_dilation window_reversal window_strides"
        )
    };
}

pub(super) const OPS: &[Entry] = &[
    ("convolution_v1 dynamic_conv_v1", convolution_attributes!("padding"), convolution),
    ("dynamic_conv_v2", convolution_attributes!(""), convolution),
    (
        "dot_general_v1",
        "lhs_batching_dimensions lhs_contracting_dimensions precision_config \
         rhs_batching_dimensions rhs_contracting_dimensions",
        dot,
    ),
    (
        "dot_general_v2",
        "accumulation_type allow_imprecise_accumulation lhs_batching_dimensions \
         lhs_component_count lhs_contracting_dimensions lhs_precision_type \
         num_primitive_operations precision_config rhs_batching_dimensions rhs_component_count \
         rhs_contracting_dimensions",
        dot,
    ),
    ("fft_v1", "fft_length fft_type", fft),
];

/// The two factors, in the type that their products are summed in.
fn factors<'a>(cx: &Operation<'_, 'a>) -> Result<[Wire<'a>; 2]> {
    let [x, y] = cx.wholes()?;
    let widest = [x.dtype, y.dtype, cx.result_type(0)?.dtype]
        .map(widened)
        .into_iter()
        .max_by_key(|it| it.size());
    let dtype = match widest.unwrap_or(x.dtype) {
        DType::I64 | DType::U64 => DType::I64,
        dtype if dtype.real().is_float() => dtype,
        _ => DType::I32,
    };
    Ok([x.cast(dtype), y.cast(dtype)])
}

fn dot<'a>(cx: &mut Operation<'_, 'a>) -> Results<'a> {
    let ([x, y], ranks) = (factors(cx)?, [cx.input(0)?.rank(), cx.input(1)?.rank()]);
    let paired = |side: &str, rank: usize| {
        let batch = cx.ints(&format!("{side}_batching_dimensions"))?;
        let summed = cx.ints(&format!("{side}_contracting_dimensions"))?;
        distinct_axes(&[&batch[..], &summed].concat(), rank).map(|axes| (axes, batch.len()))
    };
    let ((left, batch), (right, _)) = (paired("lhs", ranks[0])?, paired("rhs", ranks[1])?);
    if let ([2, 2], 0, &[a], &[b]) = (ranks, batch, &left[..], &right[..]) {
        return cx.give([x.op(
            "MatMul",
            &[y],
            attrs! { "transpose_a" => a == 0, "transpose_b" => b == 1 },
        )]);
    }
    let mut alphabet = ('a'..='z').chain('A'..='Z').chain('\u{100}'..);
    let [x_labels, mut y_labels] = ranks.map(|rank| Vec::from_iter(alphabet.by_ref().take(rank)));
    left.iter().zip(&right).for_each(|(&a, &b)| y_labels[b] = x_labels[a]);
    let mut kept = String::from_iter(left[..batch].iter().map(|&axis| x_labels[axis]));
    for (labels, paired) in [(&x_labels, &left), (&y_labels, &right)] {
        kept.extend(
            (0..labels.len()).filter(|axis| !paired.contains(axis)).map(|axis| labels[axis]),
        );
    }
    let equation =
        format!("{},{}->{kept}", String::from_iter(x_labels), String::from_iter(y_labels));
    give_private(cx, x.op("Einsum", &[y], attrs! { "equation" => &*equation }))
}

pub(super) fn give_private<'a>(cx: &Operation<'_, 'a>, product: Wire<'a>) -> Results<'a> {
    Ok(cx.give([product])?.into_iter().map(|it| Tensor { is_private: true, ..it }).collect())
}

/// `product` with its axes in another order, if it is an `Einsum`. A dot's order is fixed, so JAX
/// transposes after it.
pub(super) fn reordered<'a>(product: Wire<'a>, order: &[usize]) -> Option<Wire<'a>> {
    let factors = product.made_by("Einsum")?;
    let equation =
        product.builder.nodes()[product.output.node].attrs.str("equation").ok()?.to_owned();
    let (given, kept) = equation.split_once("->")?;
    let kept: String = order.iter().map(|&axis| kept.chars().nth(axis)).collect::<Option<_>>()?;
    Some(product.builder.op(
        "Einsum",
        &factors,
        attrs! { "equation" => &*format!("{given}->{kept}") },
    ))
}

fn convolution<'a>(cx: &mut Operation<'_, 'a>) -> Results<'a> {
    let ([x, filter], rank) = (factors(cx)?, cx.input(0)?.rank());
    let axis = |name: &str| cx.int(&format!("{name}_dimension")).map(|axis| vec![axis]);
    let spatial = |name: &str| cx.ints(&format!("{name}_spatial_dimensions"));
    let image = |side: &str| {
        let [batch, feature] = ["batch", "feature"].map(|name| axis(&format!("{side}_{name}")));
        permutation(&[batch?, spatial(side)?, feature?].concat(), rank)
    };
    let taps = [spatial("kernel")?, axis("kernel_input_feature")?, axis("kernel_output_feature")?];
    let mut filter = transposed(filter, &permutation(&taps.concat(), rank)?);
    let reversal = cx.ints("window_reversal")?;
    let reversed = Vec::from_iter((0..reversal.len()).filter(|&axis| reversal[axis] != 0));
    if !reversed.is_empty() {
        filter = filter.binary("ReverseV2", sizes::list(cx.builder(), reversed));
    }
    let padding = if cx.inputs.len() > 2 { cx.size_input(2)? } else { cx.list("padding")? };
    let [strides, gaps, dilations] =
        ["window_strides", "lhs_dilation", "rhs_dilation"].map(|it| cx.list(it));
    let (x, geometry) = (transposed(x, &image("input")?), [strides?, padding, gaps?, dilations?]);
    let (groups, batch_groups) = (cx.int("feature_group_count")?, cx.int("batch_group_count")?);
    let convolve = |x: Wire<'a>, filter: Wire<'a>| {
        let attrs = attrs! { "groups" => groups, "batch_groups" => batch_groups };
        x.op("TenrecConv", &[&[filter], &geometry[..]].concat(), attrs)
    };
    let y = match x.dtype {
        DType::I64 => bail!(Unimplemented, "with the type int64"),
        dtype if dtype.is_complex() => {
            let parts = |z: Wire<'a>| {
                ["Real", "Imag"].map(|op| z.op(op, &[], attrs! { "Tout" => dtype.real() }))
            };
            let ([a, b], [c, d]) = (parts(x), parts(filter));
            let (real, imaginary) =
                (convolve(a, c) - convolve(b, d), convolve(a, d) + convolve(b, c));
            real.op("Complex", &[imaginary], attrs! { "Tout" => dtype })
        }
        _ => convolve(x, filter),
    };
    cx.give([transposed(y, &inverse(&image("output")?))])
}

fn fft<'a>(cx: &mut Operation<'_, 'a>) -> Results<'a> {
    let ([x], to) = (cx.wholes()?, cx.result_type(0)?.dtype);
    let kind = ["FFT", "IFFT", "RFFT", "IRFFT"][cx.axis("fft_type", 4)?];
    let op = match cx.ints("fft_length")?.len() {
        1 => kind.to_owned(),
        axes => format!("{kind}{axes}D"),
    };
    cx.give([match kind {
        "RFFT" => x.op(&op, &[cx.list("fft_length")?], attrs! { "Tcomplex" => to }),
        "IRFFT" => x.op(&op, &[cx.list("fft_length")?], attrs! { "Treal" => to }),
        _ => x.unary(&op),
    }])
}
