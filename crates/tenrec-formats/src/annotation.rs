//! What a model's file says of an input or output, beyond its type and shape.

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Annotation {
    /// The scale and the zero point: `real = (stored - zero_point) * scale`.
    pub quantization: Option<(f32, i32)>,
    pub normalization: Option<Normalization>,
    /// The file that names the classes, in the zip archive at the end of the model's own.
    pub labels: Option<String>,
}

/// The model takes `(x - mean) / deviation`. Each has one number, or one for each channel.
#[derive(Clone, Debug, PartialEq)]
pub struct Normalization {
    pub mean: Vec<f32>,
    pub deviation: Vec<f32>,
}
