//! The floating-point mode in which TensorFlow's kernels run.

use std::marker::PhantomData;

/// While it lives, its thread reads and writes denormal floats as zeros, which is also much faster.
/// WebAssembly has no such mode.
///
/// The compiler does not know of the mode, so do the arithmetic in a call that it cannot inline.
/// Call no user's code meanwhile.
pub struct FlushDenormals {
    previous: mode::Word,
    thread: PhantomData<*const ()>,
}

impl FlushDenormals {
    #[inline]
    pub fn enter() -> FlushDenormals {
        let previous = mode::get();
        if previous | mode::FLUSH != previous {
            mode::set(previous | mode::FLUSH);
        }
        FlushDenormals { previous, thread: PhantomData }
    }
}

impl Drop for FlushDenormals {
    #[inline]
    fn drop(&mut self) {
        if self.previous | mode::FLUSH != self.previous {
            mode::set(self.previous);
        }
    }
}

#[cfg(target_arch = "x86_64")]
mod mode {
    use std::arch::asm;

    pub type Word = u32;
    /// "Flush to zero" and "denormals are zero", in MXCSR.
    pub const FLUSH: Word = 1 << 15 | 1 << 6;

    #[inline]
    pub fn get() -> Word {
        let mut word = 0;
        // SAFETY: it writes only `word`.
        unsafe { asm!("stmxcsr [{}]", in(reg) &raw mut word, options(nostack, preserves_flags)) };
        word
    }

    #[inline]
    pub fn set(word: Word) {
        // SAFETY: the word differs from one that the register held only in `FLUSH`.
        unsafe { asm!("ldmxcsr [{}]", in(reg) &raw const word, options(nostack)) };
    }
}

#[cfg(target_arch = "aarch64")]
mod mode {
    use std::arch::asm;

    pub type Word = u64;
    /// "Flush to zero", in FPCR. It covers operands too.
    pub const FLUSH: Word = 1 << 24;

    #[inline]
    pub fn get() -> Word {
        let word;
        // SAFETY: it only reads the register.
        unsafe { asm!("mrs {}, fpcr", out(reg) word, options(nostack, preserves_flags)) };
        word
    }

    #[inline]
    pub fn set(word: Word) {
        // SAFETY: the word differs from one that the register held only in `FLUSH`.
        unsafe { asm!("msr fpcr, {}", in(reg) word, options(nostack, preserves_flags)) };
    }
}

#[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
mod mode {
    pub type Word = u32;
    pub const FLUSH: Word = 0;

    pub fn get() -> Word {
        0
    }

    pub fn set(_: Word) {}
}

#[cfg(all(test, any(target_arch = "x86_64", target_arch = "aarch64")))]
mod tests {
    use std::hint::black_box;

    use super::*;

    #[test]
    fn the_mode_nests_and_is_restored() {
        let flushes = || black_box(black_box(1e-40f32) * 1e10).to_bits() == 0;
        let outer = FlushDenormals::enter();
        drop(FlushDenormals::enter());
        assert!(flushes());
        drop(outer);
        assert!(!flushes());
    }
}
