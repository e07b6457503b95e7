//! Ops whose values TensorFlow cannot give on a CPU, or that have several right answers.

use tenrec_core::Complex64;
use tenrec_ops::attrs;

use crate::*;

fn random(dtype: DType, shape: &[usize], seed: u64) -> Value {
    let mut random = fastrand::Rng::with_seed(seed);
    let number = |_| Complex64::new(random.f64() - 0.5, random.f64() - 0.5);
    Value::from_complexes(dtype, shape, &Vec::from_iter((0..shape.iter().product()).map(number)))
        .unwrap()
}

#[test]
fn transforms_over_any_axes_agree_with_those_over_the_last() {
    let transpose = |x: Value, order: [i32; 3]| run("Transpose", attrs! {}, &[x, vector(&order)]);
    for (op, counterpart, dtype, shape) in [
        ("FFTND", "FFT2D", DType::C64, [2, 3, 6]),
        ("IFFTND", "IFFT2D", DType::C64, [2, 3, 6]),
        ("RFFTND", "RFFT2D", DType::F32, [2, 4, 7]),
        ("IRFFTND", "IRFFT2D", DType::C64, [2, 3, 4]),
    ] {
        let inputs = [random(dtype, &shape, 1), vector(&[3, 6])];
        let expected = run(counterpart, attrs! {}, &inputs[..1 + usize::from(op.contains('R'))]);
        let [x, lengths] = inputs;
        let result = run(op, attrs! {}, &[transpose(x, [2, 0, 1]), lengths, vector(&[-1, 0])]);
        assert_close(&transpose(result, [1, 2, 0]), &expected);
    }
    let padded = run("RFFTND", attrs! {}, &[vector(&[2f32]), vector(&[4]), vector(&[0])]);
    assert_close(&padded, &Value::from_f64s(DType::C64, [3], &[2.0; 3]).unwrap());
}

#[test]
fn eigenvectors_are_unit_vectors_that_the_matrix_scales() {
    let cycle = [0f64, 1.0, 0.0, 0.0, 0.0, 1.0, 1.0, 0.0, 0.0];
    let defective = [2f64, 1.0, 0.0, 0.0, 2.0, 1.0, 0.0, 0.0, 2.0];
    let special = [cycle, defective, [0.0; 9], [1e200; 9]].map(|it| tensor(&[3, 3], &it));
    let dense = [
        random(DType::F64, &[12, 12], 2),
        random(DType::C128, &[7, 7], 3),
        tensor(&[1, 1], &[3f64]),
    ];
    for matrix in special.into_iter().chain(dense) {
        let outputs =
            run_all("Eig", attrs! { "Tout" => DType::C128 }, std::slice::from_ref(&matrix));
        let [a, values, vectors] =
            [&matrix, &outputs[0], &outputs[1]].map(|it| it.to_complexes().unwrap());
        let (size, scale) = (values.len(), a.iter().map(|x| x.norm()).fold(0.0, f64::max));
        assert!(values.is_sorted_by(|a, b| a.norm() <= b.norm()));
        for (column, value) in values.iter().enumerate() {
            let vector = Vec::from_iter(vectors.iter().skip(column).step_by(size));
            assert!((vector.iter().map(|x| x.norm_sqr()).sum::<f64>() - 1.0).abs() < 1e-12);
            for (row, &x) in a.chunks(size).zip(&vector) {
                let product: Complex64 = row.iter().zip(&vector).map(|(a, &x)| a * x).sum();
                assert!((product - value * x).norm() <= 1e-12 * scale, "{matrix:?}");
            }
        }
    }
}

#[test]
fn compact_numbers_have_no_arithmetic() {
    let x = run("Cast", attrs! { "DstT" => DType::F8E4M3 }, &[vector(&[0f32, -0.0])]);
    assert_fails("Equal", attrs! {}, &[x.clone(), x], Code::Unimplemented, "cast it first");
}

#[test]
fn a_generator_moves_on_as_far_as_tensorflows() {
    let handle = attrs! { "dtype" => DType::I64, "shape" => PartialShape::unknown(), "shared_name" => "binomial" };
    let state = run("VarHandleOp", handle, &[]);
    run_all("AssignVariableOp", attrs! {}, &[state.clone(), vector(&[5i64, 0, 7])]);
    let inputs =
        [state, scalar(1i64), vector(&[2, 3]), vector(&[5f32, 9.0, 100.0]), scalar(0.5f32)];
    for expected in [[4i64, 2, 51, 1, 4, 44], [3, 6, 52, 1, 4, 50]] {
        assert_eq!(run("StatefulRandomBinomial", attrs! {}, &inputs), tensor(&[2, 3], &expected));
    }
}
