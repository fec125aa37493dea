//! The depthwise micro-kernel. Each sum is a few weights times the input at fixed offsets, and nothing is summed across
//! channels.
//!
//! Its lanes run either across the channels, each with its own weights, or along the pixels of one channel.

use super::Fold;
use crate::epilogue::Fused;
use crate::isa::{Arithmetic, Float, Isa, Pairs, kernel};
use crate::os::Scratch;

/// How the taps of a kernel row are put into KR groups.
#[derive(Clone, Copy)]
pub struct Grouping {
    /// The slots in a group: 1 for f32, 2 for i16, or 4 for i8.
    pub kr: usize,
    /// The number of slots that hold a tap.
    pub taps: usize,
}

impl Grouping {
    /// Returns a KR group with the same element in each slot that holds a tap.
    #[inline]
    pub(super) fn in_every_slot(&self, bits: u32) -> u32 {
        let element = if self.kr == 1 { bits } else { bits & 0xFF };
        (0..self.taps).fold(0, |k_group, slot| k_group | element << (32 / self.kr * slot))
    }
}

/// The packed weights of some input channels, as `[output of an input channel][KR group][input channel]`.
#[derive(Clone, Copy)]
pub struct Taps<'a> {
    pub grouping: Grouping,
    /// The KR groups that cover the kernel. With a KR of 4, as many again follow, for the excess of weights that leave
    /// i8.
    pub main_groups: usize,
    pub k_groups: &'a [u32],
    /// The distance from one of a channel's KR groups to the next.
    pub stride: usize,
    /// The sum of each output channel's integer weights.
    pub sums: &'a [i32],
}

impl<'a> Taps<'a> {
    /// The KR groups of each output channel, including those for the excess.
    #[inline(always)]
    pub fn count(&self) -> usize {
        if self.grouping.kr == 4 { 2 * self.main_groups } else { self.main_groups }
    }

    /// The KR groups that must be multiplied for so many input channels. Most weights have no excess.
    pub fn count_in_use(&self, multiplier: usize, inputs: usize) -> usize {
        let is_used =
            |row: usize| self.k_groups[row * self.stride..][..inputs].iter().fold(0, |all, k_group| all | k_group) != 0;
        let has_excess =
            |k_group: &usize| (0..multiplier).any(|output_index| is_used(output_index * self.count() + k_group));
        (self.main_groups..self.count()).rfind(has_excess).map_or(self.main_groups, |k_group| k_group + 1)
    }

    /// Returns a copy in which the channels' weights are repeated for each pixel of a fold.
    pub fn repeated(&self, multiplier: usize, fold: Fold, scratch: &mut Scratch<'a>) -> Taps<'a> {
        let (rows, stride) = (multiplier * self.count(), fold.pixels * fold.pixel_lanes);
        let k_groups = scratch.take(rows * stride);
        for (to, from) in k_groups.chunks_exact_mut(stride).zip(self.k_groups.chunks(self.stride)).take(rows) {
            to.iter_mut().zip(from[..fold.pixel_lanes].iter().cycle()).for_each(|(to, k_group)| *to = *k_group);
        }
        Taps { k_groups, stride, ..*self }
    }

    /// Returns the address of the weights, after checking that they cover so many input channels.
    #[inline(always)]
    pub(super) fn checked(&self, multiplier: usize, inputs: usize) -> *const u32 {
        let rows = multiplier.saturating_mul(self.count());
        self.k_groups[..(rows - 1).saturating_mul(self.stride).saturating_add(inputs)].as_ptr()
    }
}

/// `sums[row][column] = sum over taps of weight * inputs[tap][row][column]`. Strides are in bytes.
#[derive(Clone, Copy)]
pub struct Stencil<'a> {
    pub inputs: *const *const u8,
    pub input_stride: usize,
    pub taps: usize,
    /// For each tap, either one KR group for the one channel, or whole vectors with a group for each column.
    pub weights: *const u32,
    pub tap_stride: usize,
    pub rows: usize,
    pub columns: usize,
    /// The sums are stored as whole vectors. One channel's rows may adjoin, since each overwrites the excess of those
    /// before.
    pub sums: *mut u8,
    pub sums_stride: usize,
    /// A fused epilogue, with the first row of its block to write. It replaces `sums`, and needs lanes across the
    /// channels.
    pub fused: Option<(&'a Fused<'a>, usize)>,
}

impl Stencil<'_> {
    /// The micro-kernels for a KR of 1, 2 and 4. To call one, the CPU must have `S`, and the input, the weights and the
    /// sums must have the sizes of the stencil in whole vectors.
    pub(super) const fn table<S: Isa, A: Arithmetic, const ONE_CHANNEL: bool>() -> [unsafe fn(&Stencil); 3] {
        /// # Safety
        /// As above.
        unsafe fn run<S: Isa, A: Arithmetic, const ONE_CHANNEL: bool>(stencil: &Stencil) {
            // SAFETY: the CPU has `S`, and the arrays have the stencil's sizes.
            unsafe {
                let isa = S::assume();
                kernel!(isa, stencil.run_all::<S, A, ONE_CHANNEL>(isa))
            }
        }
        [run::<S::Base, Float, ONE_CHANNEL>, run::<S, Pairs, ONE_CHANNEL>, run::<S, A, ONE_CHANNEL>]
    }

    /// # Safety
    /// The input, the weights and the sums have these sizes in whole vectors.
    #[inline(always)]
    unsafe fn run_all<S: Isa, A: Arithmetic, const ONE_CHANNEL: bool>(self, isa: S) {
        let mut row = 0;
        // SAFETY: each call takes rows that are left.
        unsafe {
            // Rows of one vector are computed together, to hide the latency of the multiply-add. The height of a small
            // plane is most often a multiple of seven.
            while self.columns <= S::LANES && row + 7 <= self.rows {
                self.multiply::<S, A, ONE_CHANNEL, 7, 1>(isa, row, 0);
                row += 7;
            }
            while row + 4 <= self.rows {
                self.band::<S, A, ONE_CHANNEL, 4, 2>(isa, row);
                row += 4;
            }
            while row < self.rows {
                self.band::<S, A, ONE_CHANNEL, 1, 4>(isa, row);
                row += 1;
            }
        }
    }

    /// Computes `ROWS` rows from right to left, so that the excess of the last vector is written first.
    ///
    /// # Safety
    /// As for `run_all`, and the rows exist.
    #[inline(always)]
    unsafe fn band<S: Isa, A: Arithmetic, const ONE_CHANNEL: bool, const ROWS: usize, const VECTORS: usize>(
        &self,
        isa: S,
        top: usize,
    ) {
        let mut left = self.columns.div_ceil(S::LANES);
        // SAFETY: the vectors add up to the columns.
        unsafe {
            while left >= VECTORS {
                left -= VECTORS;
                self.multiply::<S, A, ONE_CHANNEL, ROWS, VECTORS>(isa, top, left);
            }
            while left > 0 {
                left -= 1;
                self.multiply::<S, A, ONE_CHANNEL, ROWS, 1>(isa, top, left);
            }
        }
    }

    /// # Safety
    /// As for `run_all`, and the rows from `top` and the vectors from `first` exist.
    #[inline(always)]
    unsafe fn multiply<S: Isa, A: Arithmetic, const ONE_CHANNEL: bool, const ROWS: usize, const VECTORS: usize>(
        &self,
        isa: S,
        top: usize,
        first: usize,
    ) {
        let mut sums = [[isa.zero(); VECTORS]; ROWS];
        let corner = top * self.input_stride + first * S::BYTES;
        // SAFETY: each tap has an input and weights, and only these rows and vectors are touched.
        unsafe {
            for tap in 0..self.taps {
                let (input, weights) =
                    ((*self.inputs.add(tap)).add(corner), self.weights.byte_add(tap * self.tap_stride));
                for vector in 0..VECTORS {
                    for row in 0..ROWS {
                        let weight = if ONE_CHANNEL {
                            isa.splat(*weights)
                        } else {
                            isa.load(weights.add((first + vector) * S::LANES))
                        };
                        let (from, sum) =
                            (input.add(row * self.input_stride + vector * S::BYTES), &mut sums[row][vector]);
                        *sum = if const { S::BY_ELEMENT && A::KR == 2 && VECTORS.is_multiple_of(2) } {
                            isa.dot_one_of_two(*sum, from.sub(vector % 2 * S::BYTES), vector % 2, weight)
                        } else {
                            A::mul_add(isa, *sum, isa.load(from), weight)
                        };
                    }
                }
            }
            if let Some((fused, first_row)) = self.fused.filter(|_| !ONE_CHANNEL) {
                return fused.write_inline::<S, ROWS, VECTORS>(
                    isa,
                    (sums, A::FLOAT),
                    (first_row + top, first * S::LANES),
                );
            }
            for row in 0..ROWS {
                for vector in 0..VECTORS {
                    isa.store(
                        self.sums.add((top + row) * self.sums_stride + (first + vector) * S::BYTES),
                        sums[row][vector],
                    );
                }
            }
        }
    }
}
