//! Integer sums that may leave i32. Each block of the depth is corrected on its own and added up exactly.

use super::{Accumulators, Compensation, Output};

/// Adds one depth block's strip, whose edges have their sums over this block alone, to `totals`, whose rows are `stride`
/// apart. The first block starts from the bias. The strip then has the totals so far, as f32.
#[cold]
pub fn add_to_totals(tile: &mut Accumulators, output: &Output, (totals, stride): (&mut [i128], usize), first: bool) {
    let offset_and_sum = |compensation: Compensation, index: usize| {
        let zero_point = compensation.zero_points.get(index).map_or(0, |zero_point| zero_point.get());
        (i128::from(compensation.offset) - i128::from(zero_point), i128::from(compensation.sums[index]))
    };
    for row in 0..output.matrix.rows {
        let (row_offset, row_sum) = offset_and_sum(tile.rows, row);
        for column in 0..output.matrix.columns {
            let (column_offset, column_sum) = offset_and_sum(tile.columns, column);
            let (total, sum) = (&mut totals[row * stride + column], &mut tile.sums[row * tile.stride + column]);
            if first {
                *total = output.epilogue.integer_bias(row, column).into();
            }
            *total += i128::from(*sum as i32)
                + column_offset * row_sum
                + row_offset * (column_sum + column_offset * tile.k as i128);
            *sum = (*total as f32).to_bits();
        }
    }
    tile.mark_converted();
}
