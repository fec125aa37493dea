//! The product of two gemmlowp streams, each of which adds a multiple of its lines' sums to the result.

use crate::epilogue::{Epilogue, PostOps};
use crate::error::Result;
use crate::levels::Level;
use crate::ops::gemm;
use crate::os::{Threads, with_staging};
use crate::tasks::{Outputs, Path};
use crate::view::{Matrix, MatrixMut, Unaligned, blocks};

/// The most columns in one product if a constant must be added, since the constant is passed as a bias array.
const BIAS_COLUMNS: usize = 1 << 14;

/// One operand. Each result gains `multiplier * (the sum of its line) + addend`.
#[derive(Clone, Copy)]
pub struct Stream<'a> {
    pub lines: Matrix<'a>,
    pub multiplier: i32,
    pub addend: i32,
}

/// Multiplies into a non-empty output, modulo 2^32. `scale` is used only by an epilogue that scales.
pub fn multiply(
    level: &Level,
    threads: &Threads,
    [left, right]: [Stream; 2],
    (post_ops, scale): (&PostOps, f32),
    mut output: MatrixMut,
) -> Result<Path> {
    // One stream's multiplier acts as an offset on the other's elements. Two offsets also add K times their product,
    // which the constant cancels.
    let offsets = [right.multiplier, left.multiplier];
    let crossed = offsets[0].wrapping_mul(offsets[1]).wrapping_mul(left.lines.columns as i32);
    let constant = left.addend.wrapping_add(right.addend).wrapping_sub(crossed);
    let epilogue = Epilogue { scale, ..post_ops.into() };
    if constant == 0 {
        let inputs = [left.lines.into(), right.lines.into()];
        return gemm::multiply(level, threads, inputs, offsets, Outputs::new(output, epilogue));
    }
    with_staging(|mut staging| {
        let bias = staging.take::<i32>(output.columns.min(BIAS_COLUMNS));
        bias.fill(constant);
        blocks(0..output.columns, BIAS_COLUMNS).try_fold("empty", |_, columns| {
            let epilogue = Epilogue { bias: Unaligned::slice(&bias[..columns.len()]), ..epilogue };
            let inputs = [left.lines.into(), right.lines.block(columns.clone(), 0..right.lines.columns).into()];
            let output = output.reborrow().block(0..left.lines.rows, columns);
            gemm::multiply(level, threads, inputs, offsets, Outputs::new(output, epilogue))
        })
    })?
}
