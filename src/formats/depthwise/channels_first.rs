//! Depthwise convolution with the channels first. For each block of the output, one channel at a time is packed into
//! [`Phases`] and multiplied. A few channels then go through the epilogue together.

use super::driver::Depthwise;
use super::{Phases, TILE_SUMS, Taps, most_phase_rows};
use crate::epilogue::{Accumulators, Compensation, MOST_TILE_ROWS};
use crate::isa::MAX_LANES;
use crate::os::Scratch;
use crate::pack::im2col::Shape;
use crate::tasks::Part;
use crate::view::{blocks, even_block_size, shifted};
use std::ops::Range;

/// The most output columns in a block.
const BLOCK_COLUMNS: usize = 512;
/// For each kernel row, one output row may span and advance by at most so many input rows. Beyond that, copying the
/// rows that no tap reads costs more than using the dense format.
const SPAN_PER_TAP: usize = 16;
const STRIDE_PER_TAP: usize = 4;

/// Whether the phases of one output row fit the scratch, for any KR. They also hold the input between the taps, so a
/// kernel that skips nearly all of its input is left to the dense format.
pub fn fits(shape: &Shape) -> bool {
    let Shape { kernel, stride, dilation, .. } = *shape;
    let is_compact = (kernel[1] - 1) * dilation[1] <= (BLOCK_COLUMNS * stride[1]).max(SPAN_PER_TAP * kernel[1])
        && (kernel[0] - 1) * dilation[0] <= SPAN_PER_TAP * kernel[0]
        && stride[0] <= STRIDE_PER_TAP * kernel[0];
    is_compact && most_phase_rows(shape, BLOCK_COLUMNS) > 0
}

impl Depthwise<'_> {
    pub(super) fn channels_first(&self, taps: &Taps, inputs: Range<usize>, part: Part, mut scratch: Scratch) {
        let (Depthwise { kernels, geometry, multiplier, .. }, width) = (*self, self.geometry.width.output);
        let (top, height, mut output) = (part.rows.start / width, part.rows.len() / width, part.output.transposed());
        let block_columns = even_block_size(width, BLOCK_COLUMNS, MAX_LANES).min(width);
        let most = (TILE_SUMS / multiplier / block_columns).clamp(1, most_phase_rows(self.shape, block_columns));
        for rows in blocks(0..height, even_block_size(height, most, if most >= 8 { 4 } else { 1 })) {
            for columns in blocks(0..width, block_columns) {
                let mut scratch = scratch.rest();
                let mut phases =
                    Phases::new(kernels, geometry, taps.grouping, [&shifted(&rows, top), &columns], &mut scratch);
                let pixels =
                    Compensation { offset: (-self.input_zero_point - phases.shift).into(), ..Compensation::default() };
                let stride = kernels.packing.padded(rows.len() * columns.len() + kernels.packing.lanes());
                let together = ((TILE_SUMS / stride).min(MOST_TILE_ROWS) / multiplier).max(1);
                let sums = scratch.take::<u32>(together * multiplier * stride);
                for subset in blocks(0..inputs.len(), together) {
                    let planes = shifted(&subset, part.item * geometry.channels + inputs.start);
                    phases.convolve(planes, (taps, subset.start), multiplier, sums, stride);
                    let channels = subset.start * multiplier..subset.end * multiplier;
                    let compensation = Compensation { sums: &taps.sums[channels.clone()], ..Compensation::default() };
                    // Whole rows adjoin in the output, so they are written together.
                    for run in blocks(rows.clone(), if columns.len() == width { rows.len() } else { 1 }) {
                        let plain = Accumulators::plain(&mut sums[(run.start - rows.start) * columns.len()..], stride);
                        let mut tile =
                            Accumulators { rows: compensation, columns: pixels, k: geometry.taps(), ..plain };
                        let run = run.start * width + columns.start..(run.end - 1) * width + columns.end;
                        (kernels.epilogue.write)(&mut tile, &mut output.block(channels.clone(), run));
                    }
                }
            }
        }
    }
}
