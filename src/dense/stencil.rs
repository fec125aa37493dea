//! The depthwise tile: each sum is a few weights times the input at fixed offsets, with no sum across channels.
//!
//! Integer inputs are widened as they are loaded, and meet words that hold one i16 weight.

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
    /// For each tap, a word for each row if `weights_by_row`, else whole vectors with one for each column.
    pub weights: *const u32,
    pub weights_by_row: bool,
    pub tap_stride: usize,
    pub rows: usize,
    pub columns: usize,
    /// In whole vectors.
    pub sums: *mut u8,
    pub sums_stride: usize,
}

impl Stencil {
    /// # Safety
    /// The input, the weights and the sums have these sizes. With `weights_by_row`, so has the input in whole vectors.
    pub unsafe fn run<S: Isa>(&self, isa: S) {
        // SAFETY: the caller's promise.
        unsafe {
            match self.element {
                Element::U8 => self.run_as::<S, source::U8>(isa),
                Element::I8 => self.run_as::<S, source::I8>(isa),
                _ => self.run_as::<_, source::F32>(isa.base()),
            }
        }
    }

    /// # Safety
    /// As for `run`.
    unsafe fn run_as<S: Isa, T: Source>(&self, isa: S) {
        // SAFETY: the caller's promise.
        unsafe {
            if self.weights_by_row {
                kernel!(isa, {
                    let (stencil, vectors) = (*self, self.columns.div_ceil(S::LANES));
                    for row in 0..stencil.rows {
                        stencil.sweep::<S, T, true, 1, 8>(isa, row, vectors);
                    }
                })
            } else {
                kernel!(isa, {
                    let (stencil, vectors) = (*self, self.columns / S::LANES);
                    let grouped = stencil.rows / 4 * 4;
                    for row in (0..grouped).step_by(4) {
                        stencil.sweep::<S, T, false, 4, 2>(isa, row, vectors);
                    }
                    for row in grouped..stencil.rows {
                        stencil.sweep::<S, T, false, 1, 4>(isa, row, vectors);
                    }
                })
            }
        }
    }

    /// Computes `ROWS` rows, whose first `whole` vectors can be read whole.
    ///
    /// # Safety
    /// As for `run`, and the rows exist.
    #[inline(always)]
    unsafe fn sweep<S: Isa, T: Source, const BY_ROW: bool, const ROWS: usize, const VECTORS: usize>(
        &self,
        isa: S,
        top: usize,
        whole: usize,
    ) {
        let mut first = 0;
        // SAFETY: the caller's promise.
        unsafe {
            while first + VECTORS <= whole {
                self.multiply::<S, T, BY_ROW, ROWS, VECTORS>(isa, top, first, S::LANES);
                first += VECTORS;
            }
            if VECTORS > 4 && first + 4 <= whole {
                self.multiply::<S, T, BY_ROW, ROWS, 4>(isa, top, first, S::LANES);
                first += 4;
            }
            while first < whole {
                self.multiply::<S, T, BY_ROW, ROWS, 1>(isa, top, first, S::LANES);
                first += 1;
            }
            if !BY_ROW && first * S::LANES < self.columns {
                self.multiply::<S, T, BY_ROW, ROWS, 1>(isa, top, first, self.columns % S::LANES);
            }
        }
    }

    /// Reads `lanes` elements for each vector.
    ///
    /// # Safety
    /// As for `run`, and the rows from `top` and the vectors from `first` exist.
    #[inline(always)]
    unsafe fn multiply<S: Isa, T: Source, const BY_ROW: bool, const ROWS: usize, const VECTORS: usize>(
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
                        let weight = if BY_ROW {
                            isa.splat(*weights.add(top + row))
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
                        *sum = match T::ELEMENT {
                            Element::U8 => isa.dot_pairs(*sum, isa.widen_bytes_to_i32::<false>(raw), weight),
                            Element::I8 => isa.dot_pairs(*sum, isa.widen_bytes_to_i32::<true>(raw), weight),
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
