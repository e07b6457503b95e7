//! The numbers that files store.

use tenrec::f16;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Kind {
    Unsigned,
    Signed,
    Float,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Sample {
    pub kind: Kind,
    pub bits: usize,
}

impl Sample {
    pub fn is_supported(self) -> bool {
        match self.kind {
            Kind::Unsigned => matches!(self.bits, 1..=32 | 64),
            Kind::Signed => matches!(self.bits, 8 | 16 | 32 | 64),
            Kind::Float => matches!(self.bits, 16 | 32 | 64),
        }
    }

    /// Turns a row of big-endian samples into little-endian ones.
    pub fn swap_bytes(self, row: &mut [u8]) {
        match self.bits {
            16 => row.as_chunks_mut::<2>().0.iter_mut().for_each(|sample| sample.reverse()),
            32 => row.as_chunks_mut::<4>().0.iter_mut().for_each(|sample| sample.reverse()),
            64 => row.as_chunks_mut::<8>().0.iter_mut().for_each(|sample| sample.reverse()),
            _ => {}
        }
    }

    /// Fills `to` with every `step`th sample of a little-endian row, from sample `first`.
    pub fn convert(self, row: &[u8], first: usize, step: usize, to: &mut [f32]) {
        let from = &row[first * self.bits / 8..];
        match (self.kind, self.bits) {
            (Kind::Float, 16) => each(from, step, to, |bytes| f16::from_le_bytes(bytes).into()),
            (Kind::Float, 32) => each(from, step, to, f32::from_le_bytes),
            (Kind::Float, _) => each(from, step, to, |bytes| f64::from_le_bytes(bytes) as f32),
            (Kind::Signed, 8) => each(from, step, to, |bytes| i8::from_le_bytes(bytes).into()),
            (Kind::Signed, 16) => each(from, step, to, |bytes| i16::from_le_bytes(bytes).into()),
            (Kind::Signed, 32) => each(from, step, to, |bytes| i32::from_le_bytes(bytes) as f32),
            (Kind::Signed, _) => each(from, step, to, |bytes| i64::from_le_bytes(bytes) as f32),
            (Kind::Unsigned, 8) => each(from, step, to, |[byte]| byte.into()),
            (Kind::Unsigned, 16) => each(from, step, to, |bytes| u16::from_le_bytes(bytes).into()),
            (Kind::Unsigned, 32) => each(from, step, to, |bytes| u32::from_le_bytes(bytes) as f32),
            (Kind::Unsigned, 64) => each(from, step, to, |bytes| u64::from_le_bytes(bytes) as f32),
            // Packed without gaps, from the highest bit, in either byte order.
            (Kind::Unsigned, bits) => {
                for (to, bit) in to.iter_mut().zip((first * bits..).step_by(step * bits)) {
                    let (bytes, end) = (&row[bit / 8..(bit + bits).div_ceil(8)], bit + bits);
                    let all = bytes.iter().fold(0, |all, &byte| all << 8 | u64::from(byte));
                    *to = (all >> (end.next_multiple_of(8) - end) & ((1 << bits) - 1)) as f32;
                }
            }
        }
    }
}

fn each<const N: usize>(from: &[u8], step: usize, to: &mut [f32], read: impl Fn([u8; N]) -> f32) {
    let (samples, put) = (from.as_chunks().0.iter(), |(to, from): (&mut f32, _)| *to = read(from));
    // The first form is vectorised.
    match step {
        1 => to.iter_mut().zip(samples.copied()).for_each(put),
        _ => to.iter_mut().zip(samples.copied().step_by(step)).for_each(put),
    }
}
