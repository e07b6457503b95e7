//! Quantized arithmetic, written in float32.
//!
//! Between layers a quantized tensor is held as *steps*: its integers less their zero point, as
//! floats. Products of steps are whole numbers, so a layer's sums are those of an integer kernel,
//! and zero padding is right as it is. Any device can compute that. Where one has integer kernels,
//! the optimiser recognises these forms, and keeps weights and activations in bytes.

use tenrec_core::{DType, Result, Value, bail};
use tenrec_ops::attrs;

use super::tensor::{Granularity, Quantization, Tensor};
use tenrec_graph::formula::Wire;

/// What an op does to its result before that is stored.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Activation {
    Clamp(f64, f64),
    Tanh,
}

impl Activation {
    pub const NONE: Activation = Activation::Clamp(f64::NEG_INFINITY, f64::INFINITY);

    pub fn from_number(number: impl Into<i64>) -> Result<Activation> {
        Ok(match number.into() {
            0 => Activation::NONE,
            1 => Activation::Clamp(0.0, f64::INFINITY),
            2 => Activation::Clamp(-1.0, 1.0),
            3 => Activation::Clamp(0.0, 6.0),
            4 => Activation::Tanh,
            other => bail!(Unimplemented, "Tenrec lacks its activation, number {other}"),
        })
    }

    pub fn apply(self, x: Wire<'_>) -> Wire<'_> {
        match self {
            Activation::Clamp(low, high) => x.clamp(low, high),
            Activation::Tanh => x.unary("Tanh"),
        }
    }
}

/// Real numbers as `steps * scales`, with the product still to be made.
#[derive(Clone)]
pub(super) struct Scaled<'a> {
    pub steps: Wire<'a>,
    /// One for all, or one for each index of the last axis.
    pub scales: Vec<f32>,
}

impl<'a> From<Wire<'a>> for Scaled<'a> {
    fn from(real: Wire<'a>) -> Scaled<'a> {
        Scaled { steps: real, scales: vec![1.0] }
    }
}

impl<'a> Scaled<'a> {
    pub fn real(self) -> Wire<'a> {
        let Scaled { steps, scales } = self;
        match scales[..] {
            [1.0] => steps,
            _ => steps * steps.builder.constant(column(&scales, 0)).cast(steps.dtype),
        }
    }

    fn times(mut self, factor: impl Fn(f32) -> f32) -> Scaled<'a> {
        self.scales.iter_mut().for_each(|scale| *scale = factor(*scale));
        self
    }
}

/// `numbers` with `trailing` axes of size 1 after them, or else the only one as a scalar.
fn column(numbers: &[f32], trailing: usize) -> Result<Value> {
    let shape =
        if numbers.len() != 1 { [vec![numbers.len()], vec![1; trailing]].concat() } else { vec![] };
    Value::from_slice(shape, numbers)
}

/// A convolution or a matrix product, with all that an integer kernel would need.
pub(super) struct Layer<'a> {
    /// It has one scale, which is 1 if it is not quantized.
    pub input: Scaled<'a>,
    /// They have one scale, or one for each channel of the output.
    pub weights: Scaled<'a>,
    /// Real numbers, or else integers whose scales are the input's times the weights'.
    pub bias: Option<Wire<'a>>,
    /// With quantized weights, a float input is quantized as it comes: each part over these axes
    /// gets the 256 steps that just cover it.
    pub dynamic_range: Option<&'static [i32]>,
}

impl<'a> Layer<'a> {
    pub fn apply(self, product: impl FnOnce(Wire<'a>, Wire<'a>) -> Wire<'a>) -> Scaled<'a> {
        let Layer { input, weights, bias, dynamic_range } = self;
        let x = dynamic_range.map_or(input.steps, |axes| rounded_to_own_range(input.steps, axes));
        let steps = product(x, weights.steps.cast(x.dtype));
        let sums = Scaled { steps, ..weights }.times(|scale| input.scales[0] * scale);
        match bias {
            Some(bias) if bias.dtype.is_integer() => {
                Scaled { steps: steps + bias.cast(steps.dtype), ..sums }
            }
            Some(bias) => (sums.real() + bias.cast(steps.dtype)).into(),
            None => sums,
        }
    }
}

/// The optimiser knows this very spelling.
fn rounded_to_own_range<'a>(x: Wire<'a>, axes: &[i32]) -> Wire<'a> {
    let extreme = |op| x.op(op, &[x.builder.ints(axes)], attrs! { "keep_dims" => true });
    let range = extreme("Max").binary("Maximum", 0.0) - extreme("Min").binary("Minimum", 0.0);
    // The floor keeps the steps of a part that is all zeros finite.
    let range = range.binary("Maximum", 1e-30);
    (x * (x.builder.float(255.0) / range)).unary("Round") * (range / 255.0)
}

/// Converts between the three forms of one quantized tensor: stored, steps and real.
#[derive(Clone, Copy)]
pub(super) struct Quantizer<'t> {
    tensor: &'t Tensor,
    pub parameters: &'t Quantization,
}

impl<'t> Quantizer<'t> {
    pub fn of(tensor: &'t Tensor) -> Option<Quantizer<'t>> {
        Some(Quantizer { tensor, parameters: tensor.quantized()? })
    }

    /// Also for the wider integers of a bias.
    pub fn of_weights(tensor: &'t Tensor) -> Option<Quantizer<'t>> {
        Some(Quantizer { tensor, parameters: tensor.quantization.as_ref()? })
    }

    /// `op` of `x` and `numbers`, of which there is one, or one for each channel or block.
    fn spread<'a>(self, x: Wire<'a>, op: &str, numbers: &[f32]) -> Wire<'a> {
        let numbers = |trailing| x.builder.constant(column(numbers, trailing));
        match self.parameters.granularity {
            Granularity::Tensor => x.binary(op, numbers(0)),
            Granularity::Channel(axis) => {
                x.binary(op, numbers(self.tensor.shape.rank() - axis - 1))
            }
            Granularity::Block(size) => {
                x.reshape(&[-1, size as i32]).binary(op, numbers(1)).reshape_to(x.unary("Shape"))
            }
        }
    }

    fn shifted<'a>(self, x: Wire<'a>, op: &str) -> Wire<'a> {
        match &self.parameters.zero_points[..] {
            [0] => x,
            zeros => self.spread(x, op, &Vec::from_iter(zeros.iter().map(|&zero| zero as f32))),
        }
    }

    pub fn steps(self, stored: Wire<'_>) -> Wire<'_> {
        self.shifted(stored.cast(DType::F32), "Sub")
    }

    pub fn stored(self, steps: Wire<'_>) -> Wire<'_> {
        self.shifted(steps, "AddV2").cast(self.tensor.dtype)
    }

    pub fn real(self, steps: Wire<'_>) -> Wire<'_> {
        self.spread(steps, "Mul", &self.parameters.scales)
    }

    /// The nearest steps that the tensor's type can hold. Halves go to the even one.
    pub fn round<'a>(self, x: Scaled<'a>, activation: Activation) -> Wire<'a> {
        let (least, most) = match self.tensor.dtype {
            DType::I8 => (i8::MIN.into(), i8::MAX.into()),
            DType::U8 => (u8::MIN.into(), u8::MAX.into()),
            _ => (f64::from(i16::MIN), f64::from(i16::MAX)),
        };
        let x = Scaled { steps: x.steps.cast(DType::F32), ..x };
        let (Some((scale, zero)), Activation::Clamp(low, high)) =
            (self.parameters.uniform(), activation)
        else {
            let steps = self.spread(activation.apply(x.real()), "Div", &self.parameters.scales);
            return self
                .shifted(self.shifted(steps.unary("Round"), "AddV2").clamp(least, most), "Sub");
        };
        let bound = |real: f64| (real / f64::from(scale)).round();
        let (low, high) =
            (bound(low).max(least - zero as f64), bound(high).min(most - zero as f64));
        x.times(|own| own / scale)
            .real()
            .clamp(low, high)
            .unary("Round")
            // This tells the optimiser that nothing but whole numbers is kept, not even a NaN.
            .cast(DType::I32)
            .cast(DType::F32)
    }

    /// The nearest real numbers that the tensor can hold.
    pub fn snap(self, real: Wire<'_>) -> Wire<'_> {
        self.real(self.round(real.into(), Activation::NONE))
    }

    /// Moves `steps` so slightly that a half then rounds as an integer division does in LiteRT:
    /// away from a stored 0. Averages of few numbers are halves very often.
    pub fn break_ties(self, steps: Wire<'_>) -> Wire<'_> {
        const SLIGHTLY: f64 = 1.0 / 8192.0;
        steps + self.shifted(steps, "AddV2").unary("Sign") * SLIGHTLY
    }
}
