//! The micro-kernel's left operand: rows of KR groups, which lie in a matrix or in runs.

use crate::view::Matrix;
use std::ops::Range;

/// Rows that start anywhere, and whose KR groups come in evenly spaced runs.
#[derive(Clone, Copy)]
pub struct Runs<'a> {
    pub(super) data: *const u8,
    /// Where each row starts, in multiples of `unit` bytes.
    pub(super) starts: &'a [u32],
    pub(super) unit: usize,
    pub(super) k_groups: usize,
    /// The KR groups in the first run, and in each later one.
    pub(super) lengths: [usize; 2],
    /// The bytes from the end of a run to the start of the next, modulo 2^64.
    pub(super) gap: usize,
}

impl<'a> Runs<'a> {
    /// The ends of runs are `step` bytes apart.
    ///
    /// # Safety
    /// Each row has `k_groups` KR groups in this layout, which are readable for `'a`.
    #[inline(always)]
    pub unsafe fn new(
        data: *const u8,
        (starts, unit): (&'a [u32], usize),
        k_groups: usize,
        lengths: [usize; 2],
        step: usize,
    ) -> Self {
        Runs { data, starts, unit, k_groups, lengths, gap: step.wrapping_sub(4 * lengths[1]) }
    }
}

#[derive(Clone, Copy)]
pub enum Left<'a> {
    Matrix(Matrix<'a>),
    Runs(Runs<'a>),
}

impl Left<'_> {
    #[inline(always)]
    pub fn rows(&self) -> usize {
        match self {
            Left::Matrix(matrix) => matrix.rows,
            Left::Runs(runs) => runs.starts.len(),
        }
    }

    #[inline(always)]
    pub fn block(&self, rows: Range<usize>) -> Self {
        match *self {
            Left::Matrix(matrix) => Left::Matrix(matrix.block(rows, 0..matrix.columns)),
            Left::Runs(runs) => Left::Runs(Runs { starts: &runs.starts[rows], ..runs }),
        }
    }
}
