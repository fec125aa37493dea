//! Dot products whose lanes run along K, so that a large row-major operand is read once, in place.

use crate::isa::{Arithmetic, Isa, kernel, with_const};
use crate::pack::{ElementType, Reader, with_element};
use crate::view::{Matrix, MatrixMut, blocks};
use std::ops::Range;

/// Adds the dot product of each packed row with each row of `lines` to `sums`, whose columns are rounded up to four.
/// `shift` is added to the lines' bytes, if the arithmetic takes bytes.
pub fn add_dot_products<S: Isa, A: Arithmetic>(
    isa: S,
    packed: &Matrix,
    lines: &Matrix,
    shift: i32,
    sums: &mut MatrixMut,
) {
    let rows = packed.rows;
    let columns = lines.rows;
    let k = lines.columns;
    assert!(packed.row_major && packed.line_bytes() >= k.div_ceil(S::LANES * A::KR) * S::BYTES);
    assert!(lines.row_major && sums.row_major && sums.rows == rows && sums.line_bytes() >= 16 * columns.div_ceil(4));
    let dots = &Dots { packed: *packed, lines: *lines, shift, sums_stride: sums.stride, sums: sums.as_mut_ptr() };
    let passes = rows.div_ceil(if S::REGISTERS == 32 { 5 } else { 4 });
    // With several passes, a few lines at a time stay in L1 from one to the next.
    for columns in blocks(0..columns, if passes == 1 { columns } else { 8 }) {
        for rows in blocks(0..rows, rows.div_ceil(passes)) {
            let top = rows.start;
            let columns = columns.clone();
            with_element!(A, lines.element, |T| {
                // SAFETY: the sizes were checked above, and these rows and columns are among them.
                with_const!(ROWS = rows.len(), [1, 2, 3, 4, 5] if ROWS < 5 || S::REGISTERS == 32, kernel!(isa, unsafe {
                    if const { ROWS <= 2 || S::REGISTERS == 32 } {
                        (*dots).multiply::<S, A, T, ROWS, 4>(isa, top, columns);
                    } else {
                        (*dots).multiply::<S, A, T, ROWS, 2>(isa, top, columns);
                    }
                }))
            });
        }
    }
}

#[derive(Clone, Copy)]
struct Dots<'a> {
    packed: Matrix<'a>,
    lines: Matrix<'a>,
    shift: i32,
    sums: *mut u8,
    sums_stride: usize,
}

impl Dots<'_> {
    /// # Safety
    /// There are `ROWS` rows from `top`, and sums for the columns rounded up to four. The lines hold `T`.
    #[inline(always)]
    unsafe fn multiply<S: Isa, A: Arithmetic, T: ElementType, const ROWS: usize, const COLUMNS: usize>(
        self,
        isa: S,
        top: usize,
        columns: Range<usize>,
    ) {
        // A constant zero costs no instruction. Only bytes that must be signed are ever shifted.
        let shift = if A::KR == 4 { self.shift } else { 0 };
        let reader = Reader::<S, A, T>::new(isa, shift);
        let span = Reader::<S, A, T>::SPAN;
        let whole = self.lines.columns / span;
        let tail = self.lines.columns % span;
        // SAFETY: lines past the last repeat it, and the steps add up to K.
        unsafe {
            for first in columns.clone().step_by(COLUMNS) {
                let mut lines = [self.lines.as_ptr(); COLUMNS];
                for column in 0..COLUMNS {
                    lines[column] = self.lines.as_ptr().add((first + column).min(columns.end - 1) * self.lines.stride);
                }
                let mut sums = [[isa.zero(); COLUMNS]; ROWS];
                for vector in 0..whole {
                    self.step(isa, &reader, &mut sums, (top, lines), vector, span);
                }
                if tail > 0 {
                    self.step(isa, &reader, &mut sums, (top, lines), whole, tail);
                }
                for group in 0..(ROWS * COLUMNS).div_ceil(4) {
                    let mut four = [isa.zero(); 4];
                    for lane in 0..4.min(ROWS * COLUMNS - 4 * group) {
                        four[lane] = sums[(4 * group + lane) / COLUMNS][lane % COLUMNS];
                    }
                    let totals = isa.sum_lanes::<A>(four);
                    for lane in 0..4.min(ROWS * COLUMNS - 4 * group) {
                        let row = self.sums.add((top + (4 * group + lane) / COLUMNS) * self.sums_stride);
                        let sum = row.cast::<u32>().add(first + lane % COLUMNS);
                        sum.write_unaligned(A::add_scalar(sum.read_unaligned(), totals[lane]));
                    }
                }
            }
        }
    }

    /// Multiplies one vector along K, which has `count` elements.
    ///
    /// # Safety
    /// The rows from the top one, and the lines, have those elements.
    #[inline(always)]
    unsafe fn step<S: Isa, A: Arithmetic, T: ElementType, const ROWS: usize, const COLUMNS: usize>(
        &self,
        isa: S,
        reader: &Reader<S, A, T>,
        sums: &mut [[S::Vector; COLUMNS]; ROWS],
        (top, lines): (usize, [*const u8; COLUMNS]),
        vector: usize,
        count: usize,
    ) {
        let mut loaded = [isa.zero(); COLUMNS];
        // SAFETY: the reader takes only `count` elements of a line, and packed rows are filled up to whole vectors.
        unsafe {
            for column in 0..COLUMNS {
                loaded[column] = reader.read(lines[column].add(vector * Reader::<S, A, T>::SPAN * T::SIZE), count);
            }
            for row in 0..ROWS {
                let left = isa.load(self.packed.as_ptr().add((top + row) * self.packed.stride + vector * S::BYTES));
                for column in 0..COLUMNS {
                    sums[row][column] = A::mul_add_across(isa, sums[row][column], loaded[column], left);
                }
            }
        }
    }
}
