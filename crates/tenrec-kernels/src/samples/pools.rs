//! Pools and their gradients, with padding, ties and windows of every rank.

use tenrec_core::DType::{F32, I64};
use tenrec_core::prim::{Pool, PoolKind, Prim, Window};

use super::{Sample, noise, numbers};

fn window(input: usize, [size, stride, dilation, pad]: [usize; 4]) -> Window {
    let output = (input + 2 * pad - (size - 1) * dilation - 1) / stride + 1;
    Window { input, output, size, stride, dilation, pad }
}

pub(super) fn add(samples: &mut Vec<Sample>) {
    let pools = [
        ("padded", 4, vec![window(7, [3, 2, 1, 1]), window(6, [2, 1, 2, 1])]),
        ("large", 3, vec![window(9, [7, 1, 1, 3]), window(8, [6, 1, 1, 2])]),
        (
            "sparse",
            1,
            vec![window(4, [2, 2, 1, 0]), window(7, [2, 3, 1, 1]), window(3, [1, 1, 1, 0])],
        ),
        ("global", 8, vec![window(3, [3, 1, 1, 0]), window(5, [5, 1, 1, 0])]),
    ];
    for (name, channels, windows) in pools {
        let pool = Pool { batch: 2, windows, channels };
        let (wide, narrow) = (pool.input_shape().count(), pool.output_shape().count());
        // The second image has channels without a finite number.
        let tied = |i: usize| match (i % channels, i >= wide / 2) {
            (0, true) => f64::NAN,
            (1, true) => f64::NEG_INFINITY,
            _ if i % 29 == 3 => f64::NAN,
            _ => (i * i % 11) as f64,
        };
        let tied = numbers(F32, &(0..wide).map(tied).collect::<Vec<_>>());
        let (x, gradient) = (noise(F32, wide, -1.0, 3.0), noise(F32, narrow, -1.0, 2.0));
        for (kind, prim, inputs, output) in [
            ("max", Prim::Pool(PoolKind::Max, pool.clone()), vec![tied.clone()], (F32, narrow)),
            ("average", Prim::Pool(PoolKind::Average, pool.clone()), vec![x], (F32, narrow)),
            ("first", Prim::PoolArgMax(pool.clone()), vec![tied.clone()], (I64, narrow)),
            (
                "max",
                Prim::PoolGrad(PoolKind::Max, pool.clone()),
                vec![gradient.clone(), tied],
                (F32, wide),
            ),
            ("average", Prim::PoolGrad(PoolKind::Average, pool), vec![gradient], (F32, wide)),
        ] {
            samples.push(Sample::new(format!("{kind}-{name}"), prim, inputs, output));
        }
    }
}
