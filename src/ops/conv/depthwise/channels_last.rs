//! Depthwise convolution of a channels-last image, which the stencil reads in place.

use super::Part;
use crate::dense::Stencil;
use crate::epilogue::{Edge, STRIP_ROWS, Strip};
use crate::isa::tuning::DEPTHWISE_STRIP_SUMS;
use crate::isa::{Isa, MAX_LANES};
use crate::matrix::blocks;
use crate::ops::conv::Geometry;
use crate::scratch::Scratch;

impl Part<'_> {
    /// # Safety
    /// The image and the output have the geometry's sizes, and no other thread writes this part.
    pub(super) unsafe fn run_channels_last<S: Isa>(&self, isa: S, mut scratch: Scratch) {
        let Part { layer, multiplier, words, ref inputs, .. } = *self;
        let Geometry { height, width, channels, .. } = *self.geometry;
        let (size, lanes) = (layer.input.size(), inputs.len().next_multiple_of(MAX_LANES));
        let (pixel_bytes, stride) = (channels * size, 4 * lanes * multiplier);
        let together = (DEPTHWISE_STRIP_SUMS / (lanes * multiplier)).clamp(8, STRIP_ROWS) / 4 * 4;
        let [sums, merged] = [(); 2].map(|_| scratch.take::<u8>(together * stride));
        let (offsets, padding) = (scratch.take::<usize>(words.count()), scratch.take::<u32>(lanes));
        let input = self.input.wrapping_add(inputs.start * size);
        let stencil = Stencil {
            input,
            input_stride: width.stride.wrapping_mul(pixel_bytes),
            columns: inputs.len(),
            sums_stride: stride,
            ..self.stencil(offsets)
        };
        let columns = Edge { sums: words.sums, ..Edge::plain(inputs.start * multiplier..inputs.end * multiplier) };
        // The columns at which no tap meets padding can share their offsets.
        let inner = width.meeting(0).start..width.meeting(width.kernel - 1).end.min(width.output);
        // SAFETY: the caller's promise. Each offset leads to the tensor or, for one pixel, to the padding.
        unsafe {
            std::slice::from_raw_parts_mut(padding, lanes).fill(self.geometry.padding);
            let (mut row, mut column) = (self.rows.start, 0);
            for pixels in blocks(self.rows.start * width.output..self.rows.end * width.output, together) {
                let mut done = 0;
                while done < pixels.len() {
                    let shared = inner.contains(&column)
                        && height.inside(row, 0).is_some()
                        && height.inside(row, height.kernel - 1).is_some();
                    let count = if shared { (inner.end - column).min(pixels.len() - done) } else { 1 };
                    for tap_row in 0..height.kernel {
                        for tap_column in 0..width.kernel {
                            *offsets.add(tap_row * width.kernel + tap_column) =
                                match (height.inside(row, tap_row), width.inside(column, tap_column)) {
                                    (Some(y), Some(x)) => (y * width.input + x) * pixel_bytes,
                                    _ => padding.expose_provenance().wrapping_sub(input.addr()),
                                };
                        }
                    }
                    for multiple in 0..multiplier {
                        Stencil {
                            weights: words.of(multiple, 0),
                            rows: count,
                            sums: sums.add(done * stride + 4 * multiple * lanes),
                            ..stencil
                        }
                        .run_across_channels(isa, layer.input);
                    }
                    done += count;
                    (row, column) = if column + count == width.output { (row + 1, 0) } else { (row, column + count) };
                }
                if multiplier > 1 {
                    for (pixel, multiple) in (0..done * multiplier).map(|line| (line / multiplier, line % multiplier)) {
                        let (from, to) =
                            (sums.add(pixel * stride).cast::<u32>(), merged.add(pixel * stride).cast::<u32>());
                        (0..inputs.len()).for_each(|input| {
                            *to.add(input * multiplier + multiple) = *from.add(multiple * lanes + input)
                        });
                    }
                }
                let (data, rows) = (
                    if multiplier > 1 { merged } else { sums },
                    Edge { offset: (-layer.input_zero_point).into(), ..Edge::plain(pixels) },
                );
                self.output.write(isa, &Strip { data, stride, rows, columns, depth: layer.depth, converted: false });
            }
        }
    }
}
