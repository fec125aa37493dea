//! The depthwise tile: each sum is a few weights times the input at fixed offsets, with no sum across channels.
//!
//! Its lanes run across the channels, where bytes are widened as they are loaded and meet words that hold one i16 weight.
//! Or they run along one channel, whose input is words of any arithmetic.

use crate::isa::{Arithmetic, Float, Isa, Pairs, kernel};
use crate::kernels::pack::{Source, source};
use crate::view::Element;

/// What a word of weights holds.
#[derive(Clone, Copy)]
pub struct Form {
    /// 1 for an f32, 2 for i16, or 4 for i8.
    pub slots: usize,
    /// The slots that are used.
    pub taps: usize,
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

impl Taps<'_> {
    /// The words of each channel.
    #[inline(always)]
    pub fn count(&self) -> usize {
        if self.form.slots == 4 { 2 * self.plain } else { self.plain }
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
pub struct Stencil {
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
}

impl Stencil {
    /// # Safety
    /// The input, of this element, the weights and the sums have these sizes.
    pub unsafe fn run_across_channels<S: Isa>(&self, isa: S, element: Element) {
        // SAFETY: `T` is the element, and a word holds what its arithmetic takes.
        unsafe {
            match element {
                Element::U8 => kernel!(isa, self.sweep::<S, Pairs, source::U8, false>(isa)),
                Element::I8 => kernel!(isa, self.sweep::<S, Pairs, source::I8, false>(isa)),
                _ => kernel!(isa.base(), self.sweep::<_, Float, source::F32, false>(isa.base())),
            }
        }
    }

    /// # Safety
    /// The weights and the sums have these sizes, and so has the input in whole vectors.
    #[inline]
    pub unsafe fn run_one_channel<S: Isa, A: Arithmetic>(&self, isa: S) {
        // SAFETY: the input is words, of any arithmetic.
        kernel!(isa, unsafe { self.sweep::<S, A, source::I32, true>(isa) })
    }

    /// # Safety
    /// As for `run_one_channel` if `ONE_CHANNEL`, and otherwise as for `run_across_channels`.
    #[inline(always)]
    unsafe fn sweep<S: Isa, A: Arithmetic, T: Source, const ONE_CHANNEL: bool>(self, isa: S) {
        let mut row = 0;
        // SAFETY: each call takes rows that are left.
        unsafe {
            // Rows of one vector go together, or they would wait for their own multiply-adds. Small planes are
            // most often a multiple of seven high.
            while ONE_CHANNEL && self.columns <= S::LANES && row + 7 <= self.rows {
                self.multiply::<S, A, T, ONE_CHANNEL, 7, 1>(isa, row, 0, S::LANES);
                row += 7;
            }
            while row + 4 <= self.rows {
                self.band::<S, A, T, ONE_CHANNEL, 4, 2>(isa, row);
                row += 4;
            }
            while row < self.rows {
                self.band::<S, A, T, ONE_CHANNEL, 1, 4>(isa, row);
                row += 1;
            }
        }
    }

    /// Computes `ROWS` rows from right to left, so that the excess of the last vector is written first.
    ///
    /// # Safety
    /// As for `sweep`, and the rows exist.
    #[inline(always)]
    unsafe fn band<
        S: Isa,
        A: Arithmetic,
        T: Source,
        const ONE_CHANNEL: bool,
        const ROWS: usize,
        const VECTORS: usize,
    >(
        &self,
        isa: S,
        top: usize,
    ) {
        let mut left = if ONE_CHANNEL { self.columns.div_ceil(S::LANES) } else { self.columns / S::LANES };
        // SAFETY: the vectors add up to the columns, and only a short one is read in part.
        unsafe {
            if !ONE_CHANNEL && left * S::LANES < self.columns {
                self.multiply::<S, A, T, ONE_CHANNEL, ROWS, 1>(isa, top, left, self.columns % S::LANES);
            }
            while left >= VECTORS {
                left -= VECTORS;
                self.multiply::<S, A, T, ONE_CHANNEL, ROWS, VECTORS>(isa, top, left, S::LANES);
            }
            while left > 0 {
                left -= 1;
                self.multiply::<S, A, T, ONE_CHANNEL, ROWS, 1>(isa, top, left, S::LANES);
            }
        }
    }

    /// Reads `lanes` elements for each vector.
    ///
    /// # Safety
    /// As for `sweep`, and the rows from `top` and the vectors from `first` exist.
    #[inline(always)]
    unsafe fn multiply<
        S: Isa,
        A: Arithmetic,
        T: Source,
        const ONE_CHANNEL: bool,
        const ROWS: usize,
        const VECTORS: usize,
    >(
        &self,
        isa: S,
        top: usize,
        first: usize,
        lanes: usize,
    ) {
        let mut sums = [[isa.zero(); VECTORS]; ROWS];
        let corner = top * self.input_stride + first * S::LANES * T::SIZE;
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
                        let from = input.wrapping_add(row * self.input_stride + vector * S::LANES * T::SIZE);
                        let raw = match (lanes == S::LANES, T::SIZE) {
                            (true, 1) => isa.load_part(from, 4),
                            (true, _) => isa.load(from),
                            (false, _) => isa.load_partial(from, lanes * T::SIZE),
                        };
                        let sum = &mut sums[row][vector];
                        if const { S::BY_ELEMENT && A::GROUP == 2 && VECTORS.is_multiple_of(2) } {
                            let both = from.sub(vector % 2 * S::LANES * T::SIZE);
                            *sum = isa.dot_one_of_two(*sum, (both, T::ELEMENT), vector % 2, weight);
                            continue;
                        }
                        *sum = match T::ELEMENT {
                            Element::U8 => isa.dot_pairs(*sum, isa.widen_bytes_to_i32::<false>(raw), weight),
                            Element::I8 => isa.dot_pairs(*sum, isa.widen_bytes_to_i32::<true>(raw), weight),
                            _ => A::mul_add(isa, *sum, raw, weight),
                        };
                    }
                }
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
