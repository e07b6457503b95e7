//! Lets the loops of host functions use the vectors of the processor that they run on.

/// Calls `body`, compiled for the widest vectors that the processor has and `TENREC_ISA` allows,
/// with whether they are of 512 bits. Only what is inlined into it is compiled that way.
#[inline(always)]
pub fn vectorized<R>(body: impl FnOnce(bool) -> R) -> R {
    #[cfg(target_arch = "x86_64")]
    {
        #[target_feature(enable = "avx512f")]
        fn avx512<R>(body: impl FnOnce(bool) -> R) -> R {
            body(true)
        }
        #[target_feature(enable = "avx2")]
        fn avx2<R>(body: impl FnOnce(bool) -> R) -> R {
            body(false)
        }
        static ALLOWED: std::sync::LazyLock<[bool; 2]> = std::sync::LazyLock::new(|| {
            let limit = std::env::var("TENREC_ISA").unwrap_or_default().to_lowercase();
            let avx2 = is_x86_feature_detected!("avx2") && limit != "baseline";
            [avx2 && is_x86_feature_detected!("avx512f") && limit != "avx2", avx2]
        });
        match *ALLOWED {
            // SAFETY: the processor has the instructions.
            [true, _] => return unsafe { avx512(body) },
            // SAFETY: as above.
            [_, true] => return unsafe { avx2(body) },
            _ => {}
        }
    }
    body(false)
}

/// Evaluates an expression [`vectorized`].
#[macro_export]
macro_rules! vectors {
    (wide $is_wide:pat => $body:expr) => { $crate::vectorized(#[inline(always)] |$is_wide| $body) };
    ($body:expr) => { $crate::vectors!(wide _ => $body) };
}
