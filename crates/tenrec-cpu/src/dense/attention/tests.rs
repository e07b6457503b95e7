//! Every instruction set against the definition, on seeded random shapes, layouts and masks.

use fastrand::Rng;
use tenrec_core::prim::{Attention, Mask, Prim, View};
use tenrec_core::{DType, Device, KernelSpec, Operand, Value};

use crate::Cpu;

/// A layout of `[heads, rows, columns]` that is dense, has the heads side by side, or is transposed.
fn layout(kind: usize, [heads, rows, columns]: [usize; 3]) -> View {
    match kind {
        0 => View::dense(&[heads, rows, columns]),
        1 => View::dense(&[rows, heads, columns]).permuted(&[1, 0, 2]),
        _ => View::dense(&[heads, columns, rows]).permuted(&[0, 2, 1]),
    }
}

fn case(rng: &mut Rng) -> (Attention, Vec<Value>) {
    let most_queries = [4, 40, 300][rng.usize(..3)];
    let [heads, queries, keys, depth, width] =
        [3, most_queries, 200, 20, 70].map(|most| rng.usize(1..=most));
    let shapes = [[heads, queries, depth], [heads, keys, depth], [heads, keys, width]];
    let [q, k, v] = shapes.map(|shape| layout(rng.usize(..3), shape));
    let mut operands = Vec::from(shapes.map(|shape| {
        let mut numbers =
            Vec::from_iter((0..shape.iter().product()).map(|_: usize| rng.f32() * 4.0 - 2.0));
        // It must spoil the result even where it is hidden.
        if rng.u8(..12) == 0 {
            let at = rng.usize(..numbers.len());
            numbers[at] = f32::NAN;
        }
        Value::vector(&numbers).unwrap()
    }));
    let fill = [-1e4, -1e9, f32::MIN, f32::NEG_INFINITY, -1.0][rng.usize(..5)];
    let pattern = |rng: &mut Rng| {
        let (rows, kind) = (if rng.bool() { queries } else { 1 }, rng.u8(..4));
        let edge = rng.usize(..=keys);
        let is_seen = |at: usize| match (kind, at / keys, at % keys) {
            (0, query, key) => key <= query,
            (1, _, key) => key < edge,
            (2, query, key) => key >= edge && query % 7 != 3,
            _ => rng.bool(),
        };
        (View::broadcast(&[rows, keys], 3), Vec::from_iter((0..rows * keys).map(is_seen)))
    };
    let bias = rng.bool().then(|| {
        let ((view, seen), slope) = (pattern(rng), f32::from(rng.bool()));
        // The rounding of a moderate bias would show in rows that have nothing else.
        let hidden = if fill == -1e4 { -1e9 } else { fill };
        let number = |&seen: &bool| if seen { rng.f32() * slope } else { hidden };
        operands.push(Value::vector(&Vec::from_iter(seen.iter().map(number))).unwrap());
        view
    });
    let mask = rng.bool().then(|| {
        let (view, seen) = pattern(rng);
        operands.push(Value::from_bools([seen.len()], &seen).unwrap());
        Mask { view, fill, clears: rng.bool() && fill.is_finite() }
    });
    let (batch, output) = ([heads].into(), layout(rng.usize(..2), [heads, queries, width]));
    let scale = rng.f32() - 0.3;
    (Attention { batch, queries, keys, depth, width, q, k, v, output, scale, bias, mask }, operands)
}

fn definition(it: &Attention, operands: &[Value]) -> Vec<f64> {
    let read = |((view, shape), operand): ((&View, tenrec_core::Shape), &Value)| {
        let numbers = operand.to_f64s().unwrap();
        Vec::from_iter((0..shape.count()).map(|at| numbers[view.position(&shape, at)]))
    };
    let inputs = Vec::from_iter(it.views().zip(operands).map(read));
    let shape = it.shape(it.queries, it.width);
    let mut output = vec![0.0; shape.count()];
    for row in 0..it.batch.count() * it.queries {
        let first = row / it.queries * it.keys;
        let hiding =
            |key| it.mask.as_ref().filter(|_| inputs[inputs.len() - 1][row * it.keys + key] == 0.0);
        let score = |key: usize| {
            let term =
                |at| inputs[0][row * it.depth + at] * inputs[1][(first + key) * it.depth + at];
            let product = (0..it.depth).map(term).sum::<f64>() as f32 * it.scale;
            let bias = it.bias.as_ref().map_or(0.0, |_| inputs[3][row * it.keys + key] as f32);
            f64::from(hiding(key).map_or(product + bias, |mask| mask.fill))
        };
        let scores = Vec::from_iter((0..it.keys).map(score));
        let highest = scores.iter().copied().fold(f64::NEG_INFINITY, f64::max);
        let total: f64 = scores.iter().map(|score| (score - highest).exp()).sum();
        for (key, score) in scores.iter().enumerate() {
            let is_cleared = hiding(key).is_some_and(|mask| mask.clears);
            let weight = if is_cleared { 0.0 } else { (score - highest).exp() / total };
            for at in 0..it.width {
                output[it.output.position(&shape, row * it.width + at)] +=
                    weight * inputs[2][(first + key) * it.width + at];
            }
        }
    }
    output
}

fn launch(cpu: &Cpu, attention: &Attention, inputs: &[Value], len: usize) -> Value {
    let (prim, output) =
        (Prim::Attention(attention.clone().into()), Value::zeros(DType::F32, [len]).unwrap());
    let all = || inputs.iter().chain([&output]);
    let operands = Vec::from_iter(all().map(|it| Operand {
        dtype: it.dtype(),
        count: it.count(),
        constant: None,
    }));
    let regions = Vec::from_iter(all().map(|it| it.buffer().unwrap().region()));
    let (operands, regions) = (operands.split_at(inputs.len()), regions.split_at(inputs.len()));
    let kernel = cpu.prepare(&KernelSpec::new(&prim, operands.0, operands.1)).unwrap();
    // SAFETY: the regions are separate buffers that match the spec.
    unsafe { kernel.launch(regions.0, regions.1) }.unwrap();
    output.clone()
}

#[test]
fn attention_is_its_definition_with_any_number_of_threads() {
    for seed in 0..120 {
        let (attention, inputs) = case(&mut Rng::with_seed(seed));
        let want = definition(&attention, &inputs);
        for cpus in Cpu::variants().chunks(2) {
            let [alone, together] = [0, 1]
                .map(|at| launch(&cpus[at], &attention, &inputs, want.len()).to_f64s().unwrap());
            for (at, &want) in want.iter().enumerate() {
                let got = alone[at];
                let agrees = got == together[at] && (got - want).abs() < 2e-5
                    || [got, together[at], want].iter().all(|it| it.is_nan());
                assert!(agrees, "{seed} on {:?}: {got} is not {want} in {attention:?}", cpus[0]);
            }
        }
    }
}
