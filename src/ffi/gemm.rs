//! The batched float gemm, which also serves MACE's header.

use super::check::{enumerator, guard, raw_enumerator};
use super::context::sparq_context;
use super::library::sparq_status;
use crate::api::{Gemm, Strided};
use crate::os;
use crate::view::{Element, Memory};
use std::mem::MaybeUninit;

/// The storage order of a matrix with the leading dimension ld. Element (i, j) is at i * ld + j if it is row-major, and
/// at j * ld + i if it is column-major.
#[repr(C)]
#[derive(Clone, Copy)]
pub enum sparq_major {
    SPARQ_ROW_MAJOR = 0,
    SPARQ_COL_MAJOR,
}

/// A matrix argument: its address, storage order, leading dimension and batch stride.
#[derive(Clone, Copy)]
struct Batched(*const u8, MaybeUninit<sparq_major>, i64, i64);

impl Batched {
    /// # Safety
    /// The storage order is initialised. Every matrix accessed through the result meets the terms of
    /// [`Memory::of_caller`].
    #[inline(always)]
    unsafe fn strided<'a, const WRITABLE: bool>(self) -> Strided<Memory<'a, WRITABLE>> {
        // SAFETY: the caller guarantees both.
        let (data, row_major) = unsafe { (Memory::of_caller(self.0), raw_enumerator(self.1) == 0) };
        Strided { data, row_major, leading: self.2, batch_stride: self.3 }
    }
}

/// Runs an f32 call on this thread if it is tiny, obviously valid and not being logged. Returns whether it did.
///
/// # Safety
/// As for `sparq_gemm_f32`.
#[inline(always)]
unsafe fn ran_if_small(gemm: Gemm, [a, b, c]: [Batched; 3]) -> bool {
    // SAFETY: the majors are initialised, the matrices have these sizes, and C overlaps neither of the others.
    unsafe {
        let majors = raw_enumerator(a.1) | raw_enumerator(b.1) | raw_enumerator(c.1);
        majors <= 1 && !os::verbose() && gemm.run_if_tiny((a.strided(), b.strided(), c.strided())).is_some()
    }
}

/// # Safety
/// As for `sparq_gemm_f32`, with elements of this type.
#[inline(never)]
unsafe fn run(
    name: &str,
    element: Element,
    context: *mut sparq_context,
    gemm: Gemm,
    [a, b, c]: [Batched; 3],
) -> sparq_status {
    let [batch, m, n, k] = gemm.sizes;
    // SAFETY: this function has the same requirements.
    if element == Element::F32 && batch > 1 && context.is_null() && unsafe { ran_if_small(gemm, [a, b, c]) } {
        return sparq_status::SPARQ_OK;
    }
    guard(
        name,
        move |f| write!(f, "batch={batch} m={m} n={n} k={k}"),
        move || {
            for (name, major) in [("a_major", a.1), ("b_major", b.1), ("c_major", c.1)] {
                // SAFETY: C initialises its arguments.
                unsafe { enumerator(name, major, &[(); 2]) }?;
            }
            // SAFETY: the matrices have these sizes, C overlaps neither of the others, and the context is null or live.
            unsafe { gemm.run_on(&sparq_context::get(context), element, (a.strided(), b.strided(), c.strided())) }
        },
    )
}

/// Computes C = alpha * A * B + beta * C for each of `batch` items. A is m x k, B is k x n, and C is m x n.
///
/// Leading dimensions and batch strides are in elements. With a batch stride of 0, all items share the same A or B. The
/// items of C must either follow each other in memory, or lie side by side within its leading dimension.
///
/// If `beta` is 0, C is not read. If `alpha` is 0, A and B are not read. A matrix that is not accessed may be null.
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
    let a = Batched(a.cast(), a_major, lda, a_batch_stride);
    let b = Batched(b.cast(), b_major, ldb, b_batch_stride);
    let c = Batched(c.cast(), c_major, ldc, c_batch_stride);
    // SAFETY: C initialises its arguments. The matrices have these sizes, C overlaps neither of the others, and the context is
    // null or live.
    unsafe {
        // A constant batch of 1 lets the compiler remove every test of the batch strides.
        if batch == 1 && ran_if_small(Gemm { sizes: [1, m, n, k], alpha, beta }, [a, b, c]) {
            return sparq_status::SPARQ_OK;
        }
        run("sparq_gemm_f32", Element::F32, context, Gemm { sizes: [batch, m, n, k], alpha, beta }, [a, b, c])
    }
}

/// Like `sparq_gemm_f32`, for bf16 elements (the upper 16 bits of a float). Sums are kept as floats, and each result is
/// truncated to bf16 once, at the end.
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
    let a = Batched(a.cast(), a_major, lda, a_batch_stride);
    let b = Batched(b.cast(), b_major, ldb, b_batch_stride);
    let c = Batched(c.cast(), c_major, ldc, c_batch_stride);
    // SAFETY: the matrices have these sizes in bf16, and the context is null or live.
    unsafe { run("sparq_gemm_bf16", Element::Bf16, context, Gemm { sizes: [batch, m, n, k], alpha, beta }, [a, b, c]) }
}
