//! The two operands of a dense product, raw or packed ahead of time.

use super::tile::{Left, Right, Sums, Tile};
use crate::epilogue::Edge;
use crate::isa::tuning::{Caches, SMALL_SIZE, dense_panel_vectors};
use crate::isa::{Arithmetic, Isa};
use crate::matrix::{Element, Operand, Order, View};
use crate::pack::{Panels, pack_panels, pack_rows, row_stride, sum_rows};
use crate::scratch::{CACHE_LINE, Scratch};
use std::ops::Range;
use std::ptr::null_mut;

/// An operand, with what is added to each of its integers.
#[derive(Clone, Copy)]
pub struct Factor<'a> {
    pub operand: Operand<'a>,
    /// The operand is then only a record of the element type.
    pub packed: Option<Packed>,
    pub offset: i64,
    /// Null, or subtracted too, for each outer index.
    pub zero_points: *const i32,
}

// SAFETY: all that it points to is only read.
unsafe impl Sync for Factor<'_> {}

/// One matrix of a [`super::Prepacked`]: rows for a left factor, panels for a right one.
#[derive(Clone, Copy)]
pub struct Packed {
    pub data: *const u8,
    /// Bytes from one row or panel to the next.
    pub stride: usize,
    /// Bytes from one word of a panel to the next.
    pub word_stride: usize,
    pub sums: *const i32,
}

impl Packed {
    /// The panels of a right factor.
    #[inline]
    pub(super) fn vectors(&self) -> Right {
        Right { data: self.data, word_stride: self.word_stride, panel_stride: Some(self.stride) }
    }
}

impl<'a> Factor<'a> {
    #[inline]
    pub fn new(operand: impl Into<Operand<'a>>, offset: i64) -> Self {
        Factor { operand: operand.into(), packed: None, offset, zero_points: std::ptr::null() }
    }

    #[inline]
    pub fn element(&self) -> Element {
        self.operand.view.element
    }

    #[inline]
    pub fn is_prepacked(&self) -> bool {
        self.packed.is_some()
    }

    #[inline]
    pub fn in_place(&self) -> Option<View> {
        self.operand.in_place().filter(|_| !self.is_prepacked())
    }

    /// What packing adds to each integer. Pairs have room for an ordinary offset, which then needs no correction.
    /// Bytes only get the signedness that the dot product takes.
    #[inline]
    pub(super) fn shift<S: Isa, A: Arithmetic>(&self, is_left: bool) -> i32 {
        let unsigned = if is_left { A::WORD_UNSIGNED } else { A::vector_unsigned::<S>() };
        match (A::GROUP, self.element()) {
            (2, _) if self.offset.unsigned_abs() <= 255 => self.offset as i32,
            (4, Element::I8) if unsigned => 128,
            (4, Element::U8) if !unsigned => -128,
            _ => 0,
        }
    }

    /// The edge of `range` once `shift` has been added, without sums.
    #[inline]
    pub(super) fn edge(&self, range: Range<usize>, shift: i32) -> Edge {
        Edge { offset: self.offset - i64::from(shift), zero_points: self.zero_points, ..Edge::plain(range) }
    }

    /// Points the edge to its sums along the depth. Returns them if they have yet to be computed, and otherwise null.
    #[inline]
    pub(super) fn edge_sums(&self, edge: &mut Edge, needed: bool, scratch: &mut Scratch) -> *mut i32 {
        let own = if needed && !self.is_prepacked() { scratch.take(edge.count.max(SMALL_SIZE)) } else { null_mut() };
        edge.sums = self.packed.map_or(own, |packed| packed.sums.wrapping_add(edge.start));
        own
    }

    /// The vectors of a prepacked right factor, from a word and a column that starts a panel.
    #[inline]
    pub(super) fn packed_vectors<S: Isa>(&self, column: usize, word: usize) -> Option<Right> {
        let packed = self.packed?;
        let offset = column / panel_columns::<S>() * packed.stride + word * packed.word_stride;
        Some(Right { data: packed.data.wrapping_add(offset), ..packed.vectors() })
    }

    /// The words of a band of a left factor. Unless `sums` is null, each row's sum is added to it.
    ///
    /// # Safety
    /// The band is within the factor, and `sums` has room for its rows rounded up to four.
    #[inline(always)]
    pub(super) unsafe fn band<S: Isa, A: Arithmetic>(
        &self,
        isa: S,
        rows: Range<usize>,
        depth: Range<usize>,
        shift: i32,
        sums: *mut i32,
        scratch: &mut Scratch,
    ) -> Left {
        if let Some(Packed { data, stride, .. }) = self.packed {
            return Left::rows(data.wrapping_add(rows.start * stride + 4 * depth.start / A::GROUP), stride);
        }
        let (count, length) = (rows.len(), depth.len());
        let whole_words = self.operand.gather.is_some() || length.is_multiple_of(A::GROUP);
        // SAFETY: the caller's promise.
        unsafe {
            let view = self.operand.block(rows, depth, scratch);
            let words = if shift == 0 && reads_left_in_place::<A>(&view, length, whole_words) {
                Left::in_place(&view)
            } else {
                let packed = scratch.take(count * row_stride::<A>(length));
                pack_rows::<S, A>(isa, view, count, length, shift, packed, scratch.rest());
                Left::rows(packed, row_stride::<A>(length))
            };
            if const { !A::FLOAT } && !sums.is_null() {
                sum_rows::<S, A>(isa, words.data, words.row_stride, count, length, sums);
            }
            words
        }
    }
}

/// Whether the tile reads this view itself. Across the depth, each word is on a cache line of its own, so those must be
/// few, or stay in L1 side by side.
#[inline(always)]
fn reads_left_in_place<A: Arithmetic>(view: &View, depth: usize, words_are_whole: bool) -> bool {
    match view.order {
        Order::AlongDepth => view.element.size() * A::GROUP == 4 && words_are_whole,
        Order::AcrossDepth => {
            let (caches, spacing) = (Caches::get(), (view.stride & view.stride.wrapping_neg()).max(CACHE_LINE));
            view.element == Element::F32 && (depth * view.stride <= caches.l2 / 4 || depth * spacing <= caches.l1 / 2)
        }
    }
}

/// The dense tile's panels, for so many columns and words. Few columns get one narrow panel.
#[inline]
pub(super) fn panels<S: Isa>(data: *mut u8, columns: usize, words: usize) -> Panels {
    let vectors = dense_panel_vectors::<S>();
    let word_stride = vectors.min(columns.div_ceil(S::LANES)) * S::BYTES;
    // An odd number of words keeps the panels in different cache sets while they are written side by side.
    Panels { data, vectors, vector_stride: S::BYTES, word_stride, panel_stride: (words | 1) * word_stride }
}

#[inline]
pub(super) fn panel_columns<S: Isa>() -> usize {
    dense_panel_vectors::<S>() * S::LANES
}

/// Packs `columns` by `depth` elements of a right factor into `to`, and unless `sums` is null adds each column's sum.
///
/// # Safety
/// The view has that many elements, `to` has room for their panels, and `sums` for their whole vectors.
pub(super) unsafe fn pack_right<S: Isa, A: Arithmetic>(
    isa: S,
    view: View,
    (columns, depth): (usize, usize),
    shift: i32,
    to: Panels,
    sums: *mut i32,
) {
    // SAFETY: the caller's promise. The sums are the product with a row of ones, which a stride of zero makes.
    unsafe {
        pack_panels::<S, A>(isa, view, columns, depth, shift, to);
        if !sums.is_null() {
            let (ones, sums) = (A::ONES, Sums { data: sums.cast(), stride: 0 });
            let left = Left { data: (&raw const ones).cast(), row_stride: 0, word_stride: 0 };
            Tile {
                left,
                right: Right::packed(&to),
                rows: 1,
                columns,
                words: depth.div_ceil(A::GROUP),
                earlier: sums,
                sums,
                padded: true,
            }
            .run::<S, A>(isa);
        }
    }
}
