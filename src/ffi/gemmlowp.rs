//! gemmlowp's meta gemm and `EightBitIntGemm`. cbindgen sees no macros, so each export is written out.

use super::check::guard_void;
use super::library::sparq_status;
use crate::api::check::{batch, dimension, stride};
use crate::epilogue::{Activation, AddResidual, Epilogue, PostOps, Shift, Sum};
use crate::error::{Result, require};
use crate::levels::Level;
use crate::ops::gemm;
use crate::os::Threads;
use crate::tasks::Outputs;
use crate::view::{Batch, Element, Layout, Memory};
use std::ffi::c_void;

/// A matrix argument: its address, whether it is row-major, and its stride.
struct MatrixArgument(*const u8, bool, i32);

/// The type of the results, with the parameters that convert a sum to it.
#[derive(Clone, Copy)]
enum ResultType {
    I32,
    F(f32),
    /// The offset, the multiplier and the shift of the meta functions.
    Q8([i32; 3]),
    /// The same for `EightBitIntGemm`, whose rounding does not wrap and whose shift must be from 0 to 31.
    CheckedQ8([i32; 3]),
}

/// One call: the m x k and n x k inputs, with their offsets, and the m x n result.
struct Call {
    /// The names of the three matrices and of their strides, for error messages.
    names: &'static [&'static str; 6],
    sizes: [i32; 3],
    matrices: [MatrixArgument; 3],
    offsets: [i32; 2],
}

impl Call {
    /// Describes a call of a meta function, whose inputs are contiguous.
    fn meta<T>(
        lhs: *const u8,
        rhs: *const u8,
        sizes: [i32; 3],
        offsets: [i32; 2],
        result: *mut T,
        result_stride: i32,
    ) -> Call {
        let matrices = [
            MatrixArgument(lhs, true, sizes[2]),
            MatrixArgument(rhs, true, sizes[2]),
            MatrixArgument(result.cast(), true, result_stride),
        ];
        Call { names: &["lhs", "k", "rhs", "k", "result", "result_stride"], sizes, matrices, offsets }
    }

    fn eight_bit(sizes: [i32; 3], matrices: [MatrixArgument; 3], offsets: [i32; 2]) -> Call {
        Call { names: &["a", "lda", "b", "ldb", "c", "ldc"], sizes, matrices, offsets }
    }

    /// # Safety
    /// That matrix has these sizes, and meets the terms of [`Memory::of_caller`].
    #[inline(always)]
    unsafe fn matrix<'a, const WRITABLE: bool>(
        &self,
        which: usize,
        element: Element,
        sizes: [usize; 2],
    ) -> Result<Batch<'a, WRITABLE>> {
        let MatrixArgument(data, row_major, given) = self.matrices[which];
        let (lines, length) = if row_major { (sizes[0], sizes[1]) } else { (sizes[1], sizes[0]) };
        // gemmlowp ignores the stride of a matrix that has a single line.
        let step = if lines == 1 { length } else { stride(self.names[2 * which + 1], given, lines, length)? };
        // SAFETY: the layout is the matrix's.
        batch(
            self.names[2 * which],
            unsafe { Memory::of_caller(data) },
            Layout::new(element, row_major, sizes, step),
            1,
            0,
        )
    }

    /// # Safety
    /// The matrices have their sizes, and the result overlaps neither input.
    unsafe fn run(&self, name: &str, max_threads: i32, result_type: ResultType) -> sparq_status {
        let [m, n, k] = self.sizes;
        guard_void(
            name,
            |f| write!(f, "m={m} n={n} k={k} max_threads={max_threads}"),
            || {
                let rows = dimension("m", m)?;
                let columns = dimension("n", n)?;
                let k = dimension("k", k)?;
                let (element, post_ops, scale) = match result_type {
                    ResultType::I32 => (Element::I32, PostOps::Sum(Sum::PLAIN), 1.0),
                    ResultType::F(scale) => {
                        (Element::F32, PostOps::Scaled(AddResidual(false), Activation::None), scale)
                    }
                    ResultType::Q8([offset, multiplier, shift]) => {
                        (Element::U8, PostOps::Shift(Shift::new(offset, multiplier, shift, true)), 1.0)
                    }
                    ResultType::CheckedQ8([offset, multiplier, shift]) => {
                        require!((0..32).contains(&shift), "c_shift = {shift} is not from 0 to 31");
                        (Element::U8, PostOps::Shift(Shift::new(offset, multiplier, shift, false)), 1.0)
                    }
                };
                if rows == 0 || columns == 0 || (k == 0 && matches!(result_type, ResultType::CheckedQ8(_))) {
                    return Ok("empty");
                }
                // SAFETY: each matrix has these sizes, and the result overlaps neither input.
                let (inputs, result) = unsafe {
                    let inputs = [self.matrix(0, Element::U8, [rows, k])?, self.matrix(1, Element::U8, [columns, k])?];
                    (inputs, self.matrix(2, element, [rows, columns])?)
                };
                let threads = Threads::own(max_threads.try_into().unwrap_or(1));
                let epilogue = Epilogue { scale, ..(&post_ops).into() };
                gemm::multiply(Level::current(), &threads, inputs, self.offsets, Outputs::new(result, epilogue))
            },
        )
    }
}

/// sparq does not use the caller's scratch. The size is not zero, because some callers treat zero as a failure.
const SCRATCH_BYTES: i32 = 64;

/// Multiplies two u8 matrices into i32, as gemmlowp's `multi_thread_gemm_i32` does.
///
/// result[i][j] is the sum over d of (lhs[i][d] + lhs_offset) * (rhs[j][d] + rhs_offset), modulo 2^32. `lhs` is m x k,
/// `rhs` is n x k, and `result` is m x n. All three are row-major and contiguous.
///
/// `max_threads` includes the calling thread. 0 means every usable CPU, and a negative number means 1. `pool` and
/// `scratch` are not used, and may be null.
///
/// # Safety
/// The matrices have their sizes, and the result overlaps neither input.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sparq_meta_multi_thread_gemm_i32(
    pool: *mut c_void,
    max_threads: i32,
    scratch: *mut u8,
    lhs: *const u8,
    rhs: *const u8,
    m: i32,
    n: i32,
    k: i32,
    lhs_offset: i32,
    rhs_offset: i32,
    result: *mut i32,
) -> sparq_status {
    let _ = (pool, scratch);
    let call = Call::meta(lhs, rhs, [m, n, k], [lhs_offset, rhs_offset], result, n);
    // SAFETY: the call describes the caller's matrices, which have those sizes.
    unsafe { call.run("sparq_meta_multi_thread_gemm_i32", max_threads, ResultType::I32) }
}

/// Like `sparq_meta_multi_thread_gemm_i32`, with each sum converted to float and multiplied by `result_offset`.
///
/// # Safety
/// The matrices have their sizes, and the result overlaps neither input.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sparq_meta_multi_thread_gemm_f(
    pool: *mut c_void,
    max_threads: i32,
    scratch: *mut u8,
    lhs: *const u8,
    rhs: *const u8,
    m: i32,
    n: i32,
    k: i32,
    lhs_offset: i32,
    rhs_offset: i32,
    result_offset: f32,
    result: *mut f32,
) -> sparq_status {
    let _ = (pool, scratch);
    let call = Call::meta(lhs, rhs, [m, n, k], [lhs_offset, rhs_offset], result, n);
    // SAFETY: the call describes the caller's matrices, which have those sizes.
    unsafe { call.run("sparq_meta_multi_thread_gemm_f", max_threads, ResultType::F(result_offset)) }
}

/// Like `sparq_meta_multi_thread_gemm_i32`, with u8 results. Each sum becomes (sum + sum_offset) * multiplier, modulo
/// 2^32. That is shifted right with rounding, or left if `shift` is negative, and clamped to 0..255.
///
/// # Safety
/// The matrices have their sizes, and the result overlaps neither input.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sparq_meta_multi_thread_gemm_q8(
    pool: *mut c_void,
    max_threads: i32,
    scratch: *mut u8,
    lhs: *const u8,
    rhs: *const u8,
    m: i32,
    n: i32,
    k: i32,
    lhs_offset: i32,
    rhs_offset: i32,
    sum_offset: i32,
    multiplier: i32,
    shift: i32,
    result: *mut u8,
) -> sparq_status {
    let _ = (pool, scratch);
    let call = Call::meta(lhs, rhs, [m, n, k], [lhs_offset, rhs_offset], result, n);
    // SAFETY: the call describes the caller's matrices, which have those sizes.
    unsafe { call.run("sparq_meta_multi_thread_gemm_q8", max_threads, ResultType::Q8([sum_offset, multiplier, shift])) }
}

/// Like `sparq_meta_multi_thread_gemm_i32`, with m = 1.
///
/// # Safety
/// The matrices have their sizes, and the result overlaps neither input.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sparq_meta_multi_thread_gemv_i32(
    pool: *mut c_void,
    max_threads: i32,
    scratch: *mut u8,
    lhs: *const u8,
    rhs: *const u8,
    n: i32,
    k: i32,
    lhs_offset: i32,
    rhs_offset: i32,
    result: *mut i32,
) -> sparq_status {
    let _ = (pool, scratch);
    let call = Call::meta(lhs, rhs, [1, n, k], [lhs_offset, rhs_offset], result, n);
    // SAFETY: the call describes the caller's matrices, which have those sizes.
    unsafe { call.run("sparq_meta_multi_thread_gemv_i32", max_threads, ResultType::I32) }
}

/// Like `sparq_meta_multi_thread_gemm_f`, with m = 1.
///
/// # Safety
/// The matrices have their sizes, and the result overlaps neither input.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sparq_meta_multi_thread_gemv_f(
    pool: *mut c_void,
    max_threads: i32,
    scratch: *mut u8,
    lhs: *const u8,
    rhs: *const u8,
    n: i32,
    k: i32,
    lhs_offset: i32,
    rhs_offset: i32,
    result_offset: f32,
    result: *mut f32,
) -> sparq_status {
    let _ = (pool, scratch);
    let call = Call::meta(lhs, rhs, [1, n, k], [lhs_offset, rhs_offset], result, n);
    // SAFETY: the call describes the caller's matrices, which have those sizes.
    unsafe { call.run("sparq_meta_multi_thread_gemv_f", max_threads, ResultType::F(result_offset)) }
}

/// Like `sparq_meta_multi_thread_gemm_q8`, with m = 1.
///
/// # Safety
/// The matrices have their sizes, and the result overlaps neither input.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sparq_meta_multi_thread_gemv_q8(
    pool: *mut c_void,
    max_threads: i32,
    scratch: *mut u8,
    lhs: *const u8,
    rhs: *const u8,
    n: i32,
    k: i32,
    lhs_offset: i32,
    rhs_offset: i32,
    sum_offset: i32,
    multiplier: i32,
    shift: i32,
    result: *mut u8,
) -> sparq_status {
    let _ = (pool, scratch);
    let call = Call::meta(lhs, rhs, [1, n, k], [lhs_offset, rhs_offset], result, n);
    // SAFETY: the call describes the caller's matrices, which have those sizes.
    unsafe { call.run("sparq_meta_multi_thread_gemv_q8", max_threads, ResultType::Q8([sum_offset, multiplier, shift])) }
}

/// Like `sparq_meta_multi_thread_gemm_i32`, on the calling thread. The result's rows are `result_stride` elements
/// apart.
///
/// # Safety
/// The matrices have their sizes, and the result overlaps neither input.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sparq_meta_gemm_i32_strided(
    scratch: *mut u8,
    lhs: *const u8,
    rhs: *const u8,
    m: i32,
    n: i32,
    k: i32,
    lhs_offset: i32,
    rhs_offset: i32,
    result: *mut i32,
    result_stride: i32,
) -> sparq_status {
    let _ = scratch;
    let call = Call::meta(lhs, rhs, [m, n, k], [lhs_offset, rhs_offset], result, result_stride);
    // SAFETY: the call describes the caller's matrices, which have those sizes.
    unsafe { call.run("sparq_meta_gemm_i32_strided", 1, ResultType::I32) }
}

/// Like `sparq_meta_multi_thread_gemm_f`, on the calling thread. The result's rows are `result_stride` elements apart.
///
/// # Safety
/// The matrices have their sizes, and the result overlaps neither input.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sparq_meta_gemm_f_strided(
    scratch: *mut u8,
    lhs: *const u8,
    rhs: *const u8,
    m: i32,
    n: i32,
    k: i32,
    lhs_offset: i32,
    rhs_offset: i32,
    result_offset: f32,
    result: *mut f32,
    result_stride: i32,
) -> sparq_status {
    let _ = scratch;
    let call = Call::meta(lhs, rhs, [m, n, k], [lhs_offset, rhs_offset], result, result_stride);
    // SAFETY: the call describes the caller's matrices, which have those sizes.
    unsafe { call.run("sparq_meta_gemm_f_strided", 1, ResultType::F(result_offset)) }
}

/// Like `sparq_meta_multi_thread_gemm_q8`, on the calling thread. The result's rows are `result_stride` elements apart.
///
/// # Safety
/// The matrices have their sizes, and the result overlaps neither input.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sparq_meta_gemm_q8_strided(
    scratch: *mut u8,
    lhs: *const u8,
    rhs: *const u8,
    m: i32,
    n: i32,
    k: i32,
    lhs_offset: i32,
    rhs_offset: i32,
    sum_offset: i32,
    multiplier: i32,
    shift: i32,
    result: *mut u8,
    result_stride: i32,
) -> sparq_status {
    let _ = scratch;
    let call = Call::meta(lhs, rhs, [m, n, k], [lhs_offset, rhs_offset], result, result_stride);
    // SAFETY: the call describes the caller's matrices, which have those sizes.
    unsafe { call.run("sparq_meta_gemm_q8_strided", 1, ResultType::Q8([sum_offset, multiplier, shift])) }
}

/// Like `sparq_meta_multi_thread_gemm_i32`, on the calling thread and with m = 1.
///
/// # Safety
/// The matrices have their sizes, and the result overlaps neither input.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sparq_meta_gemv_i32(
    scratch: *mut u8,
    lhs: *const u8,
    rhs: *const u8,
    n: i32,
    k: i32,
    lhs_offset: i32,
    rhs_offset: i32,
    result: *mut i32,
) -> sparq_status {
    let _ = scratch;
    let call = Call::meta(lhs, rhs, [1, n, k], [lhs_offset, rhs_offset], result, n);
    // SAFETY: the call describes the caller's matrices, which have those sizes.
    unsafe { call.run("sparq_meta_gemv_i32", 1, ResultType::I32) }
}

/// Like `sparq_meta_multi_thread_gemm_f`, on the calling thread and with m = 1.
///
/// # Safety
/// The matrices have their sizes, and the result overlaps neither input.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sparq_meta_gemv_f(
    scratch: *mut u8,
    lhs: *const u8,
    rhs: *const u8,
    n: i32,
    k: i32,
    lhs_offset: i32,
    rhs_offset: i32,
    result_offset: f32,
    result: *mut f32,
) -> sparq_status {
    let _ = scratch;
    let call = Call::meta(lhs, rhs, [1, n, k], [lhs_offset, rhs_offset], result, n);
    // SAFETY: the call describes the caller's matrices, which have those sizes.
    unsafe { call.run("sparq_meta_gemv_f", 1, ResultType::F(result_offset)) }
}

/// Like `sparq_meta_multi_thread_gemm_q8`, on the calling thread and with m = 1.
///
/// # Safety
/// The matrices have their sizes, and the result overlaps neither input.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sparq_meta_gemv_q8(
    scratch: *mut u8,
    lhs: *const u8,
    rhs: *const u8,
    n: i32,
    k: i32,
    lhs_offset: i32,
    rhs_offset: i32,
    sum_offset: i32,
    multiplier: i32,
    shift: i32,
    result: *mut u8,
) -> sparq_status {
    let _ = scratch;
    let call = Call::meta(lhs, rhs, [1, n, k], [lhs_offset, rhs_offset], result, n);
    // SAFETY: the call describes the caller's matrices, which have those sizes.
    unsafe { call.run("sparq_meta_gemv_q8", 1, ResultType::Q8([sum_offset, multiplier, shift])) }
}

/// Returns a small, positive scratch size for `sparq_meta_multi_thread_gemm_i32`, which ignores its scratch.
#[unsafe(no_mangle)]
pub extern "C" fn sparq_meta_gemm_i32_scratch(_m: i32, _n: i32, _k: i32, _max_threads: i32) -> i32 {
    SCRATCH_BYTES
}

/// Returns a small, positive scratch size for `sparq_meta_multi_thread_gemm_f`, which ignores its scratch.
#[unsafe(no_mangle)]
pub extern "C" fn sparq_meta_gemm_f_scratch(_m: i32, _n: i32, _k: i32, _max_threads: i32) -> i32 {
    SCRATCH_BYTES
}

/// Returns a small, positive scratch size for `sparq_meta_multi_thread_gemm_q8`, which ignores its scratch.
#[unsafe(no_mangle)]
pub extern "C" fn sparq_meta_gemm_q8_scratch(_m: i32, _n: i32, _k: i32, _max_threads: i32) -> i32 {
    SCRATCH_BYTES
}

/// Returns a small, positive scratch size for `sparq_meta_multi_thread_gemv_i32`, which ignores its scratch.
#[unsafe(no_mangle)]
pub extern "C" fn sparq_meta_gemv_i32_scratch(_m: i32, _n: i32, _k: i32, _max_threads: i32) -> i32 {
    SCRATCH_BYTES
}

/// Returns a small, positive scratch size for `sparq_meta_multi_thread_gemv_f`, which ignores its scratch.
#[unsafe(no_mangle)]
pub extern "C" fn sparq_meta_gemv_f_scratch(_m: i32, _n: i32, _k: i32, _max_threads: i32) -> i32 {
    SCRATCH_BYTES
}

/// Returns a small, positive scratch size for `sparq_meta_multi_thread_gemv_q8`, which ignores its scratch.
#[unsafe(no_mangle)]
pub extern "C" fn sparq_meta_gemv_q8_scratch(_m: i32, _n: i32, _k: i32, _max_threads: i32) -> i32 {
    SCRATCH_BYTES
}

/// Multiplies two u8 matrices into floats, as gemmlowp's `EightBitIntGemm` does.
///
/// c[i][j] is `c_offset` times the sum over d of (a[i][d] + a_offset) * (b[d][j] + b_offset). The sum wraps modulo
/// 2^32. `a` is m x k, `b` is k x n, and `c` is m x n.
///
/// A matrix is row-major if its transpose flag is true, and column-major otherwise. `max_threads` means the same as in
/// `sparq_meta_multi_thread_gemm_i32`.
///
/// # Safety
/// The matrices have their sizes, and c overlaps neither input.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sparq_eight_bit_int_gemm_f(
    max_threads: i32,
    transpose_a: bool,
    transpose_b: bool,
    transpose_c: bool,
    m: i32,
    n: i32,
    k: i32,
    a: *const u8,
    a_offset: i32,
    lda: i32,
    b: *const u8,
    b_offset: i32,
    ldb: i32,
    c: *mut f32,
    c_offset: f32,
    ldc: i32,
) -> sparq_status {
    let matrices = [
        MatrixArgument(a, transpose_a, lda),
        MatrixArgument(b, !transpose_b, ldb),
        MatrixArgument(c.cast(), transpose_c, ldc),
    ];
    let call = Call::eight_bit([m, n, k], matrices, [a_offset, b_offset]);
    // SAFETY: the call describes the caller's matrices, which have those sizes.
    unsafe { call.run("sparq_eight_bit_int_gemm_f", max_threads, ResultType::F(c_offset)) }
}

/// Like `sparq_eight_bit_int_gemm_f`, with u8 results. Each sum becomes (sum + c_offset) * c_mult_int, modulo 2^32.
/// That is shifted right by `c_shift` with rounding, and clamped to 0..255. `c_shift` must be from 0 to 31. If k is 0,
/// `c` is not written.
///
/// # Safety
/// The matrices have their sizes, and c overlaps neither input.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sparq_eight_bit_int_gemm_q8(
    max_threads: i32,
    transpose_a: bool,
    transpose_b: bool,
    transpose_c: bool,
    m: i32,
    n: i32,
    k: i32,
    a: *const u8,
    a_offset: i32,
    lda: i32,
    b: *const u8,
    b_offset: i32,
    ldb: i32,
    c: *mut u8,
    c_offset: i32,
    c_mult_int: i32,
    c_shift: i32,
    ldc: i32,
) -> sparq_status {
    let matrices = [
        MatrixArgument(a, transpose_a, lda),
        MatrixArgument(b, !transpose_b, ldb),
        MatrixArgument(c.cast(), transpose_c, ldc),
    ];
    let call = Call::eight_bit([m, n, k], matrices, [a_offset, b_offset]);
    // SAFETY: the call describes the caller's matrices, which have those sizes.
    unsafe {
        call.run("sparq_eight_bit_int_gemm_q8", max_threads, ResultType::CheckedQ8([c_offset, c_mult_int, c_shift]))
    }
}
