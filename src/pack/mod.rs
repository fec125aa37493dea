//! Packing: copying a block of an operand into the layout and the element type that a micro-kernel reads.
//!
//! That includes transposing, widening, quantizing, dropping zeros and im2col.

mod compress;
pub mod im2col;
mod operand;
mod panels;
pub mod quantize;
mod reader;
mod rows;

pub use compress::{Compressor, RowWriter};
pub use operand::{Gather, Images, Operand, Operands};
pub use panels::{Target, pack_panels};
pub(crate) use reader::with_element;
pub use reader::{ElementType, Reader, element};
pub use rows::{pack_rows, row_stride, sum_rows};

use crate::isa::Isa;
use crate::view::Matrix;

/// One level's packers that serve several formats.
pub struct Kernels {
    pub compressor: Compressor,
    /// The im2col packer for images with the channels last.
    pub patches: im2col::Gatherer,
    /// The im2col packer for images with the channels first.
    pub planes: im2col::Gatherer,
    pub quantizers: quantize::Quantizers,
}

impl Kernels {
    /// # Safety
    /// The result is used only on a CPU that has `S`.
    pub const unsafe fn of<S: Isa>() -> Kernels {
        // SAFETY: these run only through the result, and so on a CPU that has `S`.
        unsafe {
            Kernels {
                compressor: Compressor(|matrix, writer| writer.append(S::assume(), matrix)),
                patches: |image, first, block, scratch| {
                    im2col::patches::gather(S::assume(), image, first, block, scratch)
                },
                planes: |image, first, block, scratch| {
                    im2col::planes::gather(S::assume(), image, first, block, scratch)
                },
                quantizers: quantize::Quantizers::of::<S>(),
            }
        }
    }
}

/// The source of a packer: either a strided matrix, or columns at listed offsets.
#[derive(Clone, Copy)]
pub struct Block<'a> {
    matrix: Matrix<'a>,
    /// Each column's offset in bytes from the matrix's address. It is empty for a strided matrix.
    offsets: &'a [u32],
}

impl<'a> From<Matrix<'a>> for Block<'a> {
    #[inline(always)]
    fn from(matrix: Matrix<'a>) -> Self {
        Block { matrix, offsets: &[] }
    }
}

impl<'a> Block<'a> {
    /// # Safety
    /// The matrix is column-major with a stride of 0, and the memory that it was made from has a column at each offset.
    pub unsafe fn listed(matrix: Matrix<'a>, offsets: &'a [u32]) -> Self {
        Block { matrix, offsets }
    }

    /// Returns the block as a matrix. The block must not have listed offsets.
    #[inline(always)]
    pub fn strided(self) -> Matrix<'a> {
        assert!(self.offsets.is_empty());
        self.matrix
    }

    #[inline(always)]
    pub fn rows(self, rows: std::ops::Range<usize>) -> Self {
        Block { matrix: self.matrix.block(rows, 0..self.matrix.columns), ..self }
    }

    #[inline(always)]
    pub fn columns(self, columns: std::ops::Range<usize>) -> Self {
        let offsets = crate::view::part_if_any(self.offsets, columns.clone());
        Block { matrix: self.matrix.block(0..self.matrix.rows, columns), offsets }
    }

    /// Returns the first `k` columns of the block.
    #[inline(always)]
    pub fn trimmed(self, k: usize) -> Self {
        Block { matrix: self.matrix.block(0..self.matrix.rows, 0..k), ..self }
    }

    #[inline(always)]
    pub fn layout(&self) -> &crate::view::Layout {
        &self.matrix
    }

    #[inline(always)]
    pub fn line(&self, index: usize) -> *const u8 {
        let offset = self.offsets.get(index).map_or(index * self.matrix.stride, |&offset| offset as usize);
        self.matrix.as_ptr().wrapping_add(offset)
    }
}
