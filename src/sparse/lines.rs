//! Packs a block of the dense operand into the sparse tile's lines, one for each step of the depth.

use crate::isa::{Arithmetic, Float, Isa, Quads, kernel};
use crate::matrix::{Element, Operand, Order, View, blocks};
use crate::pack::{Panels, Reader, pack_panels, source};
use crate::scratch::Scratch;
use std::ops::Range;

/// Columns in one vector of a line.
pub const fn span<S: Isa, A: Arithmetic>() -> usize {
    if A::FLOAT { S::LANES } else { S::BYTES }
}

/// Whether the tile can read `columns` of this view where they are.
#[inline]
pub fn are_lines<S: Isa>(view: &View, columns: usize) -> bool {
    view.element == Element::F32 && view.order == Order::AcrossDepth && columns.is_multiple_of(S::LANES)
}

/// Packs a block into `scratch`, where it stays until that memory is next used.
///
/// # Safety
/// The block is within the operand.
pub unsafe fn pack_lines<S: Isa, A: Arithmetic>(
    isa: S,
    operand: &Operand,
    columns: Range<usize>,
    depth: Range<usize>,
    mut scratch: Scratch,
) -> View {
    /// So that an operand which gathers its blocks, and the two passes over bytes, work in L1.
    const LINES_AT_ONCE: usize = 128;
    let stride = columns.len().div_ceil(span::<S, A>()) * S::BYTES;
    let lines = scratch.take::<u8>(depth.len().next_multiple_of(4) * stride);
    for part in blocks(depth.clone(), LINES_AT_ONCE) {
        // SAFETY: the part is within the operand, and within `lines`.
        unsafe {
            let view = operand.block(columns.clone(), part.clone(), &mut scratch.rest());
            pack_view::<S, A>(
                isa,
                view,
                columns.len(),
                part.len(),
                lines.add((part.start - depth.start) * stride),
                stride,
            );
        }
    }
    View::new(lines, Element::U8, Order::AcrossDepth, stride)
}

/// Bytes end up in the order that [`Arithmetic::interleave`] turns into consecutive columns.
///
/// # Safety
/// The view has `columns` by `depth` elements. `to` has `stride` bytes for each line, with the depth rounded up to four.
unsafe fn pack_view<S: Isa, A: Arithmetic>(
    isa: S,
    view: View,
    columns: usize,
    depth: usize,
    to: *mut u8,
    stride: usize,
) {
    type Bytes = Quads<false>;
    let (shift, isa) = (A::vector_shift::<S>(view.element), isa.base());
    let vectors = columns.div_ceil(S::BYTES);
    // SAFETY: the caller's promise.
    unsafe {
        if const { A::FLOAT } {
            pack_panels::<_, Float>(isa, view, columns, depth, 0, Panels::matrix::<S>(to, stride));
        } else if view.order == Order::AcrossDepth {
            kernel!(isa, {
                let reader = Reader::<_, Bytes, source::U8>::new(isa, shift);
                for step in 0..depth {
                    for first in (0..columns).step_by(S::BYTES) {
                        let line = reader.read(view.line(step).add(first), columns - first);
                        isa.store(to.add(step * stride + first), isa.spread(line, 4));
                    }
                }
            })
        } else {
            // Transpose whole words, each four vectors into the four lines that they will then be unzipped to.
            let panels =
                Panels { data: to, vectors: 4, vector_stride: stride, word_stride: 4 * stride, panel_stride: S::BYTES };
            pack_panels::<_, Bytes>(isa, view, columns, depth, shift, panels);
            kernel!(isa, {
                for word in 0..depth.div_ceil(4) {
                    for vector in 0..vectors {
                        let first = panels.at(4 * vector, word);
                        let mut words = [isa.zero(); 4];
                        for line in 0..4 {
                            words[line] = isa.load(first.add(line * stride));
                        }
                        let bytes = Bytes::deinterleave(isa, words);
                        for line in 0..4 {
                            isa.store(first.add(line * stride), bytes[line]);
                        }
                    }
                }
            })
        }
    }
}
