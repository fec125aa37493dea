//! Dynamic quantization, where the input's scales and zero points come with each run. The formats multiply as if the
//! zero point were 0. This compensates for it and scales the sums, so that a float epilogue can finish them.

use super::{Accumulators, Epilogue};
use crate::isa::{Isa, kernel};
use crate::view::Unaligned;

#[derive(Clone, Copy)]
pub struct Dynamic<'a> {
    /// Each array has one value for all rows of the input, or one for each. The zero points may be empty.
    pub scales: &'a [Unaligned<f32>],
    pub zero_points: &'a [Unaligned<i32>],
    /// The sum of each channel's weights, less their zero point.
    pub totals: &'a [i32],
}

impl Dynamic<'_> {
    /// Returns the zero point and the scale of one row of the input.
    #[inline(always)]
    pub(super) fn of_row(&self, index: usize) -> (i32, f32) {
        let zero_point = self.zero_points.get(index).or(self.zero_points.first()).map_or(0, Unaligned::get);
        (zero_point, self.scales.get(index).unwrap_or(&self.scales[0]).get())
    }
}

/// Replaces compensated sums by their real values. `first` is the row of input and the channel at which the tile
/// starts.
pub(super) fn rescale<S: Isa>(
    isa: S,
    tile: &mut Accumulators,
    [rows, columns]: [usize; 2],
    epilogue: &Epilogue,
    dynamic: &Dynamic,
    first: [usize; 2],
) {
    kernel!(isa, {
        // The weights' scale comes first, so that a subnormal or huge input scale is rounded only once.
        #[inline(always)]
        fn dequantize(sum: &mut u32, (zero_point, input_scale): (i32, f32), total: i32, scale: f32) {
            *sum = ((*sum as i32).wrapping_sub(zero_point.wrapping_mul(total)) as f32 * scale * input_scale).to_bits();
        }
        let (totals, input_row) = (dynamic.totals, |index: usize| dynamic.of_row(first[0] + index));
        for row in 0..rows {
            let (sums, totals) = (&mut tile.sums[row * tile.stride..][..columns], &totals[first[1]..]);
            if epilogue.in_rows {
                let scale = epilogue.scales.get(row).map_or(epilogue.scale, Unaligned::get);
                (0..columns).for_each(|column| dequantize(&mut sums[column], input_row(column), totals[row], scale));
                continue;
            }
            let (input_row, totals, scale) = (input_row(row), &totals[..columns], epilogue.scale);
            if let Some(scales) = epilogue.scales.get(..columns) {
                for column in 0..columns {
                    dequantize(&mut sums[column], input_row, totals[column], scales[column].get());
                }
            } else {
                for column in 0..columns {
                    dequantize(&mut sums[column], input_row, totals[column], scale);
                }
            }
        }
    })
}
