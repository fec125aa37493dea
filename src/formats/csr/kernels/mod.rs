//! CSR's micro-kernels for one arithmetic. They multiply sparse rows on the left by a dense operand on the right.

mod lines;
mod rows;
mod spmm;
mod spmv;

pub use rows::{Positions, Search, SparseRows};
pub use spmm::{MOST_VECTORS, MicroKernel};
pub use spmv::{DenseVector, Gathers, INDEX_RANGE};

use crate::isa::{Arithmetic, Isa, Packing, Pairs};
use crate::pack::Block;
use crate::view::{Element, Matrix};

pub struct MicroKernels {
    pub packing: Packing,
    /// The size of the table that `look_ups` holds in registers. It is 0 if `look_ups` is the same as `gathers`.
    pub table_bytes: usize,
    /// The SpMM micro-kernel.
    pub multiply: fn(&MicroKernel),
    /// Packs a block into lines with the given stride in bytes. The buffer has room for K rounded up to a multiple of
    /// four.
    pub pack_lines: fn(&Block, &mut [u8], usize),
    /// SpMV that gathers each input with a scalar load. It uses narrow vectors, because scalar loads gain nothing from
    /// wide ones, and more lanes would be wasted at the end of each row.
    pub gathers: Gathers,
    /// SpMV that looks up nearby inputs with a permute instruction, where the ISA has one.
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

    /// The number of columns in one vector of a line.
    #[inline(always)]
    pub fn span(&self) -> usize {
        self.packing.lanes() * if self.packing.is_float() { 1 } else { 4 }
    }

    /// The bytes in a packed line with this many columns.
    #[inline(always)]
    pub fn line_bytes(&self, columns: usize) -> usize {
        if self.packing.is_float() {
            4 * self.packing.padded(columns)
        } else {
            4 * self.packing.padded(columns.div_ceil(4))
        }
    }

    /// Whether the micro-kernel can read this block of the dense operand without packing.
    #[inline(always)]
    pub fn reads_in_place(&self, block: &Matrix) -> bool {
        block.element == Element::F32 && !block.row_major && self.packing.padded(block.rows) == block.rows
    }
}
