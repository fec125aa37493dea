//! The two operands of a dense product, and how a block of each reaches the micro-kernel. The left one is M by K and
//! the right one N by K, so a *row* of either runs along K.

use super::GemmProblem;
use super::kernels::remainder::RemainderSums;
use super::kernels::{MicroKernels, Right};
use super::padded::Padded;
use super::remainder::Remainder;
use crate::epilogue::Compensation;
use crate::formats::source::{PerChannel, RawWeights};
use crate::isa::Caches;
use crate::os::{CACHE_LINE, Scratch};
use crate::pack::im2col::Geometry;
use crate::pack::{Operand, row_stride};
use crate::view::{Element, Matrix, Unaligned, part_if_any, shifted};
use std::ops::Range;

#[derive(Clone, Copy)]
pub enum FactorData<'a> {
    Raw(Operand<'a>),
    /// A right factor that was packed ahead of time, for these kernels.
    Panels(Right<'a>, &'a MicroKernels),
}

/// An operand, with the offset that is added to each of its integers.
#[derive(Clone, Copy)]
pub struct Factor<'a> {
    pub values: FactorData<'a>,
    pub offset: i64,
    /// A zero point for each row, which is subtracted too. It may be empty.
    pub zero_points: &'a [Unaligned<i32>],
    /// The sum of each row's values, or empty if those are not known. Panels of integers know them.
    pub sums: &'a [i32],
    /// For clipped weights: their remainder, and the row of it at which this factor starts.
    pub(super) remainder: Option<(&'a Remainder, usize)>,
}

impl<'a> Factor<'a> {
    #[inline(always)]
    pub fn new(operand: Operand<'a>, offset: i64) -> Self {
        Factor { values: FactorData::Raw(operand), offset, zero_points: &[], sums: &[], remainder: None }
    }

    /// Makes a factor of some channels of weights that are not prepared.
    #[inline(always)]
    pub fn of_weights(weights: &RawWeights<'a>, channels: Range<usize>) -> Self {
        let matrix = weights.matrix().block(channels.clone(), 0..weights.layout.columns);
        Factor::new(Operand::InPlace(matrix), 0).less(&weights.zero_points, channels)
    }

    /// Subtracts the zero points of the channels that the factor holds.
    #[inline(always)]
    pub(super) fn less(self, zero_points: &PerChannel<'a, i32>, channels: Range<usize>) -> Self {
        let offset = self.offset - if zero_points.values.is_empty() { zero_points.uniform.into() } else { 0 };
        Factor { offset, zero_points: part_if_any(zero_points.values, channels), ..self }
    }

    #[inline(always)]
    pub(super) fn element(&self) -> Element {
        match &self.values {
            FactorData::Raw(operand) => operand.element(),
            FactorData::Panels(panels, _) => panels.element(),
        }
    }

    #[inline(always)]
    pub(super) fn in_place(&self) -> Option<&Matrix<'a>> {
        if let FactorData::Raw(operand) = &self.values { operand.in_place() } else { None }
    }

    /// Returns the tensor and its first channel, if the factor is the im2col matrix of channels-last images.
    #[inline(always)]
    pub(super) fn patches(&self) -> Option<(&'a Geometry<'a>, usize)> {
        let FactorData::Raw(Operand::Gathered(gather, item)) = self.values else { return None };
        let images = gather.images().filter(|images| images.channels_last)?;
        Some((&images.geometry, images.first_channel_of(item)))
    }

    /// Returns what packing adds to each integer.
    #[inline(always)]
    pub(super) fn shift(&self, dense: &MicroKernels, is_left: bool) -> i32 {
        match &self.values {
            FactorData::Raw(operand) => dense.packing.packing_shift(operand.element(), self.offset, is_left),
            FactorData::Panels(..) => 0,
        }
    }

    /// Returns the zero-point compensation of the rows in `range` once `shift` has been added, without their sums.
    #[inline(always)]
    pub(super) fn compensation(&self, range: Range<usize>, shift: i32) -> Compensation<'a> {
        Compensation {
            sums: &[],
            offset: self.offset - i64::from(shift),
            zero_points: part_if_any(self.zero_points, range),
        }
    }
}

/// Whether the accumulators must start from a remainder's product.
#[inline(always)]
pub(super) fn has_remainder(factors: &[Factor; 2]) -> bool {
    factors.iter().any(|factor| factor.remainder.is_some_and(|(remainder, _)| !remainder.is_empty()))
}

/// Sets the accumulators of some rows and columns, which are `stride` apart, for a product that `has_remainder`.
pub(super) fn multiply_remainder(
    factors: &[Factor; 2],
    ranges: [Range<usize>; 2],
    (data, stride): (&mut [u32], usize),
    scratch: Scratch,
) {
    let weights = usize::from(factors[1].remainder.is_some());
    let (Some((remainder, first)), Factor { values: FactorData::Raw(input), offset, .. }) =
        (factors[weights].remainder, &factors[1 - weights])
    else {
        unreachable!("clipped weights meet an input")
    };
    let ranges = [ranges[1 - weights].clone(), shifted(&ranges[weights], first)];
    remainder.multiply(
        (input, *offset as i32),
        ranges,
        RemainderSums { data, stride, rows_are_outputs: weights == 0 },
        scratch,
    )
}

/// The rows of a factor that one part of the output needs. Its methods count rows from the first of them.
pub(super) struct Side<'a> {
    dense: &'a MicroKernels,
    values: &'a FactorData<'a>,
    first: usize,
    shift: i32,
    compensation: Compensation<'a>,
    /// The rows' sums along K, if packing must compute them. Otherwise it is empty.
    own_sums: &'a mut [i32],
}

impl<'a> Side<'a> {
    /// Returns the left side and the right one.
    #[inline(always)]
    pub fn pair(
        problem: &GemmProblem<'a>,
        factors: &'a [Factor; 2],
        ranges: [Range<usize>; 2],
        scratch: &mut Scratch<'a>,
    ) -> [Self; 2] {
        let GemmProblem { dense, .. } = *problem;
        let [left, right] = factors;
        let shifts = [left.shift(dense, true), right.shift(dense, false)];
        let compensations =
            [left.compensation(ranges[0].clone(), shifts[0]), right.compensation(ranges[1].clone(), shifts[1])];
        let mut side = |index: usize| {
            let factor = &factors[index];
            let range = ranges[index].clone();
            let shift = shifts[index];
            let first = range.start;
            let compensation = compensations[index];
            let mut side = Side { dense, values: &factor.values, first, shift, compensation, own_sums: &mut [] };
            if compensations[1 - index].has_offsets() {
                if shift != 0 || factor.sums.is_empty() {
                    side.own_sums = scratch.take(range.len());
                    side.own_sums.fill(0);
                } else {
                    side.compensation.sums = &factor.sums[range];
                }
            }
            side
        };
        [side(0), side(1)]
    }

    /// The compensation of all its rows, perhaps without their sums.
    #[inline(always)]
    pub fn offsets(&self) -> &Compensation<'a> {
        &self.compensation
    }

    #[inline(always)]
    pub fn compensation(&self, rows: Range<usize>) -> Compensation<'_> {
        if self.own_sums.is_empty() {
            self.compensation
        } else {
            Compensation { sums: self.own_sums, ..self.compensation }
        }
        .part(rows)
    }

    /// Makes a padded copy of the pixels that the first `rows` patches of the left factor read.
    pub fn padded<'s>(&mut self, group: (&Geometry, usize), rows: usize, scratch: &mut Scratch<'s>) -> Padded<'s> {
        let padded = Padded::new(self.dense, group, self.first..self.first + rows, self.shift, scratch);
        if !self.own_sums.is_empty() {
            padded.sum_patches(self.dense, self.own_sums, scratch.rest());
        }
        padded
    }

    /// Returns some rows of the left factor as KR groups. `rows` starts at a multiple of four.
    #[inline(always)]
    pub fn band<'s>(&mut self, rows: Range<usize>, k: Range<usize>, scratch: &mut Scratch<'s>) -> Matrix<'s>
    where
        'a: 's,
    {
        let FactorData::Raw(operand) = self.values else { unreachable!("only a right factor has panels") };
        let dense = self.dense;
        let k_groups = self.dense.packing.k_groups(k.len());
        let block = operand.block(shifted(&rows, self.first), k.clone(), scratch).strided();
        let exact = block.block(0..block.rows, 0..k.len());
        let (band, summed) = if self.shift == 0 && reads_left_in_place(dense, &block, k_groups) {
            (block, exact)
        } else {
            let packed =
                (dense.pack_rows)(&exact, self.shift, scratch.take(block.rows * row_stride(k_groups)), scratch.rest());
            (packed, packed)
        };
        if !self.own_sums.is_empty() {
            (dense.sum_rows)(&summed, &mut self.own_sums[rows.start..]);
        }
        band
    }

    /// Returns an empty block of the right factor's prepared panels, at this row and this index of K.
    #[inline(always)]
    pub fn prepared_at(&self, row: usize, k: usize) -> Option<Right<'a>> {
        let FactorData::Panels(panels, _) = self.values else { return None };
        let (row, k_group) = (self.first + row, self.dense.packing.k_groups(k));
        Some(panels.block(row..row, k_group..k_group))
    }

    /// Returns some rows of the right factor as NR panels. `rows` starts a panel.
    #[inline(always)]
    pub fn panels<'s>(
        &mut self,
        rows: Range<usize>,
        k: Range<usize>,
        reading: Reading,
        scratch: &mut Scratch<'s>,
    ) -> Right<'s>
    where
        'a: 's,
    {
        let dense = self.dense;
        let own_rows = shifted(&rows, self.first);
        let k_groups = dense.packing.k_groups(k.start)..dense.packing.k_groups(k.end);
        match (self.values, reading) {
            (FactorData::Panels(panels, _), Reading::Packed) if panels.element() != Element::I32 => {
                dense.widen(&panels.block(own_rows, k_groups), scratch)
            }
            (FactorData::Panels(panels, _), _) => panels.block(own_rows, k_groups),
            (FactorData::Raw(Operand::InPlace(matrix)), Reading::InPlace) => {
                Right::in_place(&matrix.block(own_rows, k))
            }
            (FactorData::Raw(operand), _) => {
                let room = scratch.take(dense.panel_layout(Element::I32, rows.len(), k_groups.len()).bytes());
                let block = operand.block(own_rows, k.clone(), &mut scratch.rest()).trimmed(k.len());
                dense.pack_panels(&block, self.shift, room, self.own_sums.get_mut(rows.start..).unwrap_or_default())
            }
        }
    }
}

/// How the micro-kernel gets the right factor.
#[derive(Clone, Copy, PartialEq)]
pub enum Reading {
    /// It reads the factor as it is: column-major f32, or panels that may be narrow.
    InPlace,
    /// It reads panels of full-width KR groups.
    Packed,
}

/// Whether the micro-kernel reads this block in place. In a column-major block each index of K is on a cache line of
/// its own, so those lines must be few, or must not evict each other from L1.
#[inline(always)]
fn reads_left_in_place(dense: &MicroKernels, block: &Matrix, k_groups: usize) -> bool {
    if block.row_major {
        return block.element.size() * dense.packing.kr() == 4 && block.line_bytes() >= 4 * k_groups;
    }
    let caches = Caches::get();
    let spacing = (block.stride & block.stride.wrapping_neg()).max(CACHE_LINE);
    block.element == Element::F32 && (k_groups * block.stride <= caches.l2 / 4 || k_groups * spacing <= caches.l1 / 2)
}
