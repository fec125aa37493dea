//! The loop nest of the window format.
//!
//! ```text
//! for each band of pixels              read in place if the tile can, and otherwise packed
//!   for each block of channels         its steps stay in L2
//!     for each tile of pixels          through the tile and its fused output stage, or back into order and then a pass
//! ```

use super::kernel::{Destination, MR, MicroKernels, Steps};
use super::{Kernels, SORTED_OUTPUTS};
use crate::epilogue::{Accumulators, Compensation, FUSED_SIZES, Fusion, Output, lines_collide};
use crate::error::Result;
use crate::isa::Caches;
use crate::os::{Scratch, Threads};
use crate::pack::{Operand, Operands, row_stride};
use crate::tasks::{Axis, Outputs, Part, Path};
use crate::view::{Element, Matrix, MatrixMut, blocks, part_if_any, shifted};
use std::ops::Range;

/// The pixels in a strip for an output whose lines are channels, and the fewest in a band of such an input.
const TRANSPOSED_PIXELS: usize = 64;

/// Whether a band of the input fits the scratch.
pub fn fits(element: Element, k: usize, channels_last: bool) -> bool {
    if channels_last { k * element.size() <= 1 << 16 } else { !element.is_float() && k <= 1 << 13 }
}

pub struct Product<'a> {
    pub kernels: &'a Kernels,
    pub k: usize,
    pub inputs: Operands<'a>,
    /// Added to each integer of the input.
    pub input_offset: i32,
    /// Each group's channels take whole sheaves.
    pub steps: Steps<'a>,
    /// Empty, or each channel's lane among those of its block.
    pub places: &'a [u8],
    /// For integers, the sum of each channel's weights.
    pub sums: &'a [i32],
}

impl Product<'_> {
    /// Computes outputs that have a row for each pixel, and are not empty.
    pub fn multiply(&self, threads: &Threads, cycles: f32, outputs: Outputs) -> Result<Path> {
        let (element, groups, channels) = (self.inputs.item(0).element(), outputs.groups, outputs.matrices.columns);
        let permute = self.kernels.get(element.is_float());
        // Whole tiles keep the order of summation the same for any number of threads.
        let pixels = Axis { most: usize::MAX / 2, unit: MR, overhead: 16 };
        let unit = if self.places.is_empty() { 4 * permute.form.lanes } else { SORTED_OUTPUTS };
        let axes = [pixels, Axis { most: usize::MAX / 2, unit, overhead: 2 }];
        outputs.share(threads, cycles, axes, &|part, scratch| {
            self.multiply_part(permute, [part.item % groups, channels], part, scratch)
        })?;
        Ok("sparse windows")
    }

    fn multiply_part(&self, permute: &MicroKernels, [group, channels]: [usize; 2], part: Part, mut scratch: Scratch) {
        let (Part { item, rows: pixels, columns, mut output }, lanes) = (part, permute.form.lanes);
        let operand = self.inputs.item(item);
        let shift = match operand.element() {
            Element::I8 if permute.takes_unsigned => 128,
            Element::U8 if !permute.takes_unsigned => -128,
            _ => 0,
        };
        let compensation = Compensation { offset: (self.input_offset - shift).into(), ..Compensation::default() };
        let fusion = output.fusion([&compensation, &Compensation::default()]);
        let tile_rows = if output.matrix.row_major { MR } else { TRANSPOSED_PIXELS };
        let band_rows = (Caches::get().l2 / 4 / (self.k * operand.element().size()) / tile_rows)
            .clamp(1, 256 / tile_rows)
            * tile_rows;
        let [sums, ordered] = [(); 2].map(|_| scratch.take::<u32>(tile_rows * SORTED_OUTPUTS));
        for band_pixels in blocks(0..pixels.len(), band_rows) {
            let band = self.band(permute, &operand, shifted(&band_pixels, pixels.start), shift, scratch.rest());
            for block in blocks(0..columns.len(), SORTED_OUTPUTS) {
                let (own, panels) = (shifted(&block, columns.start), block.len().div_ceil(lanes));
                let first = group * channels.div_ceil(lanes) + own.start / lanes;
                let (steps, own) = (self.steps.panels(first..first + panels), shifted(&own, group * channels));
                let is_in_order = self.places.is_empty() && block.len() == panels * lanes;
                // One short vector of bytes at a time would be slower to write than a strip.
                let fills_stores = output.matrix.element.size() * lanes >= 32;
                if is_in_order && fills_stores && fusion == Fusion::Fused {
                    let compensations =
                        [compensation, Compensation { sums: part_if_any(self.sums, own), ..Compensation::default() }];
                    self.multiply_fused(
                        permute,
                        (&band, &steps),
                        &compensations,
                        output.block(band_pixels.clone(), block),
                    );
                    continue;
                }
                for tile in blocks(0..band.rows, tile_rows) {
                    let mut output = output.block(shifted(&tile, band_pixels.start), block.clone());
                    if is_in_order && fusion == Fusion::Raw {
                        (permute.multiply)(
                            &steps,
                            &band.block(tile, 0..band.columns),
                            Destination::Sums(output.matrix),
                        );
                        continue;
                    }
                    for rows in blocks(0..tile.len(), MR) {
                        let to = MatrixMut::words(
                            &mut sums[rows.start * SORTED_OUTPUTS..],
                            [rows.len(), SORTED_OUTPUTS],
                            SORTED_OUTPUTS,
                        );
                        (permute.multiply)(
                            &steps,
                            &band.block(shifted(&rows, tile.start), 0..band.columns),
                            Destination::Sums(to),
                        );
                    }
                    self.epilogue([sums, ordered], compensation, own.clone(), &mut output);
                }
            }
        }
    }

    fn multiply_fused(
        &self,
        permute: &MicroKernels,
        (band, steps): (&Matrix, &Steps),
        compensations: &[Compensation; 2],
        mut output: Output,
    ) {
        for tile in blocks(0..band.rows, FUSED_SIZES[0] / 2) {
            let output = output.block(tile.clone(), 0..output.matrix.columns);
            self.kernels.epilogue.fused(compensations, self.k, output, |fused| {
                for rows in blocks(0..tile.len(), MR) {
                    let input = band.block(shifted(&rows, tile.start), 0..band.columns);
                    (permute.multiply)(steps, &input, Destination::Fused(fused, rows.start));
                }
            });
        }
    }

    /// Some pixels of the input, as rows that reach every window.
    fn band<'s>(
        &self,
        permute: &MicroKernels,
        operand: &Operand<'s>,
        pixels: Range<usize>,
        shift: i32,
        mut scratch: Scratch<'s>,
    ) -> Matrix<'s> {
        let block = operand.block(pixels.clone(), 0..self.k, &mut scratch).trimmed(self.k);
        let layout = *block.layout();
        let collides = lines_collide(layout.stride) && pixels.len() > MR / 2;
        if shift == 0 && layout.row_major && self.k >= self.steps.reach() && !collides {
            return block.strided();
        }
        (permute.pack_rows)(
            &block,
            shift,
            scratch.take(pixels.len() * row_stride(self.k.div_ceil(permute.form.slots))),
            scratch,
        )
    }

    /// Takes a strip of some channels' sums through the output stage.
    fn epilogue(
        &self,
        [sums, ordered]: [&mut [u32]; 2],
        pixels: Compensation,
        channels: Range<usize>,
        output: &mut Output,
    ) {
        let places = part_if_any(self.places, channels.clone());
        if !places.is_empty() {
            let rows = sums.as_chunks::<SORTED_OUTPUTS>().0.iter().zip(ordered.as_chunks_mut::<SORTED_OUTPUTS>().0);
            for (from, to) in rows.take(output.matrix.rows) {
                to.iter_mut().zip(places).for_each(|(to, &place)| *to = from[usize::from(place)]);
            }
        }
        let columns = Compensation { sums: part_if_any(self.sums, channels), ..Compensation::default() };
        let plain = Accumulators::plain(if places.is_empty() { sums } else { ordered }, SORTED_OUTPUTS);
        (self.kernels.epilogue.write)(&mut Accumulators { rows: pixels, columns, k: self.k, ..plain }, output);
    }
}
