//! Products with narrow operands, against the same numbers in float32.

use tenrec_core::Precision;
use tenrec_core::prim::{Addition, Narrow, ZeroPoints};

use super::narrow::dense_matmul;
use super::*;
use crate::dense::finish::Finish;
use crate::dense::narrow::{Integers, available};
use crate::io::Shared;

fn any_layer(rng: &mut Rng) -> Case {
    let mut channels = || rng.choice([1, 3, 8, 16, 22, 32, 64, 80, 150]).unwrap();
    let (ins, outs) = (channels(), channels());
    if rng.usize(..4) == 0 {
        let (sizes, epilogue) =
            ([rng.usize(1..160), ins * rng.usize(1..12), outs], any_epilogue(rng, DType::F32));
        return dense_matmul(rng, sizes, epilogue);
    }
    let is_depthwise = rng.bool();
    let size = if is_depthwise { rng.choice([2, 3, 3, 5, 7]).unwrap() } else { rng.usize(1..4) };
    let taps = [size, rng.usize(1..3), 1 + rng.usize(..8) / 7];
    let windows =
        [rng.usize(1..10), rng.usize(1..20)].map(|input| window(rng, input, taps)).to_vec();
    let (groups, out_channels) = if is_depthwise { (ins, ins) } else { (1, outs) };
    let conv = Conv { batch: rng.usize(1..3), windows, in_channels: ins, out_channels, groups };
    with_gradients(rng, DType::F32, conv).remove(0)
}

fn is_depthwise(prim: &Prim) -> bool {
    matches!(prim, Prim::Conv(conv, _) if conv.groups > 1)
}

/// Replaces `real` by what some random bytes stand for, and gives those.
fn draw_codes(rng: &mut Rng, real: &mut Value, dtype: DType, zero: i16) -> Value {
    let (count, least) = (real.count(), if dtype == DType::I8 { -128 } else { 0 });
    let mut code = || least + if rng.bool() { rng.i64(0..256) } else { 255 * rng.i64(0..2) };
    let codes = Vec::from_iter((0..count).map(|_| code()));
    let numbers = Vec::from_iter(codes.iter().map(|&code| (code - i64::from(zero)) as f32));
    *real = Value::from_slice([count], &numbers).unwrap().stamped();
    Value::from_i64s(dtype, [count], &codes).unwrap().stamped()
}

/// The outputs of each device that has a kernel for the case.
fn outputs(case: &Case, dtype: DType, precision: Precision) -> Vec<Vec<f64>> {
    let operand =
        |value| Operand { dtype: Value::dtype(value), count: value.count(), constant: Some(value) };
    let inputs = Vec::from_iter(case.inputs.iter().map(operand));
    let outputs = [Operand { dtype, count: case.count, constant: None }];
    let spec = KernelSpec { precision, ..KernelSpec::new(&case.prim, &inputs, &outputs) };
    let run = |cpu: Cpu| match cpu.prepare(&spec) {
        Ok(_) => case.launch_to(dtype, true, |_| cpu.prepare(&spec).unwrap()).to_f64s().ok(),
        Err(error) => {
            assert!(
                error.code() == tenrec_core::Code::Unimplemented && !cpu.supports(&spec),
                "{error}"
            );
            None
        }
    };
    Cpu::variants().into_iter().filter_map(run).collect()
}

#[test]
fn every_microkernel_sums_codes_exactly() {
    let (rng, mut computed) = (&mut Rng::with_seed(30), 0);
    for _ in 0..80 {
        let mut case = any_layer(rng);
        *case.prim.epilogue_mut().unwrap() = Epilogue::NONE;
        let (dtype, weights) =
            if rng.bool() { (DType::I8, 0) } else { (DType::U8, rng.i16(1..256)) };
        let zeros = ZeroPoints { input: rng.i16(0..256), weights, ..ZeroPoints::default() };
        let a = draw_codes(rng, &mut case.inputs[0], DType::U8, zeros.input);
        let b = draw_codes(rng, &mut case.inputs[1], dtype, weights);
        let expected = Vec::from_iter(case.expected().iter().map(|(sum, _)| sum.re as f32));
        for cpu in Cpu::variants() {
            for kernel in available(cpu.isa).filter(|it| it.precision == Precision::Int8) {
                let Some(integers) = Integers::with(kernel, &case.prim, dtype, zeros) else {
                    continue;
                };
                let (method, mut got) =
                    (integers.plan(&cpu, &b).unwrap(), vec![f32::NAN; case.count]);
                // SAFETY: the operands are the product's.
                unsafe {
                    method.run(a.bytes().unwrap(), &[], Shared::new(&mut got), &Finish::NOTHING)
                }
                .unwrap();
                assert!(got == expected, "{}: {zeros:?} {:?}", kernel.name, case.prim);
                computed += 1;
            }
        }
    }
    assert!(computed > 80, "{computed}");
}

#[test]
fn quantized_layers_round_add_and_saturate() {
    let (rng, mut computed) = (&mut Rng::with_seed(31), 0);
    for _ in 0..150 {
        let mut real = any_layer(rng);
        let [input, residual, output] = [(); 3].map(|()| rng.i16(0..256));
        let zero_points = ZeroPoints { input, weights: 0, residual, output };
        let activation = Some(Activation::Clamp { low: -100.0, high: 200.0 });
        *real.prim.epilogue_mut().unwrap() = Epilogue { scale: true, activation, ..Epilogue::NONE };
        let a = draw_codes(rng, &mut real.inputs[0], DType::U8, input);
        let b = draw_codes(rng, &mut real.inputs[1], DType::I8, 0);
        let channels = match &real.prim {
            Prim::Conv(conv, _) => conv.out_channels,
            Prim::MatMul(product) => product.n,
            _ => unreachable!(),
        };
        // Powers of two leave no doubt about any rounding, and make many halves.
        let scales = Vec::from_iter((0..channels).map(|_| 0.5f32.powi(rng.i32(1..13))));
        real.inputs.truncate(2);
        real.inputs.push(Value::from_slice([channels], &scales).unwrap().stamped());
        let mut expected =
            Vec::from_iter(real.expected().iter().map(|(sum, _)| sum.re.round_ties_even()));

        let mut case =
            Case { prim: real.prim.clone(), inputs: real.inputs.clone(), count: real.count };
        if rng.usize(..5) > 0 {
            case.inputs[0] = a;
            case.inputs[1] = if is_depthwise(&case.prim) { case.inputs[1].clone() } else { b };
        }
        let addition =
            rng.bool().then_some(Addition { factors: [0.5, 0.75], low: -90.0, high: 1e9 });
        if addition.is_some() {
            let mut other = Value::zeros(DType::F32, [case.count]).unwrap();
            case.inputs.push(draw_codes(rng, &mut other, DType::U8, residual));
            for (sum, other) in expected.iter_mut().zip(other.to_f64s().unwrap()) {
                *sum = (*sum * 0.5 + other * 0.75).max(-90.0).round_ties_even();
            }
        }
        expected.iter_mut().for_each(|code| *code = (*code + f64::from(output)).clamp(0.0, 255.0));
        let epilogue = case.prim.epilogue_mut().unwrap();
        epilogue.residual = addition.is_some();
        epilogue.narrow = Some(Narrow { zero_points, quantizes_input: false, addition });
        for got in outputs(&case, DType::U8, Precision::Float32) {
            assert!(got == expected, "{:?}", case.prim);
            computed += 1;
        }
    }
    assert!(computed > 250, "{computed}");
}

#[test]
fn any_operand_may_be_bfloat16() {
    let (rng, mut computed) = (&mut Rng::with_seed(32), 0);
    for _ in 0..200 {
        let mut real = any_layer(rng);
        let mut case =
            Case { prim: real.prim.clone(), inputs: real.inputs.clone(), count: real.count };
        let epilogue = case.prim.epilogue_mut().unwrap();
        epilogue.narrow = Some(Narrow::default());
        let residual = epilogue.residual.then_some(real.inputs.len() - 1);
        for at in [Some(0), residual].into_iter().flatten().filter(|_| rng.usize(..3) > 0) {
            let convert = |x: &Value, dtype| {
                Value::from_f64s(dtype, [x.count()], &x.to_f64s().unwrap()).unwrap()
            };
            case.inputs[at] = convert(&real.inputs[at], DType::BF16).stamped();
            real.inputs[at] = convert(&case.inputs[at], DType::F32);
        }
        let dtype = if rng.usize(..3) > 0 { DType::BF16 } else { DType::F32 };
        let (precision, step) =
            rng.choice([(Precision::BFloat16, 0.002), (Precision::Int8, 0.004)]).unwrap();
        let expected = real.expected();
        for got in outputs(&case, dtype, precision) {
            for (got, (wanted, size)) in got.iter().zip(&expected) {
                let tolerance = 5.0 * step * (4.0 * size + 1.0).sqrt() + wanted.re.abs() / 256.0;
                assert!(
                    (got - wanted.re).abs() <= tolerance,
                    "{got}, not {wanted}: {:?}",
                    case.prim
                );
            }
            computed += 1;
        }
    }
    assert!(computed > 200, "{computed}");
}

#[test]
fn bfloat16_keeps_nans_and_infinities() {
    let mut case = dense_matmul(&mut Rng::with_seed(33), [4, 1, 16], Epilogue::NONE);
    case.prim.epilogue_mut().unwrap().narrow = Some(Narrow::default());
    let wild = [f32::from_bits(0x7fff_ffff), f32::INFINITY, f32::NEG_INFINITY, 1.005];
    case.inputs =
        vec![Value::from_slice([4], &wild).unwrap(), Value::from_slice([16], &[1f32; 16]).unwrap()];
    let outputs = outputs(&case, DType::BF16, Precision::BFloat16);
    assert!(!outputs.is_empty());
    for got in outputs {
        assert!(got[0].is_nan());
        assert_eq!([got[16], got[32], got[48]], [f64::INFINITY, f64::NEG_INFINITY, 1.0078125]);
    }
}
