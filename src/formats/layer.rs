//! A layer's types, quantization and epilogue, as the caller describes them and as a prepared operator keeps them.

use super::source::PerChannel;
use crate::buffer::Buffer;
use crate::epilogue::{Activation, AddResidual, Blend, Epilogue, PostOps, Quantize, Sum};
use crate::error::Result;
use crate::view::{Element, Layout, Unaligned, part_if_any};
use std::ops::Range;

/// The formats with i32 accumulators take weights up to this far from their zero point.
const MOST_WEIGHT_REACH: u64 = 512;

/// The greatest distance of an integer of this type from the zero point.
fn reach(element: Element, zero_point: i32) -> u64 {
    let [least, greatest] = element.range().map(|end| end.abs_diff(zero_point));
    least.max(greatest).into()
}

/// The settings from which the epilogue is made.
#[derive(Clone, Copy)]
pub struct Conversion<'a> {
    /// An i32 or an f32 for each channel. It is empty if there is no bias.
    pub bias: &'a [Unaligned<u32>],
    pub scales: PerChannel<'a, f32>,
    pub activation: Activation,
    pub output: Element,
    pub output_scale: f32,
    pub output_zero_point: i32,
    pub round_away: bool,
    /// The input's scales and zero points come with each run, and the bias is f32.
    pub is_dynamic: bool,
}

/// Everything about a layer but its weights and its geometry.
#[derive(Clone, Copy)]
pub struct Layer<'a> {
    pub input: Element,
    pub input_zero_point: i32,
    pub weight: Element,
    pub output: Element,
    pub channels: usize,
    /// The products in each sum.
    pub k: usize,
    pub weight_zero_points: PerChannel<'a, i32>,
    /// The greatest distance of an integer weight from its zero point. For i16 weights it is that of either byte.
    pub weight_reach: u64,
    /// The layer needs [`super::wide`]: its input is i16, its sums may leave i32, or a zero point is far outside its
    /// type.
    pub wide: bool,
    /// The sums of products of single bytes, without the bias, stay within i32.
    pub byte_sums_fit: bool,
    pub post_ops: PostOps,
    pub bias: &'a [Unaligned<u32>],
    pub scales: PerChannel<'a, f32>,
}

impl<'a> Layer<'a> {
    /// `most_terms` bounds the non-zero weights of any one channel.
    pub fn new(
        (input, input_zero_point): (Element, i32),
        (layout, weight_zero_points): (&Layout, PerChannel<'a, i32>),
        conversion: Conversion<'a>,
        most_terms: usize,
    ) -> Self {
        let Conversion { bias, scales, activation, output, output_scale, output_zero_point, round_away, is_dynamic } =
            conversion;
        let (weight, channels, k) = (layout.element, layout.rows, layout.columns);
        let (mut wide, mut byte_sums_fit, mut weight_reach, mut largest_total) = (false, false, 0, 0.0);
        if !input.is_float() {
            let byte_reach = |zero_point: i32| match weight {
                Element::I16 => reach(Element::I8, zero_point >> 8).max(255),
                _ => reach(weight, zero_point),
            };
            weight_reach = weight_zero_points.all().map(byte_reach).fold(0, u64::max);
            let largest_weight = weight_reach * if weight == Element::I16 { 256 + 1 } else { 1 };
            let largest_input = if is_dynamic { 255 } else { reach(input, input_zero_point) };
            let largest_bias =
                bias.iter().filter(|_| !is_dynamic).map(|bias| (bias.get() as i32).unsigned_abs()).fold(0, u32::max);
            largest_total = (largest_weight * largest_input) as f64 * most_terms as f64 + f64::from(largest_bias);
            // An i32 output is defined modulo 2^32, so its accumulators may wrap.
            let may_overflow = output != Element::I32 && largest_total > f64::from(i32::MAX);
            let is_near = weight_reach <= MOST_WEIGHT_REACH;
            wide = input == Element::I16 || may_overflow || (k > 0 && !is_near);
            byte_sums_fit = !layout.is_empty() && is_near && 255 * weight_reach * most_terms as u64 <= i32::MAX as u64;
        }
        let post_ops = match output {
            _ if input.is_float() || is_dynamic => PostOps::F32(Blend::PLAIN, activation),
            Element::I32 if activation == Activation::Relu => PostOps::Sum(Sum { low: 0, ..Sum::PLAIN }),
            Element::I32 => PostOps::Sum(Sum::PLAIN),
            Element::F32 => PostOps::Scaled(AddResidual(false), activation),
            _ => {
                // Non-negative floats are ordered like their bits, with NaN last.
                let largest = f32::from_bits(scales.all().map(|scale| scale.abs().to_bits()).fold(0, u32::max))
                    * largest_total as f32;
                PostOps::Quantized(
                    activation,
                    Quantize::new(output, output_scale, output_zero_point, round_away, largest),
                )
            }
        };
        #[rustfmt::skip]
        return Layer {
            input, input_zero_point, weight, output, channels, k, weight_zero_points, weight_reach, wide, byte_sums_fit,
            post_ops, bias, scales,
        };
    }

    /// The epilogue of an output whose columns are the channels.
    #[inline(always)]
    pub fn epilogue(&self) -> Epilogue<'_> {
        let Layer { ref post_ops, bias, scales, .. } = *self;
        Epilogue { bias, scales: scales.values, scale: scales.uniform, ..post_ops.into() }
    }

    /// Adds the bias to an exact sum, and gives the bits that [`Accumulators::complete`](crate::epilogue::Accumulators)
    /// takes.
    #[inline]
    pub fn complete_sum(&self, channel: usize, sum: i128) -> u32 {
        let total = sum + self.bias.get(channel).map_or(0, |bias| i128::from(bias.get() as i32));
        match i64::try_from(total) {
            _ if self.output == Element::I32 => total as u32,
            // Converting an i64 takes one instruction, and an i128 a call.
            Ok(total) => (total as f32).to_bits(),
            Err(_) => (total as f32).to_bits(),
        }
    }

    /// The layer that multiplies one byte of this one's input by one byte of its weights, and gives the plain i32 sums.
    pub fn of_bytes(&self, weight_zero_points: PerChannel<'a, i32>) -> Self {
        Layer {
            input: if self.input == Element::I16 { Element::U8 } else { self.input },
            weight: if self.weight == Element::I16 { Element::I8 } else { self.weight },
            output: Element::I32,
            weight_zero_points,
            wide: false,
            post_ops: PostOps::Sum(Sum::PLAIN),
            ..self.bare()
        }
    }

    /// The layer of some of the channels, whose weights have been padded with zeros to this K.
    pub fn part(&self, channels: Range<usize>, k: usize) -> Self {
        let (bias, scales) = (part_if_any(self.bias, channels.clone()), self.scales.part(channels.clone()));
        let weight_zero_points = self.weight_zero_points.part(channels.clone());
        Layer { channels: channels.len(), k, bias, scales, weight_zero_points, ..*self }
    }

    /// The layer without its per-channel arrays.
    pub fn bare(&self) -> Layer<'static> {
        self.with_arrays([&[]; 3])
    }

    /// The same layer with other arrays for the bias, the scales and the weights' zero points.
    #[inline(always)]
    fn with_arrays<'b>(&self, [bias, scales, zero_points]: [&'b [u32]; 3]) -> Layer<'b> {
        let scales = PerChannel { values: Unaligned::slice(scales), ..self.scales };
        let weight_zero_points = PerChannel { values: Unaligned::slice(zero_points), ..self.weight_zero_points };
        Layer { bias: Unaligned::slice(bias), scales, weight_zero_points, ..*self }
    }
}

/// A layer that owns copies of its per-channel arrays.
pub struct OwnedLayer {
    /// The layer without its per-channel arrays.
    pub bare: Layer<'static>,
    arrays: [Buffer<u32>; 3],
}

impl OwnedLayer {
    pub fn new(layer: &Layer) -> Result<OwnedLayer> {
        let (scales, zero_points) =
            (Unaligned::slice(layer.scales.values), Unaligned::slice(layer.weight_zero_points.values));
        let arrays = [Buffer::copy_of(layer.bias)?, Buffer::copy_of(scales)?, Buffer::copy_of(zero_points)?];
        Ok(OwnedLayer { bare: layer.bare(), arrays })
    }

    /// Lends the layer. With `has_residual`, its epilogue adds the old contents of the f32 output.
    #[inline(always)]
    pub fn get(&self, has_residual: bool) -> Layer<'_> {
        let layer = self.bare.with_arrays([&self.arrays[0], &self.arrays[1], &self.arrays[2]]);
        if has_residual { Layer { post_ops: layer.post_ops.with_residual(), ..layer } } else { layer }
    }

    pub fn bytes(&self) -> usize {
        self.arrays.iter().map(Buffer::bytes).sum()
    }
}
