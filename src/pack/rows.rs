//! Packing into rows of words, one for each outer index, and the sums of such rows.

use super::{Panels, Reader, Source, pack_panels, with_source};
use crate::isa::{Arithmetic, Float, Isa, kernel};
use crate::matrix::{Element, Order, View, blocks};
use crate::scratch::{CACHE_LINE, Scratch};

/// The bytes that a packed row takes: an odd number of cache lines, which keeps neighbours in different sets.
#[inline]
pub fn row_stride<A: Arithmetic>(depth: usize) -> usize {
    (4 * depth.div_ceil(A::GROUP)).next_multiple_of(CACHE_LINE) | CACHE_LINE
}

/// Packs `outer` by `depth` elements, adding `shift` to integers. Each row is filled up to a whole vector with zeros.
///
/// # Safety
/// The view has that many elements, and `to` has `row_stride` bytes for each row.
pub unsafe fn pack_rows<S: Isa, A: Arithmetic>(
    isa: S,
    view: View,
    outer: usize,
    depth: usize,
    shift: i32,
    to: *mut u8,
    mut scratch: Scratch,
) {
    let (stride, words, isa) = (row_stride::<A>(depth), depth.div_ceil(A::GROUP), isa.base());
    if view.order == Order::AlongDepth {
        return with_source!(A, view.element, |T| kernel!(isa, {
            let (reader, span) = (Reader::<_, A, T>::new(isa, shift), Reader::<S, A, T>::SPAN);
            for row in 0..outer {
                // SAFETY: the caller's promise.
                unsafe {
                    let (from, to) = (view.data.add(row * view.stride), to.add(row * stride));
                    for vector in 0..depth / span {
                        isa.store(to.add(vector * S::BYTES), reader.read(from.add(vector * span * T::SIZE), span));
                    }
                    if let (vector, left @ 1..) = (depth / span, depth % span) {
                        isa.store(to.add(vector * S::BYTES), reader.read(from.add(vector * span * T::SIZE), left));
                    }
                }
            }
        }));
    }
    // Transposing takes whole words, so integers are first interleaved into words, a cache line of rows at a time.
    let buffer = if A::FLOAT { std::ptr::null_mut() } else { scratch.take::<u8>(words * CACHE_LINE) };
    for rows in blocks(0..outer, CACHE_LINE / 4) {
        let mut lines = View { order: Order::AlongDepth, ..view.starting_at(rows.start, 0) };
        // SAFETY: the caller's promise, and the buffer has a line for each word.
        unsafe {
            if !A::FLOAT {
                let panels = Panels::matrix::<S>(buffer, CACHE_LINE);
                pack_panels::<_, A>(isa, view.starting_at(rows.start, 0), rows.len(), depth, shift, panels);
                lines = View::new(buffer, Element::F32, Order::AlongDepth, CACHE_LINE / 4);
            }
            pack_panels::<_, Float>(
                isa,
                lines,
                words,
                rows.len(),
                0,
                Panels::matrix::<S>(to.add(rows.start * stride), stride),
            );
        }
    }
}

/// Adds the sum of each row's `depth` integers, which have the type of the repeated word, to `sums`.
///
/// # Safety
/// `rows` has `outer` such rows, `stride` bytes apart, and `sums` has `outer` rounded up to four.
pub unsafe fn sum_rows<S: Isa, A: Arithmetic>(
    isa: S,
    rows: *const u8,
    stride: usize,
    outer: usize,
    depth: usize,
    sums: *mut i32,
) {
    kernel!(isa, {
        let (bytes, ones) = (4 * depth / A::GROUP, isa.splat(A::ONES));
        for first in (0..outer).step_by(4) {
            let mut totals = [isa.zero(); 4];
            // SAFETY: the caller's promise; rows past the last repeat it.
            unsafe {
                for vector in 0..bytes.div_ceil(S::BYTES) {
                    for row in 0..4 {
                        let from = rows.add((first + row).min(outer - 1) * stride + vector * S::BYTES);
                        totals[row] =
                            A::mul_add(isa, totals[row], ones, isa.load_up_to(from, bytes - vector * S::BYTES));
                    }
                }
                let totals = isa.sum_lanes::<A>(totals);
                for row in 0..4 {
                    *sums.add(first + row) = (*sums.add(first + row)).wrapping_add(totals[row] as i32);
                }
            }
        }
    })
}
