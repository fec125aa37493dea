//! Packers: they copy a block of an operand into the layout and the element type that a tile reads.

mod panels;
mod reader;
mod rows;

pub(super) use panels::{Target, pack_panels};
pub(super) use reader::{Reader, Source, source, with_source};
pub use rows::row_stride;
pub(super) use rows::{pack_rows, sum_rows};

use crate::view::Matrix;

/// What a packer reads: a matrix, or columns that lie at listed offsets.
#[derive(Clone, Copy)]
pub struct Block<'a> {
    matrix: Matrix<'a>,
    /// If not empty, each column's distance in bytes from the matrix's first.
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
    pub(super) unsafe fn listed(matrix: Matrix<'a>, offsets: &'a [u32]) -> Self {
        Block { matrix, offsets }
    }

    /// The block of an operand whose lines are known to be evenly spaced.
    #[inline(always)]
    pub fn strided(self) -> Matrix<'a> {
        assert!(self.offsets.is_empty());
        self.matrix
    }

    #[inline(always)]
    pub(super) fn rows(self, rows: std::ops::Range<usize>) -> Self {
        Block { matrix: self.matrix.block(rows, 0..self.matrix.columns), ..self }
    }

    #[inline(always)]
    pub(super) fn columns(self, columns: std::ops::Range<usize>) -> Self {
        let offsets = crate::view::part_if_any(self.offsets, columns.clone());
        Block { matrix: self.matrix.block(0..self.matrix.rows, columns), offsets }
    }

    /// The block without any columns past the first `depth`.
    #[inline(always)]
    pub fn trimmed(self, depth: usize) -> Self {
        Block { matrix: self.matrix.block(0..self.matrix.rows, 0..depth), ..self }
    }

    #[inline(always)]
    pub fn layout(&self) -> &crate::view::Layout {
        &self.matrix
    }

    #[inline(always)]
    pub(super) fn line(&self, index: usize) -> *const u8 {
        let offset = self.offsets.get(index).map_or(index * self.matrix.stride, |&offset| offset as usize);
        self.matrix.as_ptr().wrapping_add(offset)
    }
}
