//! The two operands of a dense product, and how a block of each reaches the tile.

use super::Product;
use crate::engine::Operand;
use crate::engine::tuning::Caches;
use crate::kernels::dense::{Dense, Right};
use crate::kernels::image::{Geometry, Padded};
use crate::kernels::output::Edge;
use crate::kernels::pack::row_stride;
use crate::os::{CACHE_LINE, Scratch};
use crate::view::{Element, Matrix, Unaligned, part_if_any, shifted};
use std::ops::Range;

#[derive(Clone, Copy)]
pub enum Values<'a> {
    Raw(Operand<'a>),
    /// A right factor that was packed ahead of time, for these kernels.
    Panels(Right<'a>, &'a Dense),
}

/// An operand, with what is added to each of its integers.
#[derive(Clone, Copy)]
pub struct Factor<'a> {
    pub values: Values<'a>,
    pub offset: i64,
    /// Empty, or subtracted too, for each row.
    pub zero_points: &'a [Unaligned<i32>],
    /// The sum of each row's values, or empty if those are not known. Panels of integers know them.
    pub sums: &'a [i32],
}

impl<'a> Factor<'a> {
    #[inline(always)]
    pub fn new(operand: Operand<'a>, offset: i64) -> Self {
        Factor { values: Values::Raw(operand), offset, zero_points: &[], sums: &[] }
    }

    #[inline(always)]
    pub(super) fn element(&self) -> Element {
        match &self.values {
            Values::Raw(operand) => operand.element(),
            Values::Panels(panels, _) => panels.element(),
        }
    }

    #[inline(always)]
    pub(super) fn in_place(&self) -> Option<&Matrix<'a>> {
        if let Values::Raw(operand) = &self.values { operand.in_place() } else { None }
    }

    /// Its tensor and first channel, if it is the patches of channels-last images.
    #[inline(always)]
    pub(super) fn patches(&self) -> Option<(&'a Geometry<'a>, usize)> {
        if let Values::Raw(Operand::Gathered(gather, item)) = self.values { gather.patches(item) } else { None }
    }

    /// What packing adds to each integer.
    #[inline(always)]
    pub(super) fn shift(&self, dense: &Dense, is_left: bool) -> i32 {
        match &self.values {
            Values::Raw(operand) => dense.words.packing_shift(operand.element(), self.offset, is_left),
            Values::Panels(..) => 0,
        }
    }

    /// The edge of `range` once `shift` has been added, without sums.
    #[inline(always)]
    pub(super) fn edge(&self, range: Range<usize>, shift: i32) -> Edge<'a> {
        Edge { sums: &[], offset: self.offset - i64::from(shift), zero_points: part_if_any(self.zero_points, range) }
    }
}

/// The rows of a factor that one part of the output needs. Its methods count rows from the first of them.
pub struct Side<'a> {
    dense: &'a Dense,
    values: &'a Values<'a>,
    first: usize,
    shift: i32,
    edge: Edge<'a>,
    /// Empty, unless packing must find the sums along the depth.
    own_sums: &'a mut [i32],
}

impl<'a> Side<'a> {
    /// The left side and the right one.
    #[inline(always)]
    pub fn pair(
        product: &Product<'a>,
        factors: &'a [Factor; 2],
        ranges: [Range<usize>; 2],
        scratch: &mut Scratch<'a>,
    ) -> [Self; 2] {
        let (Product { dense, wide, .. }, [left, right]) = (*product, factors);
        let shifts = [left.shift(dense, true), right.shift(dense, false)];
        let edges = [left.edge(ranges[0].clone(), shifts[0]), right.edge(ranges[1].clone(), shifts[1])];
        let mut side = |index: usize| {
            let (factor, range, shift) = (&factors[index], ranges[index].clone(), shifts[index]);
            let (first, edge) = (range.start, edges[index]);
            let mut side = Side { dense, values: &factor.values, first, shift, edge, own_sums: &mut [] };
            if wide || edges[1 - index].has_offsets() {
                if wide || shift != 0 || factor.sums.is_empty() {
                    side.own_sums = scratch.take(range.len());
                    side.clear_sums();
                } else {
                    side.edge.sums = &factor.sums[range];
                }
            }
            side
        };
        [side(0), side(1)]
    }

    #[inline(always)]
    pub fn clear_sums(&mut self) {
        self.own_sums.fill(0);
    }

    #[inline(always)]
    pub fn has_offsets(&self) -> bool {
        self.edge.has_offsets()
    }

    #[inline(always)]
    pub fn edge(&self, rows: Range<usize>) -> Edge<'_> {
        if self.own_sums.is_empty() { self.edge } else { Edge { sums: self.own_sums, ..self.edge } }.part(rows)
    }

    /// Copies the images under so many rows of the left factor, whose patches they are.
    pub fn padded<'s>(&mut self, group: (&Geometry, usize), rows: usize, scratch: &mut Scratch<'s>) -> Padded<'s> {
        let padded = Padded::new(self.dense, group, self.first..self.first + rows, self.shift, scratch);
        if !self.own_sums.is_empty() {
            padded.sum_patches(self.dense, self.own_sums, scratch.rest());
        }
        padded
    }

    /// Some rows of the left factor, as words. They start at a multiple of four.
    #[inline(always)]
    pub fn band<'s>(&mut self, rows: Range<usize>, depth: Range<usize>, scratch: &mut Scratch<'s>) -> Matrix<'s>
    where
        'a: 's,
    {
        let Values::Raw(operand) = self.values else { unreachable!("only a right factor has panels") };
        let (dense, words) = (self.dense, self.dense.words.count(depth.len()));
        let block = operand.block(shifted(&rows, self.first), depth.clone(), scratch).strided();
        let exact = block.block(0..block.rows, 0..depth.len());
        let (band, summed) = if self.shift == 0 && reads_left_in_place(dense, &block, words) {
            (block, exact)
        } else {
            let packed =
                (dense.pack_rows)(&exact, self.shift, scratch.take(block.rows * row_stride(words)), scratch.rest());
            (packed, packed)
        };
        if !self.own_sums.is_empty() {
            (dense.sum_rows)(&summed, &mut self.own_sums[rows.start..]);
        }
        band
    }

    /// Some rows of the right factor, as panels. They start at a multiple of a panel.
    #[inline(always)]
    pub fn panels<'s>(
        &mut self,
        rows: Range<usize>,
        depth: Range<usize>,
        reading: Reading,
        scratch: &mut Scratch<'s>,
    ) -> Right<'s>
    where
        'a: 's,
    {
        let (dense, own_rows) = (self.dense, shifted(&rows, self.first));
        let words = dense.words.count(depth.start)..dense.words.count(depth.end);
        match (self.values, reading) {
            (Values::Panels(panels, _), Reading::Packed) if panels.element() != Element::I32 => {
                dense.widen(&panels.block(own_rows, words), scratch)
            }
            (Values::Panels(panels, _), _) => panels.block(own_rows, words),
            (Values::Raw(Operand::InPlace(matrix)), Reading::InPlace) => {
                Right::in_place(&matrix.block(own_rows, depth))
            }
            (Values::Raw(operand), _) => {
                let room = scratch.take(dense.panel_layout(Element::I32, rows.len(), words.len()).bytes());
                let block = operand.block(own_rows, depth.clone(), &mut scratch.rest()).trimmed(depth.len());
                dense.pack_panels(&block, self.shift, room, self.own_sums.get_mut(rows.start..).unwrap_or_default())
            }
        }
    }
}

/// How the tile gets the right factor.
#[derive(Clone, Copy, PartialEq)]
pub enum Reading {
    /// As it is: f32 lines across the depth, or panels that may be narrow.
    InPlace,
    /// As panels of whole words.
    Packed,
}

/// Whether the tile reads this block itself. Across the depth, each word is on a cache line of its own, so those must be
/// few, or stay in L1 side by side.
#[inline(always)]
fn reads_left_in_place(dense: &Dense, block: &Matrix, words: usize) -> bool {
    if block.row_major {
        return block.element.size() * dense.words.group() == 4 && block.line_bytes() >= 4 * words;
    }
    let (caches, spacing) = (Caches::get(), (block.stride & block.stride.wrapping_neg()).max(CACHE_LINE));
    block.element == Element::F32 && (words * block.stride <= caches.l2 / 4 || words * spacing <= caches.l1 / 2)
}
