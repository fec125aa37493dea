//! Multiplies in assembly. Each adds a product of `a` and `b` to `sum`.
//!
//! The byte products of dotprod and i8mm have no stable intrinsics. Those instructions that are not `pure` stay in the
//! order written, as do the loads around them: with its loads moved early, a full accumulator tile would spill.

use super::V;
use std::arch::asm;

macro_rules! instruction {
    ($name:ident $(<$lane:ident>)?, $feature:literal, $text:literal, $class:ident $(, $option:ident)*) => {
        #[inline]
        #[target_feature(enable = "neon", enable = $feature)]
        pub fn $name $(<const $lane: i32>)? (mut sum: V, a: V, b: V) -> V {
            // SAFETY: the feature is enabled, and the instruction touches only its operands.
            unsafe {
                asm!(
                    $text, inout(vreg) sum, in(vreg) a, in($class) b, $(const $lane,)?
                    options($($option,)* nostack, preserves_flags)
                );
            }
            sum
        }
    };
}

instruction!(sdot, "dotprod", "sdot {:v}.4s, {:v}.16b, {:v}.16b", vreg, pure, nomem);
instruction!(usdot, "i8mm", "usdot {:v}.4s, {:v}.16b, {:v}.16b", vreg, pure, nomem);
instruction!(sdot_lane<LANE>, "dotprod", "sdot {:v}.4s, {:v}.16b, {:v}.4b[{}]", vreg, pure, nomem);
instruction!(usdot_lane<LANE>, "i8mm", "usdot {:v}.4s, {:v}.16b, {:v}.4b[{}]", vreg, pure, nomem);
instruction!(sudot_lane<LANE>, "i8mm", "sudot {:v}.4s, {:v}.16b, {:v}.4b[{}]", vreg, pure, nomem);
instruction!(smlal_lane<LANE>, "neon", "smlal {:v}.4s, {:v}.4h, {:v}.h[{}]", vreg_low16);
instruction!(smlal_high_lane<LANE>, "neon", "smlal2 {:v}.4s, {:v}.8h, {:v}.h[{}]", vreg_low16);
instruction!(usmmla, "i8mm", "usmmla {:v}.4s, {:v}.16b, {:v}.16b", vreg);

/// Converts the f16 in the low half.
#[inline]
#[target_feature(enable = "neon")]
pub fn fcvtl(mut halves: V) -> V {
    // SAFETY: the instruction is in the baseline, and touches only its operand.
    unsafe { asm!("fcvtl {0:v}.4s, {0:v}.4h", inout(vreg) halves, options(pure, nomem, nostack, preserves_flags)) };
    halves
}

/// The even and the odd i16 of two vectors. `ld2` needs two adjoining registers; naming them keeps them free of sums.
///
/// # Safety
/// 32 bytes are readable.
#[inline]
#[target_feature(enable = "neon")]
pub unsafe fn load_even_and_odd(from: *const u8) -> [V; 2] {
    let (even, odd);
    // SAFETY: the instruction reads those 32 bytes, and writes only the two registers named.
    unsafe {
        asm!(
            "ld2 {{v30.8h, v31.8h}}, [{}]", in(reg) from, out("v30") even, out("v31") odd,
            options(readonly, nostack, preserves_flags)
        );
    }
    [even, odd]
}
