//! Packing into rows of words, and the sums of such rows.

use super::{Block, ElementType, Reader, Target, pack_panels, with_element};
use crate::isa::{Arithmetic, Float, Isa, kernel};
use crate::os::{CACHE_LINE, Scratch};
use crate::view::{Element, Layout, Matrix, blocks};

/// The bytes that a packed row takes: an odd number of cache lines, which keeps neighbours in different sets.
#[inline(always)]
pub fn row_stride(words: usize) -> usize {
    (4 * words).next_multiple_of(CACHE_LINE) | CACHE_LINE
}

/// Packs a block into `room`, `row_stride` bytes for each row, adding `shift` to integers. Each row is filled up to a
/// whole vector with zeros.
pub fn pack_rows<'a, S: Isa, A: Arithmetic>(
    isa: S,
    block: &Block,
    shift: i32,
    room: &'a mut [u8],
    mut scratch: Scratch,
) -> Matrix<'a> {
    let matrix = &block.matrix;
    let (outer, k, words) = (matrix.rows, matrix.columns, matrix.columns.div_ceil(A::KR));
    let stride = row_stride(words);
    assert!(outer.saturating_mul(stride) <= room.len());
    let (from, from_stride, to) = (matrix.as_ptr(), matrix.stride, room.as_mut_ptr());
    if matrix.row_major {
        with_element!(A, matrix.element, |T| kernel!(isa, {
            let (reader, span) = (Reader::<S, A, T>::new(isa, shift), Reader::<S, A, T>::SPAN);
            for row in 0..outer {
                let (from, to) = (from.wrapping_add(row * from_stride), to.wrapping_add(row * stride));
                // SAFETY: the reads add up to the row's depth, and the stride holds its whole vectors.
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
        // Transposing takes whole words, so integers are first interleaved into words: a cache line of rows at a time, and
        // so many words that they stay in L1.
        const PIECE_WORDS: usize = 64;
        const LINE_WORDS: usize = CACHE_LINE + CACHE_LINE / 4;
        let buffer = scratch.take::<u32>(PIECE_WORDS * LINE_WORDS);
        for rows in blocks(0..outer, CACHE_LINE) {
            for steps in blocks(0..k, PIECE_WORDS * A::KR) {
                let (part, start) = (block.rows(rows.clone()).columns(steps.clone()), steps.start / A::KR);
                // SAFETY: the buffer has a line for each word, and the room has whole vectors for these rows from the start.
                unsafe {
                    pack_panels::<S, A>(
                        isa,
                        &part,
                        shift,
                        Target::matrix::<S>(buffer.as_mut_ptr().cast(), 4 * LINE_WORDS),
                    );
                    let lines = Matrix::words(&*buffer, [steps.len().div_ceil(A::KR), rows.len()], LINE_WORDS);
                    let to = Target::matrix::<S>(to.add(rows.start * stride + 4 * start), stride);
                    pack_panels::<S, Float>(isa, &lines.into(), 0, to);
                }
            }
        }
    }
    let element = if A::FLOAT { Element::F32 } else { Element::I32 };
    Matrix::new(&*room, Layout::new(element, true, [outer, words.next_multiple_of(S::LANES)], stride / 4))
}

/// Adds the sum of each row's integers, which have the type of the repeated word, to `sums`. That has the rows rounded
/// up to four.
pub fn sum_rows<S: Isa, A: Arithmetic>(isa: S, rows: &Matrix, sums: &mut [i32]) {
    assert!(rows.row_major);
    let (data, stride, outer, bytes) = (rows.as_ptr(), rows.stride, rows.rows, rows.line_bytes());
    let sums = &mut sums.as_chunks_mut::<4>().0[..outer.div_ceil(4)];
    kernel!(isa, {
        let ones = isa.splat(A::ONES);
        for four in 0..sums.len() {
            let mut totals = [isa.zero(); 4];
            for vector in 0..bytes.div_ceil(S::BYTES) {
                for row in 0..4 {
                    let from = data.wrapping_add((4 * four + row).min(outer - 1) * stride + vector * S::BYTES);
                    // SAFETY: rows past the last repeat it, and no more than the rest of the row is read.
                    let words = unsafe { isa.load_up_to(from, bytes - vector * S::BYTES) };
                    totals[row] = A::mul_add(isa, totals[row], ones, words);
                }
            }
            let totals = isa.sum_lanes::<A>(totals);
            for row in 0..4 {
                sums[four][row] = sums[four][row].wrapping_add(totals[row] as i32);
            }
        }
    })
}
