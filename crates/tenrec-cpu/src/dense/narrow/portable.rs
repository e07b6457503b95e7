//! The dot products in plain Rust, so that any machine can test all but the instructions.

use tenrec_core::bf16;

use super::Microkernel;
use super::depthwise::{self, Interleave};
use super::microkernel::Dot;
use crate::dense::tile::Multiply;
use crate::simd::sets::{Emulated, enter_baseline};
use crate::simd::{Isa, Simd};

pub(super) static MICROKERNELS: [Microkernel; 2] = [
    Microkernel::of::<Portable<false>>("PortableBf16", 2.0, |isa| isa == Isa::Emulated),
    Microkernel::of::<Portable<true>>("PortableInt8", 4.0, |isa| isa == Isa::Emulated),
];

struct Portable<const IS_INTEGER: bool>;

impl<const IS_INTEGER: bool> Multiply<Emulated> for Portable<IS_INTEGER> {
    const IS_INTEGER: bool = IS_INTEGER;
    /// As on Arm.
    const CODE_SHIFT: u8 = 128;

    #[inline(never)]
    fn multiply_add(a: Emulated, b: Emulated, sum: Emulated) -> Emulated {
        let [a, b, sum] = [a, b, sum].map(Emulated::to_array);
        Emulated::load(&std::array::from_fn::<_, { Emulated::LANES }, _>(|lane| {
            let words = [a[lane], b[lane]];
            if IS_INTEGER {
                let [a, b] = words.map(f32::to_ne_bytes);
                let dot: i32 = a
                    .into_iter()
                    .zip(b)
                    .map(|(a, b)| (i32::from(a) - 128) * i32::from(b as i8))
                    .sum();
                f32::from_bits(sum[lane].to_bits().wrapping_add_signed(dot))
            } else {
                let [a, b] = words.map(|word| bytemuck::cast::<_, [bf16; 2]>(word).map(f32::from));
                sum[lane] + a[1] * b[1] + a[0] * b[0]
            }
        }))
    }
}

impl<const IS_INTEGER: bool> Dot for Portable<IS_INTEGER> {
    type Vector = Emulated;
    const PER_WORD: usize = if IS_INTEGER { 4 } else { 2 };
    const INTERLEAVE: Option<Interleave> = Some(depthwise::interleave::<4>);

    fn enter<R>(body: impl FnOnce() -> R) -> R {
        enter_baseline(body)
    }

    unsafe fn store(lanes: Emulated, to: *mut u8) {
        for (lane, x) in lanes.to_array().into_iter().enumerate() {
            // SAFETY: the caller has room.
            unsafe {
                match IS_INTEGER {
                    true => to.add(lane).write(x.round_ties_even() as u8),
                    false => to.cast::<bf16>().add(lane).write_unaligned(bf16::from_f32(x)),
                }
            }
        }
    }
}
