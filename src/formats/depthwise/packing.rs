//! Packs depthwise weights as `[output of an input channel][KR group][input channel]`.
//!
//! Integer weights are stored less their zero point, which may leave the range of i8. So with a KR of 4, the main
//! groups are followed by as many again that hold the excess.

use super::driver::{TapSource, applies, convolve};
use super::{Grouping, Kernels, Taps, most_taps_in_group};
use crate::buffer::{Buffer, try_box};
use crate::error::Result;
use crate::formats::layer::Layer;
use crate::formats::source::RawWeights;
use crate::formats::{Format, PackedWeights, Products, Request};
use crate::isa::MAX_LANES;
use crate::os::{Scratch, Threads};
use crate::pack::im2col::Shape;
use crate::tasks::Path;
use crate::view::blocks;
use std::ops::Range;

/// The caller's weights, which each task packs for itself.
pub struct Unprepared<'a> {
    weights: &'a RawWeights<'a>,
    width: usize,
    multiplier: usize,
    /// The layout of the packed weights, without their arrays.
    taps: Taps<'static>,
}

impl<'a> Unprepared<'a> {
    /// `reach` is the greatest distance of an integer weight from its zero point.
    pub fn new(kernels: &Kernels, weights: &'a RawWeights, reach: u64, shape: &Shape) -> Self {
        let ([height, width], most) = (shape.kernel, most_taps_in_group(shape).min(shape.kernel[1]));
        let main_groups = |taps: usize| height * width.div_ceil(taps);
        let takes_bytes = kernels.packing.kr() == 4 && most > 2 && reach <= 2 * i8::MAX as u64;
        let (kr, taps) = match () {
            _ if weights.layout.element.is_float() => (1, 1),
            _ if takes_bytes => (4, most.min(4)),
            _ => (2, most.min(2)),
        };
        let taps = Taps {
            grouping: Grouping { kr, taps },
            main_groups: main_groups(taps),
            k_groups: &[],
            stride: 0,
            sums: &[],
        };
        Unprepared { weights, width, multiplier: weights.layout.rows / shape.in_channels, taps }
    }

    fn prepare(&self) -> Result<PackedTaps> {
        let inputs = self.weights.layout.rows / self.multiplier;
        let stride = inputs.next_multiple_of(MAX_LANES);
        let mut data = Buffer::zeroed(self.multiplier * self.taps.count() * stride)?;
        let mut sums = Buffer::zeroed(self.multiplier * inputs)?;
        self.fill(0..inputs, stride, &mut data, &mut sums);
        Ok(PackedTaps { taps: Taps { stride, ..self.taps }, multiplier: self.multiplier, data, sums })
    }

    /// The groups and the sums must start as zeros.
    fn fill(&self, inputs: Range<usize>, stride: usize, k_groups: &mut [u32], sums: &mut [i32]) {
        let (Taps { grouping, main_groups, .. }, multiplier, count) = (self.taps, self.multiplier, inputs.len());
        let (bits, kernel) = (32 / grouping.kr, blocks(0..self.weights.layout.columns, self.width));
        for (k_group, taps) in kernel.flat_map(|row| blocks(row, grouping.taps)).enumerate() {
            for (slot, tap) in taps.enumerate() {
                for output_index in 0..multiplier {
                    let (own, later) =
                        k_groups[(output_index * self.taps.count() + k_group) * stride..].split_at_mut(count);
                    let (first, sums) = ([inputs.start * multiplier + output_index, tap], &mut sums[output_index..]);
                    self.weights.walk(
                        first,
                        [multiplier, 0],
                        count,
                        #[inline(always)]
                        |index, weight| {
                            let mut weight = weight as i32;
                            sums[index * multiplier] = sums[index * multiplier].wrapping_add(weight);
                            if i8::try_from(weight).is_err() && grouping.kr == 4 {
                                later[main_groups * stride - count + index] |=
                                    u32::from((weight / 2) as u8) << (8 * slot);
                                weight -= weight / 2;
                            }
                            own[index] |= (weight as u32 & u32::MAX >> (32 - bits)) << (bits * slot);
                        },
                    );
                }
            }
        }
    }
}

impl TapSource for Unprepared<'_> {
    fn taps<'s>(&'s self, inputs: Range<usize>, scratch: &mut Scratch<'s>) -> Taps<'s> {
        let stride = inputs.len().next_multiple_of(MAX_LANES);
        let (k_groups, sums) =
            (scratch.take(self.multiplier * self.taps.count() * stride), scratch.take(self.multiplier * stride));
        k_groups.fill(0);
        sums.fill(0);
        self.fill(inputs, stride, k_groups, sums);
        Taps { k_groups, stride, sums, ..self.taps }
    }
}

/// The weights of all channels, packed once.
struct PackedTaps {
    /// The layout of the packed weights, without their arrays.
    taps: Taps<'static>,
    multiplier: usize,
    data: Buffer<u32>,
    sums: Buffer<i32>,
}

impl PackedTaps {
    fn bytes(&self) -> usize {
        self.data.bytes() + self.sums.bytes()
    }
}

impl TapSource for PackedTaps {
    fn taps<'s>(&'s self, inputs: Range<usize>, _: &mut Scratch<'s>) -> Taps<'s> {
        Taps { k_groups: &self.data[inputs.start..], sums: &self.sums[inputs.start * self.multiplier..], ..self.taps }
    }
}

struct DepthwiseWeights {
    kernels: &'static Kernels,
    multiply_bits: u32,
    upright: (Shape, PackedTaps),
    /// A kernel that is one column is also packed as a row, for images that are one pixel wide.
    as_row: Option<(Shape, PackedTaps)>,
}

/// Returns the transposed shape, if the kernel is one column and this format can run it as a row.
pub fn as_row(shape: &Shape, channels: usize) -> Option<Shape> {
    (shape.kernel[0] > 1 && shape.kernel[1] == 1).then(|| shape.transposed()).filter(|row| applies(row, channels))
}

/// The format must be one that `applies` to the shape.
pub fn pack(kernels: &'static Kernels, request: &Request, shape: Shape) -> Result<Box<dyn PackedWeights>> {
    let Request { layer, weights, .. } = *request;
    let pack_as = |shape| {
        weights
            .map_dense(|weights| Ok((shape, Unprepared::new(kernels, weights, layer.weight_reach, &shape).prepare()?)))
    };
    let as_row = as_row(&shape, layer.channels).map(pack_as).transpose()?;
    let multiply_bits = if layer.input.is_float() { 32 } else { 32 / kernels.packing.kr() as u32 };
    Ok(try_box(DepthwiseWeights { kernels, multiply_bits, upright: pack_as(shape)?, as_row })?)
}

impl PackedWeights for DepthwiseWeights {
    fn format(&self) -> Format {
        Format::Dense
    }

    fn bytes(&self) -> usize {
        size_of::<Self>() + self.upright.1.bytes() + self.as_row.as_ref().map_or(0, |(_, taps)| taps.bytes())
    }

    fn multiply(&self, threads: &Threads, layer: &Layer, products: Products) -> Result<Path> {
        let is_row = products.inputs.images().geometry.height.kernel == 1;
        let (shape, taps) = self.as_row.as_ref().filter(|_| is_row).unwrap_or(&self.upright);
        convolve(self.kernels, threads, (layer, shape), taps, products)
    }

    fn multiply_bits(&self) -> Option<u32> {
        Some(self.multiply_bits)
    }
}
