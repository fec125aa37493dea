//! Packs a block into NR panels. Each 32-bit lane of a packed vector holds one KR group of one row of the block.
//!
//! A KR group is one float, two i16 or four bytes that are consecutive along K. If the source is contiguous along K,
//! packing is a transpose. Otherwise it interleaves KR source lines.

use super::{Block, ElementType, Reader, with_element};
use crate::isa::{Arithmetic, Isa, MAX_LANES, kernel, prefetch};
use crate::os::CACHE_LINE;
use crate::view::Matrix;

/// The destination of packing. A panel holds `vectors` vectors for each KR group. Strides are in bytes.
///
/// ```text
///               panel 0                 panel 1
/// KR group 0    [vector 0][vector 1]    [vector 2][vector 3]
/// KR group 1    [vector 0][vector 1]    [vector 2][vector 3]
/// ```
#[derive(Clone, Copy)]
pub struct Target {
    pub data: *mut u8,
    /// This must be a power of two.
    pub vectors: usize,
    pub vector_stride: usize,
    pub group_stride: usize,
    pub panel_stride: usize,
}

impl Target {
    /// Describes a plain matrix, with one row for each KR group and the given stride.
    #[inline(always)]
    pub fn matrix<S: Isa>(data: *mut u8, group_stride: usize) -> Target {
        Target { data, vectors: 1, vector_stride: 0, group_stride, panel_stride: S::BYTES }
    }

    #[inline(always)]
    pub fn at(&self, vector: usize, group: usize) -> *mut u8 {
        let panel = vector >> self.vectors.trailing_zeros();
        let within = vector & (self.vectors - 1);
        self.data.wrapping_add(panel * self.panel_stride + within * self.vector_stride + group * self.group_stride)
    }
}

/// Packs a block, adding `shift` to integers. The last KR group is padded with zeros. Lanes past the block's rows get
/// unspecified values.
///
/// # Safety
/// The target has room for the block's vectors.
pub unsafe fn pack_panels<S: Isa, A: Arithmetic>(isa: S, block: &Block, shift: i32, panels: Target) {
    // SAFETY: both functions write only the block's vectors, and `T` has the size of the block's elements.
    unsafe {
        with_element!(A, block.matrix.element, |T| match block.matrix.row_major {
            true => kernel!(isa, transpose::<S, A, T>(isa, block.matrix, shift, panels)),
            false => kernel!(isa, interleave::<S, A, T>(isa, *block, shift, panels)),
        })
    }
}

/// # Safety
/// As for [`pack_panels`], with elements of `T::SIZE` bytes.
#[inline(always)]
unsafe fn transpose<S: Isa, A: Arithmetic, T: ElementType>(isa: S, view: Matrix, shift: i32, panels: Target) {
    let (outer, k) = (view.rows, view.columns);
    let (reader, span) = (Reader::<S, A, T>::new(isa, shift), Reader::<S, A, T>::SPAN);
    // The inner loop runs along whichever side has its lines further apart, so each cache line is finished in one
    // visit.
    if const { A::FLOAT } && panels.vectors == 1 && panels.group_stride > view.stride {
        for first in (0..k).step_by(span) {
            let to = panels.at(0, first / A::KR);
            // Prefetch the continuation of these lines, which the next call will write.
            for group in 0..S::LANES {
                for line in 0..outer.div_ceil(CACHE_LINE / 4).min(4) {
                    prefetch(to.wrapping_add(group * panels.group_stride + 4 * outer + line * CACHE_LINE));
                }
            }
            for vector in 0..outer.div_ceil(S::LANES) {
                let from = view.as_ptr().wrapping_add(vector * S::LANES * view.stride + first * T::SIZE);
                let to = (to.wrapping_add(vector * panels.panel_stride), panels.group_stride);
                // SAFETY: the square starts within the matrix and is given the sizes that remain. The target has its
                // vectors.
                unsafe { transpose_any(isa, &reader, (from, view.stride), outer - vector * S::LANES, k - first, to) };
            }
        }
        return;
    }
    for vector in 0..outer.div_ceil(S::LANES) {
        let mut from = view.as_ptr().wrapping_add(vector * S::LANES * view.stride);
        let (mut to, mut left) = (panels.at(vector, 0), k);
        while left > 0 {
            let lines = outer - vector * S::LANES;
            // SAFETY: the matrix has `lines` more lines with `left` more elements, and the target has their vectors.
            unsafe { transpose_any(isa, &reader, (from, view.stride), lines, left, (to, panels.group_stride)) };
            from = from.wrapping_add(span * T::SIZE);
            to = to.wrapping_add(S::LANES * panels.group_stride);
            left = left.saturating_sub(span);
        }
    }
}

/// Calls [`transpose_square`], with constant sizes if the square is whole, which removes its bounds tests.
///
/// # Safety
/// As for [`transpose_square`].
#[inline(always)]
unsafe fn transpose_any<S: Isa, A: Arithmetic, T: ElementType>(
    isa: S,
    reader: &Reader<S, A, T>,
    from: (*const u8, usize),
    lines: usize,
    count: usize,
    to: (*mut u8, usize),
) {
    let span = Reader::<S, A, T>::SPAN;
    // SAFETY: the constant sizes are no more than those given.
    unsafe {
        if lines >= S::LANES && count >= span {
            transpose_square(isa, reader, from, S::LANES, span, to);
        } else {
            transpose_square(isa, reader, from, lines, count, to);
        }
    }
}

/// Transposes one square: up to `LANES` of the `lines`, and up to a vector of the `count` elements in each. `from` and
/// `to` are each an address and a stride.
///
/// # Safety
/// Those elements are readable, and one vector is writable for each of their KR groups.
#[inline(always)]
unsafe fn transpose_square<S: Isa, A: Arithmetic, T: ElementType>(
    isa: S,
    reader: &Reader<S, A, T>,
    from: (*const u8, usize),
    lines: usize,
    count: usize,
    to: (*mut u8, usize),
) {
    let mut square = [isa.zero(); MAX_LANES];
    // SAFETY: only the first `lines` lines are read, and only the KR groups of the `count` elements are written.
    unsafe {
        for line in 0..S::LANES {
            if line < lines {
                square[line] = reader.read(from.0.add(line * from.1), count);
            }
        }
        isa.transpose(&mut square);
        for group in 0..S::LANES {
            if group * A::KR < count {
                isa.store(to.0.add(group * to.1), square[group]);
            }
        }
    }
}

/// # Safety
/// As for [`pack_panels`], with elements of `T::SIZE` bytes.
#[inline(always)]
unsafe fn interleave<S: Isa, A: Arithmetic, T: ElementType>(isa: S, block: Block, shift: i32, panels: Target) {
    let view = block.matrix;
    let outer = block.matrix.rows;
    let k = block.matrix.columns;
    let (reader, span) = (Reader::<S, A, T>::new(isa, shift), Reader::<S, A, T>::SPAN);
    // Taking four KR groups at a time writes longer contiguous pieces of each panel.
    let mut done = 0;
    while (done + 4) * A::KR <= k && outer >= 4 * span {
        let mut lines = [[view.as_ptr(); 4]; 4];
        for group in 0..4 {
            for step in 0..A::KR {
                lines[group][step] = block.line((done + group) * A::KR + step);
            }
        }
        let mut first = 0;
        // SAFETY: these four KR groups have all their lines, each of `outer` elements, and the target has their
        // vectors.
        unsafe {
            while first + span <= outer {
                for group in 0..4 {
                    interleave_span(
                        isa,
                        &reader,
                        (lines[group], view.stride),
                        [A::KR, first, span],
                        (&panels, done + group),
                    );
                }
                first += span;
            }
            if first < outer {
                for group in 0..4 {
                    interleave_span(
                        isa,
                        &reader,
                        (lines[group], view.stride),
                        [A::KR, first, outer - first],
                        (&panels, done + group),
                    );
                }
            }
        }
        done += 4;
    }
    for group in done..k.div_ceil(A::KR) {
        let steps = (k - group * A::KR).min(A::KR);
        let mut lines = [view.as_ptr(); 4];
        for step in 0..A::KR {
            lines[step] = block.line(group * A::KR + step.min(steps - 1));
        }
        let (from, mut first) = ((lines, view.stride), 0);
        // SAFETY: the lines have `outer` elements, and the target has their vectors. The constant sizes are within
        // those.
        unsafe {
            while steps == A::KR && first + span <= outer {
                interleave_span(isa, &reader, from, [A::KR, first, span], (&panels, group));
                first += span;
            }
            while first < outer {
                interleave_span(isa, &reader, from, [steps, first, outer - first], (&panels, group));
                first += span;
            }
        }
    }
}

/// Interleaves `steps` lines into one KR group. It takes up to a vector of the `count` elements that start at `first`.
/// Constant sizes remove its bounds tests.
///
/// # Safety
/// Those elements are readable, and the target has their vectors at this KR group.
#[inline(always)]
unsafe fn interleave_span<S: Isa, A: Arithmetic, T: ElementType>(
    isa: S,
    reader: &Reader<S, A, T>,
    (lines, stride): ([*const u8; 4], usize),
    [steps, first, count]: [usize; 3],
    (panels, group): (&Target, usize),
) {
    /// The hardware prefetcher does not follow short reads from lines that are far apart.
    const LINES_AHEAD: usize = 8;
    let mut vectors = [isa.zero(); 4];
    for step in 0..A::KR {
        if step < steps {
            let from = lines[step].wrapping_add(first * T::SIZE);
            prefetch(from.wrapping_add(LINES_AHEAD * stride));
            // SAFETY: the line has `count` more elements.
            let line = unsafe { reader.read(from, count) };
            vectors[step] = if A::FLOAT { line } else { isa.spread(line, A::KR) };
        }
    }
    let vectors = A::interleave(isa, vectors);
    for part in 0..A::KR {
        if part * S::LANES < count {
            // SAFETY: the vector starts among those elements.
            unsafe { isa.store(panels.at(first / S::LANES + part, group), vectors[part]) };
        }
    }
}
