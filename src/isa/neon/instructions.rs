//! The byte products of dotprod and i8mm, whose intrinsics are not stable. Each adds a product of `a` and `b` to `sum`.

use super::V;

macro_rules! instruction {
    ($name:ident $(<$lane:ident>)?, $feature:literal, $text:literal) => {
        #[inline]
        #[target_feature(enable = "neon", enable = $feature)]
        pub fn $name $(<const $lane: i32>)? (mut sum: V, a: V, b: V) -> V {
            // SAFETY: the feature is enabled, and the instruction touches only its operands.
            unsafe {
                std::arch::asm!(
                    $text, inout(vreg) sum, in(vreg) a, in(vreg) b, $(const $lane,)?
                    options(pure, nomem, nostack, preserves_flags)
                );
            }
            sum
        }
    };
}

instruction!(sdot, "dotprod", "sdot {:v}.4s, {:v}.16b, {:v}.16b");
instruction!(sdot_lane<LANE>, "dotprod", "sdot {:v}.4s, {:v}.16b, {:v}.4b[{}]");
instruction!(usdot, "i8mm", "usdot {:v}.4s, {:v}.16b, {:v}.16b");
instruction!(usdot_lane<LANE>, "i8mm", "usdot {:v}.4s, {:v}.16b, {:v}.4b[{}]");
instruction!(sudot_lane<LANE>, "i8mm", "sudot {:v}.4s, {:v}.16b, {:v}.4b[{}]");
instruction!(usmmla, "i8mm", "usmmla {:v}.4s, {:v}.16b, {:v}.16b");
