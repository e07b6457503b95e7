//! The two 8-bit floats that TensorFlow can cast.

pub(crate) struct Format {
    fraction_bits: u32,
    /// The smallest number above zero.
    step: f64,
    /// The bits of the first magnitude that is not finite, what that stands for, and the usual NaN.
    overflow: u8,
    beyond: f64,
    nan: u8,
}

pub(crate) const E5M2: Format = Format {
    fraction_bits: 2,
    step: 1.0 / 65536.0,
    overflow: 0x7c,
    beyond: f64::INFINITY,
    nan: 0x7e,
};
pub(crate) const E4M3: Format =
    Format { fraction_bits: 3, step: 1.0 / 512.0, overflow: 0x7f, beyond: f64::NAN, nan: 0x7f };

const SIGN: u8 = 0x80;

impl Format {
    #[inline]
    pub fn decode(&self, bits: u8) -> f64 {
        let magnitude = match bits & !SIGN {
            finite if finite < self.overflow => {
                // Denormals are as far apart as the lowest normal numbers.
                let doublings = (finite >> self.fraction_bits).saturating_sub(1);
                let steps = u64::from(finite - (doublings << self.fraction_bits)) << doublings;
                steps as f64 * self.step
            }
            first if first == self.overflow => self.beyond,
            _ => f64::NAN,
        };
        if bits & SIGN == 0 { magnitude } else { -magnitude }
    }

    /// Rounds to the nearest, and ties to even.
    #[inline]
    pub fn encode(&self, number: f64) -> u8 {
        const DOUBLE_FRACTION: u32 = f64::MANTISSA_DIGITS - 1;
        let sign = if number.is_sign_negative() { SIGN } else { 0 };
        let steps = (number.abs() / self.step).min(1e12);
        let exponent = (steps.to_bits() >> DOUBLE_FRACTION) as u32;
        let doublings = exponent.saturating_sub(1023 + self.fraction_bits);
        // In a sum with this power of two, the last bit is the last one that is kept.
        let rounder =
            f64::from_bits(u64::from(1023 + DOUBLE_FRACTION + doublings) << DOUBLE_FRACTION);
        let bits = (doublings << self.fraction_bits) + (steps + rounder).to_bits() as u32;
        sign | if number.is_nan() { self.nan } else { bits.min(self.overflow.into()) as u8 }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_round_to_the_nearest_and_ties_to_even() {
        for (format, largest) in [(E5M2, 57344.0), (E4M3, 448.0)] {
            assert_eq!(format.decode(format.overflow - 1), largest);
            for bits in 0..format.overflow - 1 {
                let middle = format.decode(bits).midpoint(format.decode(bits + 1));
                let tried = [format.decode(bits), middle.next_down(), middle, -middle.next_up()];
                assert_eq!(
                    tried.map(|x| format.encode(x)),
                    [bits, bits, (bits + 1) & !1, SIGN | (bits + 1)]
                );
            }
        }
    }
}
