//! Reduced precision, and models that have 16-bit floats of their own.

use tenrec_core::Precision;

use super::*;

fn allowing(precision: Precision) -> Options {
    Options { precision, ..Options::default() }
}

#[test]
fn inference_stays_close_and_training_stays_exact() {
    let (mut b, rng) = (Builder::default(), &mut fastrand::Rng::with_seed(1));
    let (x, weights) = (b.placeholder(DType::F32), b.constant(noise(rng, &[256, 128])));
    let (y, sum) = (b.op("MatMul", &[x, weights]), b.variable("sum"));
    let [start, step] = ["AssignVariableOp", "AssignAddVariableOp"].map(|op| b.op(op, &[sum, y]));
    let feeds = [(x, noise(rng, &[32, 256]))];
    let exact = b.run(&feeds, &[y]).unwrap().remove(0);
    for precision in [Precision::BFloat16, Precision::Int8] {
        let session = b.start(allowing(precision));
        let (got, want) = (session.get(&feeds, y).to_f64s().unwrap(), exact.to_f64s().unwrap());
        let error: f64 = got.iter().zip(&want).map(|(x, y)| (x - y).powi(2)).sum();
        assert!(error <= 1e-4 * want.iter().map(|y| y * y).sum::<f64>(), "{precision}");
        session.run(&feeds, &[], &[start]).unwrap();
        assert_eq!(session.run(&feeds, &[y], &[step]).unwrap()[0], exact);
    }
}

#[test]
fn a_layer_of_16_bit_floats_is_fused_and_its_casts_still_round() {
    for dtype in [DType::F16, DType::BF16] {
        let (mut b, rng) = (Builder::default(), &mut fastrand::Rng::with_seed(2));
        let x = b.placeholder(DType::F32);
        let operands = [x, b.constant(noise(rng, &[64, 48])), b.constant(noise(rng, &[48]))];
        let [half, weights, bias] =
            operands.map(|it| b.with("Cast", attrs! { "DstT" => dtype }, &[it]));
        let product = b.op("MatMul", &[half, weights]);
        let biased = b.op("BiasAdd", &[product, bias]);
        let y = b.op("Relu", &[biased]);
        let feeds = [(x, noise(rng, &[20, 64]))];
        let (got, kernels) = b.start(Options::default()).trace(&feeds, y);
        assert_eq!(kernels, ["map", "matmul", "map"]);

        // From the rounded operands, only the result itself is rounded.
        let [x, w, bias] = <[Value; 3]>::try_from(b.run(&feeds, &[half, weights, bias]).unwrap())
            .unwrap()
            .map(|it| it.to_f64s().unwrap());
        let exact = |at: usize| {
            (0..64).fold(bias[at % 48], |sum, k| sum + x[at / 48 * 64 + k] * w[k * 48 + at % 48])
        };
        let unit = if dtype == DType::F16 { 2f64.powi(-11) } else { 2f64.powi(-8) };
        for (at, got) in got.to_f64s().unwrap().into_iter().enumerate() {
            assert!((got - exact(at).max(0.0)).abs() <= unit * got + 1e-5, "{dtype} at {at}");
        }
    }
}
