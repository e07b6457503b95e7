//! Times the kernels other than matrix products and convolutions, with one thread and with all.
//!
//! `cargo bench -p tenrec-cpu --bench general [-- WORD]` runs the cases whose name has the word.

use std::time::{Duration, Instant};

use tenrec_core::DType::{self, *};
use tenrec_core::prim::*;
use tenrec_core::{Device, KernelSpec, Operand, Region, Result, Scalar, Shape, Value};
use tenrec_cpu::Cpu;

type Tensor = (DType, usize);

/// The best time of many short rounds, which a busy machine disturbs least.
fn measure(cpu: &Cpu, prim: &Prim, inputs: &[Tensor], outputs: &[Tensor]) -> Result<Duration> {
    let mut rng = fastrand::Rng::with_seed(0);
    let (mut values, mut operands) = (vec![], vec![]);
    for &(dtype, count) in inputs.iter().chain(outputs) {
        // Integers serve as indices, so they stay small.
        let (low, range) = if dtype.is_float() { (-4.0, 8.0) } else { (0.0, 64.0) };
        let numbers: Vec<f64> = (0..count).map(|_| low + rng.f64() * range).collect();
        values.push(Value::from_f64s(dtype, [count], &numbers)?);
        operands.push(Operand { dtype, count, constant: None });
    }
    let (inputs, outputs) = operands.split_at(inputs.len());
    let kernel = cpu.prepare(&KernelSpec::new(prim, inputs, outputs))?;
    let regions: Vec<Region> = values.iter().filter_map(|v| Some(v.buffer()?.region())).collect();
    let (inputs, outputs) = regions.split_at(inputs.len());
    let (began, mut best, mut launches) = (Instant::now(), Duration::MAX, 1);
    while began.elapsed() < Duration::from_millis(80) {
        let start = Instant::now();
        // SAFETY: the regions are separate buffers that match the spec.
        (0..launches).try_for_each(|_| unsafe { kernel.launch(inputs, outputs) })?;
        best = best.min(start.elapsed() / launches);
        launches *= if start.elapsed() < Duration::from_micros(20) { 2 } else { 1 };
    }
    Ok(best)
}

fn time(name: &str, prim: Prim, inputs: &[Tensor], outputs: &[Tensor]) -> Result<()> {
    if std::env::args().skip(1).all(|word| word.starts_with("--") || name.contains(&word)) {
        let one = measure(&Cpu::new(Some(1)), &prim, inputs, outputs)?;
        let all = measure(&Cpu::new(None), &prim, inputs, outputs)?;
        println!("{name:<36}{one:>12.1?}{all:>12.1?}");
    }
    Ok(())
}

fn floats(name: &str, prim: Prim, inputs: &[usize], output: usize) -> Result<()> {
    let inputs: Vec<Tensor> = inputs.iter().map(|&count| (F32, count)).collect();
    time(name, prim, &inputs, &[(F32, output)])
}

/// `terms` follow one term per input. The inputs are broadcast to the shape of the first.
fn map(name: &str, inputs: &[(DType, &[usize])], terms: &[Term]) -> Result<()> {
    let shape: Shape = inputs[0].1.iter().copied().collect();
    let views = inputs.iter().map(|input| View::broadcast(input.1, shape.rank())).collect();
    let terms = (0..inputs.len()).map(Term::Input).chain(terms.iter().copied()).collect();
    let expr = Expr { terms };
    let output = (expr.dtypes(|input| inputs[input].0)[expr.terms.len() - 1], shape.count());
    let inputs: Vec<Tensor> = inputs.iter().map(|i| (i.0, i.1.iter().product())).collect();
    time(name, Prim::Map(Map { shape, views, expr }), &inputs, &[output])
}

fn maps() -> Result<()> {
    use {BinaryOp::*, Term::*, UnaryOp::*};
    map("add int32 scalars", &[(I32, &[]), (I32, &[])], &[Binary(Add, 0, 1)])?;
    let pairs: [(&[usize], &[usize]); 10] = [
        (&[], &[]),
        (&[256], &[256]),
        (&[256], &[]),
        (&[4, 64], &[64]),
        (&[1 << 20], &[1 << 20]),
        (&[224 * 224, 3], &[3]),
        (&[224 * 224, 3], &[224 * 224, 1]),
        (&[112 * 112, 32], &[32]),
        (&[128, 384], &[128, 1]),
        (&[12, 128, 128], &[128]),
    ];
    for (x, y) in pairs {
        map(&format!("add {x:?} {y:?}"), &[(F32, x), (F32, y)], &[Binary(Add, 0, 1)])?;
    }
    let large: &[usize] = &[1 << 16];
    for op in [Tanh, Exp, Log, Sigmoid, Swish, HardSwish, Erf, Gelu, GeluTanh, Softplus, Rsqrt, Sin]
    {
        map(&format!("{op:?} 64K"), &[(F32, large)], &[Unary(op, 0)])?;
    }
    map("Tanh 1M", &[(F32, &[1 << 20])], &[Unary(Tanh, 0)])?;
    for (from, to) in [(U8, F32), (F32, U8), (I32, F32), (F32, I32), (F32, Bool), (F32, F16)] {
        map(&format!("cast {from} to {to} 64K"), &[(from, large)], &[Cast(to, 0)])?;
    }
    let [zero, six] = [0f32, 6.0].map(|x| Constant(Scalar::new(x)));
    map("relu6 64K", &[(F32, large)], &[zero, six, Binary(Max, 0, 1), Binary(Min, 3, 2)])?;
    let select = [zero, Compare(CompareOp::Less, 2, 0), Select(3, 1, 2)];
    map("relu gradient 64K", &[(F32, large), (F32, large)], &select)?;

    let gate = |index: usize| View { offset: index * 64, strides: [256, 1][..].into() };
    #[rustfmt::skip]
    let terms = vec![
        Input(0), Input(1), Input(2), Input(3), Unary(Sigmoid, 0), Unary(Sigmoid, 1),
        Unary(Tanh, 2), Binary(Mul, 4, 6), Binary(Mul, 5, 3), Binary(Add, 7, 8),
    ];
    let views = vec![gate(0), gate(1), gate(2), View::dense(&[4, 64])];
    let cell = Map { shape: [4, 64].into(), views, expr: Expr { terms } };
    floats("lstm cell 4x64", Prim::Map(cell), &[1024, 1024, 1024, 256], 256)
}

fn copies() -> Result<()> {
    let orders: [(&[usize], &[usize]); 6] = [
        (&[1024, 1024], &[1, 0]),
        (&[1000, 1000], &[1, 0]),
        (&[128, 12, 32], &[1, 0, 2]),
        (&[128, 12, 32], &[1, 2, 0]),
        (&[224 * 224, 3], &[1, 0]),
        (&[3, 224 * 224], &[1, 0]),
    ];
    for (source, order) in orders {
        let shape: Shape = order.iter().map(|&axis| source[axis]).collect();
        let (from, to, count) =
            (View::dense(source).permuted(order), View::dense(&shape), shape.count());
        let prim = Prim::Copy(vec![Piece { input: 0, shape, from, to }]);
        floats(&format!("transpose {source:?} {order:?}"), prim, &[count], count)?;
    }
    let (shape, count) = (Shape::from([128 * 128, 32]), 128 * 128 * 32);
    let half = |input: usize| {
        let to = View { offset: input * 32, strides: [64, 1][..].into() };
        Piece { input, shape: shape.clone(), from: View::dense(&shape), to }
    };
    floats("concat 2 x [16384, 32]", Prim::Copy(vec![half(0), half(1)]), &[count; 2], 2 * count)?;
    let fill = Piece { from: View::broadcast(&[], 2), to: View::dense(&shape), ..half(0) };
    floats("fill 512K", Prim::Copy(vec![fill]), &[1], count)?;
    let gather = Gather { batch: 1, outer: 1, bounds: [64].into(), inner: 384, count: 128 };
    time(
        "gather 128 x 384",
        Prim::Gather(gather),
        &[(F32, 64 * 384), (I32, 128)],
        &[(F32, 128 * 384)],
    )
}

fn folds() -> Result<()> {
    use ReduceOp::*;
    for (op, [outer, len, inner]) in [
        (Sum, [1024, 1024, 1]),
        (Sum, [1, 1024, 1024]),
        (Sum, [1, 1 << 20, 1]),
        (Sum, [50176, 3, 1]),
        (Sum, [1, 50176, 3]),
        (Max, [1536, 128, 1]),
        (Mean, [1, 112 * 112, 32]),
        (Mean, [1, 49, 1280]),
        (ArgMax, [128, 1000, 1]),
    ] {
        let output = (if op == ArgMax { I64 } else { F32 }, outer * inner);
        let (name, axis) =
            (format!("{op:?} [{outer}, {len}, {inner}]"), Axis { outer, len, inner });
        time(&name, Prim::Reduce(op, axis), &[(F32, outer * len * inner)], &[output])?;
    }
    for (rows, len) in [(128, 1000), (1536, 128), (16384, 3), (1, 10)] {
        let prim = Prim::Softmax { rows, len, log: false };
        floats(&format!("softmax [{rows}, {len}]"), prim, &[rows * len], rows * len)?;
    }
    let prim = Prim::LayerNorm { rows: 128, len: 384, epsilon: 1e-6 };
    floats("layer norm [128, 384]", prim, &[128 * 384, 384, 384], 128 * 384)?;
    let prim = Prim::TopK { rows: 128, len: 1000, k: 5 };
    time("top 5 of [128, 1000]", prim, &[(F32, 128_000)], &[(F32, 640), (I32, 640)])
}

/// Heads lie side by side in each row, as a projection leaves them.
fn attention() -> Result<()> {
    for (heads, queries, keys, depth) in [
        (12, 128, 128, 32),
        (3, 196, 196, 64),
        (4, 1500, 1500, 64),
        (4, 1, 48, 64),
        (8, 1, 1024, 64),
    ] {
        let view = |rows| View::dense(&[rows, heads, depth]).permuted(&[1, 0, 2]);
        let attention = Attention {
            batch: [heads].into(),
            queries,
            keys,
            depth,
            width: depth,
            q: view(queries),
            k: view(keys),
            v: view(keys),
            output: view(queries),
            scale: 0.125,
            bias: None,
            mask: None,
        };
        let (prim, inputs) = (Prim::Attention(attention.into()), [queries, keys, keys]);
        let inputs = inputs.map(|rows| rows * heads * depth);
        floats(&prim.to_string(), prim, &inputs, inputs[0])?;
    }
    Ok(())
}

fn images() -> Result<()> {
    for (kind, size, channels) in
        [(PoolKind::Max, 3, 64), (PoolKind::Max, 2, 16), (PoolKind::Average, 3, 64)]
    {
        let window = Window { input: 112, output: 56, size, stride: 2, dilation: 1, pad: 0 };
        let pool = Pool { batch: 1, windows: vec![window; 2], channels };
        let (input, output) = (pool.input_shape().count(), pool.output_shape().count());
        let name = format!("{kind:?} pool {size}/2 of 112x112x{channels}");
        floats(&name, Prim::Pool(kind, pool.clone()), &[input], output)?;
        let inputs = &[output, input][..if kind == PoolKind::Max { 2 } else { 1 }];
        floats(&format!("{name} grad"), Prim::PoolGrad(kind, pool), inputs, input)?;
    }
    for (outer, inner) in [(1, 64 * 32), (128, 32), (128, 3), (128, 1)] {
        let prim = Prim::Resample { axis: Axis { outer, len: 64, inner }, size: 128, taps: 2 };
        let inputs = [(F32, outer * 64 * inner), (I32, 256), (F32, 256)];
        time(
            &format!("upsample [{outer}, 64, {inner}]"),
            prim,
            &inputs,
            &[(F32, outer * 128 * inner)],
        )?;
    }
    Ok(())
}

fn main() -> Result<()> {
    let cpu = Cpu::new(None);
    println!("{:<36}{:>12}{:>4} threads", cpu.instruction_set(), "1 thread", cpu.threads());
    maps()?;
    copies()?;
    folds()?;
    attention()?;
    images()?;
    for distribution in [Distribution::Uniform, Distribution::Normal] {
        let name = format!("random {distribution:?} 64K");
        time(&name, Prim::Random(distribution), &[(U32, 6)], &[(F32, 1 << 16)])?;
    }
    Ok(())
}
