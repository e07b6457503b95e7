//! Every kernel against a plain reference, on each instruction set and with several threads.

mod folds;
mod maps;
mod moves;
mod pixels;
mod pools;
mod random;

use fastrand::Rng;
use tenrec_core::DType::{self, *};
use tenrec_core::prim::{Prim, View};
use tenrec_core::{Device, KernelSpec, Operand, Result, Shape, Value};

use crate::Cpu;

const REAL_TYPES: [DType; 12] = [F32, F64, F16, BF16, I8, U8, I16, U16, I32, U32, I64, U64];

fn value(dtype: DType, numbers: &[f64]) -> Value {
    Value::from_f64s(dtype, [numbers.len()], numbers).unwrap()
}

fn numbers(value: &Value) -> Vec<f64> {
    value.to_f64s().unwrap()
}

/// Whole numbers below `limit`, which every type holds and sums exactly.
fn wholes(rng: &mut Rng, count: usize, limit: usize) -> Vec<f64> {
    (0..count).map(|_| rng.usize(..limit) as f64).collect()
}

/// Lengths around the vector widths, and now and then one that needs blocks and threads.
fn length(rng: &mut Rng, large: usize) -> usize {
    match rng.u8(..4) {
        0 => rng.usize(1..4),
        1 => rng.usize(1..20),
        2 => rng.usize(1..=large.min(80)),
        _ => rng.usize(1..=large),
    }
}

/// A shape of at most `most` elements.
fn shape(rng: &mut Rng, rank: usize, mut most: usize) -> Shape {
    let mut shape: Shape = Shape::scalar();
    for _ in 0..rank {
        shape.push(length(rng, most).min(most));
        most /= shape[shape.rank() - 1];
    }
    rng.shuffle(&mut shape);
    shape
}

/// A view that may be transposed, sliced, reversed or broadcast, and the size of its array.
fn view(rng: &mut Rng, shape: &[usize]) -> (View, usize) {
    let mut order: Vec<usize> = (0..shape.len()).rev().collect();
    if rng.u8(..3) == 0 {
        rng.shuffle(&mut order);
    }
    let (mut view, mut count) = (View::dense(shape), 1);
    for axis in order {
        let (step, margin) =
            rng.choice([(1, 0), (1, 0), (1, 0), (0, 0), (0, 0), (1, 2), (2, 0), (-1, 1)]).unwrap();
        let reach = (shape[axis] - 1) * isize::unsigned_abs(step);
        view.strides[axis] = step * count as isize;
        view.offset += (margin + if step < 0 { reach } else { 0 }) * count;
        count *= reach + margin + 1;
    }
    (view, count)
}

fn launch(cpu: &Cpu, prim: &Prim, inputs: &[Value], outputs: &[Value]) -> Result<()> {
    let describe = |values: &[Value]| -> Vec<Operand<'static>> {
        values
            .iter()
            .map(|v| Operand { dtype: v.dtype(), count: v.count(), constant: None })
            .collect()
    };
    let kernel = cpu.prepare(&KernelSpec::new(prim, &describe(inputs), &describe(outputs)))?;
    let [inputs, outputs] = [inputs, outputs]
        .map(|values| values.iter().map(|v| v.buffer().unwrap().region()).collect::<Vec<_>>());
    // SAFETY: the regions match the spec, and the tests share only what may be overwritten.
    unsafe { kernel.launch(&inputs, &outputs) }
}

/// The outputs on each instruction set, which must not depend on the number of threads.
fn run_all(prim: &Prim, inputs: &[Value], outputs: &[(DType, usize)]) -> Result<Vec<Vec<Value>>> {
    let mut results: Vec<Vec<Value>> = vec![];
    for cpu in Cpu::variants() {
        let dirty = |&(dtype, count): &(DType, usize)| {
            Value::from_bytes(dtype, [count], &vec![0x5a; count * dtype.size()]).unwrap()
        };
        let outputs: Vec<Value> = outputs.iter().map(dirty).collect();
        launch(&cpu, prim, inputs, &outputs)?;
        if cpu.threads == 1 {
            results.push(outputs);
        } else {
            assert!(results.last() == Some(&outputs), "threads change {prim:?} on {cpu:?}");
        }
    }
    Ok(results)
}

/// Checks the only output, allowing `tolerance` times one more than the expected magnitude.
#[track_caller]
fn check(prim: &Prim, inputs: &[Value], want: &Value, tolerance: f64) {
    let wanted = want.to_complexes().unwrap();
    for outputs in run_all(prim, inputs, &[(want.dtype(), want.count())]).unwrap() {
        if outputs[0] == *want {
            continue;
        }
        assert!(want.dtype().real().is_float(), "{prim:?} gave {:?}, not {want:?}", outputs[0]);
        for (at, (got, want)) in outputs[0].to_complexes().unwrap().iter().zip(&wanted).enumerate()
        {
            let close = want.is_finite() && (got - want).norm() <= tolerance * (1.0 + want.norm());
            let same = got == want || got.is_nan() && want.is_nan();
            assert!(close || same, "{prim:?} of {inputs:?} has {got} at {at}, not {want}");
        }
    }
}

/// What a few roundings can do.
fn tolerance(dtype: DType) -> f64 {
    match dtype {
        F16 | BF16 => 1e-2,
        F32 | C64 => 2e-6,
        _ => 1e-13,
    }
}
