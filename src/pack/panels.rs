//! Packing into vectors of words, with one outer index in each lane. For lines along the depth this is a transpose.

use super::{Block, ElementType, Reader, with_element};
use crate::isa::{Arithmetic, Isa, MAX_LANES, kernel, prefetch};
use crate::os::CACHE_LINE;
use crate::view::Matrix;

/// Where packed vectors go. A panel holds `vectors` of them for each word of the depth. Strides are in bytes.
///
/// ```text
/// panel 0                      panel 1
///   word 0: [vector 0][vector 1]   [vector 2][vector 3]
///   word 1: [vector 0][vector 1]   [vector 2][vector 3]
/// ```
#[derive(Clone, Copy)]
pub struct Target {
    pub data: *mut u8,
    /// A power of two.
    pub vectors: usize,
    pub vector_stride: usize,
    pub word_stride: usize,
    pub panel_stride: usize,
}

impl Target {
    /// One matrix, with a row of `word_stride` bytes for each word.
    #[inline(always)]
    pub fn matrix<S: Isa>(data: *mut u8, word_stride: usize) -> Target {
        Target { data, vectors: 1, vector_stride: 0, word_stride, panel_stride: S::BYTES }
    }

    #[inline(always)]
    pub fn at(&self, vector: usize, word: usize) -> *mut u8 {
        let (panel, within) = (vector >> self.vectors.trailing_zeros(), vector & (self.vectors - 1));
        self.data.wrapping_add(panel * self.panel_stride + within * self.vector_stride + word * self.word_stride)
    }
}

/// Packs a block, adding `shift` to integers. The last word is filled up with zeros; lanes past the block's rows get
/// unspecified values.
///
/// # Safety
/// The target has room for the block's vectors.
pub unsafe fn pack_panels<S: Isa, A: Arithmetic>(isa: S, block: &Block, shift: i32, panels: Target) {
    // SAFETY: both write only the block's vectors, and `T` is its element type or as large.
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
    // Squares are taken along whichever lines are further apart, so that each cache line is finished in one visit.
    if const { A::FLOAT } && panels.vectors == 1 && panels.word_stride > view.stride {
        for first in (0..k).step_by(span) {
            let to = panels.at(0, first / A::KR);
            // The next call will go on along these lines.
            for word in 0..S::LANES {
                for line in 0..outer.div_ceil(CACHE_LINE / 4).min(4) {
                    prefetch(to.wrapping_add(word * panels.word_stride + 4 * outer + line * CACHE_LINE));
                }
            }
            for vector in 0..outer.div_ceil(S::LANES) {
                let from = view.as_ptr().wrapping_add(vector * S::LANES * view.stride + first * T::SIZE);
                let to = (to.wrapping_add(vector * panels.panel_stride), panels.word_stride);
                // SAFETY: the square starts within the matrix, is told what is left of it, and has its vectors in the target.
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
            unsafe { transpose_any(isa, &reader, (from, view.stride), lines, left, (to, panels.word_stride)) };
            from = from.wrapping_add(span * T::SIZE);
            to = to.wrapping_add(S::LANES * panels.word_stride);
            left = left.saturating_sub(span);
        }
    }
}

/// [`transpose_square`], with constant sizes for a whole square, which remove its tests for edges.
///
/// # Safety
/// As for that.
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

/// Transposes up to a vector of `count` elements from each of up to `LANES` of `lines` lines. Addresses come with their strides.
///
/// # Safety
/// Those elements are readable, and a vector is writable for each of their words.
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
    // SAFETY: only lines below `lines` are read, and only words of the `count` elements written.
    unsafe {
        for line in 0..S::LANES {
            if line < lines {
                square[line] = reader.read(from.0.add(line * from.1), count);
            }
        }
        isa.transpose(&mut square);
        for word in 0..S::LANES {
            if word * A::KR < count {
                isa.store(to.0.add(word * to.1), square[word]);
            }
        }
    }
}

/// # Safety
/// As for [`pack_panels`], with elements of `T::SIZE` bytes.
#[inline(always)]
unsafe fn interleave<S: Isa, A: Arithmetic, T: ElementType>(isa: S, block: Block, shift: i32, panels: Target) {
    let (view, outer, k) = (block.matrix, block.matrix.rows, block.matrix.columns);
    let (reader, span) = (Reader::<S, A, T>::new(isa, shift), Reader::<S, A, T>::SPAN);
    // Four words at a time write longer pieces of each panel.
    let mut done = 0;
    while (done + 4) * A::KR <= k && outer >= 4 * span {
        let mut lines = [[view.as_ptr(); 4]; 4];
        for word in 0..4 {
            for step in 0..A::KR {
                lines[word][step] = block.line((done + word) * A::KR + step);
            }
        }
        let mut first = 0;
        // SAFETY: these four words have all their lines, of `outer` elements, whose vectors the target has.
        unsafe {
            while first + span <= outer {
                for word in 0..4 {
                    interleave_span(
                        isa,
                        &reader,
                        (lines[word], view.stride),
                        [A::KR, first, span],
                        (&panels, done + word),
                    );
                }
                first += span;
            }
            if first < outer {
                for word in 0..4 {
                    interleave_span(
                        isa,
                        &reader,
                        (lines[word], view.stride),
                        [A::KR, first, outer - first],
                        (&panels, done + word),
                    );
                }
            }
        }
        done += 4;
    }
    for word in done..k.div_ceil(A::KR) {
        let steps = (k - word * A::KR).min(A::KR);
        let mut lines = [view.as_ptr(); 4];
        for step in 0..A::KR {
            lines[step] = block.line(word * A::KR + step.min(steps - 1));
        }
        let (from, mut first) = ((lines, view.stride), 0);
        // SAFETY: the lines have `outer` elements, whose vectors the target has. The constant sizes are no larger.
        unsafe {
            while steps == A::KR && first + span <= outer {
                interleave_span(isa, &reader, from, [A::KR, first, span], (&panels, word));
                first += span;
            }
            while first < outer {
                interleave_span(isa, &reader, from, [steps, first, outer - first], (&panels, word));
                first += span;
            }
        }
    }
}

/// Interleaves up to a vector of `count` elements, from the `first` one of `steps` lines that come with their stride.
/// Constant sizes remove its tests for edges.
///
/// # Safety
/// Those elements are readable, and the target has their vectors at this word.
#[inline(always)]
unsafe fn interleave_span<S: Isa, A: Arithmetic, T: ElementType>(
    isa: S,
    reader: &Reader<S, A, T>,
    (lines, stride): ([*const u8; 4], usize),
    [steps, first, count]: [usize; 3],
    (panels, word): (&Target, usize),
) {
    /// Short pieces of distant lines are too little for the hardware prefetcher to follow.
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
            unsafe { isa.store(panels.at(first / S::LANES + part, word), vectors[part]) };
        }
    }
}
