//! Attention with each kind of mask, over ragged blocks and through strided views.

use tenrec_core::DType::{Bool, F32};
use tenrec_core::prim::{Attention, Mask, Prim, View};

use super::{Sample, noise, numbers};

pub(super) fn add(samples: &mut Vec<Sample>) {
    let cases = [
        ("plain", [33, 70, 40, 64], false, None),
        ("biased", [9, 33, 8, 100], true, Some((-1e9, false))),
        ("cleared", [40, 35, 7, 8], true, Some((f32::NEG_INFINITY, true))),
        ("filled", [8, 5, 4, 4], false, Some((-1.0, true))),
    ];
    for (name, [queries, keys, depth, width], has_bias, mask) in cases {
        // Three heads lie side by side, as their projections left them.
        let heads = |rows, columns| View::dense(&[2, rows, 3, columns]).permuted(&[0, 2, 1, 3]);
        let counts = [queries * depth, keys * depth, keys * width].map(|count| 6 * count);
        let mut inputs = Vec::from_iter(
            (0..).zip(counts).map(|(i, count)| noise(F32, count, -2.0, 2.0 + f64::from(i))),
        );
        inputs.extend(has_bias.then(|| noise(F32, 2 * keys, -3.0, 3.0)));
        // Each query sees the keys before its own, so the first sees none.
        let is_seen = (0..queries * keys).map(|at| f64::from(at % keys < at / keys));
        inputs.extend(mask.map(|_| numbers(Bool, &Vec::from_iter(is_seen))));
        let attention = Attention {
            batch: [2, 3].into(),
            queries,
            keys,
            depth,
            width,
            q: heads(queries, depth),
            k: heads(keys, depth),
            v: heads(keys, width),
            output: heads(queries, width),
            scale: 0.3,
            bias: has_bias.then(|| View::broadcast(&[2, 1, 1, keys], 4)),
            mask: mask.map(|(fill, clears)| Mask {
                view: View::broadcast(&[queries, keys], 4),
                fill,
                clears,
            }),
        };
        let (prim, output) = (Prim::Attention(Box::new(attention)), (F32, 6 * queries * width));
        samples.push(Sample::new(name.into(), prim, inputs, output));
    }
}
