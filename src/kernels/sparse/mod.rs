//! The sparse kernels of one arithmetic: compressed rows on the left, times a dense operand on the right.

mod compress;
mod lines;
mod rows;
mod scalar;
mod tile;
mod vector;

pub use compress::{Entries, RowWriter};
pub use rows::{Positions, Rows, Search};
pub use scalar::multiply_singly;
pub use tile::{TILE_VECTORS, Tile};
pub use vector::{Gathers, INDEX_RANGE, Line};

use super::pack::Block;
use crate::isa::{Arithmetic, Isa, Pairs, Words};
use crate::view::{Element, Matrix};

pub struct Sparse {
    pub words: Words,
    /// The bytes that `look_ups` holds in registers, or 0 if it is no more than `gathers`.
    pub table_bytes: usize,
    pub multiply: fn(&Tile),
    /// Packs a block into lines of the given bytes. There is room for its depth, rounded up to four.
    pub pack_lines: fn(&Block, &mut [u8], usize),
    /// Single loads gain nothing from a wide vector, and would fill more of it in vain at the end of each row.
    pub gathers: Gathers,
    pub look_ups: Gathers,
    /// For floats: appends a row-major matrix's rows, without their zeros.
    pub compress: fn(&Matrix, &mut RowWriter),
    /// For floats: appends the entries of some rows, unless they do not fit.
    pub copy: fn(&Rows, &mut Entries) -> Option<()>,
}

impl Sparse {
    /// # Safety
    /// The result is used only on a CPU that has `S`.
    pub(super) const unsafe fn of<S: Isa, A: Arithmetic>() -> Sparse {
        // SAFETY: these run only through the result, and so on a CPU that has `S` and its parts.
        unsafe {
            let gathers = if A::FLOAT { Gathers::of::<S::Narrow, A>() } else { Gathers::of::<S::Narrow, Pairs>() };
            let table_bytes = if A::FLOAT { 0 } else { S::TABLE_BYTES };
            Sparse {
                words: Words::of::<S, A>(),
                table_bytes,
                multiply: |tile| tile.run::<S, A>(S::assume()),
                pack_lines: |block, room, stride| lines::pack::<S, A>(S::assume(), block, room, stride),
                gathers,
                look_ups: if table_bytes > 0 { Gathers::of::<S, Pairs>() } else { gathers },
                compress: |matrix, writer| writer.append(S::assume().base(), matrix),
                copy: |rows, entries| entries.append(S::assume().base(), rows),
            }
        }
    }

    /// For floats: lists the words of a single row that are not zero, and tells how many they are.
    pub fn list_nonzeros(&self, row: &Matrix, positions: &mut [u16], values: &mut [u32]) -> usize {
        let (mut starts, depth) = ([0; 2], usize::from(u16::try_from(row.columns).expect("positions have 16 bits")));
        let (positions, values) = (positions[..depth].as_mut_ptr(), values[..depth].as_mut_ptr().cast());
        // SAFETY: the arrays were just cut to one row of this depth, and are borrowed beyond the writer's use.
        (self.compress)(row, &mut unsafe { RowWriter::new(starts.as_mut_ptr(), positions, values, [1, depth]) });
        starts[1].into()
    }

    /// Columns in one vector of a line.
    #[inline(always)]
    pub fn span(&self) -> usize {
        self.words.lanes() * if self.words.is_float() { 1 } else { 4 }
    }

    /// The bytes in a packed line of so many columns.
    #[inline(always)]
    pub fn line_bytes(&self, columns: usize) -> usize {
        if self.words.is_float() { 4 * self.words.padded(columns) } else { 4 * self.words.padded(columns.div_ceil(4)) }
    }

    /// Whether the tile can read this block of the dense operand where it is.
    #[inline(always)]
    pub fn reads_in_place(&self, block: &Matrix) -> bool {
        block.element == Element::F32 && !block.row_major && self.words.padded(block.rows) == block.rows
    }
}
