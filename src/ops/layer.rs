//! A layer's weights and quantization, as the caller describes them and as a prepared operator keeps them.

use crate::buffer::Buffer;
use crate::dense::Factor;
use crate::epilogue::{Blend, Channels, Output, Requantize, Rule, Scale, Sum};
use crate::error::Result;
use crate::matrix::{Element, View};
use std::ops::RangeInclusive;

/// A value for each output channel, or one for all.
#[derive(Clone, Copy)]
pub struct PerChannel<T> {
    /// Null if every channel has `uniform`. It may be misaligned.
    pub values: *const T,
    pub uniform: T,
}

impl<T: Copy> PerChannel<T> {
    /// # Safety
    /// The channel exists.
    #[inline]
    pub unsafe fn get(&self, channel: usize) -> T {
        // SAFETY: the caller's promise.
        if self.values.is_null() { self.uniform } else { unsafe { self.values.add(channel).read_unaligned() } }
    }

    /// # Safety
    /// There are that many channels, for as long as the iterator is used.
    #[inline]
    unsafe fn distinct(&self, channels: usize) -> impl Iterator<Item = T> {
        // SAFETY: the caller's promise.
        (0..if self.values.is_null() { 1 } else { channels }).map(|channel| unsafe { self.get(channel) })
    }
}

/// How sums become outputs.
pub struct Conversion {
    pub output: Element,
    pub output_scale: f32,
    pub output_zero_point: i32,
    pub round_away: bool,
    /// The activation, as bounds on real values.
    pub range: RangeInclusive<f32>,
}

/// Everything about a layer but its geometry. The pointers are the caller's, or a [`Parameters`]'s.
#[derive(Clone, Copy)]
pub struct Layer {
    pub input: Element,
    pub input_zero_point: i32,
    /// One outer index for each output channel.
    pub weights: View,
    pub weight_zero_points: PerChannel<i32>,
    /// No integer of the weights' type is further from its zero point.
    pub weight_reach: u64,
    pub channels: usize,
    /// The products in each sum.
    pub depth: usize,
    pub rule: Rule,
    pub per_channel: Channels,
    /// Sums may leave i32, or zero points are far outside their type: only the dense engine's wide path will do.
    pub wide: bool,
}

// SAFETY: all that it points to is only read.
unsafe impl Sync for Layer {}

impl Layer {
    /// `sizes` are the output channels and the depth.
    ///
    /// # Safety
    /// The bias is null or, like the other arrays, has an element for each channel.
    pub unsafe fn new(
        (input, input_zero_point): (Element, i32),
        (weights, weight_zero_points): (View, PerChannel<i32>),
        [channels, depth]: [usize; 2],
        bias: *const u8,
        scales: PerChannel<f32>,
        conversion: Conversion,
    ) -> Layer {
        let Conversion { output, output_scale, output_zero_point, round_away, range } = conversion;
        let mut per_channel = Channels { bias, scales: scales.values, scale: scales.uniform, ..Channels::NONE };
        let (mut wide, mut weight_reach, mut largest_total) = (false, 0, 0);
        if !input.is_float() {
            let reach = |element: Element, zero_point: i32| {
                let low = if element == Element::I8 { -128 } else { 0 } - i64::from(zero_point);
                low.unsigned_abs().max((low + 255).unsigned_abs())
            };
            // SAFETY: the caller's promise.
            let largest_bias = unsafe {
                let biases = PerChannel { values: bias.cast::<i32>(), uniform: 0 };
                let reaches =
                    weight_zero_points.distinct(channels).map(|zero_point| reach(weights.element, zero_point));
                weight_reach = reaches.fold(0, u64::max);
                biases.distinct(channels).map(i32::unsigned_abs).fold(0, u32::max)
            };
            let largest_sum = (weight_reach * reach(input, input_zero_point)).saturating_mul(depth as u64);
            wide = depth > 0 && (weight_reach > 512 || (output != Element::I32 && largest_sum > i32::MAX as u64));
            largest_total = largest_sum.saturating_add(largest_bias.into());
            per_channel.bias_may_overflow = largest_bias > 0 && largest_total > i32::MAX as u64;
        }
        let rule = match output {
            _ if input.is_float() => Rule::F32(Blend::clamped(range)),
            Element::I32 => Rule::Sum(Sum { accumulate: false, low: *range.start() as i32 }),
            Element::F32 => Rule::Scale(Scale { low: *range.start(), high: *range.end() }),
            _ => {
                // Without their signs, floats are ordered as their bits are, with NaN last.
                // SAFETY: the caller's promise.
                let largest_scale =
                    unsafe { scales.distinct(channels) }.map(|scale| scale.abs().to_bits()).fold(0, u32::max);
                let largest = f32::from_bits(largest_scale) * largest_total as f32;
                Rule::Requantize(Requantize::new(
                    output == Element::I8,
                    output_scale,
                    output_zero_point,
                    round_away,
                    range,
                    largest,
                ))
            }
        };
        Layer {
            input,
            input_zero_point,
            weights,
            weight_zero_points,
            weight_reach,
            channels,
            depth,
            rule,
            per_channel,
            wide,
        }
    }

    /// The weights of the channels from `first` on, for the dense engine.
    #[inline]
    pub fn weights_from(&self, first: usize) -> Factor<'static> {
        let PerChannel { values, uniform } = self.weight_zero_points;
        let zero_points = if values.is_null() { values } else { values.wrapping_add(first) };
        Factor {
            zero_points,
            ..Factor::new(self.weights.starting_at(first, 0), if values.is_null() { -i64::from(uniform) } else { 0 })
        }
    }

    /// An output whose first channel is `first`, and whose lines, `stride` elements apart, are pixels or channels.
    #[inline]
    pub fn output(&self, data: *mut u8, stride: usize, first: usize, channels_last: bool) -> Output {
        Output {
            channels: Channels { in_rows: !channels_last, ..self.per_channel.starting_at(first) },
            ..Output::new(data, stride, self.rule)
        }
    }
}

/// A prepared operator's copies of the arrays with a value for each channel.
pub struct Parameters {
    bias: Buffer<u32>,
    scales: Buffer<f32>,
    zero_points: Buffer<i32>,
}

impl Parameters {
    /// Copies the arrays, and points the layer to the copies.
    ///
    /// # Safety
    /// The layer's arrays are valid.
    pub unsafe fn adopt(layer: &mut Layer) -> Result<Parameters> {
        let count = |is_null: bool| if is_null { 0 } else { layer.channels };
        let (Channels { bias, scales, .. }, zero_points) = (layer.per_channel, layer.weight_zero_points.values);
        // SAFETY: the caller's promise.
        let copies = unsafe {
            Parameters {
                bias: Buffer::copy_of(bias.cast(), count(bias.is_null()))?,
                scales: Buffer::copy_of(scales, count(scales.is_null()))?,
                zero_points: Buffer::copy_of(zero_points, count(zero_points.is_null()))?,
            }
        };
        layer.per_channel.bias = copies.bias.as_ptr_or_null().cast();
        layer.per_channel.scales = copies.scales.as_ptr_or_null();
        layer.weight_zero_points.values = copies.zero_points.as_ptr_or_null();
        Ok(copies)
    }

    pub fn bytes(&self) -> usize {
        self.bias.bytes() + self.scales.bytes() + self.zero_points.bytes()
    }
}
