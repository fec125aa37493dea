//! Integer sums that may leave i32. Each block of the depth is corrected on its own and added up exactly.

use super::{Channels, Edge, Strip};

/// Where a strip's running totals are. The stride is in elements.
pub struct Totals {
    pub data: *mut i128,
    pub stride: usize,
}

impl Totals {
    /// Adds one depth block's strip. The first block starts from the bias. The result has the totals so far, as f32.
    ///
    /// # Safety
    /// The strip is valid, with the sums of both edges over this block alone, and there is a total for each element.
    #[cold]
    pub unsafe fn add(&self, strip: &Strip, channels: &Channels, first: bool) -> Strip {
        // SAFETY: the caller's promise.
        unsafe {
            let offset_and_sum = |edge: &Edge, index: usize| {
                let zero_point = if edge.zero_points.is_null() {
                    0
                } else {
                    edge.zero_points.add(edge.start + index).read_unaligned()
                };
                (i128::from(edge.offset) - i128::from(zero_point), i128::from(*edge.sums.add(index)))
            };
            for row in 0..strip.rows.count {
                let (row_offset, row_sum) = offset_and_sum(&strip.rows, row);
                for column in 0..strip.columns.count {
                    let (column_offset, column_sum) = offset_and_sum(&strip.columns, column);
                    let (total, sum) =
                        (self.data.add(row * self.stride + column), strip.data.add(row * strip.stride + 4 * column));
                    if first {
                        *total = channels.bias_at(strip, row, column).into();
                    }
                    *total += i128::from(*sum.cast::<i32>())
                        + column_offset * row_sum
                        + row_offset * (column_sum + column_offset * strip.depth as i128);
                    *sum.cast() = *total as f32;
                }
            }
        }
        strip.as_converted()
    }
}
