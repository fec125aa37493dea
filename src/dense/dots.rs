//! The path for a few rows: dot products with the lanes along the depth, so that the large operand is read once, where
//! it lies. Only the few rows are packed. If the columns' sums are needed, a row of ones joins them.

use super::Product;
use crate::epilogue::Strip;
use crate::isa::tuning::THIN_ROWS;
use crate::isa::{Arithmetic, ByteDot, Isa, kernel, with_const};
use crate::matrix::{View, blocks};
use crate::pack::{Reader, Source, pack_rows, row_stride, sum_rows, with_source};
use crate::scratch::Scratch;
use crate::threads::Axis;
use std::ops::Range;

/// The columns in a part, and the words in a block of the depth: with `THIN_ROWS` they fit the scratch.
const PART_COLUMNS: usize = 4096;
const BLOCK_WORDS: usize = 8192;

pub fn axes(product: &Product) -> (Axis, Axis) {
    let rows = Axis { total: product.rows, most: THIN_ROWS, unit: THIN_ROWS, overhead: 0 };
    (rows, Axis { total: product.columns, most: PART_COLUMNS, unit: 16, overhead: 0 })
}

/// Computes some columns of every row.
///
/// # Safety
/// As for [`Product::run`]. The part keeps to `axes`, the depth is not zero, the right factor is in place with its lines
/// along the depth, and the left one is not prepacked.
pub unsafe fn run<S: Isa, A: Arithmetic>(isa: S, product: &Product, columns: Range<usize>, mut scratch: Scratch) {
    let Product { rows, left, right, .. } = *product;
    // The right factor is converted at every use, so it is shifted only if the dot product demands it.
    let shifts = (left.shift::<S, A>(true), if A::GROUP == 4 { right.shift::<S, A>(false) } else { 0 });
    let (mut row_edge, mut column_edge) = (left.edge(0..rows, shifts.0), right.edge(columns.clone(), shifts.1));
    let all_rows = rows + usize::from(row_edge.has_offsets());
    let width = columns.len().next_multiple_of(S::LANES);
    let (sums, row_sums) = (scratch.take::<u32>(all_rows * width), scratch.take::<i32>(THIN_ROWS));
    (row_edge.sums, column_edge.sums) = (row_sums, sums.wrapping_add(rows * width).cast());
    // SAFETY: the caller's promise, and each buffer is used within the size that it was taken with.
    unsafe {
        sums.write_bytes(0, all_rows * width);
        row_sums.write_bytes(0, THIN_ROWS);
        for depth in blocks(0..product.depth, BLOCK_WORDS * A::GROUP) {
            let (stride, mut scratch) = (row_stride::<A>(depth.len()), scratch.rest());
            let packed = scratch.take::<u8>(all_rows * stride);
            let view = left.operand.block(0..rows, depth.clone(), &mut scratch);
            pack_rows::<S, A>(isa, view, rows, depth.len(), shifts.0, packed, scratch);
            if const { !A::FLOAT } && column_edge.has_offsets() {
                sum_rows::<S, A>(isa, packed, stride, rows, depth.len(), row_sums);
            }
            if all_rows > rows {
                std::slice::from_raw_parts_mut(packed.add(rows * stride).cast::<u32>(), stride / 4).fill(A::ONES);
            }
            let lines = right.operand.view.starting_at(columns.start, depth.start);
            let dots = Dots { packed, stride, lines, shift: shifts.1, depth: depth.len(), sums, width };
            with_source!(A, lines.element, |T| dots.add::<S, A, T>(isa, all_rows, columns.len()));
        }
        let strip = Strip {
            data: sums.cast(),
            stride: 4 * width,
            rows: row_edge,
            columns: column_edge,
            depth: product.depth,
            converted: false,
        };
        product.output.write(isa, &strip);
    }
}

#[derive(Clone, Copy)]
struct Dots {
    packed: *const u8,
    stride: usize,
    lines: View,
    shift: i32,
    depth: usize,
    /// A row of `width` for each packed row.
    sums: *mut u32,
    width: usize,
}

impl Dots {
    /// Adds the dot product of each row and column to the sums.
    ///
    /// # Safety
    /// There are that many packed rows and lines, and sums for the columns rounded up to four.
    unsafe fn add<S: Isa, A: Arithmetic, T: Source>(&self, isa: S, rows: usize, columns: usize) {
        let passes = rows.div_ceil(if S::REGISTERS == 32 { 5 } else { 4 });
        // With several passes, a few lines at a time stay in L1 from one to the next.
        for columns in blocks(0..columns, if passes == 1 { columns } else { 8 }) {
            for rows in blocks(0..rows, rows.div_ceil(passes)) {
                let (top, columns) = (rows.start, columns.clone());
                // SAFETY: the caller's promise.
                with_const!(ROWS = rows.len(), [1, 2, 3, 4, 5] if true, kernel!(isa, unsafe {
                    if const { ROWS <= 2 || S::REGISTERS == 32 } {
                        (*self).multiply::<S, A, T, ROWS, 4>(isa, top, columns);
                    } else if const { ROWS <= 4 } {
                        (*self).multiply::<S, A, T, ROWS, 2>(isa, top, columns);
                    }
                }));
            }
        }
    }

    /// # Safety
    /// As for `add`, for `ROWS` rows from `top`.
    #[inline(always)]
    unsafe fn multiply<S: Isa, A: Arithmetic, T: Source, const ROWS: usize, const COLUMNS: usize>(
        self,
        isa: S,
        top: usize,
        columns: Range<usize>,
    ) {
        // A constant zero costs no instruction. Only bytes that must be signed are ever shifted.
        let shift = if S::BYTE_DOT == ByteDot::None { 0 } else { self.shift };
        let (reader, span) = (Reader::<S, A, T>::new(isa, shift), Reader::<S, A, T>::SPAN);
        let (whole, tail) = (self.depth / span, self.depth % span);
        // SAFETY: the caller's promise; lines past the last repeat it.
        unsafe {
            for first in columns.clone().step_by(COLUMNS) {
                let mut lines = [self.lines.data; COLUMNS];
                for column in 0..COLUMNS {
                    lines[column] = self.lines.data.add((first + column).min(columns.end - 1) * self.lines.stride);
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
                        let sum =
                            self.sums.add((top + (4 * group + lane) / COLUMNS) * self.width + first + lane % COLUMNS);
                        *sum = A::add_scalar(*sum, totals[lane]);
                    }
                }
            }
        }
    }

    /// Multiplies one vector of the depth, which has `count` elements.
    ///
    /// # Safety
    /// The rows from the top one, and the lines, have those elements.
    #[inline(always)]
    unsafe fn step<S: Isa, A: Arithmetic, T: Source, const ROWS: usize, const COLUMNS: usize>(
        &self,
        isa: S,
        reader: &Reader<S, A, T>,
        sums: &mut [[S::Vector; COLUMNS]; ROWS],
        (top, lines): (usize, [*const u8; COLUMNS]),
        vector: usize,
        count: usize,
    ) {
        let mut loaded = [isa.zero(); COLUMNS];
        // SAFETY: the caller's promise; packed rows are filled up to whole vectors, with zeros where the reader has them.
        unsafe {
            for column in 0..COLUMNS {
                loaded[column] = reader.read(lines[column].add(vector * Reader::<S, A, T>::SPAN * T::SIZE), count);
            }
            for row in 0..ROWS {
                let words = isa.load(self.packed.add((top + row) * self.stride + vector * S::BYTES));
                for column in 0..COLUMNS {
                    sums[row][column] = A::mul_add_across(isa, sums[row][column], loaded[column], words);
                }
            }
        }
    }
}
