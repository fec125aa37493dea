//! The stencil over a channels-last image, which it reads in place.

use super::stencil::{PADDING, Stencil};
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
    /// The columns at which no tap meets padding, which can share their offsets.
    inner: Range<usize>,
    offsets: &'a mut [usize],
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
        let (offsets, padding) = (scratch.take(geometry.taps()), scratch.take(channels.len()));
        padding.fill(geometry.padding);
        let inner = width.meeting(0).start..width.meeting(width.kernel - 1).end.min(width.output);
        let input = geometry.tensor().get(first..).unwrap_or_default();
        Pixels { kernels, geometry, input, channels: channels.len(), inner, offsets, padding }
    }

    /// Convolves some output pixels into `[pixel][multiple][channel]`, with the channels rounded up to `MAX_LANES`.
    pub fn convolve(&mut self, taps: &Taps, multiplier: usize, pixels: Range<usize>, sums: &mut [u32]) {
        let (Sizes { element, height, width, channels, .. }, lanes) =
            (**self.geometry, self.channels.next_multiple_of(MAX_LANES));
        assert!(
            taps.count() == self.geometry.taps()
                && pixels.len().saturating_mul(multiplier).saturating_mul(lanes) <= sums.len()
        );
        let (mut row, mut column, mut done) = (pixels.start / width.output, pixels.start % width.output, 0);
        while done < pixels.len() {
            let is_inside = height.inside(row, 0).is_some() && height.inside(row, height.kernel - 1).is_some();
            let count = if is_inside && self.inner.contains(&column) {
                (self.inner.end - column).min(pixels.len() - done)
            } else {
                1
            };
            for (tap_row, offsets) in (0..height.kernel).zip(self.offsets.chunks_mut(width.kernel)) {
                for (tap_column, offset) in offsets.iter_mut().enumerate() {
                    *offset = match (height.inside(row, tap_row), width.inside(column, tap_column)) {
                        (Some(y), Some(x)) => (y * width.input + x) * channels * element.size(),
                        _ => PADDING,
                    };
                }
            }
            for multiple in 0..multiplier {
                let stencil = Stencil {
                    input: self.input.as_ptr(),
                    input_stride: width.stride.wrapping_mul(channels * element.size()),
                    padding: self.padding.as_ptr().cast(),
                    offsets: self.offsets.as_ptr(),
                    taps: taps.count(),
                    weights: taps.of(multiple, 0, lanes).as_ptr(),
                    tap_stride: 4 * taps.stride,
                    rows: count,
                    columns: self.channels,
                    sums: sums[(done * multiplier + multiple) * lanes..].as_mut_ptr().cast(),
                    sums_stride: 4 * multiplier * lanes,
                };
                // SAFETY: each offset leads to a pixel of the image, for all the rows, or else for a single row to the
                // padding. The weights and the sums were checked for whole vectors.
                unsafe { (self.kernels.across_channels)(&stencil, element) };
            }
            done += count;
            (row, column) = if column + count == width.output { (row + 1, 0) } else { (row, column + count) };
        }
    }
}
