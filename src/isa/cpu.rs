//! The CPU's design, on which some tuning depends.

use crate::os::Cached;

#[derive(Clone, Copy, PartialEq)]
pub enum Cpu {
    Intel,
    /// AMD's family 0x17, from Zen to Zen 2. It has one port for integer products, and a slow `vpermilps`.
    Zen2,
    Other,
}

impl Cpu {
    /// Asking the CPU is slow under a hypervisor, so the answer is kept.
    #[inline]
    pub fn get() -> Cpu {
        static CPU: Cached = Cached::new();
        [Cpu::Intel, Cpu::Zen2, Cpu::Other][CPU.get_or(|| Cpu::ask() as u32) as usize]
    }

    #[cfg(target_arch = "x86_64")]
    fn ask() -> Cpu {
        use std::arch::x86_64::__cpuid;
        // The family is the sum of two fields.
        let signature = __cpuid(1).eax;
        match (&__cpuid(0).ebx.to_le_bytes(), (signature >> 8 & 0xF) + (signature >> 20 & 0xFF)) {
            (b"Genu", _) => Cpu::Intel,
            (b"Auth", 0x17) => Cpu::Zen2,
            _ => Cpu::Other,
        }
    }

    #[cfg(not(target_arch = "x86_64"))]
    fn ask() -> Cpu {
        Cpu::Other
    }
}
