//! The product of gemmlowp's streams, whose offsets multiply the sums of their lines.

use super::gemm;
use crate::engine::{Outputs, Path};
use crate::error::Result;
use crate::kernels::Kernels;
use crate::kernels::output::{Finish, Rule};
use crate::os::{Threads, with_staging};
use crate::view::{Matrix, MatrixMut, Unaligned, blocks};

/// The most columns that take a constant at a time.
const BIAS_COLUMNS: usize = 1 << 14;

/// Each sum gains `multiplier * (the sum of its line) + addend`.
#[derive(Clone, Copy)]
pub struct Stream<'a> {
    pub lines: Matrix<'a>,
    pub multiplier: i32,
    pub addend: i32,
}

/// Multiplies into an output that is not empty, modulo 2^32. `scale` is for a rule that takes one.
pub fn multiply(
    kernels: &Kernels,
    threads: &Threads,
    [left, right]: [Stream; 2],
    (rule, scale): (&Rule, f32),
    mut output: MatrixMut,
) -> Result<Path> {
    // One stream's multiplier is an offset of the other's elements. Their product adds a term that the addends replace.
    let offsets = [right.multiplier, left.multiplier];
    let crossed = offsets[0].wrapping_mul(offsets[1]).wrapping_mul(left.lines.columns as i32);
    let constant = left.addend.wrapping_add(right.addend).wrapping_sub(crossed);
    let finish = Finish { scale, ..rule.into() };
    if constant == 0 {
        let inputs = [left.lines.into(), right.lines.into()];
        return gemm::multiply(kernels, threads, inputs, offsets, Outputs::new(output, finish));
    }
    with_staging(|mut staging| {
        let bias = staging.take::<i32>(output.columns.min(BIAS_COLUMNS));
        bias.fill(constant);
        blocks(0..output.columns, BIAS_COLUMNS).try_fold("empty", |_, columns| {
            let finish = Finish { bias: Unaligned::slice(&bias[..columns.len()]), ..finish };
            let inputs = [left.lines.into(), right.lines.block(columns.clone(), 0..right.lines.columns).into()];
            let output = output.reborrow().block(0..left.lines.rows, columns);
            gemm::multiply(kernels, threads, inputs, offsets, Outputs::new(output, finish))
        })
    })?
}
