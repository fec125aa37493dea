//! Depthwise convolution with the channels last. Input rows are packed into a [`Ring`], and a few pixels at a time go
//! through the micro-kernel and the epilogue. If there are too few channels to fill the lanes, neighbouring pixels are
//! *folded* into one wider pixel.

use super::driver::{Depthwise, PART_GROUPS};
use super::{Fold, Ring, TILE_SUMS, Taps, Target};
use crate::epilogue::{Accumulators, Compensation, Epilogue, Fusion, MOST_TILE_ROWS, Output};
use crate::isa::MAX_LANES;
use crate::os::Scratch;
use crate::tasks::Part;
use crate::view::{Number, blocks, even_block_size, shifted};
use std::ops::Range;

/// The KR groups of input that stay in L1, and the fewest columns that are worth packing with their margins.
const RING_GROUPS: usize = 6 << 10;
const FEWEST_RING_COLUMNS: usize = 8;
/// The epilogue joins pixels with few channels into rows of up to this many columns.
const FOLDED_COLUMNS: usize = 128;

impl Depthwise<'_> {
    pub(super) fn channels_last(&self, taps: &Taps, inputs: Range<usize>, part: Part, mut scratch: Scratch) {
        let (Depthwise { kernels, geometry, multiplier, .. }, mut scratch) = (*self, scratch.rest());
        let can_fuse = multiplier == 1 && part.output.fusion([&Compensation::default(); 2]) != Fusion::Separate;
        let (Output { mut matrix, epilogue }, width, channels) = (part.output, geometry.width.output, inputs.len());
        let adjoins = matrix.stride == matrix.line_bytes();
        let fold = self.fold(taps, channels, adjoins);
        let fuses = can_fuse && fold.pixels == 1;
        let count = taps.count_in_use(multiplier, channels);
        let taps = &if fold.pixels > 1 { taps.repeated(multiplier, fold, &mut scratch) } else { *taps };

        // The epilogue may take several pixels as one row. Its per-channel terms are then repeated for each.
        let row_pixels = if adjoins && !fuses && fold.pixel_lanes == channels {
            (FOLDED_COLUMNS / (fold.pixels * channels)).max(1)
        } else {
            1
        };
        let (row_pixels, outputs) = (row_pixels * fold.pixels, channels * multiplier);
        let totals = repeated(&taps.sums[..outputs], row_pixels, &mut scratch);
        let (bias, scales) =
            (repeated(epilogue.bias, row_pixels, &mut scratch), repeated(epilogue.scales, row_pixels, &mut scratch));
        let stride = row_pixels * fold.pixel_lanes * multiplier;
        let together =
            if fuses { MOST_TILE_ROWS } else { row_pixels * ((TILE_SUMS / stride).clamp(8, MOST_TILE_ROWS) / 4 * 4) };
        let plane = (together + fold.pixels) * fold.pixel_lanes + MAX_LANES;
        let [sums, merged] = [(); 2].map(|_| scratch.take::<u32>(multiplier * plane));

        let column_groups = geometry.height.kernel * fold.pixel_lanes;
        let cached = (RING_GROUPS / column_groups).max(FEWEST_RING_COLUMNS + geometry.width.kernel);
        let most = cached.min(2 * PART_GROUPS / (taps.main_groups * fold.pixel_lanes)).max(1);
        for columns in blocks(0..width, even_block_size(width, most, fold.pixels)) {
            let (mut scratch, place) = (scratch.rest(), (part.item, inputs.clone(), columns.clone()));
            let mut ring = Ring::new(kernels, geometry, (taps.grouping, fold), place, &mut scratch);
            let rows = Compensation { offset: (-self.input_zero_point - ring.shift).into(), ..Compensation::default() };
            // Whole rows adjoin in the output, so they are written together.
            let runs = blocks(0..matrix.rows, if columns.len() == width { matrix.rows } else { width });
            let runs = runs.map(|run| run.start + columns.start..run.end - width + columns.end);
            for pixels in runs.flat_map(|run| blocks(run, together)) {
                let (first, kernel) = (part.rows.start + pixels.start, (taps, count, multiplier));
                let compensations = [rows, Compensation { sums: totals, ..Compensation::default() }];
                if fuses {
                    let output = Output { matrix: matrix.reborrow().block(pixels.clone(), 0..outputs), epilogue };
                    kernels.epilogue.fused(&compensations, geometry.taps(), output, |fused| {
                        for_each_row(first, pixels.len(), width, |place, done| {
                            ring.convolve(place, kernel, Target::Fused(fused, done))
                        })
                    });
                    continue;
                }
                for_each_row(first, pixels.len(), width, |place, done| {
                    ring.convolve(place, kernel, Target::Sums(&mut sums[done * fold.pixel_lanes..], plane))
                });
                for (output_index, from) in
                    sums.chunks(plane).take(if multiplier > 1 { multiplier } else { 0 }).enumerate()
                {
                    let from = &from[..pixels.len() * fold.pixel_lanes];
                    merged.chunks_exact_mut(multiplier).zip(from).for_each(|(to, sum)| to[output_index] = *sum);
                }
                let (sums, whole) =
                    (if multiplier > 1 { &mut *merged } else { &mut *sums }, pixels.len() / row_pixels * row_pixels);
                for (subset, row_pixels) in [(0..whole, row_pixels), (whole..pixels.len(), pixels.len() - whole)] {
                    if !subset.is_empty() {
                        let plain =
                            Accumulators::plain(&mut sums[subset.start * fold.pixel_lanes * multiplier..], stride);
                        let matrix =
                            matrix.reborrow().block(shifted(&subset, pixels.start), 0..outputs).folded(row_pixels);
                        let mut output = Output { matrix, epilogue: Epilogue { bias, scales, ..epilogue } };
                        (kernels.epilogue.write)(
                            &mut Accumulators { rows, columns: compensations[1], k: geometry.taps(), ..plain },
                            &mut output,
                        );
                    }
                }
            }
        }
    }

    /// Folds pixels if that saves vectors. It is possible only if the output pixels `adjoin`.
    fn fold(&self, taps: &Taps, channels: usize, adjoin: bool) -> Fold {
        let (packing, width) = (self.kernels.packing, self.geometry.width.output);
        let pixels = packing.lanes() >> channels.trailing_zeros().min(packing.lanes().ilog2());
        let saves = width.next_multiple_of(pixels) * channels * 9 < width * packing.padded(channels) * 8;
        let fits = pixels * channels * taps.count() * self.multiplier <= PART_GROUPS / 2;
        if adjoin && saves && fits {
            Fold { pixels, pixel_lanes: channels }
        } else {
            Fold { pixels: 1, pixel_lanes: packing.padded(channels) }
        }
    }
}

/// Cuts `count` pixels, starting at `first`, at the ends of rows. `visit` gets the row and columns of each piece, and
/// the number of pixels before it.
#[inline(always)]
fn for_each_row(first: usize, count: usize, width: usize, mut visit: impl FnMut((usize, Range<usize>), usize)) {
    let (mut row, mut column, mut done) = (first / width, first % width, 0);
    while done < count {
        let length = (width - column).min(count - done);
        visit((row, column..column + length), done);
        (row, column, done) = (row + 1, 0, done + length);
    }
}

fn repeated<'a, T: Number>(values: &'a [T], times: usize, scratch: &mut Scratch<'a>) -> &'a [T] {
    if times == 1 || values.is_empty() {
        return values;
    }
    let all = &mut scratch.take(times * values.len())[..times * values.len()];
    all.iter_mut().zip(values.iter().cycle()).for_each(|(to, value)| *to = *value);
    all
}
