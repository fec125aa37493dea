//! Integer sums that may leave i32. Each block of the depth is corrected on its own and added up exactly.

use super::{Edge, Output, Strip};

/// Adds one depth block's strip, whose edges have their sums over this block alone, to `totals`, whose rows are `stride`
/// apart. The first block starts from the bias. The strip then has the totals so far, as f32.
#[cold]
pub fn add_to_totals(strip: &mut Strip, output: &Output, (totals, stride): (&mut [i128], usize), first: bool) {
    let offset_and_sum = |edge: Edge, index: usize| {
        let zero_point = edge.zero_points.get(index).map_or(0, |zero_point| zero_point.get());
        (i128::from(edge.offset) - i128::from(zero_point), i128::from(edge.sums[index]))
    };
    for row in 0..output.matrix.rows {
        let (row_offset, row_sum) = offset_and_sum(strip.rows, row);
        for column in 0..output.matrix.columns {
            let (column_offset, column_sum) = offset_and_sum(strip.columns, column);
            let (total, sum) = (&mut totals[row * stride + column], &mut strip.sums[row * strip.stride + column]);
            if first {
                *total = output.finish.integer_bias(row, column).into();
            }
            *total += i128::from(*sum as i32)
                + column_offset * row_sum
                + row_offset * (column_sum + column_offset * strip.depth as i128);
            *sum = (*total as f32).to_bits();
        }
    }
    strip.mark_converted();
}
