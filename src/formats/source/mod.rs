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

/// The most of the depth that is listed at a time.
pub const PIECE_K: usize = 2048;
/// The most i8 that one integer takes: sparse formats serve only those within 512 of zero.
const MOST_PARTS: usize = 5;

pub trait WeightSource {
    /// As if the weights were dense, with a row for each output channel.
    fn layout(&self) -> Layout;

    fn nonzeros(&self, channel: usize) -> usize;

    /// Whether all of a channel's weights are floats or, less their zero point, sure to be i8.
    fn fits_one_entry(&self, channel: usize) -> bool;

    /// Whether they are known to be bytes that are [`NonSaturating`](crate::isa::NonSaturating) once they are signed.
    fn is_non_saturating(&self) -> bool {
        false
    }

    /// Lists the non-zeros within `k`, each as one entry.
    fn list(&self, channel: usize, k: Range<usize>, list: &mut List);

    /// Lends the weights as a dense matrix.
    fn with_dense(&self, work: &mut dyn FnMut(&RawWeights) -> Result) -> Result;

    /// The next piece of K, from `from` on and of at most `PIECE_K`, in which the channel may have non-zeros.
    fn next_piece(&self, _channel: usize, from: usize) -> Option<Range<usize>> {
        let k = self.layout().columns;
        (from < k).then(|| from..k.min(from + PIECE_K))
    }

    /// The wrapping sum of each channel's integers, less their zero point.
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

/// The pieces of K that hold all of a channel's non-zeros.
pub fn pieces(source: &(impl WeightSource + ?Sized), channel: usize) -> impl Iterator<Item = Range<usize>> {
    std::iter::successors(source.next_piece(channel, 0), move |last| source.next_piece(channel, last.end))
}

/// Entries in rising order of position, which counts from the start of their piece. A value is an f32, or an i32.
pub struct List<'a> {
    compressor: Compressor,
    pub count: usize,
    /// Both have room for four more.
    pub positions: &'a mut [u16],
    pub values: &'a mut [u32],
    /// Room for a piece with its zeros.
    pub spare: &'a mut [u32],
}

impl<'a> List<'a> {
    /// For pieces up to this depth.
    pub fn new(compressor: Compressor, k: usize, is_float: bool, scratch: &mut Scratch<'a>) -> Self {
        let room = k * if is_float { 1 } else { MOST_PARTS } + 4;
        List { compressor, count: 0, positions: scratch.take(room), values: scratch.take(room), spare: scratch.take(k) }
    }

    /// Lists a single row of floats, or if there is none so many words of the spare room.
    pub fn compress(&mut self, row: Option<Matrix>, k: usize) {
        let row = row.unwrap_or_else(|| Matrix::words(&*self.spare, [1, k], 0));
        self.count = self.compressor.list_nonzeros(&row, self.positions, self.values);
    }

    /// Lists a piece of a channel. An integer that is no i8 becomes several at the same position.
    pub fn fill(&mut self, source: &dyn WeightSource, channel: usize, k: Range<usize>) {
        source.list(channel, k, self);
        if source.fits_one_entry(channel) {
            return;
        }
        let parts =
            |value: u32| (value as i32).unsigned_abs().div_ceil(if (value as i32) < 0 { 128 } else { 127 }) as usize;
        let (whole, mut next) = (self.count, self.values[..self.count].iter().map(|&value| parts(value)).sum());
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
