//! The products of gemmlowp's template API. Refusals use the names of its fields.

use super::check::{guard_void, read};
use super::context::sparq_context;
use super::library::sparq_status;
use crate::api::check::{dimension, matrix, stride};
use crate::compat::gemmlowp::streams::{self, Stream};
use crate::epilogue::{Activation, AddResidual, PostOps, Shift, Sum};
use crate::error::{Result, require};
use crate::levels::Level;
use crate::view::{Element, Layout, Memory};

/// An operand of `sparq_meta_stream_gemm_i32`: lines of k bytes.
#[repr(C)]
pub struct sparq_meta_stream {
    pub data: *const u8,
    /// Element d of line x is `data[d * stride + x]` if this is true, else `data[x * stride + d]`.
    pub column_major: bool,
    pub stride: i32,
    /// Times the sum of a line, it is added to each result of that line.
    pub multiplicative_sum_offset: i32,
    /// Added to every result.
    pub additive_sum_offset: i32,
}

/// The stride between `lines` lines. The original never looks at that of a single line.
fn line_stride(name: &'static str, given: i32, lines: usize, length: usize) -> Result<usize> {
    if lines == 1 { Ok(length) } else { stride(name, given, lines, length) }
}

impl sparq_meta_stream {
    /// `names` are those of the stream, its data and its stride.
    ///
    /// # Safety
    /// The stream is null or readable, and its data has these sizes and keeps the terms of [`Memory::of_caller`].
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
    (element, rule, scale): (Element, PostOps, f32),
    (result, result_stride): (*mut u8, i32),
) -> sparq_status {
    let body = || {
        let (rows, columns, depth) = (dimension("m", m)?, dimension("n", n)?, dimension("k", k)?);
        if rows == 0 || columns == 0 {
            return Ok("empty");
        }
        let (size, sizes) = (element.size(), [rows, columns]);
        let step = line_stride("output_stream.stride", result_stride, rows, columns * size)?;
        require!(step.is_multiple_of(size), "output_stream.stride = {step} is not a multiple of {size} bytes");
        // SAFETY: each matrix has these sizes, the result overlaps neither input, and the context is null or live.
        let (left, right, result, context) = unsafe {
            (
                sparq_meta_stream::view(left, ["left_stream", "lhs", "left_stream.stride"], [rows, depth])?,
                sparq_meta_stream::view(right, ["right_stream", "rhs", "right_stream.stride"], [columns, depth])?,
                matrix("result", Memory::of_caller(result), Layout::new(element, true, sizes, step / size))?,
                sparq_context::get(context),
            )
        };
        streams::multiply(Level::current(), &context.0, [left, right], (&rule, scale), result)
    };
    guard_void(name, |f| write!(f, "m={m} n={n} k={k}"), body)
}

/// result[i][j] = the dot product of the left stream's line i and the right one's line j, plus what both streams add,
/// modulo 2^32. The result is m x n, with rows `result_stride` bytes apart.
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
    let (stage, result) = ((Element::I32, PostOps::Sum(Sum::PLAIN), 1.0), (result.cast(), result_stride));
    // SAFETY: it has the terms of this function.
    unsafe { multiply("sparq_meta_stream_gemm_i32", context, [m, n, k], [left_stream, right_stream], stage, result) }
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
    let stage = (Element::F32, PostOps::Scaled(AddResidual(false), Activation::None), scale);
    let result = (result.cast(), result_stride);
    // SAFETY: it has the terms of this function.
    unsafe { multiply("sparq_meta_stream_gemm_f", context, [m, n, k], [left_stream, right_stream], stage, result) }
}

/// Like `sparq_meta_stream_gemm_i32`, with each sum becoming sum * multiplicative_offset + rounding_offset, which is
/// then shifted left (right if `shift` is negative), all modulo 2^32, and clamped to a byte.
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
    let stage = (Element::U8, PostOps::Shift(Shift::wrapping(multiplicative_offset, rounding_offset, shift)), 1.0);
    let result = (result, result_stride);
    // SAFETY: it has the terms of this function.
    unsafe { multiply("sparq_meta_stream_gemm_q8", context, [m, n, k], [left_stream, right_stream], stage, result) }
}
