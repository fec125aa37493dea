//! The prepared linear operator.

use super::check::{MODEST, below, create, destroy, dimension, guard, handle, not_null, stride, tensor};
use super::context::sparq_context;
use super::layer::{sparq_layer, sparq_operator_info};
use super::library::sparq_status;
use crate::isa::Level;
use crate::matrix::Order;
use crate::ops::engines::Prepared;
use crate::ops::linear::Linear;
use crate::os;
use std::ffi::c_void;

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
    let make = || {
        let (channels, depth) = (dimension("out_features", out_features)?, dimension("in_features", in_features)?);
        tensor("weights", [channels, depth, 1, 1])?;
        // SAFETY: the caller's promise.
        unsafe {
            let (layer, strategy) = sparq_layer::check(layer, channels, depth, Order::AlongDepth)?;
            Linear::new(Level::current(), layer, strategy).map(sparq_linear)
        }
    };
    // SAFETY: the caller's promise.
    guard(
        "sparq_linear_create",
        |f| write!(f, "out_features={out_features} in_features={in_features}"),
        || unsafe { create(out, make) },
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
    // SAFETY: the caller's promise.
    unsafe {
        // A stricter and quicker test than `run` makes, since a small call takes a few nanoseconds.
        if let Some(sparq_linear(linear)) = linear.as_ref()
            && let Some(small) = linear.small_for(rows as usize)
            && let Prepared { level, layer, .. } = &linear.prepared
            && below(MODEST, [rows as u64, input_stride as u64, output_stride as u64])
            && (input_stride as usize >= layer.depth) & (output_stride as usize >= layer.channels)
            && !(input.is_null() | output.is_null() | os::verbose())
        {
            small.run(
                *level,
                rows as usize,
                (input.cast(), input_stride as usize),
                (output.cast(), output_stride as usize),
            );
            return sparq_status::SPARQ_OK;
        }
        run(linear, context, rows, input, input_stride, output, output_stride)
    }
}

/// # Safety
/// As for `sparq_linear_run`.
#[inline(never)]
unsafe fn run(
    linear: *const sparq_linear,
    context: *mut sparq_context,
    rows: i64,
    input: *const c_void,
    input_stride: i64,
    output: *mut c_void,
    output_stride: i64,
) -> sparq_status {
    let shape = |f: &mut std::fmt::Formatter| {
        // SAFETY: only a call that succeeded is described.
        let layer = unsafe { &(*linear).0.prepared.layer };
        write!(f, "rows={rows} out_features={} in_features={}", layer.channels, layer.depth)
    };
    // SAFETY: the caller's promise.
    guard("sparq_linear_run", shape, || unsafe {
        let (linear, rows) = (&handle("linear", linear)?.0, dimension("rows", rows)?);
        let (channels, depth) = (linear.prepared.layer.channels, linear.prepared.layer.depth);
        let input_stride = stride("input_stride", input_stride, rows, depth)?;
        let output_stride = stride("output_stride", output_stride, rows, channels)?;
        if rows > 0 && channels > 0 {
            not_null("output", output)?;
            if depth > 0 {
                not_null("input", input)?;
            }
        }
        linear.run(&sparq_context::threads(context), rows, (input.cast(), input_stride), (output.cast(), output_stride))
    })
}

/// Tells which engine a run of `rows` rows uses, how dense the weights are, and how much memory the operator holds.
///
/// # Safety
/// The operator is null or live, and `out` is null or writable.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sparq_linear_info(
    linear: *const sparq_linear,
    rows: i64,
    out: *mut sparq_operator_info,
) -> sparq_status {
    // SAFETY: the caller's promise.
    guard(
        "sparq_linear_info",
        |f| write!(f, "rows={rows}"),
        || unsafe {
            let prepared = &handle("linear", linear)?.0.prepared;
            sparq_operator_info::write(
                out,
                prepared,
                dimension("rows", rows)?,
                size_of::<sparq_linear>() + prepared.bytes(),
            )
        },
    )
}

/// Frees an operator. Null is harmless.
///
/// # Safety
/// The operator is null, or live and not in use.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sparq_linear_destroy(linear: *mut sparq_linear) {
    // SAFETY: the caller's promise.
    unsafe { destroy(linear) }
}
