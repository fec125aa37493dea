//! Depthwise convolution of a channels-first image, one channel and one block of its output at a time. Each goes into
//! the phases, through the stencil, and with a few others through the output stage.

use super::Part;
use super::phases::{Phases, most_rows};
use crate::dense::Stencil;
use crate::epilogue::{Edge, STRIP_ROWS, Strip};
use crate::isa::tuning::{DEPTHWISE_SPAN_PER_TAP, DEPTHWISE_STRIDE_PER_TAP, DEPTHWISE_STRIP_SUMS};
use crate::isa::{Arithmetic, Float, Isa, MAX_LANES, Pairs, with_integer_arithmetic};
use crate::matrix::{blocks, even_block_size};
use crate::ops::conv::{Geometry, Shape};
use crate::scratch::Scratch;
use std::ops::Range;

/// The most output columns in a block.
const BLOCK_COLUMNS: usize = 512;

/// Whether the phases of one output row fit, however many taps share a word. They hold all the input between the taps too,
/// so a kernel that skips nearly all of it does better on the dense engine.
pub fn fits(shape: &Shape) -> bool {
    let Shape { kernel, stride, dilation, .. } = *shape;
    let is_compact = (kernel[1] - 1) * dilation[1] <= BLOCK_COLUMNS * stride[1]
        && (kernel[0] - 1) * dilation[0] <= DEPTHWISE_SPAN_PER_TAP * kernel[0]
        && stride[0] <= DEPTHWISE_STRIDE_PER_TAP * kernel[0];
    is_compact && most_rows(shape, BLOCK_COLUMNS) > 0
}

impl Part<'_> {
    /// # Safety
    /// The shape `fits`, the image and the output have the geometry's sizes, and no other thread writes this part.
    pub(super) unsafe fn run_channels_first<S: Isa>(&self, isa: S, shape: &Shape, mut scratch: Scratch) {
        let width = self.geometry.width.output;
        let columns = even_block_size(width, BLOCK_COLUMNS, MAX_LANES).min(width);
        let most = (DEPTHWISE_STRIP_SUMS / self.multiplier / columns).clamp(1, most_rows(shape, columns));
        for rows in blocks(self.rows.clone(), even_block_size(self.rows.len(), most, if most >= 8 { 4 } else { 1 })) {
            for columns in blocks(0..width, columns) {
                let (block, scratch) = ((rows.clone(), columns), scratch.rest());
                // SAFETY: the caller's promise, and the block's phases fit.
                unsafe {
                    match self.words.form.slots {
                        1 => self.run_block::<_, Float>(isa.base(), block, scratch),
                        2 => self.run_block::<S, Pairs>(isa, block, scratch),
                        _ => with_integer_arithmetic!(S, false, |A| self.run_block::<S, A>(isa, block, scratch)),
                    }
                }
            }
        }
    }

    /// # Safety
    /// As for `run_channels_first`. The block is within the part, and the words are of this arithmetic.
    unsafe fn run_block<S: Isa, A: Arithmetic>(
        &self,
        isa: S,
        (rows, columns): (Range<usize>, Range<usize>),
        mut scratch: Scratch,
    ) {
        let Part { layer, multiplier, words, ref inputs, .. } = *self;
        let Geometry { height, width, .. } = *self.geometry;
        let phases =
            Phases::<S, A>::new(isa, self.geometry, layer.input, words.form.taps, (&rows, &columns), &mut scratch);
        let offsets = scratch.take::<usize>(words.count());
        // SAFETY: there is room for each word.
        unsafe { std::slice::from_raw_parts_mut(offsets, words.count()) }
            .iter_mut()
            .zip(phases.offsets().cycle())
            .for_each(|(to, offset)| *to = offset);
        let stride = 4 * (rows.len() * columns.len() + S::LANES).next_multiple_of(S::LANES);
        // Whole rows are one run of the output.
        let run_rows = if columns.len() == width.output { rows.len() } else { 1 };
        let together = ((4 * DEPTHWISE_STRIP_SUMS / stride).min(STRIP_ROWS) / multiplier).max(1);
        let sums = scratch.take::<u8>(together * multiplier * stride);
        let mut stencil = Stencil {
            input: phases.data,
            input_stride: height.stride * phases.pitch,
            rows: rows.len(),
            columns: columns.len(),
            sums_stride: 4 * columns.len(),
            ..self.stencil(offsets)
        };
        let plane_bytes = height.input * width.input * layer.input.size();
        for some in blocks(0..inputs.len(), together) {
            // SAFETY: the caller's promise. Each channel's sums have a vector to spare.
            unsafe {
                for (line, input) in some.clone().enumerate() {
                    phases.fill(self.input.wrapping_add((inputs.start + input) * plane_bytes));
                    for multiple in 0..multiplier {
                        (stencil.weights, stencil.taps) = (words.of(multiple, input), words.used(multiple, input));
                        stencil.sums = sums.add((line * multiplier + multiple) * stride);
                        stencil.run_one_channel::<S, A>(isa);
                    }
                }
                let all = Edge { sums: words.sums, ..Edge::plain(inputs.start * multiplier..inputs.end * multiplier) };
                let channels = all.part(some.start * multiplier..some.end * multiplier);
                for run in blocks(rows.clone(), run_rows) {
                    let pixels = Edge::plain(
                        run.start * width.output + columns.start..(run.end - 1) * width.output + columns.end,
                    );
                    let strip = Strip {
                        data: sums.add((run.start - rows.start) * stencil.sums_stride),
                        stride,
                        rows: channels,
                        columns: Edge { offset: (-layer.input_zero_point - phases.shift).into(), ..pixels },
                        depth: layer.depth,
                        converted: false,
                    };
                    self.output.write(isa, &strip);
                }
            }
        }
    }
}
