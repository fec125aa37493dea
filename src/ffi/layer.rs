//! The description of a layer, which linear and convolution operators share.

use super::check::{Versioned, enumerator, read_sized, write_sized};
use super::context::sparq_context;
use super::options::sparq_input_quantization;
use crate::api::BlockType;
use crate::error::{Result, refuse};
use crate::tasks::Path;
use crate::view::{Element, Memory};
use crate::{Activation, Format, GgufType, Info, InputQuantization, Layer, Rounding, Strategy};
use std::ffi::c_void;
use std::mem::MaybeUninit;

/// Element types. A bf16 is the upper 16 bits of a float.
#[repr(C)]
#[derive(Clone, Copy)]
pub enum sparq_dtype {
    SPARQ_F32 = 0,
    SPARQ_BF16,
    SPARQ_U8,
    SPARQ_I8,
    SPARQ_I32,
    /// IEEE half precision, for weights.
    SPARQ_F16,
    /// Weights of a linear layer in GGUF's blocks, as they lie in the file.
    SPARQ_Q4_0,
    SPARQ_Q8_0,
    SPARQ_Q4_K,
    /// For a layer's input and output together, and then for its weights too.
    SPARQ_I16,
    /// More of GGUF's blocks.
    SPARQ_Q4_1,
    SPARQ_Q5_0,
    SPARQ_Q5_1,
    SPARQ_Q2_K,
    SPARQ_Q3_K,
    SPARQ_Q5_K,
    SPARQ_Q6_K,
    SPARQ_IQ4_NL,
    SPARQ_IQ4_XS,
    SPARQ_MXFP4,
}

/// How an 8-bit or i16 output is rounded, where t = (scale * (float)sum) * (1.0f / output_scale).
#[repr(C)]
#[derive(Clone, Copy)]
pub enum sparq_rounding {
    /// nearbyintf(t) + output_zero_point: ties go to even.
    SPARQ_ROUND_EVEN = 0,
    /// roundf(t + output_zero_point): ties go away from zero.
    SPARQ_ROUND_AWAY,
}

/// Applied to the real value of each output, before any rounding to an integer.
#[repr(C)]
#[derive(Clone, Copy)]
pub enum sparq_activation {
    SPARQ_ACTIVATION_NONE = 0,
    /// At least 0.
    SPARQ_ACTIVATION_RELU,
    /// From 0 to 6. Like those below, it is not for i32 outputs, which have no scale.
    SPARQ_ACTIVATION_RELU6,
    /// x (1 + erf(x / sqrt(2))) / 2.
    SPARQ_ACTIVATION_GELU,
    /// x (1 + tanh(sqrt(2 / pi) (x + 0.044715 x^3))) / 2.
    SPARQ_ACTIVATION_GELU_TANH,
    /// x / (1 + exp(-x)).
    SPARQ_ACTIVATION_SILU,
    /// x clamp(x + 3, 0, 6) / 6.
    SPARQ_ACTIVATION_HARD_SWISH,
}

/// Which engine runs a layer. All give the same integer results.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum sparq_strategy {
    /// The fastest format, judged from the weights' zeros, the shape and the CPU.
    SPARQ_STRATEGY_AUTO = 0,
    SPARQ_STRATEGY_DENSE,
    /// The fastest format that skips zeros.
    SPARQ_STRATEGY_SPARSE,
}

/// A form in which an operator keeps its weights. Later releases may add more.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum sparq_format {
    /// Every weight, zero or not.
    SPARQ_FORMAT_DENSE = 0,
    /// Each channel's non-zeros with their indices, for many zeros.
    SPARQ_FORMAT_COMPRESSED,
    /// A few non-zeros of each of several channels from one window of the input, for any number of rows.
    SPARQ_FORMAT_WINDOWS,
    /// Float channels with equally many non-zeros, three at a time, for many rows.
    SPARQ_FORMAT_BUNDLES,
    /// Weights that were given in quantized blocks.
    SPARQ_FORMAT_BLOCKS,
}

/// A layer's types, weights and quantization. Start from all zeros. Fields that the types do not use are not read.
///
/// Float layers take f32 inputs with float weights or blocks, and give f32. Integer layers take u8 or i8 inputs with u8 or i8
/// weights. With S the exact sum of (input - its zero point) * (weight - its zero point) plus the bias, their output is S
/// modulo 2^32 for i32, scale * (float)S for f32, and for u8 and i8 as `sparq_rounding` says, clamped to the type.
/// An i16 input takes i8 or i16 weights, and gives i16 in the same way.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct sparq_layer {
    /// sizeof(sparq_layer).
    pub struct_size: usize,
    pub input_type: MaybeUninit<sparq_dtype>,
    pub weight_type: MaybeUninit<sparq_dtype>,
    pub output_type: MaybeUninit<sparq_dtype>,
    pub weights: *const c_void,
    /// Null, or one for each output channel: int32_t for integer inputs whose quantization is fixed, else float.
    pub bias: *const c_void,
    /// Within the input's type.
    pub input_zero_point: i32,
    /// Within the output's type.
    pub output_zero_point: i32,
    pub weight_zero_points: *const i32,
    /// 0, 1, or one for each output channel.
    pub weight_zero_point_count: usize,
    /// The input's scale times the weights' scale. They are finite.
    pub scales: *const f32,
    /// 1, or one for each output channel.
    pub scale_count: usize,
    /// For an 8-bit or i16 output: finite, like its reciprocal.
    pub output_scale: f32,
    pub rounding: MaybeUninit<sparq_rounding>,
    pub activation: MaybeUninit<sparq_activation>,
    pub strategy: MaybeUninit<sparq_strategy>,
    /// Lets a linear layer with 8-bit weights and an f32 output take f32 inputs, or integers whose scales come with each
    /// run. `scales` are then the weights' alone.
    pub input_quantization: MaybeUninit<sparq_input_quantization>,
    /// Null, or the threads that preparing may use. Only weights in blocks use them. The operator does not keep it.
    pub context: *const sparq_context,
}

/// What a prepared operator chose. Set `struct_size` before asking.
#[repr(C)]
pub struct sparq_operator_info {
    /// sizeof(sparq_operator_info).
    pub struct_size: usize,
    /// The engine: `SPARQ_STRATEGY_DENSE` or `SPARQ_STRATEGY_SPARSE`.
    pub strategy: MaybeUninit<sparq_strategy>,
    /// The share of the weights that are not zero. An integer is zero if it equals its zero point.
    pub density: f64,
    /// The memory that the operator holds.
    pub bytes: usize,
    /// The format that the run reads.
    pub format: MaybeUninit<sparq_format>,
    /// The size of what the dense format would multiply: 32 for floats, and 8 for bytes unless they must be widened to 16.
    pub multiply_bits: u32,
}

// SAFETY: its fields are numbers and pointers.
unsafe impl Versioned for sparq_layer {
    const EARLIER_SIZES: &[usize] =
        &[std::mem::offset_of!(Self, input_quantization), std::mem::offset_of!(Self, context)];
}
// SAFETY: its fields are numbers.
unsafe impl Versioned for sparq_operator_info {
    const EARLIER_SIZES: &[usize] = &[std::mem::offset_of!(Self, format)];
}

impl sparq_dtype {
    /// The element, which for blocks is their bytes.
    ///
    /// # Safety
    /// It is initialised.
    pub(super) unsafe fn read(name: &'static str, raw: MaybeUninit<Self>) -> Result<(Element, Option<GgufType>)> {
        use {Element::*, GgufType::*};
        let (plain, blocks) = (|element| (element, None), |kind| (U8, Some(kind)));
        // SAFETY: it is initialised.
        unsafe {
            enumerator(
                name,
                raw,
                &[
                    plain(F32),
                    plain(Bf16),
                    plain(U8),
                    plain(I8),
                    plain(I32),
                    plain(F16),
                    blocks(Q4_0),
                    blocks(Q8_0),
                    blocks(Q4_K),
                    plain(I16),
                    blocks(Q4_1),
                    blocks(Q5_0),
                    blocks(Q5_1),
                    blocks(Q2_K),
                    blocks(Q3_K),
                    blocks(Q5_K),
                    blocks(Q6_K),
                    blocks(IQ4_NL),
                    blocks(IQ4_XS),
                    blocks(MXFP4),
                ],
            )
        }
    }

    /// # Safety
    /// It is initialised.
    pub(super) unsafe fn read_plain(name: &'static str, raw: MaybeUninit<Self>) -> Result<Element> {
        // SAFETY: it is initialised.
        match unsafe { Self::read(name, raw) }? {
            (element, None) => Ok(element),
            (_, Some(kind)) => refuse!(Unsupported, "{name} {kind:?} is only for weights"),
        }
    }
}

impl sparq_layer {
    /// # Safety
    /// The pointer is null or readable. For `'a`, so are the layer's arrays, at the sizes that it is used with.
    pub(super) unsafe fn read<'a>(layer: *const Self) -> Result<Layer<'a>> {
        use Element::*;
        // SAFETY: the struct is initialised to the size that it says, and its arrays have the sizes that they are used with.
        unsafe {
            let layer = read_sized("layer", layer)?;
            let input = sparq_dtype::read_plain("input_type", layer.input_type)?;
            let (weight, blocks) = sparq_dtype::read("weight_type", layer.weight_type)?;
            let output = sparq_dtype::read_plain("output_type", layer.output_type)?;
            let input_quantization =
                enumerator("input_quantization", layer.input_quantization, &sparq_input_quantization::ALL)?;
            Ok(Layer {
                types: [input, weight, output],
                input_quantization,
                context: sparq_context::get(layer.context),
                blocks: blocks.map(BlockType::Gguf),
                weights: Memory::of_caller(layer.weights),
                bias: (!layer.bias.is_null()).then(|| {
                    (
                        Memory::of_caller(layer.bias),
                        if input == F32 || input_quantization != InputQuantization::Fixed { F32 } else { I32 },
                    )
                }),
                input_zero_point: layer.input_zero_point,
                output_zero_point: layer.output_zero_point,
                weight_zero_points: (Memory::of_caller(layer.weight_zero_points), layer.weight_zero_point_count),
                scales: (Memory::of_caller(layer.scales), layer.scale_count),
                output_scale: layer.output_scale,
                rounding: match output {
                    U8 | I8 | I16 => enumerator("rounding", layer.rounding, &[Rounding::Even, Rounding::Away])?,
                    _ => Rounding::Even,
                },
                activation: enumerator(
                    "activation",
                    layer.activation,
                    &[
                        Activation::None,
                        Activation::Relu,
                        Activation::Relu6,
                        Activation::Gelu,
                        Activation::GeluTanh,
                        Activation::Silu,
                        Activation::HardSwish,
                    ],
                )?,
                strategy: enumerator("strategy", layer.strategy, &[Strategy::Auto, Strategy::Dense, Strategy::Sparse])?,
            })
        }
    }
}

impl sparq_operator_info {
    /// # Safety
    /// `out` is null, or writable with its `struct_size` set.
    pub(super) unsafe fn write(
        out: *mut Self,
        Info { strategy, format, density, bytes, multiply_bits }: Info,
    ) -> Result<Path> {
        let strategy = MaybeUninit::new(match strategy {
            Strategy::Sparse => sparq_strategy::SPARQ_STRATEGY_SPARSE,
            _ => sparq_strategy::SPARQ_STRATEGY_DENSE,
        });
        let format = MaybeUninit::new(match format {
            Format::Dense => sparq_format::SPARQ_FORMAT_DENSE,
            Format::Compressed => sparq_format::SPARQ_FORMAT_COMPRESSED,
            Format::Windows => sparq_format::SPARQ_FORMAT_WINDOWS,
            Format::Bundles => sparq_format::SPARQ_FORMAT_BUNDLES,
            Format::Blocks => sparq_format::SPARQ_FORMAT_BLOCKS,
        });
        // SAFETY: `out` has the size that it says.
        unsafe { write_sized("out", out, Self { struct_size: 0, strategy, density, bytes, format, multiply_bits }) }
            .map(|()| "query")
    }
}
