//! What tuning needs to know of the CPU, beyond its instructions. Asking is slow under a hypervisor, so it is done once.

use crate::os::Cached;

const INTEL: u32 = 1;
/// AMD's family 19h has AVX-512 only in Zen 4, whose pipes are 256 bits wide.
const NARROW_PIPES: u32 = 2;

#[inline]
fn traits() -> u32 {
    static TRAITS: Cached = Cached::new();
    TRAITS.get_or(|| {
        #[cfg(target_arch = "x86_64")]
        {
            let (maker, signature) = (std::arch::x86_64::__cpuid(0).ebx, std::arch::x86_64::__cpuid(1).eax);
            match (&maker.to_le_bytes(), (signature >> 8 & 0xF) + (signature >> 20 & 0xFF)) {
                (b"Genu", _) => return INTEL,
                (b"Auth", 0x19) => return NARROW_PIPES,
                _ => {}
            }
        }
        0
    })
}

#[inline]
pub fn is_intel() -> bool {
    traits() == INTEL
}

/// How many times a vector of so many lanes goes through a pipe of this CPU.
#[inline]
pub fn passes(lanes: usize) -> f32 {
    if lanes > 8 && traits() == NARROW_PIPES { 2.0 } else { 1.0 }
}
