//! The kernels to compile: those of some layers of real sizes, and then those of every sample.

use std::collections::HashSet;
use std::sync::Arc;

use tenrec_core::prim::{Activation, Axis, Conv, Epilogue, MatMul, Prim, ReduceOp, View, Window};
use tenrec_core::{DType, KernelSpec, Operand, Shape};
use tenrec_kernels::{Features, Limits, Tile, recipe_with_tile, samples};
use tenrec_shader::{Dialect, Source};

/// Those of ordinary hardware.
pub fn limits(dialect: Dialect, features: Features) -> Limits {
    Limits {
        dialect,
        is_processor: false,
        buffer_bytes: 1 << 31,
        window_bytes: 1 << 31,
        inputs: 15,
        outputs: 1,
        workgroup_invocations: 256,
        workgroup_bytes: 32 << 10,
        workgroups: 65_535,
        loop_iterations: 60_000,
        features,
    }
}

/// A primitive, with the counts of its inputs and then of its output.
type Layer = (Prim, Vec<usize>);

fn matmul(m: usize, k: usize, n: usize) -> Layer {
    let (a, b) = (View::dense(&[m, k]), View::dense(&[k, n]));
    let matmul = MatMul { batch: Shape::scalar(), m, k, n, a, b, epilogue: Epilogue::NONE };
    (Prim::MatMul(matmul), vec![m * k, k * n, m * n])
}

/// Of eight square images, with the counts of its input, filter and output.
fn geometry([input, size, stride]: [usize; 3], channels: [usize; 3]) -> (Conv, [usize; 3]) {
    let window = Window { input, output: input / stride, size, stride, dilation: 1, pad: size / 2 };
    let [in_channels, out_channels, groups] = channels;
    let conv = Conv { batch: 8, windows: vec![window; 2], in_channels, out_channels, groups };
    let counts =
        [conv.input_shape(), conv.filter_shape(), conv.output_shape()].map(|it| it.count());
    (conv, counts)
}

/// With a batch norm and a ReLU.
fn convolution(window: [usize; 3], channels: [usize; 3]) -> Layer {
    let (conv, [x, w, y]) = geometry(window, channels);
    let activation = Some(Activation::Clamp { low: 0.0, high: f32::INFINITY });
    let epilogue = Epilogue { scale: true, bias: true, activation, ..Epilogue::NONE };
    (Prim::Conv(conv, epilogue), vec![x, w, channels[1], channels[1], y])
}

fn layers() -> Vec<(&'static str, Layer)> {
    let (strided, [x, w, y]) = geometry([56, 3, 2], [128, 128, 1]);
    let sum = |outer, len, inner| {
        let prim = Prim::Reduce(ReduceOp::Sum, Axis { outer, len, inner });
        (prim, vec![outer * len * inner, outer * inner])
    };
    vec![
        ("matmul", matmul(1024, 1024, 1024)),
        ("matmul-of-16-rows", matmul(16, 768, 3072)),
        ("vector-by-matrix", matmul(1, 2048, 1000)),
        ("conv-64", convolution([56, 3, 1], [64, 64, 1])),
        ("conv-16", convolution([56, 3, 1], [16, 16, 1])),
        ("conv-first", convolution([224, 7, 2], [3, 64, 1])),
        ("conv-depthwise", convolution([56, 3, 1], [144, 144, 144])),
        ("input-gradient", (Prim::ConvInputGrad(strided.clone()), vec![y, w, x])),
        ("filter-gradient", (Prim::ConvFilterGrad(strided), vec![x, y, w])),
        ("sum-of-rows", sum(1024, 1024, 1)),
        ("sum-of-columns", sum(1, 64, 65_536)),
        ("softmax", (Prim::Softmax { rows: 1024, len: 1024, log: false }, vec![1 << 20; 2])),
    ]
}

/// Each has a label, such as `layer matmul: product-64x64`. Samples leave out what came before.
pub fn all(limits: &Limits) -> Vec<(String, Arc<Source>)> {
    let (mut kernels, mut seen) = (Vec::new(), HashSet::new());
    let mut add = |label: &str, spec: &KernelSpec<'_>, seen: &mut HashSet<_>| {
        // Timing may choose any tile for a large product.
        let is_timed = recipe_with_tile(spec, limits, None).expect(label).problem.is_some();
        let tiles = [None].into_iter().chain(Tile::all(limits).filter(|_| is_timed).map(Some));
        for pass in tiles.flat_map(|tile| recipe_with_tile(spec, limits, tile).expect(label).passes)
        {
            if seen.insert(pass.source.clone()) {
                kernels.push((format!("{label}: {}", pass.source.name), pass.source));
            }
        }
    };
    for (name, (prim, counts)) in layers() {
        let operand = |count| Operand { dtype: DType::F32, count, constant: None };
        let operands = Vec::from_iter(counts.into_iter().map(operand));
        let (inputs, output) = operands.split_at(operands.len() - 1);
        let mut own = HashSet::new();
        add(&format!("layer {name}"), &KernelSpec::new(&prim, inputs, output), &mut own);
        seen.extend(own);
    }
    for sample in samples() {
        sample.with_spec(|spec| add(&sample.name, spec, &mut seen));
    }
    kernels
}
