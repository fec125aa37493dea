//! The dense micro-kernel's arguments. Its constructors check the sizes on which [`loops`] and the AMX micro-kernel rely.

mod loops;

use super::{Left, Right, Runs};
use crate::epilogue::Fused;
use crate::isa::{Arithmetic, Isa};
use crate::view::{Matrix, MatrixMut};
use std::ptr::null_mut;

/// Rows of 32-bit sums, `stride` bytes apart.
#[derive(Clone, Copy)]
struct SumRows {
    data: *mut u8,
    stride: usize,
}

impl SumRows {
    #[inline(always)]
    fn at(self, row: usize, column: usize) -> SumRows {
        SumRows { data: self.data.wrapping_add(row * self.stride + 4 * column), ..self }
    }
}

/// `sums = left * right + addend`, for any number of rows and columns. Strides are in bytes.
pub struct MicroKernel<'a> {
    left: *const u8,
    row_stride: usize,
    group_stride: usize,
    /// The runs of a left operand that is not a matrix.
    pub(super) runs: Option<&'a Runs<'a>>,
    pub(super) right: Right<'a>,
    pub(super) rows: usize,
    /// Its address is null if there is no addend.
    addend: SumRows,
    sums: SumRows,
    /// The columns that the sums and the addend have. Whole vectors are stored where there is room.
    room: usize,
    /// A fused epilogue, which gets the accumulators instead of `sums`.
    fused: Option<&'a Fused<'a>>,
    /// The bytes of the next panel that each row prefetches with each KR group, or 0.
    row_pace: usize,
}

impl<'a> MicroKernel<'a> {
    /// Each row of `left` has at least the KR groups of `right`, and each row of `sums` at least its columns.
    #[inline(always)]
    pub fn new(left: &Matrix<'a>, right: Right<'a>, sums: MatrixMut<'a>) -> Self {
        MicroKernel::of_matrix(left, right).storing(sums)
    }

    /// As `new`, for any left operand.
    #[inline(always)]
    pub fn plain(left: &'a Left, right: Right<'a>, sums: MatrixMut<'a>) -> Self {
        MicroKernel::of(left, right).storing(sums)
    }

    /// Gives the accumulators to a fused epilogue of their sizes. An addend must have whole vectors.
    #[inline(always)]
    pub fn with_epilogue(left: &'a Left, right: Right<'a>, fused: &'a Fused) -> Self {
        assert!(fused.sizes == [left.rows(), right.columns]);
        MicroKernel { fused: Some(fused), ..MicroKernel::of(left, right) }
    }

    #[inline(always)]
    fn of(left: &'a Left, right: Right<'a>) -> Self {
        match left {
            Left::Matrix(matrix) => MicroKernel::of_matrix(matrix, right),
            Left::Runs(runs) => {
                assert!(runs.k_groups >= right.k_groups);
                MicroKernel { runs: Some(runs), ..MicroKernel::of_rows(runs.data, left.rows(), [runs.unit, 4], right) }
            }
        }
    }

    #[inline(always)]
    fn of_matrix(left: &Matrix<'a>, right: Right<'a>) -> Self {
        let size = left.element.size();
        assert!(left.columns * size >= 4 * right.k_groups && (left.row_major || size == 4));
        MicroKernel::of_rows(
            left.as_ptr(),
            left.rows,
            if left.row_major { [left.stride, 4] } else { [4, left.stride] },
            right,
        )
    }

    /// The result has no destination for its sums yet.
    #[inline(always)]
    fn of_rows(left: *const u8, rows: usize, [row_stride, group_stride]: [usize; 2], right: Right<'a>) -> Self {
        let addend = SumRows { data: null_mut(), stride: 0 };
        let sums = SumRows { data: null_mut(), stride: 0 };
        MicroKernel {
            left,
            row_stride,
            group_stride,
            runs: None,
            right,
            rows,
            addend,
            sums,
            room: usize::MAX,
            fused: None,
            row_pace: 0,
        }
    }

    #[inline(always)]
    fn storing(self, mut sums: MatrixMut<'a>) -> Self {
        assert!(
            sums.rows == self.rows && sums.row_major && sums.element.size() == 4 && sums.columns >= self.right.columns
        );
        MicroKernel { room: sums.columns, sums: SumRows { data: sums.as_mut_ptr(), stride: sums.stride }, ..self }
    }

    #[inline(always)]
    pub fn plus(self, addend: Matrix<'a>) -> Self {
        assert!(addend.row_major && addend.element.size() == 4);
        assert!(addend.rows == self.rows && addend.columns >= self.right.columns);
        let data = addend.as_ptr().cast_mut();
        let room = self.room.min(addend.columns);
        MicroKernel { addend: SumRows { data, stride: addend.stride }, room, ..self }
    }

    /// Adds to the sums that are there.
    #[inline(always)]
    pub fn accumulating(self) -> Self {
        MicroKernel { addend: self.sums, ..self }
    }

    /// Has the rows prefetch the next panel while they pass over each one. Otherwise the first of them would wait for
    /// memory, and memory would idle during the others.
    #[inline(always)]
    pub fn prefetch_panels(&mut self) {
        self.row_pace = self.right.group_stride.div_ceil(self.rows);
    }

    /// Returns the start of a row of the left operand.
    ///
    /// # Safety
    /// The row exists.
    #[inline(always)]
    unsafe fn row_start(&self, row: usize) -> *const u8 {
        // SAFETY: there is a start for each row.
        let index = self.runs.map_or(row, |runs| unsafe { *runs.starts.get_unchecked(row) } as usize);
        self.left.wrapping_add(index * self.row_stride)
    }

    /// As `row_start`, with checks. The KR groups must be contiguous within each run.
    #[inline(always)]
    pub(super) fn left_row(&self, row: usize) -> *const u8 {
        assert!(row < self.rows && self.group_stride == 4);
        // SAFETY: the row exists.
        unsafe { self.row_start(row) }
    }

    /// Returns a row of the left operand and the bytes to the next, if the operand is a matrix.
    #[inline(always)]
    pub(super) fn left_rows(&self, top: usize) -> Option<(*const u8, usize)> {
        self.runs.is_none().then(|| (self.left_row(top), self.row_stride))
    }

    /// Panics unless a fused epilogue suits these accumulators.
    #[inline(always)]
    pub(super) fn check_epilogue<S: Isa, A: Arithmetic>(&self) {
        let suits =
            |fused: &Fused| fused.is_float() == A::FLOAT && self.room >= fused.sizes[1].next_multiple_of(S::LANES);
        assert!(self.fused.is_none_or(suits));
    }
}
