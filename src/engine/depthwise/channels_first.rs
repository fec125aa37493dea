//! Depthwise convolution of a channels-first image, one channel and one block of its output at a time. Each goes into
//! the phases, through the stencil, and with a few others through the output stage.

use super::Depthwise;
use crate::engine::tasks::Part;
use crate::engine::tuning::{DEPTHWISE_SPAN_PER_TAP, DEPTHWISE_STRIDE_PER_TAP, DEPTHWISE_STRIP_SUMS};
use crate::isa::MAX_LANES;
use crate::kernels::image::{Phases, Shape, Taps, most_phase_rows};
use crate::kernels::output::{Edge, STRIP_ROWS, Strip};
use crate::os::Scratch;
use crate::view::{blocks, even_block_size, shifted};
use std::ops::Range;

/// The most output columns in a block.
const BLOCK_COLUMNS: usize = 512;

/// Whether the phases of one output row fit, however many taps share a word. They hold all the input between the taps too,
/// so a kernel that skips nearly all of it does better on the dense engine.
pub fn fits(shape: &Shape) -> bool {
    let Shape { kernel, stride, dilation, .. } = *shape;
    let is_compact = (kernel[1] - 1) * dilation[1]
        <= (BLOCK_COLUMNS * stride[1]).max(DEPTHWISE_SPAN_PER_TAP * kernel[1])
        && (kernel[0] - 1) * dilation[0] <= DEPTHWISE_SPAN_PER_TAP * kernel[0]
        && stride[0] <= DEPTHWISE_STRIDE_PER_TAP * kernel[0];
    is_compact && most_phase_rows(shape, BLOCK_COLUMNS) > 0
}

impl Depthwise<'_> {
    pub(super) fn channels_first(&self, taps: &Taps, inputs: Range<usize>, part: Part, mut scratch: Scratch) {
        let (Depthwise { kernels, geometry, multiplier, .. }, width) = (*self, self.geometry.width.output);
        let (top, height, mut output) = (part.rows.start / width, part.rows.len() / width, part.output.transposed());
        let block_columns = even_block_size(width, BLOCK_COLUMNS, MAX_LANES).min(width);
        let most =
            (DEPTHWISE_STRIP_SUMS / multiplier / block_columns).clamp(1, most_phase_rows(self.shape, block_columns));
        for rows in blocks(0..height, even_block_size(height, most, if most >= 8 { 4 } else { 1 })) {
            for columns in blocks(0..width, block_columns) {
                let mut scratch = scratch.rest();
                let mut phases =
                    Phases::new(&kernels.image, geometry, taps.form, [&shifted(&rows, top), &columns], &mut scratch);
                let pixels = Edge { offset: (-self.input_zero_point - phases.shift).into(), ..Edge::default() };
                let stride = kernels.image.words.padded(rows.len() * columns.len() + kernels.image.words.lanes());
                let together = ((DEPTHWISE_STRIP_SUMS / stride).min(STRIP_ROWS) / multiplier).max(1);
                let sums = scratch.take::<u32>(together * multiplier * stride);
                for some in blocks(0..inputs.len(), together) {
                    let planes = shifted(&some, part.item * geometry.channels + inputs.start);
                    phases.convolve(planes, (taps, some.start), multiplier, sums, stride);
                    let channels = some.start * multiplier..some.end * multiplier;
                    let edge = Edge { sums: &taps.sums[channels.clone()], ..Edge::default() };
                    // Whole rows are one run of the output.
                    for run in blocks(rows.clone(), if columns.len() == width { rows.len() } else { 1 }) {
                        let plain = Strip::plain(&mut sums[(run.start - rows.start) * columns.len()..], stride);
                        let mut strip = Strip { rows: edge, columns: pixels, depth: geometry.taps(), ..plain };
                        let run = run.start * width + columns.start..(run.end - 1) * width + columns.end;
                        (kernels.write)(&mut strip, &mut output.block(channels.clone(), run));
                    }
                }
            }
        }
    }
}
