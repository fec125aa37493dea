//! The prepared linear operator.

use super::check::{Versioned, create, destroy, guard, guard_apart, handle, read_sized};
use super::context::sparq_context;
use super::layer::{sparq_dtype, sparq_layer, sparq_operator_info};
use super::library::sparq_status;
use super::options::sparq_run_options;
use crate::api::{BlockType, CsrArrays, Linear, NBits, check::dimension};
use crate::error::refuse;
use crate::os;
use crate::view::Memory;
use std::ffi::c_void;
use std::mem::MaybeUninit;

/// A prepared linear layer. It never changes, so any number of threads may run it at once.
pub struct sparq_linear(Linear);

/// Prepares output = input * transpose(weights) + bias. The weights are row-major, `out_features` x `in_features`.
/// Everything that the layer points to is copied.
///
/// # Safety
/// The layer's arrays have their sizes, and `out` is null or writable.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sparq_linear_create(
    layer: *const sparq_layer,
    out_features: i64,
    in_features: i64,
    out: *mut *mut sparq_linear,
) -> sparq_status {
    // SAFETY: the layer's arrays have these sizes, and are copied before this returns.
    guard(
        "sparq_linear_create",
        |f| write!(f, "out_features={out_features} in_features={in_features}"),
        || unsafe {
            create(out, || Linear::prepare(&sparq_layer::read(layer)?, out_features, in_features).map(sparq_linear))
        },
    )
}

/// Where the entries of CSR weights lie, as in scipy's `indptr` and `indices`, or PyTorch's `crow_indices` and
/// `col_indices`.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct sparq_csr {
    /// sizeof(sparq_csr).
    pub struct_size: usize,
    /// 4 if both arrays hold int32_t, or 8 for int64_t.
    pub index_bytes: usize,
    /// `out_features` + 1 positions, from 0: output i has the entries from `row_starts[i]` up to `row_starts[i + 1]`.
    pub row_starts: *const c_void,
    /// Each entry's input.
    pub column_indices: *const c_void,
    /// The length of `column_indices`, and of the layer's `weights`.
    pub entry_count: usize,
}

// SAFETY: its fields are numbers and pointers.
unsafe impl Versioned for sparq_csr {}

/// Like `sparq_linear_create`, where the layer's `weights` are the values of a CSR matrix's entries.
///
/// A row's entries may be in any order. Repeated ones are added, and an integer sum that leaves the weights' type is
/// refused. An absent integer equals its zero point, which must lie within the type.
///
/// # Safety
/// The arrays have their sizes, and `out` is null or writable.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sparq_linear_create_csr(
    layer: *const sparq_layer,
    csr: *const sparq_csr,
    out_features: i64,
    in_features: i64,
    out: *mut *mut sparq_linear,
) -> sparq_status {
    // SAFETY: the structs are null or readable, and their arrays have these sizes and are copied before this returns.
    guard(
        "sparq_linear_create_csr",
        |f| write!(f, "out_features={out_features} in_features={in_features}"),
        || unsafe {
            let sparq_csr { index_bytes, row_starts, column_indices, entry_count, .. } = read_sized("csr", csr)?;
            let (row_starts, column_indices) = (Memory::of_caller(row_starts), Memory::of_caller(column_indices));
            let arrays = CsrArrays { index_bytes, row_starts, column_indices, entry_count };
            create(out, || {
                Linear::prepare_csr(&sparq_layer::read(layer)?, out_features, in_features, arrays).map(sparq_linear)
            })
        },
    )
}

/// The attributes and the small arrays of ONNX Runtime's `MatMulNBits`. A row has `in_features` / `block_size` blocks,
/// rounded up.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct sparq_nbits {
    /// sizeof(sparq_nbits).
    pub struct_size: usize,
    /// 4 or 8.
    pub bits: i32,
    /// A power of two from 16 to 256.
    pub block_size: i32,
    /// `SPARQ_F32` or `SPARQ_F16`.
    pub scale_type: MaybeUninit<sparq_dtype>,
    pub scales: *const c_void,
    /// One for each block of each row.
    pub scale_count: usize,
    /// Null for 8 or 128. Otherwise one for each block, packed like the weights, with each row starting a byte.
    pub zero_points: *const u8,
    pub zero_point_bytes: usize,
}

// SAFETY: its fields are numbers and pointers.
unsafe impl Versioned for sparq_nbits {}

/// Like `sparq_linear_create`, where the layer's `weights` are the input B of `MatMulNBits`, in whole blocks. Its
/// `weight_type` is `SPARQ_U8`, and its input and output are f32.
///
/// # Safety
/// The arrays have their sizes, and `out` is null or writable.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sparq_linear_create_nbits(
    layer: *const sparq_layer,
    nbits: *const sparq_nbits,
    out_features: i64,
    in_features: i64,
    out: *mut *mut sparq_linear,
) -> sparq_status {
    // SAFETY: the structs are null or initialised, and their arrays have these sizes and are copied before this returns.
    guard(
        "sparq_linear_create_nbits",
        |f| write!(f, "out_features={out_features} in_features={in_features}"),
        || unsafe {
            let (mut layer, given) = (sparq_layer::read(layer)?, read_sized("nbits", nbits)?);
            let has_zero_points = !given.zero_points.is_null() || given.zero_point_bytes > 0;
            let arrays = NBits {
                bits: given.bits.into(),
                block_size: given.block_size.into(),
                scale_type: sparq_dtype::read_plain("scale_type", given.scale_type)?,
                scales: (Memory::of_caller(given.scales), given.scale_count),
                zero_points: has_zero_points.then(|| (Memory::of_caller(given.zero_points), given.zero_point_bytes)),
            };
            if layer.blocks.replace(BlockType::NBits(arrays)).is_some() {
                refuse!(Unsupported, "weight_type names GGUF's blocks, and not U8");
            }
            create(out, || Linear::prepare(&layer, out_features, in_features).map(sparq_linear))
        },
    )
}

/// Runs `rows` rows. Strides are in elements, from one row to the next, and no less than a row's length.
///
/// # Safety
/// The operator is null or live, and so is the context. The input and the output have their sizes, and do not overlap.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sparq_linear_run(
    linear: *const sparq_linear,
    context: *mut sparq_context,
    rows: i64,
    input: *const c_void,
    input_stride: i64,
    output: *mut c_void,
    output_stride: i64,
) -> sparq_status {
    // SAFETY: the handles are null or live, and the input and the output have these rows and do not overlap.
    unsafe {
        let operands = move || ((Memory::of_caller(input), input_stride), (Memory::of_caller(output), output_stride));
        if let (Some(sparq_linear(linear)), (input, output)) = (linear.as_ref(), operands())
            && !os::verbose()
            && linear.run_if_tiny(rows, input, output).is_some()
        {
            return sparq_status::SPARQ_OK;
        }
        let shape = move |f: &mut std::fmt::Formatter| {
            write!(
                f,
                "rows={rows} out_features={} in_features={}",
                (*linear).0.out_features(),
                (*linear).0.in_features()
            )
        };
        guard_apart("sparq_linear_run", shape, move || {
            let (input, output) = operands();
            handle("linear", linear)?.0.run_on(&sparq_context::get(context), rows, input, output, None)
        })
    }
}

/// `sparq_linear_run` with options, which may be null.
///
/// # Safety
/// As for `sparq_linear_run`, and the options' arrays have their sizes.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sparq_linear_run_with(
    linear: *const sparq_linear,
    context: *mut sparq_context,
    rows: i64,
    input: *const c_void,
    input_stride: i64,
    output: *mut c_void,
    output_stride: i64,
    options: *const sparq_run_options,
) -> sparq_status {
    // SAFETY: the handles are null or live, and the arrays have these rows. Only the residual may be the output.
    guard(
        "sparq_linear_run_with",
        |f| write!(f, "rows={rows}"),
        || unsafe {
            let options = sparq_run_options::read(options, (output, Some(output_stride)))?;
            let (input, output) =
                ((Memory::of_caller(input), input_stride), (Memory::of_caller(output), output_stride));
            handle("linear", linear)?.0.run_on(&sparq_context::get(context), rows, input, output, Some(&options))
        },
    )
}

/// Tells which format a run of `rows` rows uses, how dense the weights are, and how much memory the operator holds.
///
/// # Safety
/// The operator is null or live, and `out` is null or writable.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sparq_linear_info(
    linear: *const sparq_linear,
    rows: i64,
    out: *mut sparq_operator_info,
) -> sparq_status {
    // SAFETY: the operator is null or live, and `out` has the size that it says.
    guard(
        "sparq_linear_info",
        |f| write!(f, "rows={rows}"),
        || unsafe { sparq_operator_info::write(out, handle("linear", linear)?.0.info(dimension("rows", rows)?)) },
    )
}

/// Writes the bytes of the GGUF tensor that the layer was prepared from, so that a host need not keep its own copy.
/// `bytes` is the tensor's size. Any other layer is `SPARQ_UNSUPPORTED`.
///
/// # Safety
/// The operator is null or live, and `weights` is null or has that many writable bytes.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sparq_linear_get_weights(
    linear: *const sparq_linear,
    weights: *mut c_void,
    bytes: i64,
) -> sparq_status {
    // SAFETY: the operator is null or live, and no more than `bytes` are written.
    guard(
        "sparq_linear_get_weights",
        |f| write!(f, "bytes={bytes}"),
        || unsafe { handle("linear", linear)?.0.write_weights(Memory::of_caller(weights), bytes).map(|()| "query") },
    )
}

/// Frees an operator. Null is harmless.
///
/// # Safety
/// The operator is null, or live and not in use.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sparq_linear_destroy(linear: *mut sparq_linear) {
    // SAFETY: an operator comes from `create`.
    unsafe { destroy(linear) }
}
