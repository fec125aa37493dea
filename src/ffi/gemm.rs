//! The batched float gemm, which also serves MACE's header.

use super::check::{MODEST, below, dimension, enumerator, guard, not_null, raw_enumerator, span, stride};
use super::context::sparq_context;
use super::library::sparq_status;
use crate::dense::SmallProducts;
use crate::epilogue::{Blend, Output, Rule};
use crate::error::{Result, require};
use crate::isa::Level;
use crate::isa::tuning::SMALL_SIZE;
use crate::matrix::{Element, Order, View};
use crate::ops::gemm::Gemm;
use crate::os;
use std::mem::MaybeUninit;

/// How a matrix is stored. With the leading dimension ld, element (i, j) is at i * ld + j, or at j * ld + i.
#[repr(C)]
#[derive(Clone, Copy)]
pub enum sparq_major {
    SPARQ_ROW_MAJOR = 0,
    SPARQ_COL_MAJOR,
}

/// A matrix argument: its address, major, leading dimension and batch stride.
#[derive(Clone, Copy)]
struct Batched(*const u8, MaybeUninit<sparq_major>, i64, i64);

/// How a checked matrix lies. Sizes are in elements.
struct Stored {
    row_major: bool,
    stride: usize,
    batch_stride: usize,
}

impl Batched {
    #[inline(always)]
    fn check(self, names: [&'static str; 4], batch: usize, rows: usize, columns: usize, used: bool) -> Result<Stored> {
        let row_major = enumerator(names[1], self.1, 2)? == sparq_major::SPARQ_ROW_MAJOR as u32;
        if !used {
            return Ok(Stored { row_major, stride: 0, batch_stride: 0 });
        }
        not_null(names[0], self.0)?;
        let (lines, length) = if row_major { (rows, columns) } else { (columns, rows) };
        Ok(Stored {
            row_major,
            stride: stride(names[2], self.2, lines, length)?,
            batch_stride: span(names[3], self.3, batch)?,
        })
    }
}

/// Recognises, in a few instructions, a call that is plainly valid and so small that the checks would take as long as the
/// arithmetic. Every other call, valid or not, is left to [`gemm`].
#[inline(always)]
fn as_small(sizes: [i64; 4], [a, b, c]: [Batched; 3]) -> Option<SmallProducts> {
    let [batch, m, n, k] = sizes.map(|size| size as u64);
    let [a_major, b_major, c_major] = [raw_enumerator(a.1), raw_enumerator(b.1), raw_enumerator(c.1)];
    let (strides, batch_strides) = ([a.2 as u64, b.2 as u64, c.2 as u64], [a.3 as u64, b.3 as u64, c.3 as u64]);
    let is_small = below(SMALL_SIZE as u64, [m.wrapping_sub(1), n.wrapping_sub(1), k.wrapping_sub(1)])
        && below(MODEST, strides)
        && below(MODEST, batch_strides)
        && (a_major <= 1) & (b_major | c_major == 0)
        && (strides[0] >= if a_major == 0 { k } else { m }) & (strides[1] >= n) & (strides[2] >= n)
        && !(a.0.is_null() | b.0.is_null() | c.0.is_null())
        && (batch == 1 || batch.wrapping_sub(1) < MODEST && batch_strides[2] >= m * strides[2]);
    if !is_small {
        return None;
    }
    Some(SmallProducts {
        batch: batch as usize,
        rows: m as usize,
        columns: n as usize,
        depth: k as usize,
        left: View::new(
            a.0,
            Element::F32,
            if a_major == 0 { Order::AlongDepth } else { Order::AcrossDepth },
            strides[0] as usize,
        ),
        right: View::new(b.0, Element::F32, Order::AcrossDepth, strides[1] as usize),
        output: c.0.cast_mut().cast(),
        output_stride: strides[2] as usize,
        batch_strides: [batch_strides[0] as usize, batch_strides[1] as usize, batch_strides[2] as usize],
    })
}

/// A small call that may use threads, or is logged.
///
/// # Safety
/// As for `sparq_gemm_f32`.
#[inline(never)]
unsafe fn share_small(context: *mut sparq_context, small: SmallProducts) -> sparq_status {
    let SmallProducts { batch, rows, columns, depth, .. } = small;
    guard(
        "sparq_gemm_f32",
        |f| write!(f, "batch={batch} m={rows} n={columns} k={depth}"),
        // SAFETY: the caller's promise.
        || unsafe { small.share(Level::current(), &sparq_context::threads(context)) },
    )
}

/// # Safety
/// As for `sparq_gemm_f32`, with elements of this type.
#[inline(never)]
unsafe fn gemm(
    name: &str,
    element: Element,
    context: *mut sparq_context,
    sizes: [i64; 4],
    [alpha, beta]: [f32; 2],
    [a, b, c]: [Batched; 3],
) -> sparq_status {
    let [batch, m, n, k] = sizes;
    guard(
        name,
        move |f| write!(f, "batch={batch} m={m} n={n} k={k}"),
        move || {
            let (batch, rows, columns) = (dimension("batch", batch)?, dimension("m", m)?, dimension("n", n)?);
            let depth = if alpha == 0.0 { dimension("k", k).map(|_| 0) } else { dimension("k", k) }?;
            // An empty sum stays zero under an infinite or NaN alpha.
            let alpha = if depth == 0 { 0.0 } else { alpha };
            let has_output = batch > 0 && rows > 0 && columns > 0;
            let left =
                a.check(["a", "a_major", "lda", "a_batch_stride"], batch, rows, depth, has_output && depth > 0)?;
            let right =
                b.check(["b", "b_major", "ldb", "b_batch_stride"], batch, depth, columns, has_output && depth > 0)?;
            let result = c.check(["c", "c_major", "ldc", "c_batch_stride"], batch, rows, columns, has_output)?;
            if has_output && batch > 1 {
                // Items follow each other, or lie side by side within the lines.
                let (lines, length) = if result.row_major { (rows, columns) } else { (columns, rows) };
                let Stored { stride, batch_stride, .. } = result;
                let apart = batch_stride >= (lines - 1) * stride + length
                    || (batch_stride >= length && (batch - 1) * batch_stride + length <= stride);
                require!(apart, "c_batch_stride = {batch_stride} makes the items of c overlap");
            }
            let order = |along_depth| if along_depth { Order::AlongDepth } else { Order::AcrossDepth };
            let rule = if element == Element::F32 {
                Rule::F32(Blend::scaled(alpha, beta))
            } else {
                Rule::Bf16(Blend::scaled(alpha, beta))
            };
            let gemm = Gemm {
                batch,
                rows,
                columns,
                depth,
                left: View::new(a.0, element, order(left.row_major), left.stride),
                right: View::new(b.0, element, order(!right.row_major), right.stride),
                offsets: [0, 0],
                output: Output { transposed: !result.row_major, ..Output::new(c.0.cast_mut(), result.stride, rule) },
                batch_strides: [
                    left.batch_stride * element.size(),
                    right.batch_stride * element.size(),
                    result.batch_stride * element.size(),
                ],
            };
            // SAFETY: the caller's promise.
            unsafe { gemm.run(Level::current(), &sparq_context::threads(context)) }
        },
    )
}

/// For each of `batch` items, C (m x n) = alpha * A (m x k) * B (k x n) + beta * C.
///
/// Leading dimensions and batch strides are in elements. A batch stride of 0 gives every item the same A or B. With a
/// `beta` of 0, C is not read; with an `alpha` of 0, A and B are not. A matrix that is not touched may be null.
///
/// # Safety
/// The matrices have these sizes, C overlaps neither A nor B, and the context is null or live.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sparq_gemm_f32(
    context: *mut sparq_context,
    batch: i64,
    m: i64,
    n: i64,
    k: i64,
    alpha: f32,
    a: *const f32,
    a_major: MaybeUninit<sparq_major>,
    lda: i64,
    a_batch_stride: i64,
    b: *const f32,
    b_major: MaybeUninit<sparq_major>,
    ldb: i64,
    b_batch_stride: i64,
    beta: f32,
    c: *mut f32,
    c_major: MaybeUninit<sparq_major>,
    ldc: i64,
    c_batch_stride: i64,
) -> sparq_status {
    let (a, b) = (Batched(a.cast(), a_major, lda, a_batch_stride), Batched(b.cast(), b_major, ldb, b_batch_stride));
    let c = Batched(c.cast(), c_major, ldc, c_batch_stride);
    if let Some(small) = as_small([batch, m, n, k], [a, b, c])
        && alpha == 1.0
        && beta == 0.0
    {
        // SAFETY: the caller's promise.
        unsafe {
            if os::verbose() || (batch > 1 && !context.is_null()) {
                return share_small(context, small);
            }
            small.run(Level::current(), 0..small.batch);
        }
        return sparq_status::SPARQ_OK;
    }
    // SAFETY: the caller's promise.
    unsafe { gemm("sparq_gemm_f32", Element::F32, context, [batch, m, n, k], [alpha, beta], [a, b, c]) }
}

/// The same for bf16, the upper 16 bits of a float. Sums are floats, and each result is truncated once, at the end.
///
/// # Safety
/// As for `sparq_gemm_f32`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sparq_gemm_bf16(
    context: *mut sparq_context,
    batch: i64,
    m: i64,
    n: i64,
    k: i64,
    alpha: f32,
    a: *const u16,
    a_major: MaybeUninit<sparq_major>,
    lda: i64,
    a_batch_stride: i64,
    b: *const u16,
    b_major: MaybeUninit<sparq_major>,
    ldb: i64,
    b_batch_stride: i64,
    beta: f32,
    c: *mut u16,
    c_major: MaybeUninit<sparq_major>,
    ldc: i64,
    c_batch_stride: i64,
) -> sparq_status {
    let (a, b) = (Batched(a.cast(), a_major, lda, a_batch_stride), Batched(b.cast(), b_major, ldb, b_batch_stride));
    let c = Batched(c.cast(), c_major, ldc, c_batch_stride);
    // SAFETY: the caller's promise.
    unsafe { gemm("sparq_gemm_bf16", Element::Bf16, context, [batch, m, n, k], [alpha, beta], [a, b, c]) }
}
