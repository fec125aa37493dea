//! The description of a layer, which linear and convolution operators share.

use super::{BlockType, Context, Scalar, check};
use crate::epilogue::Activation;
use crate::error::{Result, refuse, require};
use crate::formats::Format;
use crate::formats::layer::{self, Conversion};
use crate::formats::source::{PerChannel, RawWeights};
use crate::ops::choice::Strategy;
use crate::ops::quantized::{InputQuantization, MOST_FLOAT_INPUTS};
use crate::view::{Element, Layout, Memory, Number, Unaligned};

/// How an 8-bit or i16 output is rounded, where `t = (scale * sum) * (1 / output_scale)` in f32.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Rounding {
    /// `t.round_ties_even() + output_zero_point`.
    #[default]
    Even,
    /// `(t + output_zero_point).round()`: ties go away from zero.
    Away,
}

/// What a prepared operator chose.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Info {
    /// [`Strategy::Dense`] or [`Strategy::Sparse`].
    pub strategy: Strategy,
    /// The format that the run reads.
    pub format: Format,
    /// The share of the weights that are not zero. An integer is zero if it equals its zero point.
    pub density: f64,
    /// The memory that the operator holds.
    pub bytes: usize,
    /// The size of what the dense format would multiply: 32 for floats, and 8 for bytes unless they must be widened to
    /// 16.
    pub multiply_bits: u32,
}

impl Info {
    pub(super) fn new(format: Format, [nonzeros, weights]: [usize; 2], bytes: usize, multiply_bits: u32) -> Info {
        let strategy =
            if matches!(format, Format::Dense | Format::Blocks) { Strategy::Dense } else { Strategy::Sparse };
        Info { strategy, format, density: nonzeros as f64 / weights.max(1) as f64, bytes, multiply_bits }
    }
}

/// A layer's types, weights and quantization. Settings that the types do not use are not read.
///
/// Float layers take f32 inputs with f32, bf16 or f16 weights, and give f32. Integer layers take u8 or i8 inputs with
/// u8 or i8 weights. With S the exact sum of (input - its zero point) * (weight - its zero point) plus the bias, their
/// output is S modulo 2^32 for i32, `scale * S` for f32, and for u8 and i8 as [`Rounding`] says, clamped to the type.
/// An i16 input takes i8 or i16 weights, and gives i16 in the same way.
///
/// ```
/// use sparq::{Context, Layer, Linear};
///
/// // The sum is 2.7e9, which no i32 holds.
/// let layer = Layer::new::<i16, i16, i16>(&[30_000; 3]).scales(&[1e-5]);
/// let mut output = [0i16];
/// Linear::new(&layer, 1, 3)?.run(&Context::default(), 1, &[30_000i16; 3], &mut output)?;
/// assert_eq!(output, [27_000]);
/// # Ok::<(), sparq::Error>(())
/// ```
#[derive(Clone, Copy)]
pub struct Layer<'a> {
    /// Of the input, the weights and the output.
    pub(crate) types: [Element; 3],
    pub(crate) weights: Memory<'a>,
    pub(crate) bias: Option<(Memory<'a>, Element)>,
    pub(crate) input_zero_point: i32,
    pub(crate) output_zero_point: i32,
    /// Each array comes with its length.
    pub(crate) weight_zero_points: (Memory<'a>, usize),
    pub(crate) scales: (Memory<'a>, usize),
    pub(crate) output_scale: f32,
    pub(crate) rounding: Rounding,
    pub(crate) activation: Activation,
    pub(crate) strategy: Strategy,
    pub(crate) input_quantization: InputQuantization,
    /// If there are blocks, the weights are their bytes.
    pub(crate) blocks: Option<BlockType<'a>>,
    pub(crate) context: Context,
}

impl<'a> Layer<'a> {
    /// A layer from inputs of the type `I` to outputs of the type `O`, with no bias, zero points of 0 and scales of 1.
    pub fn new<I: Scalar, W: Scalar, O: Scalar>(weights: &'a [W]) -> Self {
        Layer {
            types: [I::ELEMENT, W::ELEMENT, O::ELEMENT],
            weights: weights.into(),
            bias: None,
            input_zero_point: 0,
            output_zero_point: 0,
            weight_zero_points: ([0i32].as_slice().into(), 1),
            scales: ([1f32].as_slice().into(), 1),
            output_scale: 1.0,
            rounding: Rounding::Even,
            activation: Activation::None,
            strategy: Strategy::Auto,
            input_quantization: InputQuantization::Fixed,
            blocks: None,
            context: Context::default(),
        }
    }

    /// One for each output channel: i32 for integer inputs whose quantization is fixed, and otherwise f32.
    pub fn bias<B: Scalar>(self, bias: &'a [B]) -> Self {
        Layer { bias: Some((bias.into(), B::ELEMENT)), ..self }
    }

    /// Within the input's type.
    pub fn input_zero_point(self, input_zero_point: i32) -> Self {
        Layer { input_zero_point, ..self }
    }

    /// One, or one for each output channel.
    pub fn weight_zero_points(self, zero_points: &'a [i32]) -> Self {
        Layer { weight_zero_points: (zero_points.into(), zero_points.len()), ..self }
    }

    /// The input's scale times the weights' scale: one, or one for each output channel. They are finite.
    pub fn scales(self, scales: &'a [f32]) -> Self {
        Layer { scales: (scales.into(), scales.len()), ..self }
    }

    /// For an 8-bit or i16 output. The scale and its reciprocal are finite, and the zero point is within the type.
    pub fn output_quantization(self, output_scale: f32, output_zero_point: i32, rounding: Rounding) -> Self {
        Layer { output_scale, output_zero_point, rounding, ..self }
    }

    /// What is applied to each output.
    pub fn activation(self, activation: Activation) -> Self {
        Layer { activation, ..self }
    }

    /// Lets a linear layer with 8-bit weights and an f32 output take f32 inputs, or integers whose scales come with
    /// each run. Its scales are then the weights' alone.
    pub fn input_quantization(self, input_quantization: InputQuantization) -> Self {
        Layer { input_quantization, ..self }
    }

    /// Which engine runs the layer.
    pub fn strategy(self, strategy: Strategy) -> Self {
        Layer { strategy, ..self }
    }

    /// The threads that preparing may use. Only weights in blocks use them.
    pub fn context(self, context: &Context) -> Self {
        Layer { context: *context, ..self }
    }

    /// Checks a layer whose weights have a line for each channel if `row_major`, and otherwise for each step of the
    /// depth.
    pub(super) fn check(&self, sizes: [usize; 2], row_major: bool) -> Result<(layer::Layer<'a>, RawWeights<'a>)> {
        if self.blocks.is_some() {
            refuse!(Unsupported, "a weight_type of blocks is only for a linear layer from all its weights");
        }
        let (layout, layer) =
            (Layout::dense(self.types[1], row_major, sizes), self.check_without_weights(sizes, sizes[1])?);
        Ok((
            layer,
            RawWeights {
                bytes: self.weight_bytes(sizes[0] * sizes[1])?,
                layout,
                zero_points: layer.weight_zero_points,
            },
        ))
    }

    pub(super) fn weight_bytes(&self, count: usize) -> Result<&'a [u8]> {
        check::array("weights", self.weights, self.types[1], count).map(Unaligned::bytes)
    }

    /// No channel has more than `most_terms` weights that are not zero.
    pub(super) fn check_without_weights(&self, sizes: [usize; 2], most_terms: usize) -> Result<layer::Layer<'a>> {
        use Element::*;
        let (Layer { types: [given, weight, output], activation, output_scale, .. }, [channels, depth]) =
            (*self, sizes);
        let is_dynamic = self.input_quantization != InputQuantization::Fixed;
        let is_known = match (self.types, self.blocks) {
            ([F32, U8, F32], Some(_)) => !is_dynamic,
            (_, Some(_)) => false,
            ([F32 | U8 | I8, U8 | I8, F32], _) if is_dynamic => true,
            ([F32, F32 | Bf16 | F16, F32] | [U8 | I8, U8 | I8, U8 | I8 | I32 | F32], _) => !is_dynamic,
            ([I16, I8 | I16, I16], _) => !is_dynamic,
            _ => false,
        };
        if !is_known {
            let (mode, blocks) = (self.input_quantization, if self.blocks.is_some() { " in blocks" } else { "" });
            refuse!(
                Unsupported,
                "no layer has input_type {given:?}, weight_type {weight:?}{blocks}, output_type {output:?} and input_quantization {mode:?}"
            );
        }
        let needs_scale = match activation {
            Activation::None | Activation::Relu => None,
            Activation::Relu6 => Some("RELU6"),
            Activation::Gelu => Some("GELU"),
            Activation::GeluTanh => Some("GELU_TANH"),
            Activation::Silu => Some("SILU"),
            Activation::HardSwish => Some("HARD_SWISH"),
        };
        if let (I32, Some(name)) = (output, needs_scale) {
            refuse!(Unsupported, "activation {name} needs a scale, which output_type I32 does not have");
        }
        let input = if given == F32 && is_dynamic { U8 } else { given };
        let (mut zero_points, mut scales, mut bias) = (PerChannel::uniform(0), PerChannel::uniform(1.0), &[][..]);
        if input != F32 && self.weight_zero_points.1 != 0 {
            zero_points =
                per_channel(["weight_zero_points", "weight_zero_point_count"], self.weight_zero_points, channels)?;
        }
        if input != F32 && output != I32 {
            scales = per_channel(["scales", "scale_count"], self.scales, channels)?;
        }
        if let Some((memory, element)) = self.bias {
            check::same_type("bias", element, if input == F32 || is_dynamic { F32 } else { I32 })?;
            bias = check::array("bias", memory, element, channels)?;
        }
        let output_zero_point = zero_point("output_zero_point", self.output_zero_point, output)?;
        let round_away = self.rounding == Rounding::Away;
        let conversion =
            Conversion { bias, scales, activation, output, output_scale, output_zero_point, round_away, is_dynamic };
        let input = (input, if is_dynamic { 0 } else { zero_point("input_zero_point", self.input_zero_point, input)? });
        let layer =
            layer::Layer::new(input, (&Layout::dense(weight, true, sizes), zero_points), conversion, most_terms);
        if is_dynamic && given == F32 && depth > MOST_FLOAT_INPUTS {
            refuse!(
                Unsupported,
                "in_features = {depth} is above {MOST_FLOAT_INPUTS}, the most f32 inputs that a layer quantizes"
            );
        }
        if is_dynamic && layer.wide {
            refuse!(
                Unsupported,
                "in_features = {depth} and weight_zero_points let sums leave i32, which only a FIXED input_quantization allows"
            );
        }
        Ok(layer)
    }

    /// Refuses scales that would turn outputs into nonsense. `checked` is this layer.
    pub(super) fn check_scales(&self, checked: &layer::Layer) -> Result {
        if let Some((channel, scale)) = checked.scales.all().enumerate().find(|(_, scale)| !scale.is_finite()) {
            refuse!(InvalidArgument, "scales[{channel}] = {scale:?} is not finite");
        }
        let (scale, is_used) = (self.output_scale, is_quantized(checked.output));
        require!(
            !is_used || (scale.is_finite() && scale.recip().is_finite()),
            "output_scale = {scale:?} or its reciprocal is not finite"
        );
        Ok(())
    }
}

/// Whether the type has a scale and a zero point.
fn is_quantized(element: Element) -> bool {
    matches!(element, Element::U8 | Element::I8 | Element::I16)
}

/// The zero point, if the type has one.
fn zero_point(name: &'static str, value: i32, element: Element) -> Result<i32> {
    require!(!is_quantized(element) || element.holds(value), "{name} = {value} is outside the range of {element:?}");
    Ok(if is_quantized(element) { value } else { 0 })
}

fn per_channel<'a, T: Number + Default + PartialEq>(
    [name, count_name]: [&'static str; 2],
    (memory, count): (Memory<'a>, usize),
    channels: usize,
) -> Result<PerChannel<'a, T>> {
    require!(count == 1 || count == channels, "{count_name} = {count} is neither 1 nor the {channels} output channels");
    let values = check::array::<T>(name, memory, Element::I32, count)?;
    let uniform = values.first().map(Unaligned::get).unwrap_or_default();
    // Exporters often write one value many times, and one value is cheaper to apply.
    let differ = values.iter().skip(1).fold(false, |differ, value| differ | (value.get() != uniform));
    Ok(PerChannel { values: if differ { values } else { &[] }, uniform })
}
