//! Random layers for the tests, and a reference that computes each output from the definitions in the user docs.

use super::choice;
use crate::epilogue::Activation;
use crate::formats::Format;
use crate::formats::layer::{Conversion, Layer};
use crate::formats::source::{PerChannel, RawWeights};
use crate::levels::Level;
use crate::testing::{Random, Values};
use crate::view::Element::{self, *};
use crate::view::{Layout, Unaligned};
use proptest::prelude::*;
use proptest::sample::select;

#[derive(Clone, Copy, Debug)]
pub struct Quantization {
    pub input: Element,
    weight: Element,
    pub output: Element,
    percent: i64,
    per_channel: [bool; 2],
    /// 0 for none, 1 for ordinary values, 2 for the ends of i32.
    bias: u8,
    /// 0 for a zero of the weights' type, 1 for any of its values, 2 for any i32.
    zero_point: u8,
    round_away: bool,
    activation: Activation,
    output_scale: f32,
}

impl Quantization {
    pub fn any() -> impl Strategy<Value = Quantization> {
        let types = prop_oneof![
            1 => (Just(F32), select(vec![F32, Bf16, F16]), Just(F32)),
            3 => (select(vec![U8, I8]), select(vec![U8, I8]), select(vec![U8, I8, I32, F32])),
            1 => (Just(I16), select(vec![I8, I16]), Just(I16)),
        ];
        let bias = select(vec![0, 1, 1, 1, 2]);
        let zero_point = select(vec![0, 0, 0, 0, 1, 1, 1, 1, 1, 2]);
        let activation = select(vec![Activation::None, Activation::None, Activation::Relu, Activation::Relu6]);
        let output_scale = select(vec![0.0625, 0.0625, -0.0625]);
        (
            types,
            select(vec![0, 3, 10, 40, 100]),
            any::<[bool; 2]>(),
            bias,
            zero_point,
            any::<bool>(),
            activation,
            output_scale,
        )
            .prop_map(
                |(
                    (input, weight, output),
                    percent,
                    per_channel,
                    bias,
                    zero_point,
                    round_away,
                    activation,
                    output_scale,
                )| Quantization {
                    input,
                    weight,
                    output,
                    percent,
                    per_channel,
                    bias,
                    zero_point,
                    round_away,
                    activation: if output == I32 && activation == Activation::Relu6 {
                        Activation::Relu
                    } else {
                        activation
                    },
                    output_scale,
                },
            )
    }
}

pub struct TestLayer {
    quantization: Quantization,
    sizes: [usize; 2],
    row_major: bool,
    weights: Values,
    bias: Option<Values>,
    zero_points: Values,
    scales: Vec<f32>,
    input_zero_point: i32,
    output_zero_point: i32,
}

impl TestLayer {
    pub fn new(
        random: &mut Random,
        quantization: Quantization,
        channels: usize,
        k: usize,
        row_major: bool,
    ) -> TestLayer {
        let Quantization { input, weight, output, percent, per_channel, .. } = quantization;
        let mut any_of = |element| if input == F32 { 0 } else { Values::random(random, element, 1).get(0) };
        let input_zero_point = any_of(input) as i32;
        let output_zero_point = any_of(output) as i32;
        let zero_points =
            Values::from_fn(I32, if per_channel[0] { channels.max(1) } else { 1 }, |_| match quantization.zero_point {
                0 => 0,
                1 => any_of(weight),
                _ => any_of(I32) * 20_000,
            });
        let values = Values::random(random, weight, channels * k);
        // Half of the layers are uneven, as pruned ones are.
        let spread = random.between(0, 1) * percent;
        let percents: Vec<i64> = (0..channels).map(|_| percent + random.between(-spread, spread)).collect();
        // A third of the layers have non-saturating weights, or weights of which only a few pairs saturate.
        let narrows = random.between(0, 2) == 0 && input != F32;
        let middle = if weight == U8 { 128 } else { 0 };
        let outliers = [0, 1, 8][random.between(0, 2) as usize];
        let narrowed = |at: usize, value: i64| match narrows && at % 127 >= outliers {
            true => value.clamp(middle - 64, middle + 64),
            false => value,
        };
        let weights = Values::from_fn(weight, channels * k, |at| {
            let channel = if row_major { at / k } else { at % channels };
            let zero_point = zero_points.get(channel % zero_points.count);
            if random.between(0, 99) < percents[channel] { narrowed(at, values.get(at)) } else { zero_point }
        });
        let bias = match quantization.bias {
            0 => None,
            2 if input != F32 => {
                Some(Values::from_fn(I32, channels, |_| [i32::MIN, i32::MAX, 5][random.between(0, 2) as usize].into()))
            }
            _ => Some(Values::random(random, if input == F32 { F32 } else { I32 }, channels)),
        };
        // Powers of two make rounding ties common. The other scales expose an operation that was fused or merged.
        let least_shift = if weight == I16 { 13 } else { 5 };
        let mut scale =
            || [1.0, 0.77, 1.3][random.between(0, 2) as usize] / (1 << (least_shift + random.between(0, 10))) as f32;
        let scales = (0..if per_channel[1] { channels.max(1) } else { 1 }).map(|_| scale()).collect();
        TestLayer {
            quantization,
            sizes: [channels, k],
            row_major,
            weights,
            bias,
            zero_points,
            scales,
            input_zero_point,
            output_zero_point,
        }
    }

    pub fn layer(&self) -> (Layer<'_>, RawWeights<'_>) {
        let Quantization { input, weight, output, round_away, activation, output_scale, per_channel, .. } =
            self.quantization;
        let zero_points = PerChannel {
            values: if per_channel[0] && input != F32 { Unaligned::slice(&self.zero_points) } else { &[] },
            uniform: self.zero_points.get(0) as i32,
        };
        let scales = PerChannel {
            values: if per_channel[1] { Unaligned::slice(&self.scales) } else { &[] },
            uniform: self.scales[0],
        };
        let weights =
            RawWeights { bytes: &self.weights, layout: Layout::dense(weight, self.row_major, self.sizes), zero_points };
        let bias = Unaligned::slice(self.bias.as_deref().unwrap_or_default());
        let output_zero_point = self.output_zero_point;
        let conversion = Conversion {
            bias,
            scales,
            activation,
            output,
            output_scale,
            output_zero_point,
            round_away,
            is_dynamic: false,
        };
        (
            Layer::new(
                (input, self.input_zero_point),
                (&weights.layout, zero_points),
                conversion,
                weights.layout.columns,
            ),
            weights,
        )
    }

    /// Computes one output. `input` returns the element that each of the channel's weights multiplies, or `None` for
    /// padding.
    pub fn output(&self, channel: usize, input: impl Fn(usize) -> Option<i64>) -> f32 {
        let Quantization { output, round_away, activation, output_scale, .. } = self.quantization;
        let range = match activation {
            Activation::None => (f32::NEG_INFINITY, f32::INFINITY),
            Activation::Relu => (0.0, f32::INFINITY),
            _ => (0.0, 6.0),
        };
        let zero_point = self.zero_points.get(channel % self.zero_points.count);
        let weight = |step| {
            self.weights.get(if self.row_major {
                channel * self.sizes[1] + step
            } else {
                step * self.sizes[0] + channel
            })
        };
        let product = |step| Some((input(step)? - i64::from(self.input_zero_point)) * (weight(step) - zero_point));
        let sum = (0..self.sizes[1]).filter_map(product).sum::<i64>()
            + self.bias.as_ref().map_or(0, |bias| bias.get(channel));
        let real = if self.quantization.input == F32 {
            sum as f32
        } else {
            self.scales[channel % self.scales.len()] * sum as f32
        };
        let steps = real.clamp(range.0, range.1) * (1.0 / output_scale);
        let zero = self.output_zero_point as f32;
        let rounded = if round_away { (steps + zero).round() } else { steps.round_ties_even() + zero };
        match output {
            I32 => (sum as i32 as f32).max(range.0),
            U8 => rounded.clamp(0.0, 255.0),
            I8 => rounded.clamp(-128.0, 127.0),
            I16 => rounded.clamp(-32768.0, 32767.0),
            _ => real.clamp(range.0, range.1),
        }
    }
}

/// The automatic choice, and then each format on its own.
pub fn strategies(level: &Level) -> impl Iterator<Item = choice::Strategy> {
    let formats = level.sparse_formats.iter().map(|sparse| sparse.format()).chain([Format::Dense]);
    [choice::Strategy::Auto].into_iter().chain(formats.map(choice::Strategy::Only))
}
