//! The products of gemmlowp's template API. Error messages use the names of gemmlowp's fields.

use super::check::{guard_void, read};
use super::context::sparq_context;
use super::library::sparq_status;
use crate::api::check::{dimension, matrix, stride};
use crate::compat::gemmlowp::streams::{self, Stream};
use crate::epilogue::{Activation, AddResidual, PostOps, Shift, Sum};
use crate::error::{Result, require};
use crate::levels::Level;
use crate::view::{Element, Layout, Memory};

/// An operand of `sparq_meta_stream_gemm_i32`. It is a u8 matrix of m or n lines, each with k elements.
#[repr(C)]
pub struct sparq_meta_stream {
    pub data: *const u8,
    /// If this is true, element d of line x is `data[d * stride + x]`. Otherwise it is `data[x * stride + d]`.
    pub column_major: bool,
    pub stride: i32,
    /// The sum of a line's elements is multiplied by this, and added to each result that uses the line.
    pub multiplicative_sum_offset: i32,
    /// This is added to every result.
    pub additive_sum_offset: i32,
}

/// Checks the stride between `lines` lines. gemmlowp ignores the stride if there is only one.
fn line_stride(name: &'static str, given: i32, lines: usize, length: usize) -> Result<usize> {
    if lines == 1 { Ok(length) } else { stride(name, given, lines, length) }
}

impl sparq_meta_stream {
    /// `names` are the names of the stream, its data and its stride, for error messages.
    ///
    /// # Safety
    /// The stream is null or readable. Its data has these sizes, and meets the terms of [`Memory::of_caller`].
    #[inline(always)]
    unsafe fn view<'a>(stream: *const Self, names: [&'static str; 3], sizes: [usize; 2]) -> Result<Stream<'a>> {
        // SAFETY: it is null or readable.
        let stream = unsafe { read(names[0], stream) }?;
        let across = usize::from(stream.column_major);
        let step = line_stride(names[2], stream.stride, sizes[across], sizes[1 - across])?;
        let layout = Layout::new(Element::U8, !stream.column_major, sizes, step);
        // SAFETY: the layout is the data's.
        let lines = matrix(names[1], unsafe { Memory::of_caller(stream.data) }, layout)?;
        Ok(Stream { lines, multiplier: stream.multiplicative_sum_offset, addend: stream.additive_sum_offset })
    }
}

/// # Safety
/// As for `sparq_meta_stream_gemm_i32`, with a result of that element.
unsafe fn multiply(
    name: &str,
    context: *const sparq_context,
    [m, n, k]: [i32; 3],
    [left, right]: [*const sparq_meta_stream; 2],
    (element, post_ops, scale): (Element, PostOps, f32),
    (result, result_stride): (*mut u8, i32),
) -> sparq_status {
    let body = || {
        let rows = dimension("m", m)?;
        let columns = dimension("n", n)?;
        let k = dimension("k", k)?;
        if rows == 0 || columns == 0 {
            return Ok("empty");
        }
        let (size, sizes) = (element.size(), [rows, columns]);
        let step = line_stride("output_stream.stride", result_stride, rows, columns * size)?;
        require!(step.is_multiple_of(size), "output_stream.stride = {step} is not a multiple of {size} bytes");
        // SAFETY: each matrix has these sizes, the result overlaps neither input, and the context is null or live.
        let (left, right, result, context) = unsafe {
            (
                sparq_meta_stream::view(left, ["left_stream", "lhs", "left_stream.stride"], [rows, k])?,
                sparq_meta_stream::view(right, ["right_stream", "rhs", "right_stream.stride"], [columns, k])?,
                matrix("result", Memory::of_caller(result), Layout::new(element, true, sizes, step / size))?,
                sparq_context::get(context),
            )
        };
        streams::multiply(Level::current(), &context.0, [left, right], (&post_ops, scale), result)
    };
    guard_void(name, |f| write!(f, "m={m} n={n} k={k}"), body)
}

/// Multiplies two streams into an m x n matrix of i32, as gemmlowp's template `Gemm` does.
///
/// result[i][j] is the dot product of line i of the left stream and line j of the right one, plus the offsets of both
/// streams, modulo 2^32. The result's rows are `result_stride` bytes apart.
///
/// # Safety
/// The context is null or live, the matrices have their sizes, and the result overlaps neither input.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sparq_meta_stream_gemm_i32(
    context: *const sparq_context,
    m: i32,
    n: i32,
    k: i32,
    left_stream: *const sparq_meta_stream,
    right_stream: *const sparq_meta_stream,
    result: *mut i32,
    result_stride: i32,
) -> sparq_status {
    let epilogue = (Element::I32, PostOps::Sum(Sum::PLAIN), 1.0);
    let result = (result.cast(), result_stride);
    // SAFETY: `multiply` has the same requirements as this function.
    unsafe { multiply("sparq_meta_stream_gemm_i32", context, [m, n, k], [left_stream, right_stream], epilogue, result) }
}

/// Like `sparq_meta_stream_gemm_i32`, with each sum converted to float and multiplied by `scale`.
///
/// # Safety
/// As for `sparq_meta_stream_gemm_i32`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sparq_meta_stream_gemm_f(
    context: *const sparq_context,
    m: i32,
    n: i32,
    k: i32,
    left_stream: *const sparq_meta_stream,
    right_stream: *const sparq_meta_stream,
    scale: f32,
    result: *mut f32,
    result_stride: i32,
) -> sparq_status {
    let epilogue = (Element::F32, PostOps::Scaled(AddResidual(false), Activation::None), scale);
    let result = (result.cast(), result_stride);
    // SAFETY: `multiply` has the same requirements as this function.
    unsafe { multiply("sparq_meta_stream_gemm_f", context, [m, n, k], [left_stream, right_stream], epilogue, result) }
}

/// Like `sparq_meta_stream_gemm_i32`, with u8 results. Each sum becomes sum * multiplicative_offset + rounding_offset.
/// That is shifted left, or right if `shift` is negative, and clamped to 0..255. The steps before the clamp wrap modulo
/// 2^32.
///
/// # Safety
/// As for `sparq_meta_stream_gemm_i32`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sparq_meta_stream_gemm_q8(
    context: *const sparq_context,
    m: i32,
    n: i32,
    k: i32,
    left_stream: *const sparq_meta_stream,
    right_stream: *const sparq_meta_stream,
    multiplicative_offset: i32,
    rounding_offset: i32,
    shift: i32,
    result: *mut u8,
    result_stride: i32,
) -> sparq_status {
    let epilogue = (Element::U8, PostOps::Shift(Shift::wrapping(multiplicative_offset, rounding_offset, shift)), 1.0);
    let result = (result, result_stride);
    // SAFETY: `multiply` has the same requirements as this function.
    unsafe { multiply("sparq_meta_stream_gemm_q8", context, [m, n, k], [left_stream, right_stream], epilogue, result) }
}
