//! The batched float gemm, which also serves MACE's header.

use super::check::{enumerator, guard, raw_enumerator};
use super::context::sparq_context;
use super::library::sparq_status;
use crate::api::{Gemm, Strided};
use crate::os;
use crate::view::{Element, Memory};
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

impl Batched {
    /// # Safety
    /// The major is initialised. The terms of [`Memory::of_caller`] hold for the matrices that are read or written through it.
    #[inline(always)]
    unsafe fn strided<'a, const WRITABLE: bool>(self) -> Strided<Memory<'a, WRITABLE>> {
        // SAFETY: these are this function's terms.
        let (data, row_major) = unsafe { (Memory::of_caller(self.0), raw_enumerator(self.1) == 0) };
        Strided { data, row_major, leading: self.2, batch_stride: self.3 }
    }
}

/// Runs an f32 call on this thread if it is small, plainly valid and not to be logged.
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
    // SAFETY: these are this function's terms.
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

/// For each of `batch` items, C (m x n) = alpha * A (m x k) * B (k x n) + beta * C.
///
/// Leading dimensions and batch strides are in elements. A batch stride of 0 gives every item the same A or B. The
/// items of C follow each other, or lie side by side within its leading dimension. With a `beta` of 0, C is not read;
/// with an `alpha` of 0, A and B are not. A matrix that is not touched may be null.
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
    // SAFETY: C initialises its arguments. The matrices have these sizes, C overlaps neither of the others, and the context is
    // null or live.
    unsafe {
        // With the batch a constant, a single product is spared every test of the batch strides.
        if batch == 1 && ran_if_small(Gemm { sizes: [1, m, n, k], alpha, beta }, [a, b, c]) {
            return sparq_status::SPARQ_OK;
        }
        run("sparq_gemm_f32", Element::F32, context, Gemm { sizes: [batch, m, n, k], alpha, beta }, [a, b, c])
    }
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
    // SAFETY: the matrices have these sizes in bf16, and the context is null or live.
    unsafe { run("sparq_gemm_bf16", Element::Bf16, context, Gemm { sizes: [batch, m, n, k], alpha, beta }, [a, b, c]) }
}
