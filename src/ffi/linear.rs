//! The prepared linear operator.

use super::check::{create, destroy, guard, guard_apart, handle};
use super::context::sparq_context;
use super::layer::{sparq_layer, sparq_operator_info};
use super::library::sparq_status;
use crate::api::{Linear, check::dimension};
use crate::os;
use crate::view::Memory;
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
    // SAFETY: the layer's arrays have these sizes, and are copied before this returns.
    guard(
        "sparq_linear_create",
        |f| write!(f, "out_features={out_features} in_features={in_features}"),
        || unsafe {
            create(out, || Linear::prepare(&sparq_layer::read(layer)?, out_features, in_features).map(sparq_linear))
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
            && linear.run_if_small(rows, input, output).is_some()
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
            handle("linear", linear)?.0.run_on(&sparq_context::get(context), rows, input, output)
        })
    }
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
    // SAFETY: the operator is null or live, and `out` has the size that it says.
    guard(
        "sparq_linear_info",
        |f| write!(f, "rows={rows}"),
        || unsafe { sparq_operator_info::write(out, handle("linear", linear)?.0.info(dimension("rows", rows)?)) },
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
