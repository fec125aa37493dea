//! Integer sums of an input whose scales and zero points come with the run. The engines multiply as if its zero point
//! were 0, and this turns their sums into the floats that the rest of the output stage takes.

use super::{Accumulators, Epilogue};
use crate::isa::{Isa, kernel};
use crate::view::Unaligned;

#[derive(Clone, Copy)]
pub struct Dynamic<'a> {
    /// One for all pixels, or one for each. There may be no zero points.
    pub scales: &'a [Unaligned<f32>],
    pub zero_points: &'a [Unaligned<i32>],
    /// The sum of each channel's weights, less their zero point.
    pub totals: &'a [i32],
}

impl Dynamic<'_> {
    /// The zero point and the scale.
    #[inline(always)]
    pub(super) fn of_pixel(&self, index: usize) -> (i32, f32) {
        let zero_point = self.zero_points.get(index).or(self.zero_points.first()).map_or(0, Unaligned::get);
        (zero_point, self.scales.get(index).unwrap_or(&self.scales[0]).get())
    }
}

/// Replaces corrected sums of these sizes by their real values. The strip starts at that pixel and that channel.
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
        fn real(sum: &mut u32, (zero_point, input_scale): (i32, f32), total: i32, scale: f32) {
            *sum = ((*sum as i32).wrapping_sub(zero_point.wrapping_mul(total)) as f32 * scale * input_scale).to_bits();
        }
        let (totals, pixel) = (dynamic.totals, |index: usize| dynamic.of_pixel(first[0] + index));
        for row in 0..rows {
            let (sums, totals) = (&mut tile.sums[row * tile.stride..][..columns], &totals[first[1]..]);
            if epilogue.in_rows {
                let scale = epilogue.scales.get(row).map_or(epilogue.scale, Unaligned::get);
                (0..columns).for_each(|column| real(&mut sums[column], pixel(column), totals[row], scale));
                continue;
            }
            let (pixel, totals, scale) = (pixel(row), &totals[..columns], epilogue.scale);
            if let Some(scales) = epilogue.scales.get(..columns) {
                for column in 0..columns {
                    real(&mut sums[column], pixel, totals[column], scales[column].get());
                }
            } else {
                for column in 0..columns {
                    real(&mut sums[column], pixel, totals[column], scale);
                }
            }
        }
    })
}
