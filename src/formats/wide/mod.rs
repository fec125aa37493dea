//! Wide layers: those with an i16 input, and those whose sums an i32 accumulator might not hold.
//!
//! Most run as [`staged`] 8-bit products, in any of the other formats. The [`direct`] format takes the rest. Both give
//! the epilogue exact sums that have been rounded to f32 once.

pub mod direct;
pub mod staged;

use crate::epilogue::{self, Output};
use crate::isa::{Isa, kernel};

pub struct Kernels {
    /// Copies the low (0) or the high (1) byte of each i16, with some bits flipped.
    pub split: fn(&[u8], usize, u8, &mut [u8]),
    join: fn(&staged::PartialSums, &Output, &mut [u32]),
    accumulate: fn(&direct::Operands, &mut direct::Tile),
    epilogue: epilogue::Kernels,
}

impl Kernels {
    /// # Safety
    /// The result is used only on a CPU that has `S`.
    pub const unsafe fn of<S: Isa>() -> Kernels {
        // SAFETY: these run only through the result, and so on a CPU that has `S`.
        unsafe {
            Kernels {
                split: |from, byte, flip, to| kernel!(S::assume(), staged::split(from, byte, flip, to)),
                join: |sums, output, tile| sums.join(S::assume(), output, tile),
                accumulate: |operands, tile| kernel!(S::assume(), operands.accumulate(tile)),
                epilogue: epilogue::Kernels::of::<S>(),
            }
        }
    }
}
