//! The stencil over a channels-last image, which it reads in place.

use super::stencil::Stencil;
use super::{Geometry, Image, Sizes, Taps};
use crate::isa::MAX_LANES;
use crate::os::Scratch;
use std::ops::Range;

/// Some channels of one image.
pub struct Pixels<'a> {
    kernels: &'a Image,
    geometry: &'a Geometry<'a>,
    /// From the first pixel's first of those channels on.
    input: &'a [u8],
    channels: usize,
    /// The columns at which no tap meets padding, which go through the stencil together.
    inner: Range<usize>,
    /// Room for an address for each tap.
    inputs: &'a mut [usize],
    padding: &'a [u32],
}

impl<'a> Pixels<'a> {
    pub fn new(
        kernels: &'a Image,
        geometry: &'a Geometry,
        image: usize,
        channels: Range<usize>,
        scratch: &mut Scratch<'a>,
    ) -> Self {
        let Sizes { element, width, .. } = **geometry;
        assert!(image < geometry.batch && !channels.is_empty() && channels.end <= geometry.channels);
        let first = (image * geometry.input_pixels() * geometry.channels + channels.start) * element.size();
        let (inputs, padding) = (scratch.take(geometry.taps()), scratch.take(channels.len()));
        padding.fill(geometry.padding);
        let inner = width.meeting(0).start..width.meeting(width.kernel - 1).end.min(width.output);
        let input = geometry.tensor().get(first..).unwrap_or_default();
        Pixels { kernels, geometry, input, channels: channels.len(), inner, inputs, padding }
    }

    /// Convolves some output pixels into `[pixel][multiple][channel]`, with the channels rounded up to `MAX_LANES`.
    pub fn convolve(&mut self, taps: &Taps, multiplier: usize, pixels: Range<usize>, sums: &mut [u32]) {
        let Sizes { element, height, width, channels, .. } = **self.geometry;
        let (lanes, pixel_bytes) = (self.channels.next_multiple_of(MAX_LANES), channels * element.size());
        assert!(taps.count() == self.geometry.taps());
        let sums = sums[..pixels.len().saturating_mul(multiplier).saturating_mul(lanes)].as_mut_ptr();
        let (weights, inputs) = (taps.checked(multiplier, lanes), self.inputs.as_mut_ptr().cast::<*const u8>());
        let (input_stride, tap_stride, sums_stride) =
            (width.stride.wrapping_mul(pixel_bytes), 4 * taps.stride, 4 * multiplier * lanes);
        let (mut row, mut column, mut done) = (pixels.start / width.output, pixels.start % width.output, 0);
        while done < pixels.len() {
            let is_inner = self.inner.contains(&column)
                && height.inside(row, 0).is_some()
                && height.inside(row, height.kernel - 1).is_some();
            let rows = if is_inner { (self.inner.end - column).min(pixels.len() - done) } else { 1 };
            // SAFETY: there is room for each tap's input, which is a pixel of the image for all the rows, or else for a
            // single row the padding. The weights and the sums were checked for whole vectors.
            unsafe {
                for tap_row in 0..height.kernel {
                    for tap_column in 0..width.kernel {
                        *inputs.add(tap_row * width.kernel + tap_column) =
                            match (height.inside(row, tap_row), width.inside(column, tap_column)) {
                                (Some(y), Some(x)) => self.input.as_ptr().add((y * width.input + x) * pixel_bytes),
                                _ => self.padding.as_ptr().cast(),
                            };
                    }
                }
                for multiple in 0..multiplier {
                    let (weights, taps) = (weights.add(multiple * taps.count() * taps.stride), taps.count());
                    let (columns, sums) = (self.channels, sums.add((done * multiplier + multiple) * lanes).cast());
                    let stencil =
                        Stencil { inputs, input_stride, taps, weights, tap_stride, rows, columns, sums, sums_stride };
                    (self.kernels.across_channels)(&stencil, element);
                }
            }
            done += rows;
            (row, column) = if column + rows == width.output { (row + 1, 0) } else { (row, column + rows) };
        }
    }
}
