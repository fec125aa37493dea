//! Shares a depthwise convolution among threads.

use super::{Kernels, Taps, channels_first};
use crate::error::Result;
use crate::formats::Products;
use crate::formats::layer::Layer;
use crate::isa::MAX_LANES;
use crate::os::{Scratch, Threads};
use crate::pack::im2col::{Geometry, Shape};
use crate::tasks::{Axis, Outputs, Path};
use std::ops::Range;

/// Beyond these limits, the dense format is faster or the scratch is too small.
const MOST_TAPS: usize = PART_GROUPS / MAX_LANES;
const MOST_MULTIPLIER: usize = 8;
/// The most KR groups in the weights of one task.
pub(super) const PART_GROUPS: usize = 1 << 17;

pub fn applies(shape: &Shape, out_channels: usize) -> bool {
    shape.in_channels == shape.groups
        && (1..=MOST_MULTIPLIER).contains(&(out_channels / shape.groups))
        && shape.kernel[0] * shape.kernel[1] <= MOST_TAPS / (out_channels / shape.groups)
        && (shape.channels_last || channels_first::fits(shape))
}

/// Gives the packed weights of some input channels.
pub trait TapSource: Sync {
    fn taps<'s>(&'s self, inputs: Range<usize>, scratch: &mut Scratch<'s>) -> Taps<'s>;
}

#[derive(Clone, Copy)]
pub struct Depthwise<'a> {
    pub kernels: &'a Kernels,
    pub shape: &'a Shape,
    pub geometry: &'a Geometry<'a>,
    pub input_zero_point: i32,
    /// The number of output channels for each input channel.
    pub multiplier: usize,
}

/// Runs one product for each image, with all of its channels.
pub fn convolve(
    kernels: &Kernels,
    threads: &Threads,
    (layer, shape): (&Layer, &Shape),
    weights: &dyn TapSource,
    products: Products,
) -> Result<Path> {
    let (geometry, multiplier) = (&products.inputs.images().geometry, layer.channels / shape.in_channels);
    let depthwise = Depthwise { kernels, shape, geometry, input_zero_point: layer.input_zero_point, multiplier };
    depthwise.share(threads, weights, products.outputs)
}

impl Depthwise<'_> {
    /// Each output has a row for each pixel of an image and a column for each channel, and is not empty.
    fn share(&self, threads: &Threads, weights: &dyn TapSource, outputs: Outputs) -> Result<Path> {
        let (Depthwise { geometry, multiplier, .. }, channels_last) = (*self, self.shape.channels_last);
        let all = geometry.batch * geometry.output_pixels() * geometry.channels * multiplier;
        let cycles = (all / self.kernels.packing.lanes()) as f32 * (0.75 * geometry.taps() as f32 + 5.0);
        // Threads that split the channels of a channels-last output would share cache lines, so that is discouraged.
        let (overhead, unit) =
            if channels_last { (4 * MAX_LANES * multiplier, MAX_LANES * multiplier) } else { (0, multiplier) };
        let pixels = Axis { most: geometry.output_pixels(), unit: geometry.width.output, overhead };
        // A larger kernel has more rows and weights to keep in L1, so a task takes fewer channels.
        let most = if channels_last && geometry.taps() > 16 { 64 } else { 256 }.min(PART_GROUPS / geometry.taps());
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
