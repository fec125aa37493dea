//! The function behind MACE's `Gemv`.

use super::check::guard;
use super::layer::sparq_dtype;
use super::library::sparq_status;
use crate::compat::mace::Gemv;
use crate::error::refuse;
use crate::view::{Element, Memory};
use std::ffi::c_void;
use std::mem::MaybeUninit;

/// Computes output = lhs * rhs + bias for each of `batch` items, on the calling thread. `lhs` is a row-major
/// `lhs_height` x `lhs_width` matrix, and `rhs` is a vector.
///
/// Every array is contiguous and holds `element_type`, which is `SPARQ_F32` or `SPARQ_BF16`. If `lhs_batched` or
/// `rhs_batched` is 0, all items share that operand. They always share the bias, which may be null. Sums are kept as
/// floats, and a bf16 result is truncated once, at the end.
///
/// # Safety
/// The arrays have these sizes, and the output overlaps none of the others.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sparq_mace_gemv(
    element_type: MaybeUninit<sparq_dtype>,
    lhs: *const c_void,
    rhs: *const c_void,
    bias: *const c_void,
    batch: i32,
    lhs_height: i32,
    lhs_width: i32,
    lhs_batched: i32,
    rhs_batched: i32,
    output: *mut c_void,
) -> sparq_status {
    // SAFETY: C initialises its arguments. The arrays have these sizes, and the output overlaps no other.
    guard(
        "sparq_mace_gemv",
        |f| write!(f, "batch={batch} lhs_height={lhs_height} lhs_width={lhs_width}"),
        || unsafe {
            let element = sparq_dtype::read_plain("element_type", element_type)?;
            if !matches!(element, Element::F32 | Element::Bf16) {
                refuse!(Unsupported, "element_type {element:?} is neither F32 nor BF16");
            }
            let lhs = (Memory::of_caller(lhs), lhs_batched != 0);
            let rhs = (Memory::of_caller(rhs), rhs_batched != 0);
            let bias = (!bias.is_null()).then(|| Memory::of_caller(bias));
            Gemv { element, sizes: [batch, lhs_height, lhs_width], lhs, rhs, bias }.run(Memory::of_caller(output))
        },
    )
}
