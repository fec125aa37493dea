//! Depthwise convolution of a channels-last image, a few pixels at a time.

use super::Depthwise;
use crate::engine::tasks::Part;
use crate::engine::tuning::DEPTHWISE_STRIP_SUMS;
use crate::isa::MAX_LANES;
use crate::kernels::image::{Pixels, Taps};
use crate::kernels::output::{Edge, STRIP_ROWS, Strip};
use crate::os::Scratch;
use crate::view::{blocks, shifted};
use std::ops::Range;

impl Depthwise<'_> {
    pub(super) fn channels_last(&self, taps: &Taps, inputs: Range<usize>, mut part: Part, mut scratch: Scratch) {
        let (Depthwise { kernels, geometry, multiplier, .. }, mut scratch) = (*self, scratch.rest());
        let lanes = inputs.len().next_multiple_of(MAX_LANES);
        let stride = lanes * multiplier;
        let together = (DEPTHWISE_STRIP_SUMS / stride).clamp(8, STRIP_ROWS) / 4 * 4;
        let [sums, merged] = [(); 2].map(|_| scratch.take::<u32>(together * stride));
        let mut image = Pixels::new(&kernels.image, geometry, part.item, inputs.clone(), &mut scratch);
        let rows = Edge { offset: (-self.input_zero_point).into(), ..Edge::default() };
        let columns = Edge { sums: taps.sums, ..Edge::default() };
        for pixels in blocks(0..part.rows.len(), together) {
            image.convolve(taps, multiplier, shifted(&pixels, part.rows.start), sums);
            if multiplier > 1 {
                for (from, to) in sums.chunks(stride).zip(merged.chunks_mut(stride)).take(pixels.len()) {
                    for (multiple, from) in from.chunks(lanes).enumerate() {
                        to.chunks_exact_mut(multiplier)
                            .zip(&from[..inputs.len()])
                            .for_each(|(to, sum)| to[multiple] = *sum);
                    }
                }
            }
            let plain = Strip::plain(if multiplier > 1 { merged } else { sums }, stride);
            let mut strip = Strip { rows, columns, depth: geometry.taps(), ..plain };
            (kernels.write)(&mut strip, &mut part.output.block(pixels, 0..part.columns.len()));
        }
    }
}
