//! The loop nest for a small M. It takes dot products along K, so that the large right operand is read once, in place.
//! Only the left operand is packed. If zero-point compensation needs the columns' sums, a row of ones is added to it.

use super::factor::{has_remainder, multiply_remainder};
use super::tuning::THIN_ROWS;
use super::{Factor, FactorData, GemmProblem};
use crate::epilogue::{Accumulators, Compensation, Fusion};
use crate::os::Scratch;
use crate::pack::row_stride;
use crate::tasks::{Axis, Part};
use crate::view::{Layout, Matrix, MatrixMut, blocks, recast};

/// The most KR groups in a block of K. With the limits that `AXES` sets on a part, a block fits the scratch.
const KC_GROUPS: usize = 8192;
pub const AXES: [Axis; 2] =
    [Axis { most: THIN_ROWS, unit: THIN_ROWS, overhead: 0 }, Axis { most: 4096, unit: 16, overhead: 0 }];

/// The right factor is in place.
pub(super) fn multiply(
    problem: &GemmProblem,
    factors @ [left, right]: &[Factor; 2],
    mut part: Part,
    mut scratch: Scratch,
) {
    let GemmProblem { kernels, dense, k, .. } = *problem;
    let rows = part.rows.len();
    let (FactorData::Raw(operand), Some(lines)) = (&left.values, right.in_place()) else { unreachable!() };
    // The right factor is converted at every use, so it is shifted only if the dot product demands it.
    let shifts = [left.shift(dense, true), if dense.packing.kr() == 4 { right.shift(dense, false) } else { 0 }];
    let of_rows = left.compensation(0..rows, shifts[0]);
    let of_columns = right.compensation(part.columns.clone(), shifts[1]);
    let all_rows = rows + usize::from(of_rows.has_offsets());
    // A column-major right operand gives the sums of a whole vector of elements at once, so the width allows for that.
    let width = dense.packing.padded(dense.packing.k_groups(part.columns.len())) * dense.packing.kr();
    let sums = &mut scratch.take::<u32>(all_rows * width)[..all_rows * width];
    let mut row_sums = [0; THIN_ROWS];
    sums.fill(0);
    if has_remainder(factors) {
        multiply_remainder(factors, [part.rows.clone(), part.columns.clone()], (sums, width), scratch.rest());
    }
    for k in blocks(0..k, KC_GROUPS * dense.packing.kr()) {
        let stride = row_stride(dense.packing.k_groups(k.len()));
        let mut scratch = scratch.rest();
        let room = scratch.take::<u8>(all_rows * stride);
        let block = operand.block(0..rows, k.clone(), &mut scratch).trimmed(k.len()).strided();
        let packed = (dense.pack_rows)(&block, shifts[0], room, scratch);
        if of_columns.has_offsets() {
            (dense.sum_rows)(&packed, &mut row_sums);
        }
        let layout = Layout { rows: all_rows, ..*packed };
        room[rows * stride..all_rows * stride].as_chunks_mut().0.fill(dense.packing.ones().to_ne_bytes());
        let packed = Matrix::new(&*room, layout);
        let lines = lines.block(part.columns.clone(), k);
        (dense.add_dot_products)(
            &packed,
            &lines,
            shifts[1],
            &mut MatrixMut::words(&mut *sums, [all_rows, width], width),
        );
    }
    if part.output.fusion([&of_rows, &of_columns]) == Fusion::Raw {
        return part.output.matrix.copy_from(&Matrix::words(&*sums, [rows, part.columns.len()], width));
    }
    let (sums, column_sums) = sums.split_at_mut(rows * width);
    let rows = Compensation { sums: &row_sums, ..of_rows };
    let columns = Compensation { sums: recast(column_sums), ..of_columns };
    (kernels.epilogue.write)(
        &mut Accumulators { rows, columns, k, ..Accumulators::plain(sums, width) },
        &mut part.output,
    );
}
