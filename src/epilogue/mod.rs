//! The epilogue: zero-point compensation, bias, scale, residual, activation and rounding. A driver hands over each
//! accumulator tile while it is in L1. In the common cases, a micro-kernel can instead apply the epilogue to its
//! registers, through a [`Fused`].

pub mod activations;
mod apply;
mod dynamic;
mod fused;
mod kernels;
mod steps;
mod terms;

pub use activations::Activation;
pub use dynamic::Dynamic;
pub use fused::{FUSED_SIZES, Fused};
pub use kernels::{Fusion, Kernels};
pub use steps::{AddResidual, Blend, PostOps, Quantize, Shift, Sum};

use super::pack::{Target, pack_panels};
use crate::isa::{Float, Isa};
use crate::view::{Matrix, MatrixMut, Unaligned, blocks, part_if_any};
use std::mem::MaybeUninit;
use std::ops::Range;

/// The most rows in an accumulator tile. A tile for a column-major output may have twice as many.
pub const MOST_TILE_ROWS: usize = 64;

/// Whether lines with this stride in bytes fall in the same sets of L1. Storing 128 bytes to each of them in turn takes
/// up to eight times as long as storing 512 (measured on Skylake).
#[inline]
pub fn lines_collide(stride: usize) -> bool {
    stride.is_multiple_of(4096)
}

/// Zero-point compensation for the operand along the rows, or along the columns, of an accumulator tile. The arrays
/// start at the tile's corner.
///
/// Micro-kernels multiply integers without their offsets. The true sum for a row `r` and a column `c` is `sum +
/// c.offset * r.sum + r.offset * c.sum + K * r.offset * c.offset`.
#[derive(Clone, Copy, Default)]
pub struct Compensation<'a> {
    /// The operand's sums along K. This may be empty if the other operand has no offsets.
    pub sums: &'a [i32],
    pub offset: i64,
    /// Per-channel zero points, which are subtracted from `offset`. This is empty for the input, and if all are equal.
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

/// An accumulator tile, with the sizes of its block of the output. The epilogue reads its rows in whole vectors, and
/// may overwrite them.
pub struct Accumulators<'a> {
    pub sums: &'a mut [u32],
    /// The row stride, in sums.
    pub stride: usize,
    pub rows: Compensation<'a>,
    pub columns: Compensation<'a>,
    pub k: usize,
    /// The sums already include the compensation and the bias. See [`Accumulators::complete`].
    pub is_complete: bool,
}

impl<'a> Accumulators<'a> {
    /// Sums that need no zero-point compensation.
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

/// How the sums of a product become its outputs: a chain of steps, and the per-channel terms.
#[derive(Clone, Copy)]
pub struct Epilogue<'a> {
    pub post_ops: &'a PostOps,
    /// The channels are the product's rows, and not its columns.
    pub in_rows: bool,
    /// The bias is i32 for integer sums and f32 for float ones. It is empty if there is none.
    pub bias: &'a [Unaligned<u32>],
    /// This is empty if every channel has `scale`.
    pub scales: &'a [Unaligned<f32>],
    pub scale: f32,
    /// For a dynamically quantized input: its scales, and the row of input and the channel at which this block starts.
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

/// A block of the output, with its epilogue.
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

    /// Whether sums without compensation are already the result, so that a micro-kernel can store them here.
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
    let is_compensated = tile.rows.has_offsets() || tile.columns.has_offsets();
    // Transposing straight into the output stores a little to each of many lines, which is slow if they collide.
    let stores_directly = rows.is_multiple_of(S::LANES) && !lines_collide(output.matrix.stride);
    if output.takes_raw_sums() && !is_compensated && stores_directly && output.matrix.element.size() == 4 {
        let to = Target::matrix::<S>(output.matrix.as_mut_ptr(), output.matrix.stride);
        // SAFETY: the output has a line for each column, and each line is a whole number of vectors.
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
