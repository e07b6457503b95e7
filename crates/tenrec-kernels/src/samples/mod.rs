//! Small launches that together reach every kind of shader, to compare a device with the CPU.

mod attention;
mod folds;
mod maps;
mod moves;
mod pixels;
mod pools;
mod products;

use tenrec_core::prim::Prim;
use tenrec_core::{DType, KernelSpec, Operand, Precision, Value};

/// A primitive with its inputs.
#[derive(Clone)]
pub struct Sample {
    /// Unique, and starting with the primitive's name.
    pub name: String,
    pub prim: Prim,
    /// On the host.
    pub inputs: Vec<Value>,
    /// Each one's dtype and count.
    pub outputs: Vec<(DType, usize)>,
    /// A `float32` may be off by `tolerance * (1 + |expected|)`. Other types must be exact.
    pub tolerance: f32,
    /// Under a reduced one the second input is constant.
    pub precision: Precision,
}

impl Sample {
    /// With one output, and the tolerance of a short sum.
    fn new(details: String, prim: Prim, inputs: Vec<Value>, output: (DType, usize)) -> Sample {
        let name = format!("{}-{details}", prim.name()).to_lowercase();
        Sample {
            name,
            prim,
            inputs,
            outputs: vec![output],
            tolerance: 1e-5,
            precision: Precision::Float32,
        }
    }

    pub fn with_spec<T>(&self, visit: impl FnOnce(&KernelSpec<'_>) -> T) -> T {
        let operand = |dtype, count| Operand { dtype, count, constant: None };
        let mut inputs: Vec<_> =
            self.inputs.iter().map(|x| operand(x.dtype(), x.count())).collect();
        if self.precision != Precision::Float32 {
            inputs[1].constant = Some(&self.inputs[1]);
        }
        let outputs: Vec<_> = self.outputs.iter().map(|&(dtype, n)| operand(dtype, n)).collect();
        visit(&KernelSpec {
            precision: self.precision,
            ..KernelSpec::new(&self.prim, &inputs, &outputs)
        })
    }

    /// Describes the first element of output `index` at which two devices' bytes disagree.
    pub fn mismatch(&self, index: usize, got: &[u8], expected: &[u8]) -> Option<String> {
        let (dtype, count) = self.outputs[index];
        if got.len().min(expected.len()) < count * dtype.size() {
            return Some(format!("output {index} has only {} bytes", got.len()));
        }
        let mut pairs =
            got.chunks(dtype.size()).zip(expected.chunks(dtype.size())).take(count).enumerate();
        pairs.find_map(|(at, (got, expected))| {
            let found = match (got.try_into(), expected.try_into()) {
                (Ok(got), Ok(expected)) if dtype == DType::F32 => {
                    let [x, y] = [got, expected].map(f32::from_le_bytes);
                    let close = y.is_finite() && (x - y).abs() <= self.tolerance * (1.0 + y.abs());
                    (!(close || x == y || x.is_nan() && y.is_nan()))
                        .then(|| format!("{x:e}, not {y:e}"))
                }
                _ => (got != expected).then(|| format!("{got:02x?}, not {expected:02x?}")),
            };
            found.map(|found| format!("element {at} of output {index} is {found}"))
        })
    }
}

/// All are valid: none has a fault that a [`Check`](crate::Check) reports.
pub fn samples() -> Vec<Sample> {
    let mut samples = Vec::new();
    maps::add(&mut samples);
    folds::add(&mut samples);
    pools::add(&mut samples);
    moves::add(&mut samples);
    products::add(&mut samples);
    pixels::add(&mut samples);
    if !cfg!(target_family = "wasm") {
        attention::add(&mut samples);
        folds::add_fused(&mut samples);
        products::add_rounded(&mut samples);
    }
    samples
}

/// `count` numbers in `low..high` that depend on nothing else.
pub(crate) fn noise(dtype: DType, count: usize, low: f64, high: f64) -> Value {
    let mut state = (count as u32).wrapping_mul(0x9e37_79b9) ^ (high as f32).to_bits();
    let next = |_| {
        state = state.wrapping_mul(1_664_525).wrapping_add(1_013_904_223);
        low + (high - low) * f64::from(state >> 8) / f64::from(1 << 24)
    };
    numbers(dtype, &(0..count).map(next).collect::<Vec<_>>())
}

/// Integers are rounded down and wrap, and a bool is true from 1 up.
pub(crate) fn numbers(dtype: DType, numbers: &[f64]) -> Value {
    let shape = [numbers.len()];
    let value = match dtype {
        DType::Bool => {
            Value::from_bools(shape, &numbers.iter().map(|&x| x >= 1.0).collect::<Vec<_>>())
        }
        _ if dtype.is_integer() => Value::from_i64s(
            dtype,
            shape,
            &numbers.iter().map(|x| x.floor() as i64).collect::<Vec<_>>(),
        ),
        _ => Value::from_f64s(dtype, shape, numbers),
    };
    value.expect("a small array of numbers")
}
