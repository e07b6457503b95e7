//! What a float32 matmul or convolution does beside its sums.

use super::UnaryOp;

/// What it does to each sum before it stores it:
/// `activation(sum * scale[channel] + bias[channel] + residual[index])`.
///
/// The channel is the output's innermost axis. The operands that are present follow the kernel's
/// own inputs: the scale, the bias, the activation's slopes and the residual.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Epilogue {
    pub scale: bool,
    pub bias: bool,
    pub residual: bool,
    pub activation: Option<Activation>,
    pub narrow: Option<Narrow>,
}

impl Epilogue {
    pub const NONE: Epilogue =
        Epilogue { scale: false, bias: false, residual: false, activation: None, narrow: None };

    pub fn has_slopes(&self) -> bool {
        self.activation == Some(Activation::Leaky)
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Activation {
    /// ReLU and its relatives. NaN stays NaN.
    Clamp { low: f32, high: f32 },
    /// What is not positive is multiplied by `slopes[channel]`.
    Leaky,
    /// Any function from float32 to float32.
    Unary(UnaryOp),
}

/// Lets the input, the weights, the residual and the output each be stored in bfloat16 or in 8-bit
/// integers. The product still means the same in float32, so no device has to support this.
///
/// A narrow output is rounded to the nearest number that it can hold. In integers a half goes to
/// the even number, and NaN to any.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Narrow {
    pub zero_points: ZeroPoints,
    /// Whether a float input is first rounded to 256 levels that just cover each of its rows, or for
    /// a convolution each of its images.
    pub quantizes_input: bool,
    /// With one, the residual is added after the activation and not before.
    pub addition: Option<Addition>,
}

/// An integer stands for itself less its operand's zero point.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct ZeroPoints {
    pub input: i16,
    pub weights: i16,
    pub residual: i16,
    pub output: i16,
}

/// The sum of two quantized tensors:
/// `clamp(round(activated) * factors[0] + residual * factors[1], low, high)`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Addition {
    pub factors: [f32; 2],
    pub low: f32,
    pub high: f32,
}
