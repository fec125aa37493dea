//! The floating-point control register: rounding, and whether subnormals are flushed.

#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
use std::arch::asm;

#[derive(Clone, Copy, PartialEq)]
pub struct FloatMode(u64);

impl FloatMode {
    pub fn current() -> FloatMode {
        let mut bits = 0u64;
        #[cfg(target_arch = "x86_64")]
        // SAFETY: this writes four bytes of `bits`.
        unsafe {
            asm!("stmxcsr [{}]", in(reg) &raw mut bits, options(nostack, preserves_flags));
            // The low bits record exceptions, and are no part of the mode.
            bits &= !0x3F;
        }
        #[cfg(target_arch = "aarch64")]
        // SAFETY: this only reads the register.
        unsafe {
            asm!("mrs {}, fpcr", inout(reg) bits, options(nostack, preserves_flags));
        }
        FloatMode(bits)
    }

    fn set(self) {
        #[cfg(target_arch = "x86_64")]
        // SAFETY: the bits came from this register, on a thread that runs the same kernels.
        unsafe {
            asm!("ldmxcsr [{}]", in(reg) &raw const self.0, options(nostack));
        }
        #[cfg(target_arch = "aarch64")]
        // SAFETY: the bits came from this register, on a thread that runs the same kernels.
        unsafe {
            asm!("msr fpcr, {}", in(reg) self.0, options(nostack));
        }
    }

    /// Runs `work` in this mode, and then restores the thread's own. `work` must not unwind.
    pub fn apply_during<R>(self, work: impl FnOnce() -> R) -> R {
        let own = FloatMode::current();
        if own == self {
            return work();
        }
        self.set();
        let result = work();
        own.set();
        result
    }
}
