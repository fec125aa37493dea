//! The weights that a caller gives, dense or as CSR, and how packing reads them: a piece of one channel at a time.

mod csr;
mod raw;

pub use csr::{Csr, Indices};
pub use raw::{PerChannel, RawWeights};

use crate::buffer::Buffer;
use crate::error::Result;
use crate::os::{Scratch, with_scratch};
use crate::pack::Compressor;
use crate::view::{Layout, Matrix};
use std::ops::Range;

/// The longest piece of K whose non-zeros are listed at a time.
pub const PIECE_K: usize = 2048;
/// The most i8 entries that one integer is split into. The sparse formats take only weights within 512 of their zero
/// point.
const MOST_PARTS: usize = 5;

/// Weights in whatever form the caller gave them.
pub trait WeightSource {
    /// The layout that the weights would have if they were dense: N by K.
    fn layout(&self) -> Layout;

    fn nonzeros(&self, channel: usize) -> usize;

    /// Whether each of a channel's weights is sure to take one entry: it is a float, or an i8 once its zero point is
    /// subtracted.
    fn fits_one_entry(&self, channel: usize) -> bool;

    /// Lists a channel's non-zeros within `k`, as one entry each.
    fn list(&self, channel: usize, k: Range<usize>, list: &mut List);

    /// Calls `work` with the weights as a dense matrix.
    fn with_dense(&self, work: &mut dyn FnMut(&RawWeights) -> Result) -> Result;

    /// Returns the next piece of K, at or after `from`, in which the channel may have non-zeros. It is at most
    /// `PIECE_K` long.
    fn next_piece(&self, _channel: usize, from: usize) -> Option<Range<usize>> {
        let k = self.layout().columns;
        (from < k).then(|| from..k.min(from + PIECE_K))
    }

    /// Returns the wrapping sum of each channel's integers, with their zero point subtracted.
    fn totals(&self, compressor: Compressor) -> Result<Buffer<i32>> {
        let mut totals = Buffer::<i32>::zeroed(self.layout().rows)?;
        with_scratch(|mut scratch| {
            let mut scratch = scratch.rest();
            let mut list = List::new(compressor, PIECE_K, true, &mut scratch);
            for (channel, total) in totals.iter_mut().enumerate() {
                for piece in pieces(self, channel) {
                    self.list(channel, piece, &mut list);
                    *total = total.wrapping_add(list.sum());
                }
            }
        })?;
        Ok(totals)
    }

    fn all_nonzeros(&self) -> usize {
        (0..if self.layout().is_empty() { 0 } else { self.layout().rows }).map(|channel| self.nonzeros(channel)).sum()
    }
}

impl dyn WeightSource + '_ {
    /// Makes something from the weights as a dense matrix.
    pub fn map_dense<T>(&self, mut make: impl FnMut(&RawWeights) -> Result<T>) -> Result<T> {
        let mut result = None;
        self.with_dense(&mut |weights| make(weights).map(|made| result = Some(made)))?;
        Ok(result.expect("the weights were lent"))
    }
}

/// Returns pieces of K that together hold all of a channel's non-zeros.
pub fn pieces(source: &(impl WeightSource + ?Sized), channel: usize) -> impl Iterator<Item = Range<usize>> {
    std::iter::successors(source.next_piece(channel, 0), move |last| source.next_piece(channel, last.end))
}

/// The non-zeros of one piece of a channel, sorted by their position within the piece. Each value is an f32 or an i32.
pub struct List<'a> {
    compressor: Compressor,
    pub count: usize,
    /// This and `values` have room for four elements past `count`.
    pub positions: &'a mut [u16],
    pub values: &'a mut [u32],
    /// A buffer for one piece in dense form.
    pub spare: &'a mut [u32],
}

impl<'a> List<'a> {
    /// Makes a list for pieces that are up to `k` long.
    pub fn new(compressor: Compressor, k: usize, is_float: bool, scratch: &mut Scratch<'a>) -> Self {
        let room = k * if is_float { 1 } else { MOST_PARTS } + 4;
        List { compressor, count: 0, positions: scratch.take(room), values: scratch.take(room), spare: scratch.take(k) }
    }

    /// Lists the non-zeros of a single row of floats or, if `row` is `None`, of the first `k` elements of `spare`.
    pub fn compress(&mut self, row: Option<Matrix>, k: usize) {
        let row = row.unwrap_or_else(|| Matrix::words(&*self.spare, [1, k], 0));
        self.count = self.compressor.list_nonzeros(&row, self.positions, self.values);
    }

    /// Lists a piece of a channel. An integer that does not fit an i8 is split into several entries at the same
    /// position.
    pub fn fill(&mut self, source: &dyn WeightSource, channel: usize, k: Range<usize>) {
        source.list(channel, k, self);
        if source.fits_one_entry(channel) {
            return;
        }
        let parts =
            |value: u32| (value as i32).unsigned_abs().div_ceil(if (value as i32) < 0 { 128 } else { 127 }) as usize;
        let whole = self.count;
        let mut next = self.values[..self.count].iter().map(|&value| parts(value)).sum();
        self.count = next;
        for entry in (0..whole).rev() {
            let (position, mut left) = (self.positions[entry], self.values[entry] as i32);
            while left != 0 {
                next -= 1;
                (self.positions[next], self.values[next]) = (position, left.clamp(-128, 127) as u32);
                left -= left.clamp(-128, 127);
            }
        }
    }

    /// The wrapping sum of the integers.
    pub fn sum(&self) -> i32 {
        self.values[..self.count].iter().fold(0, |sum, &value| value.wrapping_add(sum)) as i32
    }
}
