//! What may change from run to run, and the quantizer that makes inputs for it.

use super::check::{Versioned, enumerator, guard, read_sized};
use super::library::sparq_status;
use crate::InputQuantization;
use crate::api::{Residual, RunOptions, quantize_memory, quantize_weight_memory};
use crate::error::{Result, require};
use crate::view::Memory;
use std::ffi::c_void;
use std::mem::MaybeUninit;

/// How a linear layer with 8-bit weights gets its input's scale and zero point.
#[repr(C)]
#[derive(Clone, Copy)]
pub enum sparq_input_quantization {
    /// They are part of the layer.
    SPARQ_INPUT_FIXED = 0,
    /// Each row of a float input gets its own. An integer input's come with each run.
    SPARQ_INPUT_PER_ROW,
    /// A float input gets one pair for all rows. An integer input's come with each run.
    SPARQ_INPUT_PER_TENSOR,
}

impl sparq_input_quantization {
    pub(super) const ALL: [InputQuantization; 3] =
        [InputQuantization::Fixed, InputQuantization::PerRow, InputQuantization::PerTensor];
}

/// What one run adds to its layer. Start from all zeros.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct sparq_run_options {
    /// sizeof(sparq_run_options).
    pub struct_size: usize,
    /// Only for an integer input whose `input_quantization` is not `SPARQ_INPUT_FIXED`, which needs them.
    pub input_scales: *const f32,
    /// 1, or one for each row.
    pub input_scale_count: usize,
    /// Within the input's type.
    pub input_zero_points: *const i32,
    /// 0, 1, or one for each row.
    pub input_zero_point_count: usize,
    /// Null, or added to an f32 output before the activation. It is the output itself, or else does not overlap it.
    pub residual: *const f32,
    /// From one row to the next. A convolution's residual lies as its output does, and this is not read.
    pub residual_stride: i64,
    /// Only for a convolution: the strides of the input's three outer axes, from the batch inwards. A 0 leaves no gap.
    pub input_strides: [i64; 3],
    /// Likewise. The gaps are not written.
    pub output_strides: [i64; 3],
}

// SAFETY: its fields are numbers and pointers.
unsafe impl Versioned for sparq_run_options {}

impl sparq_run_options {
    /// The output comes with its stride, if it has one.
    ///
    /// # Safety
    /// The pointer is null or readable. For `'a`, so are its arrays, at the sizes that they are used with.
    pub(super) unsafe fn read<'a>(
        options: *const Self,
        (output, stride): (*mut c_void, Option<i64>),
    ) -> Result<RunOptions<'a>> {
        if options.is_null() {
            return Ok(RunOptions::default());
        }
        // SAFETY: the struct has the size that it says, and its arrays the sizes that they are used with.
        unsafe {
            let given @ Self { input_scale_count, input_zero_point_count, residual, residual_stride, .. } =
                read_sized("options", options)?;
            let is_output = !residual.is_null() && residual.cast() == output.cast_const();
            let agrees = !is_output || stride.is_none_or(|stride| stride == residual_stride);
            require!(
                agrees,
                "residual_stride = {residual_stride} is not output_stride, though the residual is the output"
            );
            let apart = (!residual.is_null()).then(|| Residual::Apart(Memory::of_caller(residual), residual_stride));
            Ok(RunOptions {
                input_strides: given.input_strides,
                output_strides: given.output_strides,
                input_scales: (input_scale_count > 0)
                    .then(|| (Memory::of_caller(given.input_scales), input_scale_count)),
                input_zero_points: (input_zero_point_count > 0)
                    .then(|| (Memory::of_caller(given.input_zero_points), input_zero_point_count)),
                residual: if is_output { Some(Residual::InOutput) } else { apart },
            })
        }
    }
}

/// Rounds floats to u8 as ONNX's `DynamicQuantizeLinear` does, and as a layer with a float input would. One result can
/// then feed several layers.
///
/// It writes one scale and one zero point, or one for each row. A scale is NaN if its values are not all finite.
///
/// # Safety
/// The arrays have their sizes, and none overlaps another.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sparq_quantize(
    mode: MaybeUninit<sparq_input_quantization>,
    rows: i64,
    columns: i64,
    input: *const f32,
    input_stride: i64,
    output: *mut u8,
    output_stride: i64,
    scales: *mut f32,
    zero_points: *mut i32,
) -> sparq_status {
    // SAFETY: C initialises its arguments, and the arrays have these sizes and do not overlap.
    guard(
        "sparq_quantize",
        |f| write!(f, "rows={rows} columns={columns}"),
        || unsafe {
            let (input, output) =
                ((Memory::of_caller(input), input_stride), (Memory::of_caller(output), output_stride));
            let (mode, terms) = (
                enumerator("mode", mode, &sparq_input_quantization::ALL)?,
                [Memory::of_caller(scales), Memory::of_caller(zero_points)],
            );
            quantize_memory(mode, [rows, columns], input, output, terms).map(|()| "quantize")
        },
    )
}

/// Rounds rows of weights, which have no gaps, to i8 from -127 to 127 with a scale for each row. Zeros stay zeros.
///
/// The scale also keeps the sum of columns 2i and 2i + 1 within 128 of zero, which x86 without VNNI multiplies faster.
/// It is NaN if the row is not all finite.
///
/// # Safety
/// The arrays have their sizes, and none overlaps another.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sparq_quantize_weights(
    rows: i64,
    columns: i64,
    weights: *const f32,
    output: *mut i8,
    scales: *mut f32,
) -> sparq_status {
    // SAFETY: the arrays have these sizes and do not overlap.
    guard(
        "sparq_quantize_weights",
        |f| write!(f, "rows={rows} columns={columns}"),
        || unsafe {
            let (output, scales) = (Memory::of_caller(output), Memory::of_caller(scales));
            quantize_weight_memory([rows, columns], Memory::of_caller(weights), output, scales).map(|()| "quantize")
        },
    )
}
