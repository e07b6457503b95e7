//! Every method, instruction set and thread count against the definitions, on seeded random shapes.

mod mixed;
mod narrow;
mod rounding;

use fastrand::Rng;
use tenrec_core::prim::{Activation, Conv, Epilogue, MatMul, Prim, UnaryOp, View, Window};
use tenrec_core::{Complex64, DType, Device, Kernel, KernelSpec, Operand, Region, Shape, Value};

use super::winograd;
use crate::Cpu;

/// Calls `term(output, a, b)` with the positions of each product that the primitive adds up.
fn for_each_term(prim: &Prim, mut term: impl FnMut(usize, usize, usize)) {
    match prim {
        Prim::MatMul(MatMul { batch, m, k, n, a, b, .. }) => {
            let (a_shape, b_shape) =
                ([batch, &[*m, *k][..]].concat(), [batch, &[*k, *n][..]].concat());
            let bs: Vec<_> =
                (0..batch.count() * k * n).map(|at| b.position(&b_shape, at)).collect();
            for at in 0..batch.count() * m * k {
                let (row, a) = (at / k, a.position(&a_shape, at));
                (0..*n).for_each(|x| term(row * n + x, a, bs[(row / m * k + at % k) * n + x]));
            }
        }
        Prim::Conv(conv, _) => for_each_tap(conv, |x, w, y| term(y, x, w)),
        Prim::ConvInputGrad(conv) => for_each_tap(conv, |x, w, y| term(x, y, w)),
        Prim::ConvFilterGrad(conv) => for_each_tap(conv, |x, w, y| term(w, x, y)),
        _ => unreachable!(),
    }
}

/// Calls `meet(input, filter, output)` for each multiplication of a convolution.
fn for_each_tap(conv: &Conv, mut meet: impl FnMut(usize, usize, usize)) {
    let mut meetings: Vec<_> = (0..conv.batch).map(|image| (image, 0, image)).collect();
    for w in &conv.windows {
        let along = |&(x, t, y): &(usize, usize, usize)| {
            (0..w.output * w.size).filter_map(move |at| {
                let (output, tap) = (at / w.size, at % w.size);
                Some((
                    x * w.input + w.source(output, tap)?,
                    t * w.size + tap,
                    y * w.output + output,
                ))
            })
        };
        meetings = meetings.iter().flat_map(along).collect();
    }
    let (ins, outs) = (conv.in_channels, conv.out_channels);
    let (depth, width) = (ins / conv.groups, outs / conv.groups);
    for (x, tap, y) in meetings {
        for i in 0..ins {
            for o in i / depth * width..(i / depth + 1) * width {
                meet(x * ins + i, (tap * depth + i % depth) * outs + o, y * outs + o);
            }
        }
    }
}

struct Case {
    prim: Prim,
    inputs: Vec<Value>,
    count: usize,
}

impl Case {
    /// `sizes` are those of the two operands and the output.
    fn new(rng: &mut Rng, dtype: DType, prim: Prim, sizes: [usize; 3], channels: usize) -> Case {
        let epilogue @ Epilogue { scale, bias, residual, .. } = epilogue_of(&prim);
        let slopes = (epilogue.has_slopes(), channels);
        let extras = [(scale, channels), (bias, channels), slopes, (residual, sizes[2])];
        let lens = sizes[..2].iter().copied().chain(extras.iter().filter(|x| x.0).map(|x| x.1));
        let draw = |len: usize| {
            let mut number = || rng.f64() * 2.0 - 1.0;
            if dtype.is_integer() {
                let numbers: Vec<_> = (0..len).map(|_| (number() * 100.0) as i64).collect();
                Value::from_i64s(dtype, [len], &numbers)
            } else if dtype.is_complex() {
                let numbers: Vec<_> =
                    (0..len).map(|_| Complex64::new(number(), number())).collect();
                Value::from_complexes(dtype, [len], &numbers)
            } else {
                Value::from_f64s(dtype, [len], &(0..len).map(|_| number()).collect::<Vec<_>>())
            }
        };
        let inputs = lens.map(draw).map(|value| value.unwrap().stamped()).collect();
        Case { prim, inputs, count: sizes[2] }
    }

    fn run(&self, cpu: &Cpu, is_constant: bool) -> Value {
        self.launch(is_constant, |spec| cpu.prepare(spec).unwrap())
    }

    fn launch(
        &self,
        is_constant: bool,
        prepare: impl Fn(&KernelSpec<'_>) -> Box<dyn Kernel>,
    ) -> Value {
        self.launch_to(self.inputs[0].dtype(), is_constant, prepare)
    }

    fn launch_to(
        &self,
        dtype: DType,
        is_constant: bool,
        prepare: impl Fn(&KernelSpec<'_>) -> Box<dyn Kernel>,
    ) -> Value {
        let operand = |value| {
            let constant = is_constant.then_some(value);
            Operand { dtype: Value::dtype(value), count: Value::count(value), constant }
        };
        let inputs: Vec<_> = self.inputs.iter().map(operand).collect();
        let outputs = [Operand { dtype, count: self.count, constant: None }];
        let spec = KernelSpec::new(&self.prim, &inputs, &outputs);
        let kernel = prepare(&spec);
        // The output starts as NaNs, and is followed by some that must survive.
        let bytes = self.count * dtype.size();
        let room = Value::from_bytes(DType::U8, [bytes + 64], &vec![0xff; bytes + 64]).unwrap();
        let regions: Vec<_> = self.inputs.iter().map(|x| x.buffer().unwrap().region()).collect();
        // SAFETY: the regions match the spec.
        unsafe {
            kernel.launch(
                &regions,
                &[Region::part_of(room.buffer().unwrap().on_host().unwrap(), 0, bytes)],
            )
        }
        .unwrap();
        let (output, guard) = room.bytes().unwrap().split_at(bytes);
        assert_eq!(guard, [0xff; 64], "{:?}", self.prim);
        Value::from_bytes(dtype, [self.count], output).unwrap()
    }

    /// Each output, with the magnitude that its rounding errors scale with.
    fn expected(&self) -> Vec<(Complex64, f64)> {
        let inputs: Vec<_> = self.inputs.iter().map(|x| x.to_complexes().unwrap()).collect();
        let mut sums = vec![(Complex64::default(), 0.0); self.count];
        let is_real = !self.inputs[0].dtype().is_complex();
        for_each_term(&self.prim, |at, a, b| {
            let (a, b) = (inputs[0][a], inputs[1][b]);
            let product = if is_real { Complex64::from(a.re * b.re) } else { a * b };
            sums[at] = (sums[at].0 + product, sums[at].1 + product.l1_norm());
        });
        let epilogue = epilogue_of(&self.prim);
        for (at, (Complex64 { re: sum, .. }, _)) in sums.iter_mut().enumerate() {
            let mut extras = inputs[2..].iter().map(|operand| operand[at % operand.len()].re);
            let mut next = |present, absent| if present { extras.next().unwrap() } else { absent };
            *sum = *sum * next(epilogue.scale, 1.0) + next(epilogue.bias, 0.0);
            let slope = next(epilogue.has_slopes(), 1.0);
            *sum += next(epilogue.residual, 0.0);
            *sum = match epilogue.activation {
                Some(Activation::Clamp { low, high }) => sum.clamp(low.into(), high.into()),
                Some(Activation::Unary(_)) => sum.tanh(),
                _ if *sum > 0.0 => *sum,
                _ => *sum * slope,
            };
        }
        sums
    }

    fn check(&self) {
        let (expected, dtype) = (self.expected(), self.inputs[0].dtype());
        let precision = match dtype.real() {
            DType::F32 => 3e-6,
            DType::F16 => 1e-3,
            DType::BF16 => 8e-3,
            _ => 1e-14,
        };
        for cpu in Cpu::variants() {
            for is_constant in [false, true] {
                let got = self.run(&cpu, is_constant).to_complexes().unwrap();
                for (at, (got, (wanted, size))) in got.iter().zip(&expected).enumerate() {
                    let is_right = if dtype.is_integer() {
                        (got.re - wanted.re) % 256f64.powi(dtype.size() as i32) == 0.0
                    } else if wanted.re.is_finite() && size.is_finite() {
                        (got - wanted).l1_norm() <= precision * (size + 1.0)
                    } else {
                        got.re == wanted.re || got.re.is_nan() && wanted.re.is_nan()
                    };
                    let prim = &self.prim;
                    assert!(
                        is_right,
                        "{got} at {at}, not {wanted}: {cpu:?} {is_constant} {prim:?}"
                    );
                }
            }
        }
    }
}

fn epilogue_of(prim: &Prim) -> Epilogue {
    prim.epilogue().copied().unwrap_or_default()
}

fn any_epilogue(rng: &mut Rng, dtype: DType) -> Epilogue {
    let activations = [
        None,
        Some(Activation::Clamp { low: 0.0, high: f32::INFINITY }),
        Some(Activation::Clamp { low: -1.0, high: 2.0 }),
        Some(Activation::Leaky),
        Some(Activation::Unary(UnaryOp::Tanh)),
    ];
    let activation = rng.choice(activations).unwrap();
    let epilogue = Epilogue {
        scale: rng.bool(),
        bias: rng.bool(),
        residual: rng.bool(),
        activation,
        narrow: None,
    };
    if dtype == DType::F32 { epilogue } else { Epilogue::default() }
}

/// A view of `shape` in a larger array whose axes are in any order, with the size of that array.
fn any_view(rng: &mut Rng, shape: &[usize]) -> (View, usize) {
    let mut order: Vec<_> = (0..shape.len()).collect();
    if rng.bool() {
        rng.shuffle(&mut order);
    }
    let (mut view, mut step) = (View { offset: rng.usize(..3), ..View::dense(shape) }, 1);
    for &axis in order.iter().rev() {
        let is_broadcast = rng.usize(..if axis + 2 < shape.len() { 3 } else { 30 }) == 0;
        view.strides[axis] = if is_broadcast { 0 } else { step as isize };
        step *= if is_broadcast { 1 } else { shape[axis] + rng.usize(..4) / 3 };
    }
    let count = view.offset + step;
    (view, count)
}

fn matmul(rng: &mut Rng, dtype: DType, batch: &[usize], [m, k, n]: [usize; 3]) -> Case {
    let (a, a_count) = any_view(rng, &[batch, &[m, k]].concat());
    let (b, b_count) = any_view(rng, &[batch, &[k, n]].concat());
    let (batch, epilogue) = (batch.iter().copied().collect::<Shape>(), any_epilogue(rng, dtype));
    let sizes = [a_count, b_count, batch.count() * m * n];
    Case::new(rng, dtype, Prim::MatMul(MatMul { batch, m, k, n, a, b, epilogue }), sizes, n)
}

fn any_matmul(rng: &mut Rng, dtype: DType) -> Case {
    let batch: Vec<_> = (0..rng.usize(..3)).map(|_| rng.usize(1..4)).collect();
    let mut size = |least| {
        let most = rng.choice([3, 20, 90]).unwrap();
        rng.usize(least..most)
    };
    let sizes = [size(1), size(0), size(1)];
    matmul(rng, dtype, &batch, sizes)
}

fn window(rng: &mut Rng, input: usize, [size, stride, dilation]: [usize; 3]) -> Window {
    let reach = (size - 1) * dilation + 1;
    let pad = rng.usize(..reach + usize::from(input < 4));
    let output = (input + pad + rng.usize(..reach)).saturating_sub(reach) / stride + 1;
    Window { input, output, size, stride, dilation, pad }
}

/// The convolution and both its gradients, as far as they have an output.
fn with_gradients(rng: &mut Rng, dtype: DType, conv: Conv) -> Vec<Case> {
    let [x, w, y] =
        [conv.input_shape(), conv.filter_shape(), conv.output_shape()].map(|s| s.count());
    let prims = [
        (Prim::Conv(conv.clone(), any_epilogue(rng, dtype)), [x, w, y]),
        (Prim::ConvInputGrad(conv.clone()), [y, w, x]),
        (Prim::ConvFilterGrad(conv.clone()), [x, y, w]),
    ];
    let prims = prims.into_iter().filter(|(_, sizes)| sizes[2] > 0);
    prims.map(|(prim, sizes)| Case::new(rng, dtype, prim, sizes, conv.out_channels)).collect()
}

fn any_conv(rng: &mut Rng, dtype: DType) -> Vec<Case> {
    let axes = 2 + rng.usize(..4) / 3;
    let any_window = |_| {
        let input = rng.usize(..if axes == 2 { 13 } else { 6 });
        let taps = [rng.usize(1..8 - axes), rng.usize(1..4), 1 + rng.usize(..5) / 3];
        window(rng, input, taps)
    };
    let windows = (0..axes).map(any_window).collect();
    let (groups, batch) =
        (rng.choice([1, 1, 2, 3]).unwrap(), rng.choice([0, 1, 1, 1, 2, 2]).unwrap());
    let mut channels = || groups * rng.choice([0, 1, 1, 2, 3, 3, 8, 9, 16, 21]).unwrap();
    let conv = Conv { batch, windows, in_channels: channels(), out_channels: channels(), groups };
    with_gradients(rng, dtype, conv)
}

fn three_by_three(rng: &mut Rng, batch: usize, side: usize, channels: [usize; 2]) -> Conv {
    let windows = [side, side + 1].map(|input| window(rng, input, [3, 1, 1])).to_vec();
    Conv { batch, windows, in_channels: channels[0], out_channels: channels[1], groups: 1 }
}

#[test]
fn matmuls_of_any_layout() {
    let rng = &mut Rng::with_seed(1);
    (0..400).for_each(|_| any_matmul(rng, DType::F32).check());
}

#[test]
fn matmuls_that_span_several_blocks() {
    let rng = &mut Rng::with_seed(2);
    let shapes = [[160, 600, 130], [5000, 9, 20], [1, 700, 531], [9, 7000, 35], [300, 4200, 2]];
    for sizes in shapes.into_iter().chain([[20, 30, 2100], [1, 5000, 1]]) {
        (0..4).for_each(|_| matmul(rng, DType::F32, &[], sizes).check());
    }
}

#[test]
fn batches_of_tiny_matmuls() {
    let rng = &mut Rng::with_seed(13);
    for batch in [&[8][..], &[3, 5], &[700]].repeat(15) {
        let sizes = [rng.usize(1..10), rng.usize(1..10), rng.usize(1..17)];
        matmul(rng, DType::F32, batch, sizes).check();
    }
}

#[test]
fn a_matmul_whose_rows_lie_a_page_apart() {
    let (m, k, n, rng) = (150, 70, 260, &mut Rng::with_seed(9));
    let (a, b) = (View::dense(&[m, 1024]), View::dense(&[k, n]));
    let epilogue = any_epilogue(rng, DType::F32);
    let prim = Prim::MatMul(MatMul { batch: Shape::scalar(), m, k, n, a, b, epilogue });
    Case::new(rng, DType::F32, prim, [m * 1024, k * n, m * n], n).check();
}

#[test]
fn a_constant_too_large_to_pack() {
    let (m, k, n, rng) = (17, 1001, 1003, &mut Rng::with_seed(10));
    let (a, b) = (View::dense(&[m, k]), View::dense(&[k, n]));
    let epilogue = any_epilogue(rng, DType::F32);
    let prim = Prim::MatMul(MatMul { batch: Shape::scalar(), m, k, n, a, b, epilogue });
    Case::new(rng, DType::F32, prim, [m * k, k * n, m * n], n).check();
}

#[test]
fn convolutions_and_their_gradients() {
    let rng = &mut Rng::with_seed(3);
    (0..300).flat_map(|_| any_conv(rng, DType::F32)).for_each(|case| case.check());
}

#[test]
fn depthwise_convolutions_and_their_gradients() {
    let rng = &mut Rng::with_seed(4);
    for round in 0..120 {
        let taps = [rng.choice([2, 3, 3, 5, 7]).unwrap(), rng.usize(1..3), 1 + rng.usize(..6) / 5];
        let inputs = [rng.usize(1..4), rng.usize(1..10), rng.usize(1..33)];
        let axes = inputs[usize::from(round % 10 > 0)..].iter();
        let windows = axes.map(|&input| window(rng, input, taps)).collect();
        let (groups, multiplier) = (rng.usize(2..40), 1 + rng.usize(..5) / 3);
        let (batch, out_channels) = (rng.usize(1..3), groups * multiplier);
        let conv = Conv { batch, windows, in_channels: groups, out_channels, groups };
        with_gradients(rng, DType::F32, conv).iter().for_each(Case::check);
    }
}

#[test]
fn depthwise_convolutions_of_few_or_many_channels() {
    let rng = &mut Rng::with_seed(12);
    for groups in [2, 3, 4, 8, 15, 128, 130, 150, 300].repeat(4) {
        let taps = [rng.choice([1, 3, 3, 5, 11]).unwrap(), 1, 1 + rng.usize(..6) / 5];
        let inputs = [rng.usize(1..20), if groups < 16 { rng.usize(20..70) } else { 9 }];
        let windows = inputs.map(|input| window(rng, input, taps)).to_vec();
        let out_channels = groups * (1 + rng.usize(..5) / 4);
        let conv = Conv { batch: 2, windows, in_channels: groups, out_channels, groups };
        let mut case = with_gradients(rng, DType::F32, conv).remove(0);
        // The end of a row must not reach the start of the next.
        case.inputs[0].as_mut_slice().unwrap()[inputs[1] * groups - 1] = f32::NAN;
        case.check();
    }
}

#[test]
fn convolutions_that_suit_winograd() {
    let rng = &mut Rng::with_seed(5);
    let shapes = [(2, 29, [16, 32]), (1, 30, [21, 43]), (1, 9, [96, 200]), (3, 13, [130, 70])];
    let mut cases = Vec::new();
    for (batch, side, channels) in shapes.into_iter().cycle().take(8) {
        let conv = three_by_three(rng, batch, side, channels);
        cases.extend(with_gradients(rng, DType::F32, conv));
    }
    for cpu in Cpu::variants() {
        let side =
            |case: &Case| [false, true].map(|x| winograd::squares::side(&cpu, &case.prim, x));
        let sides: Vec<_> = cases.iter().flat_map(side).collect();
        assert!(sides.contains(&Some(2)) && sides.contains(&Some(4)), "{cpu:?}: {sides:?}");
    }
    cases.iter().for_each(Case::check);
}

fn unstrided(rng: &mut Rng, [batch, down, across, ins, outs, high, wide]: [usize; 7]) -> Conv {
    let windows = vec![window(rng, down, [high, 1, 1]), window(rng, across, [wide, 1, 1])];
    Conv { batch, windows, in_channels: ins, out_channels: outs, groups: 1 }
}

#[test]
fn convolutions_that_suit_winograd_along_one_axis() {
    let rng = &mut Rng::with_seed(11);
    let convs = [
        [1, 17, 17, 72, 80, 1, 7],
        [2, 19, 13, 53, 70, 7, 1],
        [1, 23, 24, 24, 32, 5, 5],
        [1, 9, 90, 8, 8, 3, 39],
        [1, 70, 31, 9, 4, 14, 6],
        [3, 5, 60, 64, 64, 1, 3],
        [1, 101, 90, 21, 16, 2, 9],
        [23, 11, 18, 32, 32, 1, 11],
    ];
    let convs = convs.map(|sizes| unstrided(rng, sizes));
    let choices = |cpu| convs.iter().filter_map(move |conv| winograd::lines::choice(&cpu, conv));
    let chosen: Vec<_> = Cpu::variants().into_iter().flat_map(choices).collect();
    for (position, least) in [(0, 1), (1, 6), (2, 2), (3, 2)] {
        assert!(chosen.iter().any(|choice| choice[position] >= least), "{chosen:?}");
    }
    convs.into_iter().for_each(|conv| with_gradients(rng, DType::F32, conv)[0].check());
}

#[test]
fn volumes_that_suit_winograd() {
    let rng = &mut Rng::with_seed(14);
    // Chunks of rows, of planes, and one for all; and a window across the planes that skips some.
    let shapes = [
        (1, [3, 45, 50], [3, 1, 1], [16, 16]),
        (2, [9, 14, 13], [3, 1, 1], [21, 34]),
        (1, [7, 12, 16], [2, 2, 2], [32, 32]),
    ];
    for (batch, [planes, down, across], taps, channels) in shapes {
        let mut conv = unstrided(rng, [batch, down, across, channels[0], channels[1], 3, 3]);
        conv.windows.insert(0, window(rng, planes, taps));
        let mut case = with_gradients(rng, DType::F32, conv).remove(0);
        let pays = |cpu: &Cpu| winograd::pays(cpu, &case.prim, 1.0);
        assert!(Cpu::variants().iter().any(pays), "{:?}", case.prim);
        case.check();
        assert!(case.run(&Cpu::new(Some(1)), true) == case.run(&Cpu::new(Some(5)), true));
        // Most windows of the first chunk now fail the guard, and a few of the last.
        let input = case.inputs[0].as_mut_slice::<f32>().unwrap();
        let len = input.len();
        (0..len / 3).step_by(411).chain([len - 1]).for_each(|at| input[at] = 1e4);
        case.check();
    }
}

#[test]
fn an_infinity_reaches_only_the_windows_that_hold_it() {
    let rng = &mut Rng::with_seed(6);
    for (round, poison) in [f32::INFINITY, f32::NAN].repeat(4).into_iter().enumerate() {
        let wide = if round < 6 { 3 } else { 9 };
        let conv = unstrided(rng, [1, 29, 30, 32, 32, 3, wide]);
        let mut cases = with_gradients(rng, DType::F32, conv.clone());
        cases[0].prim = Prim::Conv(conv, Epilogue::default());
        let mut case = cases.remove(if matches!(round, 4 | 5) { 2 } else { 0 });
        case.inputs.truncate(2);
        let input = case.inputs[0].as_mut_slice::<f32>().unwrap();
        input[rng.usize(..input.len())] = poison;
        case.check();
    }
}

#[test]
fn the_number_of_threads_changes_no_bit() {
    let rng = &mut Rng::with_seed(7);
    let conv = three_by_three(rng, 2, 40, [16, 24]);
    let mut cases = with_gradients(rng, DType::F32, conv);
    let deep = three_by_three(rng, 1, 14, [160, 128]);
    cases.extend(with_gradients(rng, DType::F32, deep));
    cases.extend([[70, 1300, 90], [9, 9000, 20]].map(|sizes| matmul(rng, DType::F32, &[], sizes)));
    for case in cases {
        let alone = case.run(&Cpu::new(Some(1)), false);
        assert!(
            [2, 3, 5, 16]
                .into_iter()
                .all(|threads| case.run(&Cpu::new(Some(threads)), false) == alone)
        );
    }
}

#[test]
fn absurd_strides_work_and_absurd_padding_is_an_error() {
    let rng = &mut Rng::with_seed(9);
    let far = i32::MAX as usize;
    let conv = |window, groups| Conv {
        batch: 2,
        windows: vec![window; 3],
        in_channels: 18,
        out_channels: 18,
        groups,
    };
    let strided = Window { input: 3, output: 1, size: 2, stride: far, dilation: 1, pad: 0 };
    for groups in [1, 2, 18] {
        with_gradients(rng, DType::F32, conv(strided, groups)).iter().for_each(Case::check);
    }
    let dilated = Window { input: 3, output: 3, size: 3, stride: 1, dilation: far, pad: far };
    let prim = Prim::Conv(conv(dilated, 1), Epilogue::default());
    let error = super::choose(&Cpu::new(None), &prim, None, Default::default()).err().unwrap();
    assert_eq!(error.code(), tenrec_core::Code::ResourceExhausted);
}

#[test]
fn other_dtypes() {
    use DType::*;
    let rng = &mut Rng::with_seed(8);
    for dtype in [F16, BF16, F64, C64, C128, I8, U8, I16, I32, I64] {
        (0..10).for_each(|_| any_matmul(rng, dtype).check());
        (0..5).flat_map(|_| any_conv(rng, dtype)).for_each(|case| case.check());
        matmul(rng, dtype, &[], [270, 300, 9]).check();
    }
    (0..8).for_each(|_| matmul(rng, BF16, &[], [200, 64, 70]).check());
}
