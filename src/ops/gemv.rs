//! Batched products of a matrix and vectors, with a bias.

use super::gemm;
use crate::engine::{Outputs, Path, dense};
use crate::error::Result;
use crate::kernels::Kernels;
use crate::kernels::output::{Activation, Blend, Rule};
use crate::os::Threads;
use crate::view::{Batch, Element, Matrix};

/// Each row of an item of `outputs` becomes that item's matrix times that row of its vectors, plus the bias.
#[inline(always)]
pub fn multiply<'a>(
    kernels: &Kernels,
    [matrices, vectors]: [Batch<'a>; 2],
    bias: Option<Matrix>,
    mut outputs: Batch<'a, true>,
) -> Result<Path> {
    let (items, rows, height) = (outputs.count(), outputs.rows, outputs.columns);
    if rows == 1 && dense::suits_one_vector(kernels, &matrices) {
        return (0..items).try_fold("empty", |_, item| {
            dense::multiply_one_vector(kernels, [matrices.item(item), vectors.item(item)], bias, outputs.item_mut(item))
        });
    }
    if let Some(bias) = bias {
        for at in 0..items * rows {
            outputs.item_mut(at / rows).block(at % rows..at % rows + 1, 0..height).copy_from(&bias);
        }
    }
    let blend = Blend { alpha: 1.0, beta: if bias.is_some() { 1.0 } else { 0.0 } };
    let rule = if outputs.element == Element::F32 { Rule::F32(blend, Activation::None) } else { Rule::Bf16(blend) };
    gemm::multiply(kernels, &Threads::CALLER, [vectors, matrices], [0, 0], Outputs::new(outputs, &rule))
}
