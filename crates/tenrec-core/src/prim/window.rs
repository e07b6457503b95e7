//! The geometry of convolutions and pools. Images are always `[batch, spatial.., channels]`.

use crate::Shape;

/// How a window slides along one spatial axis. Tap `t` of output `o` reads input position
/// `o * stride + t * dilation - pad`; positions outside `0..input` are padding.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Window {
    pub input: usize,
    pub output: usize,
    /// The number of taps.
    pub size: usize,
    pub stride: usize,
    pub dilation: usize,
    /// The padding before the input. What comes after follows from `output`.
    pub pad: usize,
}

impl Window {
    /// The input position that `tap` of `output` reads, or `None` for padding.
    #[inline]
    pub fn source(&self, output: usize, tap: usize) -> Option<usize> {
        let position = (output * self.stride + tap * self.dilation).checked_sub(self.pad)?;
        (position < self.input).then_some(position)
    }
}

fn image(batch: usize, spatial: impl Iterator<Item = usize>, channels: usize) -> Shape {
    [batch].into_iter().chain(spatial).chain([channels]).collect()
}

/// A convolution over two or three spatial axes, padded with zeros.
///
/// The filter is `[taps.., in_channels / groups, out_channels]`. A depthwise convolution has one
/// group per input channel, which matches TensorFlow's `[h, w, channels, multiplier]` filter.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Conv {
    pub batch: usize,
    pub windows: Vec<Window>,
    pub in_channels: usize,
    pub out_channels: usize,
    pub groups: usize,
}

impl Conv {
    pub fn input_shape(&self) -> Shape {
        image(self.batch, self.windows.iter().map(|w| w.input), self.in_channels)
    }

    pub fn output_shape(&self) -> Shape {
        image(self.batch, self.windows.iter().map(|w| w.output), self.out_channels)
    }

    pub fn filter_shape(&self) -> Shape {
        let channels = [self.in_channels / self.groups, self.out_channels];
        self.windows.iter().map(|w| w.size).chain(channels).collect()
    }
}

/// Padding takes no part in any of these.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum PoolKind {
    /// It passes over NaN, and is at least the lowest finite number.
    Max,
    Sum,
    Average,
}

/// A reduction over a window of one or more spatial axes, for each channel.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Pool {
    pub batch: usize,
    pub windows: Vec<Window>,
    pub channels: usize,
}

impl Pool {
    pub fn input_shape(&self) -> Shape {
        image(self.batch, self.windows.iter().map(|w| w.input), self.channels)
    }

    pub fn output_shape(&self) -> Shape {
        image(self.batch, self.windows.iter().map(|w| w.output), self.channels)
    }
}
