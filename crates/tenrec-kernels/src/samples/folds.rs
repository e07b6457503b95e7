//! Reductions, scans, normalisations and weighted sums, along short and long axes.

use tenrec_core::DType::{self, Bool, F32, I32, I64, U8};
use tenrec_core::prim::{Axis, BinaryOp, Expr, Map, Prim, ReduceOp, Scan, ScanOp, Term, View};

use super::{Sample, noise, numbers};

fn along(dtype: DType, [outer, len, inner]: [usize; 3]) -> (Axis, String) {
    (Axis { outer, len, inner }, format!("{dtype}-{outer}x{len}x{inner}"))
}

pub(super) fn add(samples: &mut Vec<Sample>) {
    use ReduceOp::*;
    let shapes = [[3, 5, 1], [5, 203, 1], [1, 17_001, 1], [2, 300, 4], [2, 67, 3], [2, 0, 3]];
    let of_floats = shapes.iter().flat_map(|&shape| [Mean, Max, ArgMax].map(|op| (op, F32, shape)));
    let others = [
        (Sum, F32, [1, 40, 1]),
        (Product, F32, [3, 9, 2]),
        (Min, F32, [2, 70, 1]),
        (Sum, I32, [2, 70, 1]),
        (Sum, I64, [2, 70, 1]),
        (Mean, I32, [3, 7, 1]),
        (Min, I64, [3, 7, 4]),
        (Max, U8, [3, 7, 4]),
        (Min, Bool, [9, 2, 1]),
        (ArgMin, I32, [3, 150, 1]),
    ];
    for (op, dtype, shape) in
        of_floats.chain(others).filter(|(op, _, shape)| *op != ArgMax || shape[1] > 0)
    {
        let (axis, name) = along(dtype, shape);
        let (low, high) = if dtype.is_integer() { (-3e9, 1e10) } else { (-1.0, 4.0) };
        let x = noise(dtype, shape.iter().product(), low, high);
        let output =
            (if matches!(op, ArgMax | ArgMin) { I64 } else { dtype }, axis.outer * axis.inner);
        samples.push(Sample::new(
            format!("{op:?}-{name}"),
            Prim::Reduce(op, axis),
            vec![x],
            output,
        ));
    }
    let (nan, low) = (f64::NAN, f64::NEG_INFINITY);
    let odd = numbers(F32, &[1.0, nan, 2.0, 2.0, nan, low, low, nan, low, 0.0, -1.0, 3.0]);
    let axis = Axis { outer: 3, len: 4, inner: 1 };
    for (prim, output) in [
        (Prim::Reduce(Max, axis), (F32, 3)),
        (Prim::Reduce(ArgMax, axis), (I64, 3)),
        (Prim::Softmax { rows: 3, len: 4, log: false }, (F32, 12)),
    ] {
        samples.push(Sample::new(
            format!("of-nan-to-{}", output.0),
            prim,
            vec![odd.clone()],
            output,
        ));
    }

    for (op, dtype, shape, exclusive, reverse) in [
        (ScanOp::Sum, F32, [2, 300, 1], false, false),
        (ScanOp::Sum, F32, [2, 37, 4], true, true),
        (ScanOp::Sum, I64, [1, 19, 3], false, true),
        (ScanOp::Product, I32, [2, 7, 1], true, false),
        (ScanOp::LogSumExp, F32, [2, 21, 1], true, false),
    ] {
        let (axis, name) = along(dtype, shape);
        let x = noise(dtype, shape.iter().product(), 1.0, 9.0);
        let (prim, output) =
            (Prim::Scan(Scan { op, axis, exclusive, reverse }), (dtype, x.count()));
        samples.push(Sample::new(format!("{op:?}-{name}"), prim, vec![x], output));
    }

    for (rows, len) in [(5, 10), (7, 101), (3, 384), (1, 5003)] {
        let (x, output) = (noise(F32, rows * len, -9.0, 30.0), (F32, rows * len));
        for (log, name) in [(false, "plain"), (true, "log")] {
            let prim = Prim::Softmax { rows, len, log };
            samples.push(Sample::new(
                format!("{name}-{rows}x{len}"),
                prim,
                vec![x.clone()],
                output,
            ));
        }
        let inputs = vec![x, noise(F32, len, 0.5, 2.0), noise(F32, len, -1.0, 1.0)];
        samples.push(Sample::new(
            format!("{rows}x{len}"),
            Prim::LayerNorm { rows, len, epsilon: 0.1 },
            inputs,
            output,
        ));
    }

    for (inner, size, taps) in [(3, 9, 2), (4, 3, 40)] {
        let (axis, name) = along(F32, [2, 5, inner]);
        let inputs = vec![
            noise(F32, 10 * inner, -2.0, 2.0),
            noise(I32, size * taps, 0.0, 5.0),
            noise(F32, size * taps, 0.0, 1.0),
        ];
        samples.push(Sample::new(
            name,
            Prim::Resample { axis, size, taps },
            inputs,
            (F32, 2 * size * inner),
        ));
    }
}

/// Reductions of the squared distances from one number for each column.
pub(super) fn add_fused(samples: &mut Vec<Sample>) {
    use ReduceOp::*;
    for (op, shape) in [
        (Mean, [5, 203, 1]),
        (Sum, [1, 17_001, 1]),
        (Max, [3, 5, 1]),
        (Mean, [2, 300, 4]),
        (Min, [2, 7, 3]),
    ] {
        let (axis, name) = along(F32, shape);
        let inputs = vec![
            noise(F32, shape.iter().product(), -1.0, 4.0),
            noise(F32, axis.outer * axis.inner, 0.0, 1.0),
        ];
        let views = vec![View::dense(&shape), View::broadcast(&[axis.outer, 1, axis.inner], 3)];
        let terms = vec![
            Term::Input(0),
            Term::Input(1),
            Term::Binary(BinaryOp::Sub, 0, 1),
            Term::Binary(BinaryOp::Mul, 2, 2),
        ];
        let map = Box::new(Map { shape: shape.into(), views, expr: Expr { terms } });
        let (prim, output) = (Prim::MapReduce(map, op, axis), (F32, axis.outer * axis.inner));
        samples.push(Sample::new(format!("{op:?}-{name}"), prim, inputs, output));
    }
}
