//! The output stage. An engine hands over each strip of finished sums while it is in L1; this adds the zero-point
//! terms and the bias, takes the sums through the rule's stages and writes the result. For the common rules a tile can
//! instead finish its own registers, with a [`Fused`].

pub mod activations;
mod apply;
mod dynamic;
mod fused;
mod kernels;
mod steps;
mod terms;

pub use dynamic::Dynamic;
pub use fused::{FUSED_SIZES, Fused};
pub use kernels::{Fusion, Kernels};
pub use steps::{Activation, AddResidual, Blend, PostOps, Quantize, Shift, Sum};

use super::pack::{Target, pack_panels};
use crate::isa::{Float, Isa};
use crate::view::{Matrix, MatrixMut, Unaligned, blocks, part_if_any};
use std::mem::MaybeUninit;
use std::ops::Range;

/// The most rows in a strip. One for a column-major output may have twice as many.
pub const MOST_TILE_ROWS: usize = 64;

/// Whether lines so many bytes apart share their sets of L1. Storing to them in pieces of 128 bytes takes up to eight
/// times as long as in pieces of 512 (measured on Skylake).
#[inline]
pub fn lines_collide(stride: usize) -> bool {
    stride.is_multiple_of(4096)
}

/// What is known of the operand that runs along one dimension of a strip. Arrays start at the strip.
///
/// Tiles multiply integers without their offsets. With `K` the depth, the true sum for a row `r` and a column `c` is
/// `sum + c.offset * r.sum + r.offset * c.sum + K * r.offset * c.offset`.
#[derive(Clone, Copy, Default)]
pub struct Compensation<'a> {
    /// The operand's sums along the depth. May be empty if the other edge has no offsets.
    pub sums: &'a [i32],
    pub offset: i64,
    /// Empty, or subtracted from `offset` for each index. Only the channels' edge has them.
    pub zero_points: &'a [Unaligned<i32>],
}

impl Compensation<'_> {
    #[inline(always)]
    pub fn part(self, range: Range<usize>) -> Self {
        Compensation {
            sums: part_if_any(self.sums, range.clone()),
            zero_points: part_if_any(self.zero_points, range),
            ..self
        }
    }

    #[inline(always)]
    pub fn has_offsets(&self) -> bool {
        self.offset != 0 || !self.zero_points.is_empty()
    }
}

/// Finished sums in the engine's own memory, as many as their output has. Rows are read in whole vectors, and may be
/// overwritten.
pub struct Accumulators<'a> {
    pub sums: &'a mut [u32],
    /// Sums from one row to the next.
    pub stride: usize,
    pub rows: Compensation<'a>,
    pub columns: Compensation<'a>,
    pub k: usize,
    /// These are whole integer sums, bias included, that were already rounded to f32.
    pub is_complete: bool,
}

impl<'a> Accumulators<'a> {
    /// Sums that need no correction.
    #[inline(always)]
    pub fn plain(sums: &'a mut [u32], stride: usize) -> Self {
        Accumulators {
            sums,
            stride,
            rows: Compensation::default(),
            columns: Compensation::default(),
            k: 0,
            is_complete: false,
        }
    }

    /// Exact integer sums that include the bias. They are f32, unless the output is i32.
    #[inline(always)]
    pub fn complete(sums: &'a mut [u32], stride: usize) -> Self {
        Accumulators { is_complete: true, ..Accumulators::plain(sums, stride) }
    }
}

/// How the sums of a product become its outputs: a rule, and values for each output channel.
#[derive(Clone, Copy)]
pub struct Epilogue<'a> {
    pub post_ops: &'a PostOps,
    /// The channels are the product's rows, and not its columns.
    pub in_rows: bool,
    /// Empty, or i32 for integer sums and f32 for float ones.
    pub bias: &'a [Unaligned<u32>],
    /// Empty if every channel has `scale`.
    pub scales: &'a [Unaligned<f32>],
    pub scale: f32,
    /// For integer sums that a float rule finishes: what makes them real, and the first pixel and channel in its arrays.
    pub dynamic: Option<(&'a Dynamic<'a>, [u32; 2])>,
}

impl<'a> From<&'a PostOps> for Epilogue<'a> {
    #[inline(always)]
    fn from(post_ops: &'a PostOps) -> Self {
        Epilogue { post_ops, in_rows: false, bias: &[], scales: &[], scale: 1.0, dynamic: None }
    }
}

impl Epilogue<'_> {
    #[inline(always)]
    pub fn channels(self, range: Range<usize>) -> Self {
        self.part(0, range)
    }

    #[inline(always)]
    pub fn block(self, rows: Range<usize>, columns: Range<usize>) -> Self {
        if self.in_rows { self.part(columns.start, rows) } else { self.part(rows.start, columns) }
    }

    #[inline(always)]
    fn part(mut self, first_pixel: usize, channels: Range<usize>) -> Self {
        if let Some((_, [pixel, channel])) = &mut self.dynamic {
            (*pixel, *channel) = (*pixel + first_pixel as u32, *channel + channels.start as u32);
        }
        Epilogue { bias: part_if_any(self.bias, channels.clone()), scales: part_if_any(self.scales, channels), ..self }
    }

    #[inline(always)]
    pub fn transposed(self) -> Self {
        Epilogue { in_rows: !self.in_rows, ..self }
    }

    #[inline(always)]
    pub fn integer_bias(&self, row: usize, column: usize) -> i32 {
        self.bias.get(if self.in_rows { row } else { column }).map_or(0, |bias| bias.get() as i32)
    }
}

/// Where a product, or a block of one, goes, and in what form.
pub struct Output<'a> {
    pub matrix: MatrixMut<'a>,
    pub epilogue: Epilogue<'a>,
}

impl Output<'_> {
    #[inline(always)]
    pub fn block(&mut self, rows: Range<usize>, columns: Range<usize>) -> Output<'_> {
        let epilogue = self.epilogue.block(rows.clone(), columns.clone());
        Output { matrix: self.matrix.reborrow().block(rows, columns), epilogue }
    }

    #[inline(always)]
    pub fn transposed(self) -> Self {
        Output { matrix: self.matrix.transposed(), epilogue: self.epilogue.transposed() }
    }

    /// Whether sums with no offsets are the result, so that a tile can store them here itself.
    #[inline(always)]
    fn takes_raw_sums(&self) -> bool {
        self.matrix.row_major
            && self.epilogue.bias.is_empty()
            && self.epilogue.dynamic.is_none()
            && self.epilogue.post_ops.is_identity()
    }
}

#[inline(always)]
fn write<S: Isa>(isa: S, tile: &mut Accumulators, output: &mut Output) {
    if output.matrix.row_major { apply::write(isa, tile, output) } else { write_transposed(isa, tile, output) }
}

#[inline(never)]
fn write_transposed<S: Isa>(isa: S, tile: &Accumulators, output: &mut Output) {
    let (rows, columns) = (output.matrix.rows, output.matrix.columns);
    let mut output = output.block(0..rows, 0..columns).transposed();
    let sums = Matrix::words(&*tile.sums, [rows, columns.next_multiple_of(S::LANES)], tile.stride);
    let corrected = tile.rows.has_offsets() || tile.columns.has_offsets();
    // A square stores a little to each of many lines. Lines that collide are instead written one by one.
    let by_squares = rows.is_multiple_of(S::LANES) && !lines_collide(output.matrix.stride);
    if output.takes_raw_sums() && !corrected && by_squares && output.matrix.element.size() == 4 {
        let to = Target::matrix::<S>(output.matrix.as_mut_ptr(), output.matrix.stride);
        // SAFETY: the output has a line for each column, and its `rows` words are whole vectors.
        return unsafe { pack_panels::<S, Float>(isa, &sums.block(0..rows, 0..columns).into(), 0, to) };
    }
    #[repr(align(64))]
    struct Transposed([MaybeUninit<u32>; MOST_TILE_ROWS * MOST_TILE_ROWS]);
    let (mut buffer, stride) = (Transposed([MaybeUninit::uninit(); _]), rows.next_multiple_of(S::LANES));
    for columns in blocks(0..columns, if rows <= MOST_TILE_ROWS { MOST_TILE_ROWS } else { MOST_TILE_ROWS / 4 }) {
        let from = sums.block(0..rows, columns.start..columns.end.next_multiple_of(S::LANES));
        let room = &mut buffer.0[..from.columns * stride];
        // SAFETY: the room is a line of whole vectors for each column, and packing writes every one of them.
        let sums = unsafe {
            pack_panels::<S, Float>(isa, &from.into(), 0, Target::matrix::<S>(room.as_mut_ptr().cast(), 4 * stride));
            room.assume_init_mut()
        };
        let mut part =
            Accumulators { sums, stride, rows: tile.columns.part(columns.clone()), columns: tile.rows, ..*tile };
        apply::write(isa, &mut part, &mut output.block(columns, 0..rows));
    }
}
