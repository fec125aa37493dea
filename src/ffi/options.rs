//! The options of a single run, and the functions that quantize inputs and weights.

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
    /// The scale and the zero point are fixed when the layer is created.
    SPARQ_INPUT_FIXED = 0,
    /// sparq quantizes each row of a float input with its own scale and zero point. For an integer input, you pass them
    /// with each run.
    SPARQ_INPUT_PER_ROW,
    /// sparq quantizes a float input with one scale and zero point for all rows. For an integer input, you pass them
    /// with each run.
    SPARQ_INPUT_PER_TENSOR,
}

impl sparq_input_quantization {
    pub(super) const ALL: [InputQuantization; 3] =
        [InputQuantization::Fixed, InputQuantization::PerRow, InputQuantization::PerTensor];
}

/// The options of a single run. Zero the struct, then set `struct_size` and the fields that you need.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct sparq_run_options {
    /// Set this to sizeof(sparq_run_options).
    pub struct_size: usize,
    /// The scales of an integer input. They are required if its `input_quantization` is not `SPARQ_INPUT_FIXED`, and
    /// refused otherwise.
    pub input_scales: *const f32,
    /// The number of scales: 1, or the number of rows.
    pub input_scale_count: usize,
    /// The zero points that go with `input_scales`. Each must be within the range of the input's type.
    pub input_zero_points: *const i32,
    /// The number of zero points: 1, or the number of rows. With 0, the zero point is 0.
    pub input_zero_point_count: usize,
    /// An optional tensor that is added to an f32 output before the activation. It may be the output itself, but must
    /// not overlap the output in any other way.
    pub residual: *const f32,
    /// The number of elements from one row of the residual to the next. A convolution ignores this, because its
    /// residual has the same layout as its output.
    pub residual_stride: i64,
    /// For a convolution only: the strides of the input's three outer axes, starting with the batch. A stride of 0
    /// means that the axis is contiguous.
    pub input_strides: [i64; 3],
    /// The same for a convolution's output. The gaps between its elements are not written.
    pub output_strides: [i64; 3],
}

// SAFETY: its fields are numbers and pointers.
unsafe impl Versioned for sparq_run_options {}

impl sparq_run_options {
    /// Reads the options. The tuple is the output and its stride, if it has one, to detect a residual that is the
    /// output.
    ///
    /// # Safety
    /// The pointer is null or readable. Its arrays are readable for `'a`, at the sizes that they are used with.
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

/// Quantizes floats to u8, as ONNX's `DynamicQuantizeLinear` does and as a layer with a float input would. Use it to
/// quantize an input once for several layers.
///
/// It writes one scale and one zero point for `SPARQ_INPUT_PER_TENSOR`, or one of each for every row for
/// `SPARQ_INPUT_PER_ROW`.
///
/// A row's own scale is NaN if any of its values is infinite or NaN. A tensor's scale covers its finite values: NaN
/// becomes the zero point, and infinities saturate.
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
            let input = (Memory::of_caller(input), input_stride);
            let output = (Memory::of_caller(output), output_stride);
            let mode = enumerator("mode", mode, &sparq_input_quantization::ALL)?;
            let parameters = [Memory::of_caller(scales), Memory::of_caller(zero_points)];
            quantize_memory(mode, [rows, columns], input, output, parameters).map(|()| "quantize")
        },
    )
}

/// Quantizes a contiguous matrix of weights to i8 from -127 to 127, with one scale for each row. Zeros stay zeros.
///
/// The scale also keeps the sum of columns 2i and 2i + 1 at most 128 in magnitude, because x86 CPUs without VNNI
/// multiply such weights faster. A row's scale is NaN if any of its weights is infinite or NaN.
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
