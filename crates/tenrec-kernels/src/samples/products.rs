//! Matmuls, convolutions and their gradients, in every form and layout of their shaders.

use tenrec_core::DType::{self, F32, I32};
use tenrec_core::prim::{Activation, Conv, Epilogue, MatMul, Prim, UnaryOp, View, Window};
use tenrec_core::{Precision, Shape};

use super::{Sample, noise, numbers};
use crate::Problem;

const PLAIN: Epilogue = Epilogue::NONE;
const GELU: Epilogue =
    Epilogue { bias: true, activation: Some(Activation::Unary(UnaryOp::Gelu)), ..PLAIN };
const FULL: Epilogue = Epilogue {
    scale: true,
    bias: true,
    residual: true,
    activation: Some(Activation::Clamp { low: -0.5, high: f32::INFINITY }),
    narrow: None,
};
const LEAKY: Epilogue = Epilogue { scale: false, activation: Some(Activation::Leaky), ..FULL };

/// `sizes` are those of the two operands, the channels and the output.
fn sample(name: &str, dtype: DType, prim: Prim, [a, b, channels, output]: [usize; 4]) -> Sample {
    let epilogue = prim.epilogue().unwrap_or(&PLAIN);
    let by_channel =
        [epilogue.scale, epilogue.bias, epilogue.has_slopes()].map(|it| (it, channels));
    let extras = [&by_channel[..], &[(epilogue.residual, output)]].concat();
    let counts = [a, b].into_iter().chain(extras.iter().filter(|x| x.0).map(|x| x.1));
    let size = if dtype == F32 { 1.0 } else { 1e5 };
    let values =
        (0..).zip(counts).map(|(i, count)| noise(dtype, count, -size, size + 0.01 * f64::from(i)));
    let (name, outputs) = (format!("{}-{name}", prim.name()), vec![(dtype, output)]);
    Sample {
        name,
        prim,
        inputs: values.collect(),
        outputs,
        tolerance: 1e-4,
        precision: Precision::Float32,
    }
}

fn matmuls(samples: &mut Vec<Sample>) {
    // The sizes, each side's batch, and whether each is transposed.
    let cases = [
        ("tiles", F32, [70, 36, 96], [[1, 1]; 2], [false; 2], FULL),
        ("packed", F32, [130, 8, 256], [[1, 1]; 2], [false; 2], PLAIN),
        ("odd", F32, [33, 19, 35], [[1, 1]; 2], [false; 2], GELU),
        ("transposed", F32, [36, 20, 48], [[1, 1]; 2], [true; 2], PLAIN),
        ("vector", F32, [1, 1100, 12], [[1, 1]; 2], [false; 2], LEAKY),
        ("broadcast", F32, [5, 8, 8], [[1, 3], [2, 1]], [false, true], PLAIN),
        ("batch", F32, [34, 4, 32], [[2, 3]; 2], [false; 2], LEAKY),
        ("bands", F32, [41, 32, 52], [[1, 2]; 2], [false; 2], FULL),
        ("bands-sliced", F32, [5, 1030, 27], [[1, 1]; 2], [true, false], GELU),
        ("nothing", F32, [5, 0, 3], [[1, 1]; 2], [false; 2], FULL),
        ("whole-blocks", F32, [19, 520, 44], [[1, 1]; 2], [false; 2], FULL),
        ("integer-tiles", I32, [33, 12, 20], [[1, 1]; 2], [false; 2], PLAIN),
        ("integers", I32, [9, 6, 7], [[1, 1]; 2], [false; 2], PLAIN),
    ];
    for (name, dtype, [m, k, n], batches, transposed, epilogue) in cases {
        let view = |side: usize, rows: usize, columns: usize| {
            let [outer, inner] = batches[side];
            let view = match transposed[side] {
                true => View::broadcast(&[outer, inner, columns, rows], 4).permuted(&[0, 1, 3, 2]),
                false => View::broadcast(&[outer, inner, rows, columns], 4),
            };
            (view, outer * inner * rows * columns)
        };
        let ((a, a_count), (b, b_count)) = (view(0, m, k), view(1, k, n));
        let batch = [0, 1].map(|axis| batches[0][axis].max(batches[1][axis]));
        let sizes = [a_count, b_count, n, batch[0] * batch[1] * m * n];
        let matmul = MatMul { batch: batch.into(), m, k, n, a, b, epilogue };
        samples.push(sample(name, dtype, Prim::MatMul(matmul), sizes));
    }
}

fn convolutions(samples: &mut Vec<Sample>) {
    let window = |[input, size, stride, dilation, pad]: [usize; 5]| {
        let output = (input + 2 * pad - (size - 1) * dilation - 1) / stride + 1;
        Window { input, output, size, stride, dilation, pad }
    };
    let (same, strided, dilated) = ([6, 3, 1, 1, 1], [8, 3, 2, 1, 0], [7, 2, 1, 3, 2]);
    let cases = [
        ("same", vec![same, same], [1, 8, 32], FULL),
        ("strided", vec![strided, dilated], [1, 3, 5], PLAIN),
        ("pointwise", vec![[5, 1, 1, 1, 0], [5, 1, 2, 1, 0]], [1, 4, 8], GELU),
        ("volume", vec![[3, 2, 1, 1, 1], strided, same], [1, 2, 4], PLAIN),
        ("grouped", vec![same, strided], [3, 2, 4], LEAKY),
        ("depthwise", vec![same, strided], [16, 1, 1], LEAKY),
        ("phases", vec![[7, 3, 2, 1, 1], [11, 5, 3, 1, 4]], [1, 8, 8], PLAIN),
        ("depthwise-strips", vec![strided, [7, 5, 1, 1, 2]], [4, 1, 1], FULL),
        ("depthwise-strided", vec![same, [13, 3, 2, 1, 1]], [8, 1, 1], GELU),
        ("depthwise-dilated", vec![strided, dilated], [8, 1, 1], PLAIN),
        ("depthwise-multiplied", vec![dilated, same], [5, 1, 3], FULL),
    ];
    for (name, windows, [groups, ins, outs], epilogue) in cases {
        let (in_channels, out_channels) = (groups * ins, groups * outs);
        let windows = windows.into_iter().map(window).collect();
        let conv = Conv { batch: 2, windows, in_channels, out_channels, groups };
        let [x, w, y] =
            [conv.input_shape(), conv.filter_shape(), conv.output_shape()].map(|s| s.count());
        samples.extend([
            sample(name, F32, Prim::Conv(conv.clone(), epilogue), [x, w, out_channels, y]),
            sample(name, F32, Prim::ConvInputGrad(conv.clone()), [y, w, 0, x]),
            sample(name, F32, Prim::ConvFilterGrad(conv), [x, y, 0, w]),
        ]);
    }
}

/// Whole numbers lose nothing in bfloat16 or float16, but these are out of float16's range.
pub(super) fn add_rounded(samples: &mut Vec<Sample>) {
    let (a, b) = (View::dense(&[70, 532]), View::dense(&[35, 532]).permuted(&[1, 0]));
    let matmul = MatMul { batch: Shape::scalar(), m: 70, k: 532, n: 35, a, b, epilogue: PLAIN };
    let window = Window { input: 6, output: 6, size: 3, stride: 1, dilation: 1, pad: 1 };
    let conv =
        Conv { batch: 2, windows: vec![window; 2], in_channels: 16, out_channels: 68, groups: 1 };
    let cases = [
        (Prim::MatMul(matmul), [70 * 532, 532 * 35, 35, 70 * 35], 532),
        (Prim::Conv(conv, LEAKY), [72 * 16, 144 * 68, 68, 72 * 68], 36 * 16),
    ];
    for (prim, sizes, example) in cases {
        let mut sample = sample("rounded", F32, prim, sizes);
        let scaled = |count, power: &dyn Fn(usize) -> i32| {
            let whole = noise(I32, count, -15.0, 15.0).to_f64s().expect("numbers");
            numbers(
                F32,
                &Vec::from_iter(whole.iter().enumerate().map(|(at, x)| x * 2f64.powi(power(at)))),
            )
        };
        sample.inputs[0] = scaled(sizes[0], &|at| [30, 70][at / example % 2]);
        sample.inputs[1] = scaled(sizes[1], &|_| -40).stamped();
        samples.push(Sample { precision: Precision::BFloat16, ..sample });
    }
}

impl Problem {
    /// A matmul of its sizes.
    pub fn sample(self) -> Sample {
        let Problem { batch, rows: m, terms: k, columns: n } = self;
        let (a, b) = (View::dense(&[batch, m, k]), View::dense(&[batch, k, n]));
        let prim = Prim::MatMul(MatMul { batch: [batch].into(), m, k, n, a, b, epilogue: PLAIN });
        sample("timed", F32, prim, [batch * m * k, batch * k * n, n, batch * m * n])
    }
}

pub(super) fn add(samples: &mut Vec<Sample>) {
    matmuls(samples);
    convolutions(samples);
}
