//! The description of a layer, which linear and convolution operators share.

use super::check::{enumerator, not_null, read, read_sized};
use crate::error::{Result, refuse, require};
use crate::matrix::{Element, Order, View};
use crate::ops::engines::{Prepared, Strategy};
use crate::ops::layer::{Conversion, Layer, PerChannel};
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
}

/// How an 8-bit output is rounded, where t = (scale * (float)sum) * (1.0f / output_scale).
#[repr(C)]
#[derive(Clone, Copy)]
pub enum sparq_rounding {
    /// nearbyintf(t) + output_zero_point: ties go to even.
    SPARQ_ROUND_EVEN = 0,
    /// roundf(t + output_zero_point): ties go away from zero.
    SPARQ_ROUND_AWAY,
}

/// Applied to the real value of each output, before any rounding to 8 bits.
#[repr(C)]
#[derive(Clone, Copy)]
pub enum sparq_activation {
    SPARQ_ACTIVATION_NONE = 0,
    /// At least 0.
    SPARQ_ACTIVATION_RELU,
    /// From 0 to 6. Not for i32 outputs, which have no scale.
    SPARQ_ACTIVATION_RELU6,
}

/// Which engine runs a layer. Both give the same integer results.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum sparq_strategy {
    /// The faster one, judged from the weights' zeros, the shape and the CPU.
    SPARQ_STRATEGY_AUTO = 0,
    SPARQ_STRATEGY_DENSE,
    SPARQ_STRATEGY_SPARSE,
}

/// A layer's types, weights and quantization. Start from all zeros. Fields that the types do not use are not read.
///
/// Float layers take f32 inputs with f32 or bf16 weights, and give f32. Integer layers take u8 or i8 inputs with u8 or i8
/// weights. With S the exact sum of (input - its zero point) * (weight - its zero point) plus the bias, their output is S
/// modulo 2^32 for i32, scale * (float)S for f32, and for u8 and i8 as `sparq_rounding` says, clamped to the type.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct sparq_layer {
    /// sizeof(sparq_layer).
    pub struct_size: usize,
    pub input_type: MaybeUninit<sparq_dtype>,
    pub weight_type: MaybeUninit<sparq_dtype>,
    pub output_type: MaybeUninit<sparq_dtype>,
    pub weights: *const c_void,
    /// Null, or one for each output channel: int32_t for integer inputs, else float.
    pub bias: *const c_void,
    /// Within the input's type.
    pub input_zero_point: i32,
    /// Within the output's type.
    pub output_zero_point: i32,
    pub weight_zero_points: *const i32,
    /// 0, 1, or one for each output channel.
    pub weight_zero_point_count: usize,
    /// The input's scale times the weights' scale.
    pub scales: *const f32,
    /// 1, or one for each output channel.
    pub scale_count: usize,
    pub output_scale: f32,
    pub rounding: MaybeUninit<sparq_rounding>,
    pub activation: MaybeUninit<sparq_activation>,
    pub strategy: MaybeUninit<sparq_strategy>,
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
}

fn element(name: &'static str, raw: MaybeUninit<sparq_dtype>) -> Result<Element> {
    Ok([Element::F32, Element::Bf16, Element::U8, Element::I8, Element::I32][enumerator(name, raw, 5)? as usize])
}

/// The zero point, if the type has one.
fn zero_point(name: &'static str, value: i32, element: Element) -> Result<i32> {
    let low = match element {
        Element::U8 => 0,
        Element::I8 => -128,
        _ => return Ok(0),
    };
    require!((low..=low + 255).contains(&value), "{name} = {value} is outside the range of {element:?}");
    Ok(value)
}

/// # Safety
/// `values` is null, or has `count` elements.
unsafe fn per_channel<T: Copy + Default + PartialEq>(
    names: [&'static str; 2],
    values: *const T,
    count: usize,
    channels: usize,
) -> Result<PerChannel<T>> {
    let name = names[1];
    require!(count == 1 || count == channels, "{name} = {count} is neither 1 nor the {channels} output channels");
    // SAFETY: the caller's promise.
    unsafe {
        let uniform = if count == 0 { T::default() } else { read(names[0], values)? };
        // Exporters often write one value many times, and one value is cheaper to apply.
        let differ =
            (1..count).fold(false, |differ, channel| differ | (values.add(channel).read_unaligned() != uniform));
        Ok(PerChannel { values: if differ { values } else { std::ptr::null() }, uniform })
    }
}

impl sparq_layer {
    /// Checks a layer whose weights have `channels` lines along the depth, or else `depth` lines across it.
    ///
    /// # Safety
    /// The pointer is null or readable, and so are the layer's arrays, for these sizes.
    pub(super) unsafe fn check(
        layer: *const Self,
        channels: usize,
        depth: usize,
        order: Order,
    ) -> Result<(Layer, Strategy)> {
        use Element::*;
        // SAFETY: the caller's promise.
        let layer = unsafe { read_sized("layer", layer) }?;
        let (input, weight) = (element("input_type", layer.input_type)?, element("weight_type", layer.weight_type)?);
        let output = element("output_type", layer.output_type)?;
        if !matches!((input, weight, output), (F32, F32 | Bf16, F32) | (U8 | I8, U8 | I8, U8 | I8 | I32 | F32)) {
            refuse!(
                Unsupported,
                "no layer has input_type {input:?}, weight_type {weight:?} and output_type {output:?}"
            );
        }
        let strategy =
            [Strategy::Auto, Strategy::Dense, Strategy::Sparse][enumerator("strategy", layer.strategy, 3)? as usize];
        let range = match enumerator("activation", layer.activation, 3)? {
            0 => f32::NEG_INFINITY..=f32::INFINITY,
            1 => 0.0..=f32::INFINITY,
            _ if output == I32 => {
                refuse!(Unsupported, "activation RELU6 needs a scale, which output_type I32 does not have")
            }
            _ => 0.0..=6.0,
        };
        if channels > 0 && depth > 0 {
            not_null("weights", layer.weights)?;
        }
        let mut zero_points = PerChannel { values: std::ptr::null(), uniform: 0 };
        let mut scales = PerChannel { values: std::ptr::null(), uniform: 1.0 };
        // SAFETY: the caller's promise.
        unsafe {
            if input != F32 && layer.weight_zero_point_count != 0 {
                let names = ["weight_zero_points", "weight_zero_point_count"];
                zero_points = per_channel(names, layer.weight_zero_points, layer.weight_zero_point_count, channels)?;
            }
            if input != F32 && output != I32 {
                scales = per_channel(["scales", "scale_count"], layer.scales, layer.scale_count, channels)?;
            }
            let conversion = Conversion {
                output,
                output_scale: layer.output_scale,
                output_zero_point: zero_point("output_zero_point", layer.output_zero_point, output)?,
                round_away: output.size() == 1
                    && enumerator("rounding", layer.rounding, 2)? == sparq_rounding::SPARQ_ROUND_AWAY as u32,
                range,
            };
            let input = (input, zero_point("input_zero_point", layer.input_zero_point, input)?);
            let weights =
                View::new(layer.weights, weight, order, if order == Order::AlongDepth { depth } else { channels });
            Ok((
                Layer::new(input, (weights, zero_points), [channels, depth], layer.bias.cast(), scales, conversion),
                strategy,
            ))
        }
    }
}

impl sparq_operator_info {
    /// Describes runs of `pixels` pixels by an operator that holds `bytes`.
    ///
    /// # Safety
    /// `out` is null, or writable with its `struct_size` set.
    pub(super) unsafe fn write(
        out: *mut Self,
        prepared: &Prepared,
        pixels: usize,
        bytes: usize,
    ) -> Result<&'static str> {
        // SAFETY: the caller's promise.
        let (struct_size, known) = (unsafe { read("out", out.cast::<usize>()) }?, size_of::<Self>());
        require!(struct_size >= known, "out->struct_size = {struct_size} is less than {known}");
        let strategy = match prepared.sparse_for(pixels) {
            Some(_) => sparq_strategy::SPARQ_STRATEGY_SPARSE,
            None => sparq_strategy::SPARQ_STRATEGY_DENSE,
        };
        // SAFETY: the caller's promise.
        unsafe {
            out.write_unaligned(Self {
                struct_size,
                strategy: MaybeUninit::new(strategy),
                density: prepared.density,
                bytes,
            })
        };
        Ok("query")
    }
}
