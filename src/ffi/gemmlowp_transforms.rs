//! The transforms of gemmlowp's template API. cbindgen sees no macros, so each export is written out.

use super::check::guard_void;
use super::context::sparq_context;
use super::library::sparq_status;
use crate::api::check::{array, dimension, matrix, tensor};
use crate::compat::gemmlowp::transform;
use crate::compat::gemmlowp::{Affine, Transform};
use crate::levels::Level;
use crate::view::{Element, Layout, Memory, Unaligned};

/// # Safety
/// The context is null or live. The arrays have `rows * count` elements of the transform's types, and a bias has
/// `count`. The output overlaps neither, unless it is the input and has its type.
unsafe fn run(
    name: &str,
    context: *const sparq_context,
    transform: Transform,
    [rows, count]: [i32; 2],
    (input, bias): (*const u8, Option<*const u8>),
    output: *mut u8,
) -> sparq_status {
    let body = || {
        let (rows, count) = (dimension("rows", rows)?, dimension("count", count)?);
        let length = tensor("output", [1, 1, rows, count])?;
        let [from, to] = transform.elements();
        if length == 0 {
            return Ok("empty");
        }
        let row = |element| Layout::dense(element, true, [1, length]);
        let is_in_place = from == to && input == output;
        // SAFETY: the arrays have these sizes, an input that is the output gets no view, and the context is null or live.
        let (input, bias, output, context) = unsafe {
            (
                (!is_in_place).then(|| matrix("input", Memory::of_caller(input), row(from))).transpose()?,
                bias.map(|bias| array("bias", Memory::of_caller(bias), Element::U8, count)).transpose()?,
                matrix("output", Memory::of_caller(output), row(to))?,
                sparq_context::get(context),
            )
        };
        let bias = Unaligned::bytes(bias.unwrap_or_default());
        transform::run(Level::current(), &context.0, &transform, (input, bias), output)
    };
    guard_void(name, |f| write!(f, "rows={rows} count={count}"), body)
}

/// Quantizes floats to u8: output = (input - range_min) * range_scale + range_offset. The result is truncated and
/// clamped to 0..255, and NaN gives 0.
///
/// In all of these transforms, each float operation is rounded separately, with no fused multiply-add.
///
/// # Safety
/// The context is null or live, and the arrays have `count` elements and do not overlap.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sparq_meta_quantize(
    context: *const sparq_context,
    count: i32,
    input: *const f32,
    range_min: f32,
    range_offset: f32,
    range_scale: f32,
    output: *mut u8,
) -> sparq_status {
    let transform = Transform::Quantize(Affine { min: range_min, offset: range_offset, scale: range_scale });
    // SAFETY: the arrays have these sizes and the transform's types.
    unsafe { run("sparq_meta_quantize", context, transform, [1, count], (input.cast(), None), output) }
}

/// Converts u8 to floats: output = (input - range_offset) * range_scale + range_min.
///
/// # Safety
/// As for `sparq_meta_quantize`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sparq_meta_dequantize(
    context: *const sparq_context,
    count: i32,
    input: *const u8,
    range_min: f32,
    range_offset: f32,
    range_scale: f32,
    output: *mut f32,
) -> sparq_status {
    let transform = Transform::Dequantize(Affine { min: range_min, offset: range_offset, scale: range_scale });
    // SAFETY: the arrays have these sizes and the transform's types.
    unsafe { run("sparq_meta_dequantize", context, transform, [1, count], (input, None), output.cast()) }
}

/// Requantizes i32 to u8. The result is rounded to nearest even and clamped to 0..255, and NaN gives 0.
///
/// With t = (input - input_range_offset) * input_range_scale + (input_range_min - output_range_min),
/// output = t * one_over_output_range_scale + output_range_offset.
///
/// # Safety
/// As for `sparq_meta_quantize`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sparq_meta_requantize(
    context: *const sparq_context,
    count: i32,
    input: *const i32,
    input_range_min: f32,
    input_range_offset: f32,
    input_range_scale: f32,
    output_range_min: f32,
    output_range_offset: f32,
    one_over_output_range_scale: f32,
    output: *mut u8,
) -> sparq_status {
    let transform = Transform::Requantize {
        input: Affine { min: input_range_min, offset: input_range_offset, scale: input_range_scale },
        output: Affine { min: output_range_min, offset: output_range_offset, scale: one_over_output_range_scale },
    };
    // SAFETY: the arrays have these sizes and the transform's types.
    unsafe { run("sparq_meta_requantize", context, transform, [1, count], (input.cast(), None), output) }
}

/// Clamps each byte: output = min(max(input, low), high).
///
/// # Safety
/// As for `sparq_meta_quantize`, but the output may be the input.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sparq_meta_min_max(
    context: *const sparq_context,
    count: i32,
    input: *const u8,
    low: u8,
    high: u8,
    output: *mut u8,
) -> sparq_status {
    let transform = Transform::MinMax { min: low, max: high };
    // SAFETY: the arrays have these sizes and the transform's types.
    unsafe { run("sparq_meta_min_max", context, transform, [1, count], (input, None), output) }
}

/// Adds a u8 bias to each row of a u8 input, giving i32. The input and the output are contiguous `rows` x `count`
/// matrices, and the bias has `count` elements. The result is truncated and saturated, and NaN gives 0.
///
/// With t = (input * input_range_scale + input_range_min) + (bias * bias_range_scale + bias_range_min),
/// output = (t - output_range_min) * one_over_output_range_scale + output_range_offset.
///
/// # Safety
/// The context is null or live, the arrays have their sizes, and the output overlaps neither of the others.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sparq_meta_bias_add(
    context: *const sparq_context,
    rows: i32,
    count: i32,
    input: *const u8,
    bias: *const u8,
    input_range_min: f32,
    input_range_scale: f32,
    bias_range_min: f32,
    bias_range_scale: f32,
    output_range_min: f32,
    output_range_offset: f32,
    one_over_output_range_scale: f32,
    output: *mut i32,
) -> sparq_status {
    let transform = Transform::BiasAdd {
        input: Affine { min: input_range_min, offset: 0.0, scale: input_range_scale },
        bias: Affine { min: bias_range_min, offset: 0.0, scale: bias_range_scale },
        output: Affine { min: output_range_min, offset: output_range_offset, scale: one_over_output_range_scale },
    };
    // SAFETY: the arrays have these sizes and the transform's types.
    unsafe { run("sparq_meta_bias_add", context, transform, [rows, count], (input, Some(bias)), output.cast()) }
}
