//! From flat indices to coordinates and positions. Each type's `params` gives the words that its
//! `param` then reads.

use tenrec_core::prim::View;
use tenrec_shader::{Val, is_swiftshader, param, params};

/// Divides numbers below 2^31 by multiplying: no GPU has an instruction for integer division.
#[derive(Clone, Copy)]
pub struct Divisor {
    pub value: Val,
    magic: Val,
    shift: Val,
}

impl Divisor {
    /// A divisor of 0 acts as 1.
    pub fn params(divisor: usize) -> [usize; 3] {
        let divisor = divisor.clamp(1, 1 << 31) as u64;
        let shift = divisor.next_power_of_two().ilog2();
        let magic = (((1 << shift) - divisor) << 32) / divisor + 1;
        [divisor as usize, magic as usize, shift as usize]
    }

    pub fn param() -> Divisor {
        let [value, magic, shift] = params();
        Divisor { value, magic, shift }
    }

    pub fn quotient(self, number: Val) -> Val {
        if is_swiftshader() {
            return number / self.value;
        }
        (number.mul_high(self.magic) + number) >> self.shift
    }

    /// The quotient and the remainder.
    pub fn split(self, number: Val) -> (Val, Val) {
        let quotient = self.quotient(number);
        (quotient, number - quotient * self.value)
    }
}

/// A shape, without its outermost dimension.
pub struct Dims(Vec<Divisor>);

impl Dims {
    pub fn params(shape: &[usize]) -> impl Iterator<Item = usize> {
        shape.iter().skip(1).flat_map(|&dim| Divisor::params(dim))
    }

    pub fn param(rank: usize) -> Dims {
        Dims((1..rank).map(|_| Divisor::param()).collect())
    }

    /// The coordinates of a row-major index, outermost first.
    pub fn coordinates(&self, mut flat: Val) -> Vec<Val> {
        let mut coordinates = vec![flat; self.0.len() + 1];
        for (axis, dim) in self.0.iter().enumerate().rev() {
            (flat, coordinates[axis + 1]) = dim.split(flat);
        }
        coordinates[0] = flat;
        coordinates
    }
}

/// A [`View`]. Negative strides work because arithmetic wraps.
pub struct Strided {
    pub offset: Val,
    pub strides: Vec<Val>,
}

impl Strided {
    pub fn params(view: &View) -> impl Iterator<Item = usize> {
        [view.offset].into_iter().chain(view.strides.iter().map(|&stride| stride as usize))
    }

    pub fn param(rank: usize) -> Strided {
        Strided { offset: param(), strides: (0..rank).map(|_| param()).collect() }
    }

    pub fn position(&self, coordinates: &[Val]) -> Val {
        coordinates.iter().zip(&self.strides).fold(self.offset, |sum, (&at, &step)| sum + at * step)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn multiplying_divides() {
        let edges = [1, 2, 3, 7, 64, 65, 1000, 65_535, 65_537, 1 << 30, (1 << 31) - 1];
        for divisor in edges {
            let [_, magic, shift] = Divisor::params(divisor).map(|word| u64::from(word as u32));
            for number in edges.into_iter().chain([0, divisor - 1]).map(|n| n as u64) {
                assert_eq!((((number * magic) >> 32) + number) >> shift, number / divisor as u64);
            }
        }
    }
}
