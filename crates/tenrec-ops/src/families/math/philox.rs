//! Philox's numbers one at a time, for samplers that cannot tell how many they will need.

use std::f64::consts::TAU;

use super::random::Position;
use crate::prelude::*;

pub(super) struct Philox {
    position: Position,
    /// What is left of the last block that was used in each way.
    uniform: Option<f64>,
    normal: Option<f64>,
}

/// A number in `[0, 1)`.
pub(super) fn fraction(high: u32, low: u32) -> f64 {
    f64::from_bits(1f64.to_bits() | u64::from(high & 0xf_ffff) << 32 | u64::from(low)) - 1.0
}

impl Philox {
    /// Starts so many `blocks` after `start`.
    pub fn new(start: Position, blocks: u128) -> Philox {
        let position = Position { counter: start.counter.wrapping_add(blocks), ..start };
        Philox { position, uniform: None, normal: None }
    }

    pub fn block(&mut self) -> [u32; 4] {
        let Position { key, counter } = self.position;
        self.position.counter = counter.wrapping_add(1);
        let mut key = [key as u32, (key >> 32) as u32];
        let mut x = [0, 32, 64, 96].map(|shift| (counter >> shift) as u32);
        for _ in 0..10 {
            let [a, b] = [u64::from(x[0]) * 0xd251_1f53, u64::from(x[2]) * 0xcd9e_8d57];
            x = [
                (b >> 32) as u32 ^ x[1] ^ key[0],
                b as u32,
                (a >> 32) as u32 ^ x[3] ^ key[1],
                a as u32,
            ];
            key = [key[0].wrapping_add(0x9e37_79b9), key[1].wrapping_add(0xbb67_ae85)];
        }
        x
    }

    fn pair(&mut self) -> [f64; 2] {
        let [a, b, c, d] = self.block();
        [fraction(a, b), fraction(c, d)]
    }

    /// Of the two numbers in a block, TensorFlow uses the second first.
    pub fn uniform(&mut self) -> f64 {
        self.uniform.take().unwrap_or_else(|| {
            let [spare, number] = self.pair();
            self.uniform = Some(spare);
            number
        })
    }

    pub fn normal(&mut self) -> f64 {
        self.normal.take().unwrap_or_else(|| {
            let [radius, turn] = self.pair();
            let radius = (-2.0 * radius.max(1e-7).ln()).sqrt();
            self.normal = Some(radius * (TAU * turn).sin());
            radius * (TAU * turn).cos()
        })
    }
}

/// The same numbers as single words, in order.
#[cfg(feature = "special")]
pub(super) struct Words(Philox, std::array::IntoIter<u32, 4>);

#[cfg(feature = "special")]
impl Words {
    pub fn new(start: Position) -> Words {
        let mut philox = Philox::new(start, 0);
        let first = philox.block().into_iter();
        Words(philox, first)
    }

    pub fn word(&mut self) -> u32 {
        self.1.next().unwrap_or_else(|| {
            self.1 = self.0.block().into_iter();
            self.word()
        })
    }

    /// A number in `[0, 1)`.
    pub fn float(&mut self) -> f32 {
        f32::from_bits(1f32.to_bits() | self.word() & 0x7f_ffff) - 1.0
    }
}

/// The shape of an op that draws a given shape of samples for each element of its second input.
pub(super) fn samples_of_each(cx: &Infer<'_>) -> Result<Shapes> {
    let samples = cx.shape_from(0)?;
    infer::one(cx.shape(1).dims().map(|dims| extended(&samples, dims)).unwrap_or_default())
}

/// The op's output, in which `parameters` vary fastest. `draw` also gets the sample's place in the
/// stream, which serves all samples of one parameter before the next.
pub(super) fn sample_each<T>(
    cx: &HostCall<'_>,
    parameters: &[T],
    draw: impl Fn(&T, u128) -> f64,
) -> Result<Values> {
    let shape = cx.output_shape(0)?;
    let (mut samples, each) =
        (try_with_capacity(shape.count())?, shape.count() / parameters.len().max(1));
    for sample in 0..each {
        samples.extend(
            parameters.iter().enumerate().map(|(at, it)| draw(it, (at * each + sample) as u128)),
        );
    }
    Ok(smallvec![Value::from_f64s(cx.output_dtype(0), shape, &samples)?])
}
