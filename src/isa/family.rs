//! An ISA that is known only at run time, for the few kernels that are in no level's table.

use super::Isa;

/// The ISAs that are their own [`Isa::Base`].
#[derive(Clone, Copy)]
pub enum Family {
    Portable,
    #[cfg(target_arch = "x86_64")]
    Avx2,
    #[cfg(target_arch = "x86_64")]
    Avx512,
    #[cfg(target_arch = "aarch64")]
    Neon,
}

/// A token for the base ISA of some family. [`with_isa!`] gives it its type back.
#[derive(Clone, Copy)]
pub struct AnyIsa(Family);

impl AnyIsa {
    /// # Safety
    /// The result is used only on a CPU that has `S`.
    pub const unsafe fn of<S: Isa>() -> AnyIsa {
        AnyIsa(S::FAMILY)
    }

    #[inline(always)]
    pub fn family(self) -> Family {
        self.0
    }
}

/// Evaluates `body` with `isa` bound to the typed token of an [`AnyIsa`].
macro_rules! with_isa {
    ($any:expr, |$isa:ident| $body:expr) => {
        match $crate::isa::AnyIsa::family($any) {
            $crate::isa::Family::Portable => with_isa!(@as $crate::isa::Portable, $isa, $body),
            #[cfg(target_arch = "x86_64")]
            $crate::isa::Family::Avx2 => with_isa!(@as $crate::isa::Avx2<false>, $isa, $body),
            #[cfg(target_arch = "x86_64")]
            $crate::isa::Family::Avx512 => with_isa!(@as $crate::isa::Avx512<false>, $isa, $body),
            #[cfg(target_arch = "aarch64")]
            $crate::isa::Family::Neon => with_isa!(@as $crate::isa::Neon<{ $crate::isa::PLAIN }>, $isa, $body),
        }
    };
    (@as $S:ty, $isa:ident, $body:expr) => {{
        // SAFETY: an `AnyIsa` is used only on a CPU that has its family's base ISA.
        let $isa = unsafe { <$S as $crate::isa::Isa>::assume() };
        $body
    }};
}
pub(crate) use with_isa;
