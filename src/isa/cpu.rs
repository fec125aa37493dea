//! The CPU's maker, on which some tuning depends.

use crate::os::Cached;

/// Asking the CPU is slow under a hypervisor, so the answer is kept.
#[inline]
pub fn is_intel() -> bool {
    static IS_INTEL: Cached = Cached::new();
    #[cfg(target_arch = "x86_64")]
    let ask = || u32::from(std::arch::x86_64::__cpuid(0).ebx.to_le_bytes() == *b"Genu");
    #[cfg(not(target_arch = "x86_64"))]
    let ask = || 0;
    IS_INTEL.get_or(ask) == 1
}
