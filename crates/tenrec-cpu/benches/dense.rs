//! GFLOP/s of float32 matmuls and convolutions, in the shapes of well-known networks.
//!
//!     cargo bench -p tenrec-cpu --bench dense [-- PART_OF_A_NAME...]
//!
//! Convolutions count the multiplications of the definition, so Winograd can pass the machine's
//! peak. `TENREC_THREADS` and `TENREC_ISA` apply.

use std::time::{Duration, Instant};

use tenrec_core::prim::{Activation, Conv, Epilogue, MatMul, Prim, View, Window};
use tenrec_core::{DType, Device, KernelSpec, Operand, Result, Shape, Value};
use tenrec_cpu::Cpu;

const RELU: Epilogue = Epilogue {
    scale: true,
    bias: true,
    residual: false,
    activation: Some(Activation::Clamp { low: 0.0, high: f32::INFINITY }),
    narrow: None,
};

#[derive(Clone, Copy, PartialEq)]
enum Weights {
    /// Not known before the launch, as in eager calls and training.
    Changing,
    /// Constant, and part of a model that fits the cache.
    Cached,
    /// Constant, and evicted by the rest of a large model between launches.
    Evicted,
}

struct Layer {
    prim: Prim,
    /// The elements of the two operands, the scale or bias, and the output.
    sizes: [usize; 4],
    multiplications: usize,
}

fn matmul(batch: usize, [m, k, n]: [usize; 3], transposed: [bool; 2]) -> Layer {
    let view = |rows, columns, transposed| match transposed {
        true => View::dense(&[batch, columns, rows]).permuted(&[0, 2, 1]),
        false => View::dense(&[batch, rows, columns]),
    };
    let (a, b) = (view(m, k, transposed[0]), view(k, n, transposed[1]));
    let epilogue = Epilogue::default();
    let prim = Prim::MatMul(MatMul { batch: Shape::from([batch]), m, k, n, a, b, epilogue });
    let sizes = [batch * m * k, batch * k * n, 0, batch * m * n];
    Layer { prim, sizes, multiplications: batch * m * k * n }
}

fn product(m: usize, k: usize, n: usize) -> Layer {
    matmul(1, [m, k, n], [false; 2])
}

/// With the padding that TensorFlow calls `SAME`.
fn geometry(image: [usize; 2], taps: [usize; 2], stride: usize, channels: [usize; 2]) -> Conv {
    let window = |(input, size): (usize, usize)| {
        let output = input.div_ceil(stride);
        let pad = ((output - 1) * stride + size).saturating_sub(input) / 2;
        Window { input, output, size, stride, dilation: 1, pad }
    };
    let windows = image.into_iter().zip(taps).map(window).collect();
    Conv { batch: 1, windows, in_channels: channels[0], out_channels: channels[1], groups: 1 }
}

fn square(side: usize, taps: usize, stride: usize, ins: usize, outs: usize) -> Conv {
    geometry([side; 2], [taps; 2], stride, [ins, outs])
}

fn depthwise(side: usize, taps: usize, stride: usize, channels: usize) -> Conv {
    Conv { groups: channels, ..square(side, taps, stride, channels, channels) }
}

fn layer(conv: Conv, prim: fn(Conv) -> Prim) -> Layer {
    let [x, w, y] =
        [conv.input_shape(), conv.filter_shape(), conv.output_shape()].map(|s| s.count());
    let (channels, prim) = (conv.out_channels, prim(conv));
    let sizes = match prim {
        Prim::Conv(..) => [x, w, channels, y],
        Prim::ConvInputGrad(_) => [y, w, 0, x],
        _ => [x, y, 0, w],
    };
    Layer { prim, sizes, multiplications: y / channels * w }
}

fn forward(conv: Conv) -> Layer {
    layer(conv, |conv| Prim::Conv(conv, RELU))
}

/// The last layer of a residual block.
fn joining(conv: Conv) -> Layer {
    layer(conv, |conv| Prim::Conv(conv, Epilogue { residual: true, ..RELU }))
}

fn layers() -> Vec<(&'static str, Weights, Layer)> {
    use Weights::*;
    let conv = |side, taps, stride, ins, outs| forward(square(side, taps, stride, ins, outs));
    let training = |conv: Conv| Conv { batch: 32, ..conv };
    let (input_grad, filter_grad) = (Prim::ConvInputGrad, Prim::ConvFilterGrad);
    vec![
        ("eager 64", Changing, product(64, 64, 64)),
        ("eager 256", Changing, product(256, 256, 256)),
        ("eager 1024", Changing, product(1024, 1024, 1024)),
        ("eager 1024 a^T", Changing, matmul(1, [1024; 3], [true, false])),
        ("eager 1024 b^T", Changing, matmul(1, [1024; 3], [false, true])),
        ("eager 1x2048x2048", Changing, product(1, 2048, 2048)),
        ("eager 1x2048x2048 b^T", Changing, matmul(1, [1, 2048, 2048], [false, true])),
        ("eager 2048x2048x1", Changing, product(2048, 2048, 1)),
        ("eager 3x3 56 64>64", Changing, conv(56, 3, 1, 64, 64)),
        ("mlp 1x784x256", Cached, product(1, 784, 256)),
        ("mlp 1x256x128", Cached, product(1, 256, 128)),
        ("mlp 1x128x10", Cached, product(1, 128, 10)),
        ("lstm 4x128x512", Cached, product(4, 128, 512)),
        ("lstm 4x64x256", Cached, product(4, 64, 256)),
        ("bert 128x384x384", Evicted, product(128, 384, 384)),
        ("bert 128x384x1536", Evicted, product(128, 384, 1536)),
        ("bert 128x1536x384", Evicted, product(128, 1536, 384)),
        ("bert scores", Changing, matmul(12, [128, 32, 128], [false, true])),
        ("bert context", Changing, matmul(12, [128, 128, 32], [false; 2])),
        ("resnet 7x7/2 224 3>64", Evicted, conv(224, 7, 2, 3, 64)),
        ("resnet 1x1 56 64>256", Evicted, joining(square(56, 1, 1, 64, 256))),
        ("resnet 1x1 56 256>64", Evicted, conv(56, 1, 1, 256, 64)),
        ("resnet 1x1/2 56 256>512", Evicted, conv(56, 1, 2, 256, 512)),
        ("resnet 1x1 28 128>512", Evicted, joining(square(28, 1, 1, 128, 512))),
        ("resnet 1x1 28 512>128", Evicted, conv(28, 1, 1, 512, 128)),
        ("resnet 1x1 14 256>1024", Evicted, joining(square(14, 1, 1, 256, 1024))),
        ("resnet 1x1 14 1024>256", Evicted, conv(14, 1, 1, 1024, 256)),
        ("resnet 1x1 7 512>2048", Evicted, conv(7, 1, 1, 512, 2048)),
        ("resnet 1x1 7 2048>512", Evicted, conv(7, 1, 1, 2048, 512)),
        ("resnet 3x3 56 64>64", Evicted, conv(56, 3, 1, 64, 64)),
        ("resnet 3x3 28 128>128", Evicted, conv(28, 3, 1, 128, 128)),
        ("resnet 3x3 14 256>256", Evicted, conv(14, 3, 1, 256, 256)),
        ("resnet 3x3 7 512>512", Evicted, conv(7, 3, 1, 512, 512)),
        ("resnet 1x2048x1000", Evicted, product(1, 2048, 1000)),
        ("mobile 3x3/2 224 3>32", Cached, conv(224, 3, 2, 3, 32)),
        ("mobile 1x1 112 32>16", Cached, conv(112, 1, 1, 32, 16)),
        ("mobile 1x1 112 16>96", Cached, conv(112, 1, 1, 16, 96)),
        ("mobile 1x1 56 24>144", Cached, conv(56, 1, 1, 24, 144)),
        ("mobile 1x1 56 144>24", Cached, conv(56, 1, 1, 144, 24)),
        ("mobile 1x1 14 64>384", Cached, conv(14, 1, 1, 64, 384)),
        ("mobile 1x1 14 576>96", Cached, conv(14, 1, 1, 576, 96)),
        ("mobile 1x1 7 160>960", Cached, conv(7, 1, 1, 160, 960)),
        ("depthwise 3 112 32", Cached, forward(depthwise(112, 3, 1, 32))),
        ("depthwise 3/2 112 96", Cached, forward(depthwise(112, 3, 2, 96))),
        ("depthwise 3 56 144", Cached, forward(depthwise(56, 3, 1, 144))),
        ("depthwise 3 14 384", Cached, forward(depthwise(14, 3, 1, 384))),
        ("depthwise 3 28 64", Cached, forward(depthwise(28, 3, 1, 64))),
        ("depthwise 3 7 960", Cached, forward(depthwise(7, 3, 1, 960))),
        ("depthwise 5/2 56 144", Cached, forward(depthwise(56, 5, 2, 144))),
        ("depthwise 5 14 672", Cached, forward(depthwise(14, 5, 1, 672))),
        ("unet 3x3 256 3>16", Cached, conv(256, 3, 1, 3, 16)),
        ("unet 3x3 256 16>16", Cached, conv(256, 3, 1, 16, 16)),
        ("unet 3x3 256 48>16", Cached, conv(256, 3, 1, 48, 16)),
        ("unet 3x3 128 32>32", Cached, conv(128, 3, 1, 32, 32)),
        ("unet 3x3 64 128>64", Cached, conv(64, 3, 1, 128, 64)),
        ("unet 1x1 256 16>3", Cached, conv(256, 1, 1, 16, 3)),
        ("unet up 128 32<64", Cached, layer(square(128, 2, 2, 32, 64), input_grad)),
        ("inception 3x3 71 80>192", Evicted, conv(71, 3, 1, 80, 192)),
        ("inception 3x3 35 96>96", Evicted, conv(35, 3, 1, 96, 96)),
        ("inception 3x3 8 448>384", Evicted, conv(8, 3, 1, 448, 384)),
        ("inception 3x3/2 35 288>384", Evicted, conv(35, 3, 2, 288, 384)),
        ("inception 5x5 35 48>64", Evicted, conv(35, 5, 1, 48, 64)),
        ("inception 1x7 17 160>160", Evicted, forward(geometry([17; 2], [1, 7], 1, [160; 2]))),
        ("inception 7x1 17 192>192", Evicted, forward(geometry([17; 2], [7, 1], 1, [192; 2]))),
        ("audio 1x256/2 1>1", Cached, forward(geometry([1, 44000], [1, 256], 2, [1, 1]))),
        ("audio 3x39 8>8", Cached, forward(geometry([172, 264], [3, 39], 1, [8, 8]))),
        ("audio 5x5 8>1", Cached, forward(geometry([172, 264], [5, 5], 1, [8, 1]))),
        ("train 1>32", Changing, forward(training(square(26, 3, 1, 1, 32)))),
        ("train 1>32 filter", Changing, layer(training(square(26, 3, 1, 1, 32)), filter_grad)),
        ("train 32>64", Changing, forward(training(square(11, 3, 1, 32, 64)))),
        ("train 32>64 input", Changing, layer(training(square(11, 3, 1, 32, 64)), input_grad)),
        ("train 32>64 filter", Changing, layer(training(square(11, 3, 1, 32, 64)), filter_grad)),
        ("train 32x1600x10", Changing, product(32, 1600, 10)),
        ("train 1600x32x10 a^T", Changing, matmul(1, [1600, 32, 10], [true, false])),
        ("train dw input", Changing, layer(training(depthwise(14, 3, 1, 64)), input_grad)),
        ("train dw filter", Changing, layer(training(depthwise(14, 3, 1, 64)), filter_grad)),
    ]
}

/// The shortest times to prepare and to launch.
fn measure(cpu: &Cpu, weights: Weights, layer: &Layer) -> Result<[Duration; 2]> {
    const EVICTING_BYTES: usize = 64 << 20;
    let random = |len| Value::vector(&(0..len).map(|_| fastrand::f32() - 0.5).collect::<Vec<_>>());
    let ([_, b, channels, out], mut sizes) = (layer.sizes, layer.sizes[..2].to_vec());
    if let Prim::Conv(_, Epilogue { residual, .. }) = layer.prim {
        sizes.extend([channels, channels].into_iter().chain(residual.then_some(out)));
    }
    let inputs = 0..sizes.len();
    sizes.push(out);
    let values = sizes.iter().copied().map(random).collect::<Result<Vec<_>>>()?;
    let copies = EVICTING_BYTES.div_ceil(b * 4).min(200);
    let (mut kernels, mut best) = (Vec::new(), [Duration::MAX; 2]);
    for _ in 0..if weights == Weights::Evicted { copies } else { 1 } {
        let constant = values[1].clone().stamped();
        let operand = |&count| Operand { dtype: DType::F32, count, constant: None };
        let mut operands: Vec<_> = sizes.iter().map(operand).collect();
        operands[1].constant = (weights != Weights::Changing).then_some(&constant);
        let (inputs, outputs) = operands.split_at(inputs.end);
        let start = Instant::now();
        kernels.push(cpu.prepare(&KernelSpec::new(&layer.prim, inputs, outputs))?);
        best[0] = best[0].min(start.elapsed());
    }
    let regions: Vec<_> =
        values.iter().filter_map(|value| Some(value.buffer()?.region())).collect();
    let (begin, repeats) = (Instant::now(), (1_000_000 / layer.multiplications).max(1));
    for kernel in kernels.iter().cycle().take_while(|_| begin.elapsed().as_millis() < 100) {
        let start = Instant::now();
        for _ in 0..repeats {
            // SAFETY: the regions match the spec.
            unsafe { kernel.launch(&regions[inputs.clone()], &regions[inputs.end..]) }?;
        }
        best[1] = best[1].min(start.elapsed() / repeats as u32);
    }
    Ok(best)
}

fn main() -> Result<()> {
    let wanted: Vec<_> = std::env::args().skip(1).filter(|word| !word.starts_with('-')).collect();
    let cpu = Cpu::new(None);
    println!("{} threads, {}", cpu.threads(), cpu.instruction_set());
    println!("{:28} {:>10} {:>10} {:>8}", "", "prepare µs", "launch µs", "GFLOP/s");
    for (name, weights, layer) in layers() {
        if wanted.is_empty() || wanted.iter().any(|part| name.contains(part)) {
            let [prepare, launch] = measure(&cpu, weights, &layer)?.map(|t| t.as_secs_f64() * 1e6);
            let rate = 2e-3 * layer.multiplications as f64 / launch;
            println!("{name:28} {prepare:10.0} {launch:10.1} {rate:8.1}");
        }
    }
    Ok(())
}
