//! The spmdm interface of libxsmm 1.17.

use super::check::{guard_void, not_null, read};
use crate::api::check::{dimension, matrix};
use crate::compat::libxsmm::{ComputeBlock, Slice, SliceGrid, SliceStorage, Slices, SpmdmPlan};
use crate::error::{Result, refuse, require};
use crate::levels::Level;
use crate::view::{Element, Layout, Memory};
use std::ffi::{c_char, c_int};
use std::mem::MaybeUninit;
use std::ptr::null_mut;

/// A bf16 number, which is the upper 16 bits of a float.
pub type libxsmm_bfloat16 = u16;

/// The element types. sparq ignores the handle's `datatype`, because each function's name gives its type.
#[repr(C)]
#[derive(Clone, Copy)]
pub enum libxsmm_spmdm_datatype {
    LIBXSMM_SPMDM_DATATYPE_F32 = 0,
    LIBXSMM_SPMDM_DATATYPE_BFLOAT16 = 1,
}

/// The shape of a product, C (m x n) = A (m x k) * B (k x n), and its blocking. It may be moved with `memcpy`.
#[repr(C)]
pub struct libxsmm_spmdm_handle {
    pub m: c_int,
    pub n: c_int,
    pub k: c_int,
    /// The number of rows in a slice of A.
    pub bm: c_int,
    /// The number of columns in a compute block.
    pub bn: c_int,
    /// The number of columns in a slice of A.
    pub bk: c_int,
    /// m / bm, rounded up.
    pub mb: c_int,
    /// n / bn, rounded up.
    pub nb: c_int,
    /// k / bk, rounded up.
    pub kb: c_int,
    /// This field and those after it are private.
    pub datatype: MaybeUninit<libxsmm_spmdm_datatype>,
    pub base_ptr_scratch_A: *mut c_char,
    pub base_ptr_scratch_B_scratch_C: *mut c_char,
    pub memory_for_scratch_per_thread: c_int,
}

/// A block of A in CSR form. Slice s starts at row (s % mb) * bm and column (s / mb) * bk.
#[repr(C)]
pub struct libxsmm_CSR_sparseslice {
    /// Row i has the entries from `rowidx[i]` up to `rowidx[i + 1]`.
    pub rowidx: *mut u16,
    /// Each entry's column within the slice. A row's entries may be in any order, but sorted ones are fastest.
    pub colidx: *mut u16,
    pub values: *mut f32,
}

impl libxsmm_spmdm_handle {
    /// The private fields hold the two ends of the storage, and the number of rows in a compute block.
    fn new(plan: &SpmdmPlan, storage: &SliceStorage) -> Self {
        let grid = &plan.grid;
        let [m, n, k] = [grid.rows, plan.columns, grid.k].map(|size| size as c_int);
        let [bm, bn, bk] = [grid.slice_rows, plan.block_columns, grid.slice_k].map(|size| size as c_int);
        let [mb, nb, kb] = [grid.row_slices, plan.column_blocks, grid.k_slices].map(|size| size as c_int);
        #[rustfmt::skip]
        let handle = Self {
            m, n, k, bm, bn, bk, mb, nb, kb,
            datatype: MaybeUninit::new(libxsmm_spmdm_datatype::LIBXSMM_SPMDM_DATATYPE_F32),
            base_ptr_scratch_A: storage.slices.cast(),
            base_ptr_scratch_B_scratch_C: storage.end.cast(),
            memory_for_scratch_per_thread: plan.block_rows as c_int,
        };
        handle
    }

    /// Reads the plan from a handle. A handle that is all zeros, or was destroyed, has no slices and no blocks.
    ///
    /// # Safety
    /// The pointer is null, or readable.
    #[inline(always)]
    unsafe fn plan(handle: *const Self) -> Result<SpmdmPlan> {
        // SAFETY: the handle is null or readable.
        let handle = unsafe { read("handle", handle) }?;
        let size = |field: c_int| field as u32 as usize;
        let rows = size(handle.m);
        let k = size(handle.k);
        let row_slices = size(handle.mb);
        let k_slices = size(handle.kb);
        Ok(SpmdmPlan {
            grid: SliceGrid { rows, k, slice_rows: size(handle.bm), slice_k: size(handle.bk), row_slices, k_slices },
            columns: size(handle.n),
            block_rows: size(handle.memory_for_scratch_per_thread).max(1),
            block_columns: size(handle.bn),
            column_blocks: size(handle.nb),
        })
    }
}

fn is_transposed(flag: c_char) -> bool {
    matches!(flag.to_ne_bytes(), [b't' | b'T'])
}

/// Initializes `*handle` for products of this shape, and sets `*slices` to an array of mb * kb slices that the handle
/// owns.
///
/// `max_threads` only influences the number of compute blocks. If a size is negative or too large, or memory runs out,
/// `*slices` is null and the handle has no blocks.
///
/// # Safety
/// `handle` and `slices` are null, or writable.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn libxsmm_spmdm_init(
    M: c_int,
    N: c_int,
    K: c_int,
    max_threads: c_int,
    handle: *mut libxsmm_spmdm_handle,
    slices: *mut *mut libxsmm_CSR_sparseslice,
) {
    guard_void(
        "libxsmm_spmdm_init",
        |f| write!(f, "m={M} n={N} k={K} max_threads={max_threads}"),
        || {
            not_null("handle", handle)?;
            not_null("slices", slices)?;
            // SAFETY: neither pointer is null, so both are writable.
            unsafe {
                handle.cast::<u8>().write_bytes(0, size_of::<libxsmm_spmdm_handle>());
                slices.write_unaligned(null_mut());
            }
            let plan = SpmdmPlan::new(
                Level::current(),
                dimension("M", M)?,
                dimension("N", N)?,
                dimension("K", K)?,
                max_threads.max(1) as usize,
            );
            let most = plan.grid.count().max(plan.block_count());
            require!(
                most <= c_int::MAX as usize,
                "M = {M}, N = {N} and K = {K} need {most} blocks, more than an int can count"
            );
            let storage = SliceStorage::allocate(&plan.grid)?;
            // SAFETY: neither pointer is null, so both are writable.
            unsafe {
                handle.write_unaligned(libxsmm_spmdm_handle::new(&plan, &storage));
                slices.write_unaligned(storage.slices.cast());
            }
            Ok("plan")
        },
    );
}

/// Frees the handle's slices, and leaves it with no blocks. It does nothing for null, an all-zero handle, or a handle
/// that was already destroyed.
///
/// # Safety
/// `handle` is null, all zeros, or was set up by `libxsmm_spmdm_init`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn libxsmm_spmdm_destroy(handle: *mut libxsmm_spmdm_handle) {
    if handle.is_null() {
        return;
    }
    // SAFETY: `init` set the two pointers to null or to the ends of its storage, and they are cleared here.
    unsafe {
        let old = handle.read_unaligned();
        SliceStorage { slices: old.base_ptr_scratch_A.cast(), end: old.base_ptr_scratch_B_scratch_C.cast() }.free();
        let (base_ptr_scratch_A, base_ptr_scratch_B_scratch_C) = (null_mut(), null_mut());
        handle.write_unaligned(libxsmm_spmdm_handle {
            mb: 0,
            nb: 0,
            kb: 0,
            base_ptr_scratch_A,
            base_ptr_scratch_B_scratch_C,
            ..old
        });
    }
}

/// # Safety
/// The handle is null, or readable.
#[inline(always)]
unsafe fn count_blocks(name: &str, handle: *const libxsmm_spmdm_handle, count: impl Fn(&SpmdmPlan) -> usize) -> c_int {
    // SAFETY: the handle is null or readable.
    match unsafe { libxsmm_spmdm_handle::plan(handle) } {
        Ok(plan) => count(&plan) as c_int,
        Err(error) => {
            guard_void(name, |_| Ok(()), || Err(error));
            0
        }
    }
}

/// Returns the number of create blocks, which is mb * kb: one for each slice.
///
/// # Safety
/// `handle` is null, all zeros, or was set up by `libxsmm_spmdm_init`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn libxsmm_spmdm_get_num_createSparseSlice_blocks(handle: *const libxsmm_spmdm_handle) -> c_int {
    // SAFETY: the handle is null or readable.
    unsafe { count_blocks("libxsmm_spmdm_get_num_createSparseSlice_blocks", handle, |plan| plan.grid.count()) }
}

/// Returns the number of compute blocks. Each one writes a separate part of C.
///
/// # Safety
/// `handle` is null, all zeros, or was set up by `libxsmm_spmdm_init`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn libxsmm_spmdm_get_num_compute_blocks(handle: *const libxsmm_spmdm_handle) -> c_int {
    // SAFETY: the handle is null or readable.
    unsafe { count_blocks("libxsmm_spmdm_get_num_compute_blocks", handle, SpmdmPlan::block_count) }
}

/// # Safety
/// The handle is null, or readable.
unsafe fn describe(
    f: &mut std::fmt::Formatter,
    handle: *const libxsmm_spmdm_handle,
    block_id: c_int,
) -> std::fmt::Result {
    // SAFETY: the handle is null or readable.
    let plan = unsafe { libxsmm_spmdm_handle::plan(handle) }.map_err(|_| std::fmt::Error)?;
    write!(f, "m={} n={} k={} block_id={block_id}", plan.grid.rows, plan.columns, plan.grid.k)
}

/// # Safety
/// As for `libxsmm_spmdm_createSparseSlice_fp32_thread`, with elements of this type.
#[inline(always)]
unsafe fn create(
    name: &str,
    handle: *const libxsmm_spmdm_handle,
    transa: c_char,
    (a, element): (*const u8, Element),
    slices: *mut libxsmm_CSR_sparseslice,
    block_id: c_int,
) {
    // SAFETY: the handle came from `init`, and A has its sizes. The slice has room for its block, and only this call
    // uses it.
    guard_void(
        name,
        move |f| unsafe { describe(f, handle, block_id) },
        move || unsafe {
            let plan = libxsmm_spmdm_handle::plan(handle)?;
            let (grid, count) = (plan.grid, plan.grid.count());
            require!((block_id as usize) < count, "block_id = {block_id} is not among the {count} create blocks");
            let a =
                matrix("a", Memory::of_caller(a), Layout::dense(element, !is_transposed(transa), [grid.rows, grid.k]))?;
            not_null("slices", slices)?;
            let (rows, k) = grid.extent(block_id as usize);
            (*slices.cast::<Slice>().add(block_id as usize)).fill(Level::current(), &a.block(rows, k))?;
            Ok(if is_transposed(transa) { "transposed" } else { "rows" })
        },
    );
}

/// Compresses one block of A into `slices[block_id]`, dropping the elements that are 0.0 or -0.0.
///
/// A is a row-major m x k matrix, or k x m if `transa` is 'T' or 't'. Blocks may run in any order, and concurrently.
/// `tid` and `nthreads` are not used.
///
/// # Safety
/// `a` has m * k elements. The slice has room for bm * bk entries, which is true of the slices that the handle owns.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn libxsmm_spmdm_createSparseSlice_fp32_thread(
    handle: *const libxsmm_spmdm_handle,
    transa: c_char,
    a: *const f32,
    slices: *mut libxsmm_CSR_sparseslice,
    block_id: c_int,
    tid: c_int,
    nthreads: c_int,
) {
    let _ = (tid, nthreads);
    // SAFETY: A holds floats.
    unsafe {
        create(
            "libxsmm_spmdm_createSparseSlice_fp32_thread",
            handle,
            transa,
            (a.cast(), Element::F32),
            slices,
            block_id,
        )
    }
}

/// Like `libxsmm_spmdm_createSparseSlice_fp32_thread`, for a bf16 matrix A. The slice's values are still floats.
///
/// # Safety
/// As for `libxsmm_spmdm_createSparseSlice_fp32_thread`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn libxsmm_spmdm_createSparseSlice_bfloat16_thread(
    handle: *const libxsmm_spmdm_handle,
    transa: c_char,
    a: *const libxsmm_bfloat16,
    slices: *mut libxsmm_CSR_sparseslice,
    block_id: c_int,
    tid: c_int,
    nthreads: c_int,
) {
    let _ = (tid, nthreads);
    // SAFETY: A holds bf16.
    unsafe {
        create(
            "libxsmm_spmdm_createSparseSlice_bfloat16_thread",
            handle,
            transa,
            (a.cast(), Element::Bf16),
            slices,
            block_id,
        )
    }
}

/// `b` and `beta` have elements of the type `element`.
///
/// # Safety
/// As for `libxsmm_spmdm_compute_fp32_thread`.
#[inline(always)]
unsafe fn compute(
    name: &str,
    handle: *const libxsmm_spmdm_handle,
    [transb, transc]: [c_char; 2],
    slices: *mut libxsmm_CSR_sparseslice,
    ([b, beta], element): ([*const u8; 2], Element),
    c: *mut f32,
    block_id: c_int,
) {
    // SAFETY: the handle came from `init`, the slices are filled, and B and C have the handle's sizes. Only this call
    // writes this block.
    guard_void(
        name,
        move |f| unsafe { describe(f, handle, block_id) },
        move || unsafe {
            let plan = libxsmm_spmdm_handle::plan(handle)?;
            let Some((rows, columns)) = u32::try_from(block_id).ok().and_then(|number| plan.block(number)) else {
                let count = plan.block_count();
                refuse!(InvalidArgument, "block_id = {block_id} is not among the {count} compute blocks")
            };
            let beta = match element {
                Element::Bf16 => match read("beta", beta.cast::<u16>())? {
                    whole @ ..0x80 => whole.into(),
                    bits => half::bf16::from_bits(bits).to_f32(),
                },
                _ => read("beta", beta.cast::<f32>())?,
            };
            let (grid, width) = (&plan.grid, plan.columns);
            let c = matrix(
                "c",
                Memory::of_caller(c),
                Layout::dense(Element::F32, !is_transposed(transc), [grid.rows, width]),
            )?;
            if grid.k > 0 {
                not_null("slices", slices)?;
            }
            let b = matrix("b", Memory::of_caller(b), Layout::dense(element, is_transposed(transb), [width, grid.k]))?;
            let (b, c) = (b.block(columns.clone(), 0..grid.k), c.block(rows.clone(), columns));
            ComputeBlock { a: Slices::new(grid, slices.cast()), rows, b, beta, c }.compute(Level::current(), &plan)
        },
    );
}

/// Computes one block of C = A * B + beta * C. Call it only after every create block has finished.
///
/// B is a row-major k x n matrix, or n x k if `transb` is 'T' or 't'. C is m x n, or n x m if `transc` is 'T' or 't'.
/// If `*beta` is zero, C is not read.
///
/// Blocks may run in any order, and concurrently. `transa`, `alpha`, `tid` and `nthreads` are not used.
///
/// # Safety
/// `slices` are mb * kb valid slices, `b` has k * n elements and `c` has m * n.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn libxsmm_spmdm_compute_fp32_thread(
    handle: *const libxsmm_spmdm_handle,
    transa: c_char,
    transb: c_char,
    alpha: *const f32,
    slices: *mut libxsmm_CSR_sparseslice,
    b: *const f32,
    transc: c_char,
    beta: *const f32,
    c: *mut f32,
    block_id: c_int,
    tid: c_int,
    nthreads: c_int,
) {
    let _ = (transa, alpha, tid, nthreads);
    let inputs = ([b.cast(), beta.cast()], Element::F32);
    // SAFETY: B and beta hold floats.
    unsafe { compute("libxsmm_spmdm_compute_fp32_thread", handle, [transb, transc], slices, inputs, c, block_id) }
}

/// Like `libxsmm_spmdm_compute_fp32_thread`, for a bf16 matrix B. C is still float.
///
/// If the bits of `*beta` are from 0 to 127, they are read as that integer. Any other bits are read as a bf16.
///
/// # Safety
/// As for `libxsmm_spmdm_compute_fp32_thread`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn libxsmm_spmdm_compute_bfloat16_thread(
    handle: *const libxsmm_spmdm_handle,
    transa: c_char,
    transb: c_char,
    alpha: *const libxsmm_bfloat16,
    slices: *mut libxsmm_CSR_sparseslice,
    b: *const libxsmm_bfloat16,
    transc: c_char,
    beta: *const libxsmm_bfloat16,
    c: *mut f32,
    block_id: c_int,
    tid: c_int,
    nthreads: c_int,
) {
    let _ = (transa, alpha, tid, nthreads);
    let inputs = ([b.cast(), beta.cast()], Element::Bf16);
    // SAFETY: B and beta hold bf16.
    unsafe { compute("libxsmm_spmdm_compute_bfloat16_thread", handle, [transb, transc], slices, inputs, c, block_id) }
}
