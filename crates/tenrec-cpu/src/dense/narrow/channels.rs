//! Pixels whose channels do not fill whole words, such as those of an RGB image.

use tenrec_core::prim::{Conv, Epilogue, Prim};

use crate::dense::lower::{Lowered, Product, lower};
use crate::dense::padding::Padding;

/// The channels that are added to fill a pixel's last word meet weights of zero.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(in crate::dense) struct Channels {
    pub given: usize,
    pub padded: usize,
}

impl Channels {
    pub fn new(given: usize, per_word: usize) -> Channels {
        Channels { given, padded: given.next_multiple_of(per_word) }
    }

    #[inline]
    pub fn are_whole(self) -> bool {
        self.given == self.padded
    }

    /// Where element `index` of some pixels lies once they are padded.
    #[inline]
    pub fn place(self, index: usize) -> usize {
        index / self.given * self.padded + index % self.given
    }

    /// The product of `conv` on padded pixels, and the copy that it reads if it needs one or `copies`.
    pub fn lower(self, conv: &Conv, copies: bool) -> Option<(Option<Padding>, Product)> {
        let conv = Conv { in_channels: self.padded, ..conv.clone() };
        let shape = conv.input_shape();
        let Lowered { padding, mut products } = lower(&Prim::Conv(conv, Epilogue::NONE)).ok()?;
        let copy = match padding {
            None if copies => Some(Padding::none(&shape[..shape.rank() - 1], self.padded).ok()?),
            padding => padding,
        };
        Some((copy, products.pop()?))
    }

    /// Pads pixels of elements of `size` bytes with zeros.
    pub fn pad(self, size: usize, from: &[u8], to: &mut [u8]) {
        match (self.given * size, self.padded * size) {
            _ if self.are_whole() => to.copy_from_slice(from),
            (1, 4) => pad::<1, 4>(from, to),
            (2, 4) => pad::<2, 4>(from, to),
            (3, 4) => pad::<3, 4>(from, to),
            (6, 8) => pad::<6, 8>(from, to),
            (given, padded) => {
                to.fill(0);
                let pixels = to.chunks_mut(padded).zip(from.chunks(given));
                pixels.for_each(|(to, from)| to[..given].copy_from_slice(from));
            }
        }
    }
}

fn pad<const GIVEN: usize, const PADDED: usize>(from: &[u8], to: &mut [u8]) {
    for (to, from) in to.as_chunks_mut::<PADDED>().0.iter_mut().zip(from.as_chunks::<GIVEN>().0) {
        *to = std::array::from_fn(|at| from.get(at).copied().unwrap_or(0));
    }
}
