//! The sparse kernels of one arithmetic: compressed rows on the left, times a dense operand on the right.

mod lines;
mod rows;
mod spmm;
mod spmv;

pub use rows::{Positions, Rows, Search};
pub use spmm::{MOST_VECTORS, MicroKernel};
pub use spmv::{Gathers, INDEX_RANGE, Line};

use crate::isa::{Arithmetic, Isa, Packing, Pairs};
use crate::pack::Block;
use crate::view::{Element, Matrix};

pub struct MicroKernels {
    pub packing: Packing,
    /// The bytes that `look_ups` holds in registers, or 0 if it is no more than `gathers`.
    pub table_bytes: usize,
    pub multiply: fn(&MicroKernel),
    /// Packs a block into lines of the given bytes. There is room for its depth, rounded up to four.
    pub pack_lines: fn(&Block, &mut [u8], usize),
    /// Single loads gain nothing from a wide vector, and would fill more of it in vain at the end of each row.
    pub gathers: Gathers,
    pub look_ups: Gathers,
}

impl MicroKernels {
    /// # Safety
    /// The result is used only on a CPU that has `S`.
    pub const unsafe fn of<S: Isa, A: Arithmetic>() -> MicroKernels {
        // SAFETY: these run only through the result, and so on a CPU that has `S` and its parts.
        unsafe {
            let gathers = if A::FLOAT { Gathers::of::<S::Narrow, A>() } else { Gathers::of::<S::Narrow, Pairs>() };
            let table_bytes = if A::FLOAT { 0 } else { S::TABLE_BYTES };
            MicroKernels {
                packing: Packing::of::<S, A>(),
                table_bytes,
                multiply: |micro_kernel| micro_kernel.run::<S, A>(S::assume()),
                pack_lines: |block, room, stride| lines::pack::<S, A>(S::assume(), block, room, stride),
                gathers,
                look_ups: if table_bytes > 0 { Gathers::of::<S, Pairs>() } else { gathers },
            }
        }
    }

    /// Columns in one vector of a line.
    #[inline(always)]
    pub fn span(&self) -> usize {
        self.packing.lanes() * if self.packing.is_float() { 1 } else { 4 }
    }

    /// The bytes in a packed line of so many columns.
    #[inline(always)]
    pub fn line_bytes(&self, columns: usize) -> usize {
        if self.packing.is_float() {
            4 * self.packing.padded(columns)
        } else {
            4 * self.packing.padded(columns.div_ceil(4))
        }
    }

    /// Whether the tile can read this block of the dense operand where it is.
    #[inline(always)]
    pub fn reads_in_place(&self, block: &Matrix) -> bool {
        block.element == Element::F32 && !block.row_major && self.packing.padded(block.rows) == block.rows
    }
}
