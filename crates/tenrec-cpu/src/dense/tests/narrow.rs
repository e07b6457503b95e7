//! Products in bfloat16 and int8, with every microkernel that this machine can run.

use tenrec_core::Precision;

use super::*;
use crate::dense::Float32;
use crate::dense::narrow::{Choice, Microkernel, available};
use crate::dense::storage::Storage;

/// The outputs of each microkernel that can compute the case, whether it pays or not.
fn outputs(case: &Case) -> Vec<(&'static Microkernel, Vec<f32>)> {
    let mut outputs = Vec::new();
    for cpu in Cpu::variants() {
        let choice = |kernel| Choice::new(&cpu, &case.prim, Storage::Float32, kernel, true);
        for kernel in available(cpu.isa).filter(|it| choice(it).is_some()) {
            let got = case.launch(true, |_| {
                let method = Box::new(choice(kernel).unwrap().plan(&cpu, &case.inputs[1]).unwrap());
                Box::new(Float32 { method, epilogue: epilogue_of(&case.prim) })
            });
            outputs.push((kernel, got.as_slice().unwrap().to_vec()));
        }
    }
    outputs
}

pub(super) fn dense_matmul(rng: &mut Rng, [m, k, n]: [usize; 3], epilogue: Epilogue) -> Case {
    let (a, b) = (View::dense(&[m, k]), View::dense(&[k, n]));
    let prim = Prim::MatMul(MatMul { batch: Shape::scalar(), m, k, n, a, b, epilogue });
    Case::new(rng, DType::F32, prim, [m * k, k * n, m * n], n)
}

fn fill(value: &mut Value, mut element: impl FnMut(usize) -> f32) {
    let elements = value.as_mut_slice().unwrap().iter_mut().enumerate();
    elements.for_each(|(at, x)| *x = element(at));
    *value = value.clone().stamped();
}

#[test]
fn any_shape_is_as_close_as_its_rounding_allows() {
    let (rng, mut cases) = (&mut Rng::with_seed(20), Vec::new());
    for sizes in [[1, 784, 130], [37, 1200, 70], [310, 24, 17], [5, 4400, 1]] {
        let epilogue = any_epilogue(rng, DType::F32);
        cases.push(dense_matmul(rng, sizes, epilogue));
    }
    for _ in 0..60 {
        let sizes = [rng.usize(1..20), 4 * rng.usize(4..20), rng.usize(1..80)];
        cases.push(matmul(rng, DType::F32, &[], sizes));
        let taps = [rng.usize(1..4), rng.usize(1..3), 1 + rng.usize(..5) / 4];
        let windows =
            [rng.usize(1..7), rng.usize(4..9)].map(|input| window(rng, input, taps)).to_vec();
        let [whole, out_channels] = [(); 2].map(|()| 4 * rng.usize(1..7));
        let in_channels = [whole, whole, 3, whole + 1][rng.usize(..4)];
        let conv = Conv { batch: rng.usize(1..4), windows, in_channels, out_channels, groups: 1 };
        cases.extend(with_gradients(rng, DType::F32, conv));
    }
    let mut computed = 0;
    for case in &cases {
        let outputs = outputs(case);
        let expected = if outputs.is_empty() { Vec::new() } else { case.expected() };
        computed += usize::from(!outputs.is_empty());
        for (kernel, got) in outputs {
            // Operands are uniform from -1 to 1, so a term's error is about this, and random.
            let step = if kernel.precision == Precision::Int8 { 0.004 } else { 0.002 };
            for (got, (wanted, size)) in got.into_iter().zip(&expected) {
                let tolerance = 5.0 * step * (4.0 * size + 1.0).sqrt();
                let (name, prim) = (kernel.name, &case.prim);
                assert!(
                    (f64::from(got) - wanted.re).abs() <= tolerance,
                    "{name}: {got}, not {wanted}: {prim:?}"
                );
            }
        }
    }
    assert!(computed > 100, "{computed}");
}

#[test]
fn the_largest_codes_neither_saturate_nor_round() {
    let (rng, [m, k, n]) = (&mut Rng::with_seed(21), [9, 256, 40]);
    for low in [0.0, -128.0] {
        let mut case = dense_matmul(rng, [m, k, n], Epilogue::default());
        fill(&mut case.inputs[0], |at| if at % k == 7 { low } else { low + 255.0 });
        fill(&mut case.inputs[1], |at| if at % 3 == 0 && at % n > 20 { -127.0 } else { 127.0 });
        let expected = Vec::from_iter(case.expected().iter().map(|(sum, _)| sum.re as f32));
        for (kernel, got) in outputs(&case) {
            let is_close = |(x, y): (&f32, &f32)| (x - y).abs() <= 1e-6 * y.abs();
            assert!(got.iter().zip(&expected).all(is_close), "{}", kernel.name);
        }
    }
}

#[test]
fn a_wild_example_spoils_no_other() {
    let rng = &mut Rng::with_seed(22);
    let conv = three_by_three(rng, 3, 6, [8, 20]);
    let sizes = [conv.input_shape(), conv.filter_shape(), conv.output_shape()].map(|it| it.count());
    let images = Case::new(rng, DType::F32, Prim::Conv(conv, Epilogue::default()), sizes, 20);
    for mut case in [dense_matmul(rng, [3, 64, 20], Epilogue::default()), images] {
        let (clean, inputs, each) = (outputs(&case), case.inputs[0].count() / 3, case.count / 3);
        for wild in [f32::NAN, f32::INFINITY, f32::NEG_INFINITY, 1e30, -1e30] {
            case.inputs[0].as_mut_slice().unwrap()[inputs + inputs / 2] = wild;
            let expected = case.expected();
            for ((kernel, got), (_, clean)) in outputs(&case).iter().zip(&clean) {
                assert_eq!((&got[..each], &got[2 * each..]), (&clean[..each], &clean[2 * each..]));
                for (got, (wanted, _)) in got.iter().zip(&expected) {
                    let is_right = match wanted.re.is_finite() {
                        true => !wild.is_finite() || (f64::from(*got) - wanted.re).abs() < 1e28,
                        false => !got.is_finite(),
                    };
                    assert!(is_right, "{}: {got}, not {wanted}, after {wild}", kernel.name);
                }
            }
        }
    }
}

#[test]
fn zeros_stay_zeros() {
    let mut case = dense_matmul(&mut Rng::with_seed(23), [2, 32, 20], Epilogue::default());
    fill(&mut case.inputs[0], |at| if at < 32 { 0.0 } else { at as f32 - 40.0 });
    fill(&mut case.inputs[1], |at| if at % 20 == 3 { 0.0 } else { 1.0 });
    for (kernel, got) in outputs(&case) {
        assert!(got[..20] == [0.0; 20] && got[23] == 0.0 && got[24] > 200.0, "{}", kernel.name);
    }
}
