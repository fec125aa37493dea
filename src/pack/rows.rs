//! Packs a block into rows of KR groups that are contiguous along K, and sums such rows for zero-point compensation.

use super::{Block, ElementType, Reader, Target, pack_panels, with_element};
use crate::isa::{Arithmetic, Float, Isa, kernel};
use crate::os::{CACHE_LINE, Scratch};
use crate::view::{Element, Layout, Matrix, blocks};

/// Returns the bytes that a packed row takes. An odd number of cache lines keeps adjacent rows in different cache sets.
#[inline(always)]
pub fn row_stride(groups: usize) -> usize {
    (4 * groups).next_multiple_of(CACHE_LINE) | CACHE_LINE
}

/// Packs a block into `room`, adding `shift` to integers. Rows are [`row_stride`] bytes apart, and each is padded with
/// zeros to a whole vector.
pub fn pack_rows<'a, S: Isa, A: Arithmetic>(
    isa: S,
    block: &Block,
    shift: i32,
    room: &'a mut [u8],
    mut scratch: Scratch,
) -> Matrix<'a> {
    let matrix = &block.matrix;
    let outer = matrix.rows;
    let k = matrix.columns;
    let groups = matrix.columns.div_ceil(A::KR);
    let stride = row_stride(groups);
    assert!(outer.saturating_mul(stride) <= room.len());
    let from = matrix.as_ptr();
    let from_stride = matrix.stride;
    let to = room.as_mut_ptr();
    if matrix.row_major {
        with_element!(A, matrix.element, |T| kernel!(isa, {
            let (reader, span) = (Reader::<S, A, T>::new(isa, shift), Reader::<S, A, T>::SPAN);
            for row in 0..outer {
                let from = from.wrapping_add(row * from_stride);
                let to = to.wrapping_add(row * stride);
                // SAFETY: the reads cover exactly the row, and the stride has room for its whole vectors.
                unsafe {
                    for vector in 0..k / span {
                        isa.store(to.add(vector * S::BYTES), reader.read(from.add(vector * span * T::SIZE), span));
                    }
                    if let (vector, left @ 1..) = (k / span, k % span) {
                        isa.store(to.add(vector * S::BYTES), reader.read(from.add(vector * span * T::SIZE), left));
                    }
                }
            }
        }));
    } else if const { A::FLOAT } {
        for rows in blocks(0..outer, CACHE_LINE / 4) {
            let lines = block.rows(rows.clone()).strided().transposed();
            // SAFETY: the room has whole vectors for these rows.
            unsafe {
                pack_panels::<S, Float>(isa, &lines.into(), 0, Target::matrix::<S>(to.add(rows.start * stride), stride))
            };
        }
    } else {
        // A transpose moves 32-bit lanes, so integers are first interleaved into KR groups. Each piece is a cache line
        // of rows wide, and short enough along K to stay in L1.
        const PIECE_GROUPS: usize = 64;
        const LINE_GROUPS: usize = CACHE_LINE + CACHE_LINE / 4;
        let buffer = scratch.take::<u32>(PIECE_GROUPS * LINE_GROUPS);
        for rows in blocks(0..outer, CACHE_LINE) {
            for steps in blocks(0..k, PIECE_GROUPS * A::KR) {
                let part = block.rows(rows.clone()).columns(steps.clone());
                let start = steps.start / A::KR;
                // SAFETY: the buffer has a line for each KR group, and `room` has whole vectors for these rows from
                // `start` on.
                unsafe {
                    pack_panels::<S, A>(
                        isa,
                        &part,
                        shift,
                        Target::matrix::<S>(buffer.as_mut_ptr().cast(), 4 * LINE_GROUPS),
                    );
                    let lines = Matrix::words(&*buffer, [steps.len().div_ceil(A::KR), rows.len()], LINE_GROUPS);
                    let to = Target::matrix::<S>(to.add(rows.start * stride + 4 * start), stride);
                    pack_panels::<S, Float>(isa, &lines.into(), 0, to);
                }
            }
        }
    }
    let element = if A::FLOAT { Element::F32 } else { Element::I32 };
    Matrix::new(&*room, Layout::new(element, true, [outer, groups.next_multiple_of(S::LANES)], stride / 4))
}

/// Adds the sum of each row's integers to `sums`, whose length is the number of rows rounded up to a multiple of four.
/// The integers have the type of the operand that `A` broadcasts.
pub fn sum_rows<S: Isa, A: Arithmetic>(isa: S, rows: &Matrix, sums: &mut [i32]) {
    assert!(rows.row_major);
    let data = rows.as_ptr();
    let stride = rows.stride;
    let outer = rows.rows;
    let bytes = rows.line_bytes();
    let sums = &mut sums.as_chunks_mut::<4>().0[..outer.div_ceil(4)];
    kernel!(isa, {
        let ones = isa.splat(A::ONES);
        for four in 0..sums.len() {
            let mut totals = [isa.zero(); 4];
            for vector in 0..bytes.div_ceil(S::BYTES) {
                for row in 0..4 {
                    let from = data.wrapping_add((4 * four + row).min(outer - 1) * stride + vector * S::BYTES);
                    // SAFETY: a row past the end reads the last row instead, and no load runs past the end of its row.
                    let groups = unsafe { isa.load_up_to(from, bytes - vector * S::BYTES) };
                    totals[row] = A::mul_add(isa, totals[row], ones, groups);
                }
            }
            let totals = isa.sum_lanes::<A>(totals);
            for row in 0..4 {
                sums[four][row] = sums[four][row].wrapping_add(totals[row] as i32);
            }
        }
    })
}
