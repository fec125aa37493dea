//! The mistake that CI looks for: an intrinsic cannot be inlined into a function that lacks its target feature.

#[cfg(target_arch = "aarch64")]
use std::arch::aarch64::{uint8x16_t as Vector, vaesmcq_u8 as intrinsic};
#[cfg(target_arch = "x86_64")]
use std::arch::x86_64::{__m256i as Vector, _mm256_abs_epi8 as intrinsic};

#[unsafe(no_mangle)]
unsafe extern "C" fn lost_inlining(vector: &mut Vector) {
    // SAFETY: this is compiled and never run.
    *vector = unsafe { intrinsic(*vector) };
}
