//! Products so small that the blocking would take as long as the arithmetic. Each is one call of the micro-kernel.

use super::factor::{Reading, Side, has_remainder};
use super::kernels::MicroKernel;
use super::tuning::{SMALL_K_BYTES, SMALL_SIZE};
use super::{Factor, FactorData, GemmProblem};
use crate::epilogue::{Accumulators, Fusion, Output};
use crate::error::Result;
use crate::os::with_scratch;
use crate::pack::Operand;
use crate::tasks::Path;
use crate::view::{Layout, MatrixMut};

#[inline(always)]
pub(super) fn applies(problem: &GemmProblem, factors @ [left, right]: &[Factor; 2], output: &Layout) -> bool {
    output.rows.max(output.columns) <= SMALL_SIZE
        && output.row_major
        && left.in_place().is_some_and(|left| (1..=SMALL_K_BYTES).contains(&(problem.k * left.element.size())))
        && !matches!(right.values, FactorData::Raw(Operand::Gathered(..)))
        && !has_remainder(factors)
}

#[inline(never)]
pub(super) fn multiply(problem: &GemmProblem, factors: &[Factor; 2], output: &mut Output) -> Result<Path> {
    let GemmProblem { kernels, dense, k, .. } = *problem;
    let rows = output.matrix.rows;
    let columns = output.matrix.columns;
    with_scratch(|mut scratch| {
        let mut scratch = scratch.rest();
        let [mut left, mut right] = Side::pair(problem, factors, [0..rows, 0..columns], &mut scratch);
        let panels = right.panels(0..columns, 0..k, Reading::Packed, &mut scratch);
        let band = left.band(0..rows, 0..k, &mut scratch);
        if output.fusion([left.offsets(), right.offsets()]) == Fusion::Raw {
            return (dense.multiply)(&mut MicroKernel::new(&band, panels, output.matrix.reborrow()));
        }
        let sums = scratch.take(rows * SMALL_SIZE);
        (dense.multiply)(&mut MicroKernel::new(
            &band,
            panels,
            MatrixMut::words(&mut *sums, [rows, SMALL_SIZE], SMALL_SIZE),
        ));
        let rows = left.compensation(0..rows);
        let columns = right.compensation(0..columns);
        (kernels.epilogue.write)(
            &mut Accumulators { rows, columns, k, ..Accumulators::plain(sums, SMALL_SIZE) },
            output,
        );
    })?;
    Ok("small")
}
