use tenrec_core::prim::{Pool, PoolKind, Window};

use super::*;

fn pool(rng: &mut Rng) -> Pool {
    let (rank, tall) = (rng.usize(1..4), rng.u8(..3) == 0);
    let mut window = |input: usize| {
        let (size, stride, dilation) = (rng.usize(1..4), rng.usize(1..4), rng.usize(1..3));
        let (output, pad) = (input.div_ceil(stride), rng.usize(..size) * dilation);
        Window { input, output, size, stride, dilation, pad }
    };
    let windows = [[13, 2, 5], [90, 4, 1]][usize::from(tall)][..rank]
        .iter()
        .map(|&input| window(input))
        .collect();
    Pool { batch: rng.usize(1..4), windows, channels: length(rng, 150) }
}

/// The input elements in the window of each output element, in order.
fn taps(pool: &Pool) -> Vec<Vec<usize>> {
    let mut pixels: Vec<Vec<usize>> = (0..pool.batch).map(|image| vec![image]).collect();
    let channels = pool.channels;
    let across =
        Window { input: channels, output: channels, size: 1, stride: 1, dilation: 1, pad: 0 };
    for window in pool.windows.iter().chain([&across]) {
        let refine = |outer: &[usize], output| -> Vec<usize> {
            let sources = || (0..window.size).filter_map(move |tap| window.source(output, tap));
            outer.iter().flat_map(|o| sources().map(move |at| o * window.input + at)).collect()
        };
        pixels = pixels.iter().flat_map(|p| (0..window.output).map(|o| refine(p, o))).collect();
    }
    pixels
}

#[test]
fn pools_and_their_gradients_match_plain_loops() {
    let mut rng = Rng::with_seed(12);
    for round in 0..90 {
        let (pool, dtype) = (pool(&mut rng), rng.choice([F32, F32, F32, F64, F16]).unwrap());
        let kind = [PoolKind::Max, PoolKind::Sum, PoolKind::Average][round % 3];
        let (taps, data) = (taps(&pool), wholes(&mut rng, pool.input_shape().count(), 9));
        let gradients = wholes(&mut rng, taps.len(), 9);
        let (mut pooled, mut positions, mut spread) = (vec![], vec![], vec![0.0; data.len()]);
        for (taps, gradient) in taps.iter().zip(&gradients) {
            let first_best = taps.iter().copied().min_by(|&a, &b| data[b].total_cmp(&data[a]));
            positions.push(first_best.unwrap() as f64 % (data.len() / pool.batch) as f64);
            let chosen = if kind == PoolKind::Max { first_best.as_slice() } else { taps };
            let divisor = if kind == PoolKind::Average { taps.len() as f64 } else { 1.0 };
            pooled.push(chosen.iter().map(|&at| data[at]).sum::<f64>() / divisor);
            chosen.iter().for_each(|&at| spread[at] += gradient / divisor);
        }
        let inputs = [value(dtype, &gradients), value(dtype, &data)];
        check(
            &Prim::Pool(kind, pool.clone()),
            &inputs[1..],
            &value(dtype, &pooled),
            tolerance(dtype),
        );
        check(&Prim::PoolArgMax(pool.clone()), &inputs[1..], &value(I64, &positions), 0.0);
        let inputs = &inputs[..1 + usize::from(kind == PoolKind::Max)];
        check(&Prim::PoolGrad(kind, pool), inputs, &value(dtype, &spread), tolerance(dtype));
    }
}

#[test]
fn a_window_of_padding_alone_sums_to_zero() {
    let window = Window { input: 2, output: 4, size: 1, stride: 1, dilation: 1, pad: 1 };
    let prim = Prim::Pool(PoolKind::Sum, Pool { batch: 1, windows: vec![window], channels: 1 });
    check(&prim, &[value(I32, &[3.0, 4.0])], &value(I32, &[0.0, 3.0, 4.0, 0.0]), 0.0);
}

#[test]
fn a_maximum_passes_over_nan() {
    let window = Window { input: 3, output: 2, size: 2, stride: 1, dilation: 1, pad: 0 };
    let pool = Pool { batch: 1, windows: vec![window], channels: 1 };
    for dtype in [F32, F64] {
        let inputs = [value(dtype, &[5.0, 6.0]), value(dtype, &[1.0, f64::NAN, 2.0])];
        check(
            &Prim::Pool(PoolKind::Max, pool.clone()),
            &inputs[1..],
            &value(dtype, &[1.0, 2.0]),
            0.0,
        );
        let spread = value(dtype, &[5.0, 0.0, 6.0]);
        check(&Prim::PoolGrad(PoolKind::Max, pool.clone()), &inputs, &spread, 0.0);
    }
}

#[test]
fn a_window_without_a_finite_number_gives_the_lowest_one() {
    let window = Window { input: 4, output: 2, size: 2, stride: 2, dilation: 1, pad: 0 };
    let pool = Pool { batch: 1, windows: vec![window], channels: 1 };
    let lowest = [(F32, f32::MIN.into()), (F64, f64::MIN), (F16, -65504.0), (BF16, -3.39e38)];
    for (dtype, lowest) in lowest {
        let data = [f64::NAN, f64::NAN, f64::NEG_INFINITY, f64::NEG_INFINITY];
        let inputs = [value(dtype, &[5.0, 6.0]), value(dtype, &data)];
        let prim = Prim::Pool(PoolKind::Max, pool.clone());
        check(&prim, &inputs[1..], &value(dtype, &[lowest; 2]), 0.0);
        let spread = value(dtype, &[5.0, 0.0, 6.0, 0.0]);
        check(&Prim::PoolGrad(PoolKind::Max, pool.clone()), &inputs, &spread, 0.0);
    }
}
