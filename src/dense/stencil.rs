//! The depthwise tile: each sum is a few weights times the input at fixed offsets, with no sum across channels.
//!
//! Bytes are widened as they are loaded, and meet words that hold one i16 weight. An input of `I32` is words of two i16,
//! which meet two weights.

use crate::isa::{Isa, kernel};
use crate::matrix::Element;
use crate::pack::{Source, source};

/// `sums[row][column] = sum over taps of weight * input[row][offsets[tap] + column]`. Strides and offsets are in bytes.
#[derive(Clone, Copy)]
pub struct Stencil {
    pub input: *const u8,
    pub element: Element,
    pub input_stride: usize,
    /// They wrap, so that one may lead to padding elsewhere in memory.
    pub offsets: *const usize,
    pub taps: usize,
    /// For each tap, one word if `one_channel`, else whole vectors with a word for each column.
    pub weights: *const u32,
    pub one_channel: bool,
    pub tap_stride: usize,
    pub rows: usize,
    pub columns: usize,
    /// Written in whole vectors. With `one_channel` the rows may adjoin: each overwrites the excess of those before.
    pub sums: *mut u8,
    pub sums_stride: usize,
}

impl Stencil {
    /// # Safety
    /// The input, the weights and the sums have these sizes. With `one_channel`, so has the input in whole vectors.
    pub unsafe fn run<S: Isa>(&self, isa: S) {
        // SAFETY: the caller's promise.
        unsafe {
            match (self.element, self.one_channel) {
                (Element::U8, _) => self.sweep::<S, source::U8, false>(isa),
                (Element::I8, _) => self.sweep::<S, source::I8, false>(isa),
                (Element::I32, _) => self.sweep::<S, source::I32, true>(isa),
                (_, true) => self.sweep::<_, source::F32, true>(isa.base()),
                (_, false) => self.sweep::<_, source::F32, false>(isa.base()),
            }
        }
    }

    /// # Safety
    /// As for `run`.
    unsafe fn sweep<S: Isa, T: Source, const ONE_CHANNEL: bool>(&self, isa: S) {
        kernel!(isa, {
            let (stencil, mut row) = (*self, 0);
            // SAFETY: the caller's promise, and the rows exist.
            unsafe {
                while row + 4 <= stencil.rows {
                    stencil.band::<S, T, ONE_CHANNEL, 4, 2>(isa, row);
                    row += 4;
                }
                while row < stencil.rows {
                    stencil.band::<S, T, ONE_CHANNEL, 1, 4>(isa, row);
                    row += 1;
                }
            }
        })
    }

    /// Computes `ROWS` rows from right to left, so that the excess of the last vector is written first.
    ///
    /// # Safety
    /// As for `run`, and the rows exist.
    #[inline(always)]
    unsafe fn band<S: Isa, T: Source, const ONE_CHANNEL: bool, const ROWS: usize, const VECTORS: usize>(
        &self,
        isa: S,
        top: usize,
    ) {
        let mut left = if ONE_CHANNEL { self.columns.div_ceil(S::LANES) } else { self.columns / S::LANES };
        // SAFETY: the caller's promise.
        unsafe {
            if !ONE_CHANNEL && left * S::LANES < self.columns {
                self.multiply::<S, T, ONE_CHANNEL, ROWS, 1>(isa, top, left, self.columns % S::LANES);
            }
            while left >= VECTORS {
                left -= VECTORS;
                self.multiply::<S, T, ONE_CHANNEL, ROWS, VECTORS>(isa, top, left, S::LANES);
            }
            while left > 0 {
                left -= 1;
                self.multiply::<S, T, ONE_CHANNEL, ROWS, 1>(isa, top, left, S::LANES);
            }
        }
    }

    /// Reads `lanes` elements for each vector.
    ///
    /// # Safety
    /// As for `run`, and the rows from `top` and the vectors from `first` exist.
    #[inline(always)]
    unsafe fn multiply<S: Isa, T: Source, const ONE_CHANNEL: bool, const ROWS: usize, const VECTORS: usize>(
        &self,
        isa: S,
        top: usize,
        first: usize,
        lanes: usize,
    ) {
        let mut sums = [[isa.zero(); VECTORS]; ROWS];
        let input = self.input.wrapping_add(top * self.input_stride + first * S::LANES * T::SIZE);
        // SAFETY: the caller's promise.
        unsafe {
            for tap in 0..self.taps {
                let (input, weights) =
                    (input.wrapping_add(*self.offsets.add(tap)), self.weights.byte_add(tap * self.tap_stride));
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
                        if const { S::BY_ELEMENT && VECTORS.is_multiple_of(2) } && T::ELEMENT != Element::F32 {
                            let both = from.sub(vector % 2 * S::LANES * T::SIZE);
                            *sum = isa.dot_one_of_two(*sum, (both, T::ELEMENT), vector % 2, weight);
                            continue;
                        }
                        *sum = match T::ELEMENT {
                            Element::U8 => isa.dot_pairs(*sum, isa.widen_bytes_to_i32::<false>(raw), weight),
                            Element::I8 => isa.dot_pairs(*sum, isa.widen_bytes_to_i32::<true>(raw), weight),
                            Element::I32 => isa.dot_pairs(*sum, raw, weight),
                            _ => isa.mul_add_f32(*sum, raw, weight),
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
