//! The depthwise tile: each sum is a few weights times the input at fixed offsets, with no sum across channels.
//!
//! Its lanes run across the channels, each with its own weights, or along one channel.

use super::Fold;
use crate::epilogue::Fused;
use crate::isa::{Arithmetic, Float, Isa, Pairs, kernel};
use crate::os::Scratch;

/// What a word of weights holds.
#[derive(Clone, Copy)]
pub struct Form {
    /// 1 for an f32, 2 for i16, or 4 for i8.
    pub slots: usize,
    /// The slots that are used.
    pub taps: usize,
}

impl Form {
    /// A word with the same element in each slot that is used.
    #[inline]
    pub(super) fn in_every_slot(&self, bits: u32) -> u32 {
        let element = if self.slots == 1 { bits } else { bits & 0xFF };
        (0..self.taps).fold(0, |word, slot| word | element << (32 / self.slots * slot))
    }
}

/// The weights of some input channels, as `[multiple][word][input channel]`.
#[derive(Clone, Copy)]
pub struct Taps<'a> {
    pub form: Form,
    /// The words of a kernel. Words of bytes are followed by as many again, for weights too large for one byte.
    pub plain: usize,
    pub words: &'a [u32],
    /// From one of a channel's words to the next.
    pub stride: usize,
    /// The sum of each output channel's integers.
    pub sums: &'a [i32],
}

impl<'a> Taps<'a> {
    /// The words of each channel.
    #[inline(always)]
    pub fn count(&self) -> usize {
        if self.form.slots == 4 { 2 * self.plain } else { self.plain }
    }

    /// The words that must be multiplied, for so many multiples of so many input channels. Most have no excess.
    pub fn count_in_use(&self, multiplier: usize, inputs: usize) -> usize {
        let is_used =
            |row: usize| self.words[row * self.stride..][..inputs].iter().fold(0, |all, word| all | word) != 0;
        let has_excess = |word: &usize| (0..multiplier).any(|multiple| is_used(multiple * self.count() + word));
        (self.plain..self.count()).rfind(has_excess).map_or(self.plain, |word| word + 1)
    }

    /// With the words of the fold's channels once for each of its pixels.
    pub fn repeated(&self, multiplier: usize, fold: Fold, scratch: &mut Scratch<'a>) -> Taps<'a> {
        let (rows, stride) = (multiplier * self.count(), fold.pixels * fold.words);
        let words = scratch.take(rows * stride);
        for (to, from) in words.chunks_exact_mut(stride).zip(self.words.chunks(self.stride)).take(rows) {
            to.iter_mut().zip(from[..fold.words].iter().cycle()).for_each(|(to, word)| *to = *word);
        }
        Taps { words, stride, ..*self }
    }

    /// The first word, if there are words for so many multiples of so many input channels.
    #[inline(always)]
    pub(super) fn checked(&self, multiplier: usize, inputs: usize) -> *const u32 {
        let rows = multiplier.saturating_mul(self.count());
        self.words[..(rows - 1).saturating_mul(self.stride).saturating_add(inputs)].as_ptr()
    }
}

/// `sums[row][column] = sum over taps of weight * inputs[tap][row][column]`. Strides are in bytes.
#[derive(Clone, Copy)]
pub struct Stencil<'a> {
    pub inputs: *const *const u8,
    pub input_stride: usize,
    pub taps: usize,
    /// For each tap, one word for one channel, else whole vectors with a word for each column.
    pub weights: *const u32,
    pub tap_stride: usize,
    pub rows: usize,
    pub columns: usize,
    /// Written in whole vectors. For one channel the rows may adjoin: each overwrites the excess of those before.
    pub sums: *mut u8,
    pub sums_stride: usize,
    /// Across channels, it may take the place of the sums. It comes with the first row in it.
    pub fused: Option<(&'a Fused<'a>, usize)>,
}

impl Stencil<'_> {
    /// The tiles for words of one slot, two and four. For each, the input, the weights and the sums must have the stencil's
    /// sizes in whole vectors, and the CPU must have `S`.
    pub(super) const fn table<S: Isa, A: Arithmetic, const ONE_CHANNEL: bool>() -> [unsafe fn(&Stencil); 3] {
        /// # Safety
        /// As above.
        unsafe fn run<S: Isa, A: Arithmetic, const ONE_CHANNEL: bool>(stencil: &Stencil) {
            // SAFETY: the CPU has `S`, and the arrays have the stencil's sizes.
            unsafe {
                let isa = S::assume();
                kernel!(isa, stencil.sweep::<S, A, ONE_CHANNEL>(isa))
            }
        }
        [run::<S::Base, Float, ONE_CHANNEL>, run::<S, Pairs, ONE_CHANNEL>, run::<S, A, ONE_CHANNEL>]
    }

    /// # Safety
    /// The input, the weights and the sums have these sizes in whole vectors.
    #[inline(always)]
    unsafe fn sweep<S: Isa, A: Arithmetic, const ONE_CHANNEL: bool>(self, isa: S) {
        let mut row = 0;
        // SAFETY: each call takes rows that are left.
        unsafe {
            // Rows of one vector go together, or they would wait for their own multiply-adds. Small planes are
            // most often a multiple of seven high.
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
    /// As for `sweep`, and the rows exist.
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
    /// As for `sweep`, and the rows from `top` and the vectors from `first` exist.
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
