//! A layer's quantization and output stage, as the caller describes them and as a prepared operator keeps them.

use super::source::PerChannel;
use crate::buffer::Buffer;
use crate::epilogue::{Activation, AddResidual, Blend, Epilogue, PostOps, Quantize, Sum};
use crate::error::Result;
use crate::view::{Element, Layout, Unaligned, part_if_any};
use std::ops::Range;

/// How sums become outputs.
#[derive(Clone, Copy)]
pub struct Conversion<'a> {
    /// Empty, or an i32 or f32 for each channel.
    pub bias: &'a [Unaligned<u32>],
    pub scales: PerChannel<'a, f32>,
    pub activation: Activation,
    pub output: Element,
    pub output_scale: f32,
    pub output_zero_point: i32,
    pub round_away: bool,
    /// The input is integers whose scales and zero points come with each run, and the bias is floats.
    pub is_dynamic: bool,
}

/// Everything about a layer but its weights and its geometry.
#[derive(Clone, Copy)]
pub struct Layer<'a> {
    pub input: Element,
    pub input_zero_point: i32,
    pub output: Element,
    pub channels: usize,
    /// The products in each sum.
    pub k: usize,
    pub weight_zero_points: PerChannel<'a, i32>,
    /// No integer of the weights' type is further from its zero point.
    pub weight_reach: u64,
    /// Sums may leave i32, or zero points are far outside their type: only the dense engine's wide path will do.
    pub wide: bool,
    pub post_ops: PostOps,
    pub bias: &'a [Unaligned<u32>],
    bias_may_overflow: bool,
    pub scales: PerChannel<'a, f32>,
}

impl<'a> Layer<'a> {
    /// No channel has more than `most_terms` weights that are not zero.
    pub fn new(
        (input, input_zero_point): (Element, i32),
        (layout, weight_zero_points): (&Layout, PerChannel<'a, i32>),
        conversion: Conversion<'a>,
        most_terms: usize,
    ) -> Self {
        let Conversion { bias, scales, activation, output, output_scale, output_zero_point, round_away, is_dynamic } =
            conversion;
        let (channels, k) = (layout.rows, layout.columns);
        let (mut wide, mut weight_reach, mut largest_total, mut bias_may_overflow) = (false, 0, 0, false);
        if !input.is_float() {
            let reach = |element: Element, zero_point: i32| {
                let low = if element == Element::I8 { -128 } else { 0 } - i64::from(zero_point);
                low.unsigned_abs().max((low + 255).unsigned_abs())
            };
            weight_reach =
                weight_zero_points.all().map(|zero_point| reach(layout.element, zero_point)).fold(0, u64::max);
            let largest_bias =
                bias.iter().filter(|_| !is_dynamic).map(|bias| (bias.get() as i32).unsigned_abs()).fold(0, u32::max);
            let largest_sum = (weight_reach * if is_dynamic { 255 } else { reach(input, input_zero_point) })
                .saturating_mul(most_terms as u64);
            wide = k > 0 && (weight_reach > 512 || (output != Element::I32 && largest_sum > i32::MAX as u64));
            largest_total = largest_sum.saturating_add(largest_bias.into());
            bias_may_overflow = largest_bias > 0 && largest_total > i32::MAX as u64;
        }
        let post_ops = match output {
            _ if input.is_float() || is_dynamic => PostOps::F32(Blend::PLAIN, activation),
            Element::I32 if activation == Activation::Relu => PostOps::Sum(Sum { low: 0, ..Sum::PLAIN }),
            Element::I32 => PostOps::Sum(Sum::PLAIN),
            Element::F32 => PostOps::Scaled(AddResidual(false), activation),
            _ => {
                // Without their signs, floats are ordered as their bits are, with NaN last.
                let largest = f32::from_bits(scales.all().map(|scale| scale.abs().to_bits()).fold(0, u32::max))
                    * largest_total as f32;
                PostOps::Quantized(
                    activation,
                    Quantize::new(output == Element::I8, output_scale, output_zero_point, round_away, largest),
                )
            }
        };
        #[rustfmt::skip]
        return Layer {
            input, input_zero_point, output, channels, k, weight_zero_points, weight_reach, wide, post_ops, bias,
            bias_may_overflow, scales,
        };
    }

    /// For outputs whose columns are the channels.
    #[inline(always)]
    pub fn epilogue(&self) -> Epilogue<'_> {
        let Layer { ref post_ops, bias, bias_may_overflow, scales, .. } = *self;
        Epilogue {
            post_ops,
            in_rows: false,
            bias,
            bias_may_overflow,
            scales: scales.values,
            scale: scales.uniform,
            dynamic: None,
        }
    }

    /// Some of the channels, whose weights are padded with zeros to this depth.
    pub fn part(&self, channels: Range<usize>, k: usize) -> Self {
        let (bias, scales) = (part_if_any(self.bias, channels.clone()), self.scales.part(channels.clone()));
        let weight_zero_points = self.weight_zero_points.part(channels.clone());
        Layer { channels: channels.len(), k, bias, scales, weight_zero_points, ..*self }
    }

    /// With no arrays.
    pub fn bare(&self) -> Layer<'static> {
        self.with_arrays([&[]; 3])
    }

    /// The same layer on other arrays: the bias, the scales and the weights' zero points.
    #[inline(always)]
    fn with_arrays<'b>(&self, [bias, scales, zero_points]: [&'b [u32]; 3]) -> Layer<'b> {
        let scales = PerChannel { values: Unaligned::slice(scales), ..self.scales };
        let weight_zero_points = PerChannel { values: Unaligned::slice(zero_points), ..self.weight_zero_points };
        Layer { bias: Unaligned::slice(bias), scales, weight_zero_points, ..*self }
    }
}

/// A layer with its own copies of the arrays that have a value for each channel.
pub struct OwnedLayer {
    /// With no arrays.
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

    /// With `has_residual`, the run adds to what its f32 output holds.
    #[inline(always)]
    pub fn get(&self, has_residual: bool) -> Layer<'_> {
        let layer = self.bare.with_arrays([&self.arrays[0], &self.arrays[1], &self.arrays[2]]);
        if has_residual { Layer { post_ops: layer.post_ops.with_residual(), ..layer } } else { layer }
    }

    pub fn bytes(&self) -> usize {
        self.arrays.iter().map(Buffer::bytes).sum()
    }
}
