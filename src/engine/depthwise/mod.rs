//! Depthwise convolution on the stencil tile. Its lanes run along the channels if those come last in memory, and
//! otherwise along the rows of one channel.

mod channels_first;
mod channels_last;

use super::tasks::Axis;
use super::tuning::{depthwise_part_channels, stencil_cycles};
use super::{Outputs, Path};
use crate::error::Result;
use crate::isa::MAX_LANES;
use crate::kernels::Kernels;
use crate::kernels::image::{Geometry, Shape, Taps};
use crate::os::{Scratch, Threads};
use std::ops::Range;

/// Beyond these, the dense engine does better or the scratch would not do.
const MOST_TAPS: usize = PART_WORDS / MAX_LANES;
const MOST_MULTIPLIER: usize = 8;
/// The most words of a part's weights.
const PART_WORDS: usize = 1 << 17;

pub fn applies(shape: &Shape, out_channels: usize) -> bool {
    shape.in_channels == shape.groups
        && (1..=MOST_MULTIPLIER).contains(&(out_channels / shape.groups))
        && shape.kernel[0] * shape.kernel[1] <= MOST_TAPS / (out_channels / shape.groups)
        && (shape.channels_last || channels_first::fits(shape))
}

/// Gives the weights of some input channels, in the stencil's form.
pub trait TapSource: Sync {
    fn taps<'s>(&'s self, inputs: Range<usize>, scratch: &mut Scratch<'s>) -> Taps<'s>;
}

#[derive(Clone, Copy)]
pub struct Depthwise<'a> {
    pub kernels: &'a Kernels,
    pub shape: &'a Shape,
    pub geometry: &'a Geometry<'a>,
    pub input_zero_point: i32,
    /// Output channels for each input channel.
    pub multiplier: usize,
}

impl Depthwise<'_> {
    /// Each output is an image's pixels by its channels, and is not empty.
    pub fn convolve(&self, threads: &Threads, weights: &dyn TapSource, outputs: Outputs) -> Result<Path> {
        let (Depthwise { geometry, multiplier, .. }, channels_last) = (*self, self.shape.channels_last);
        let all = geometry.batch * geometry.output_pixels() * geometry.channels * multiplier;
        let cycles = stencil_cycles(self.kernels.image.words, all, geometry.taps());
        // Threads that share rows of channels-last output would share its cache lines.
        let (overhead, unit) =
            if channels_last { (4 * MAX_LANES * multiplier, MAX_LANES * multiplier) } else { (0, multiplier) };
        let pixels = Axis { most: geometry.output_pixels(), unit: geometry.width.output, overhead };
        let most = depthwise_part_channels(geometry.taps(), channels_last).min(PART_WORDS / geometry.taps());
        let most = (most / multiplier / MAX_LANES).max(1) * MAX_LANES * multiplier;
        outputs.share(
            threads,
            cycles,
            [pixels, Axis { most, unit, overhead: geometry.width.output }],
            &|part, mut scratch| {
                let (inputs, mut scratch) =
                    (part.columns.start / multiplier..part.columns.end / multiplier, scratch.rest());
                let taps = weights.taps(inputs.clone(), &mut scratch);
                if channels_last {
                    self.channels_last(&taps, inputs, part, scratch)
                } else {
                    self.channels_first(&taps, inputs, part, scratch)
                }
            },
        )?;
        Ok("depthwise")
    }
}
