//! The driver of the permute-indexed format.
//!
//! ```text
//! for each block of M        read in place if the micro-kernel can, and packed otherwise
//!   for each block of N      its weights stay in L2
//!     for each MR rows       the micro-kernel runs, with the epilogue fused or as a separate pass
//! ```
//!
//! If packing sorted the channels, the separate pass first puts the accumulators back in order.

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

/// The rows of an accumulator tile if the output has its channels first. A block of M is then at least this long.
const TRANSPOSED_TILE_ROWS: usize = 64;

/// Whether a packed block of the input fits the scratch.
pub fn fits(element: Element, k: usize, channels_last: bool) -> bool {
    if channels_last { k * element.size() <= 1 << 16 } else { !element.is_float() && k <= 1 << 13 }
}

/// Everything that one run reads.
pub struct Driver<'a> {
    pub kernels: &'a Kernels,
    pub k: usize,
    pub inputs: Operands<'a>,
    /// This is added to each integer of the input. It is the negated zero point.
    pub input_offset: i32,
    /// The packed weights. Each group's channels are padded to whole panels.
    pub steps: Steps<'a>,
    /// Each channel's position within its sorted block. It is empty if the channels were not sorted.
    pub places: &'a [u8],
    /// The sum of each channel's integer weights, for zero-point compensation.
    pub sums: &'a [i32],
}

impl Driver<'_> {
    /// Computes the outputs, which are M by N and not empty.
    pub fn multiply(&self, threads: &Threads, cycles: f32, outputs: Outputs) -> Result<Path> {
        let element = self.inputs.item(0).element();
        let groups = outputs.groups;
        let channels = outputs.matrices.columns;
        let micro_kernels = self.kernels.get(element.is_float());
        // Splitting M at multiples of MR keeps the order of summation the same for any number of threads.
        let along_m = Axis { most: usize::MAX / 2, unit: MR, overhead: 16 };
        let unit = if self.places.is_empty() { 4 * micro_kernels.step_layout.nr } else { SORTED_OUTPUTS };
        let axes = [along_m, Axis { most: usize::MAX / 2, unit, overhead: 2 }];
        outputs.share(threads, cycles, axes, &|part, scratch| {
            self.multiply_part(micro_kernels, [part.item % groups, channels], part, scratch)
        })?;
        Ok("sparse windows")
    }

    fn multiply_part(
        &self,
        micro_kernels: &MicroKernels,
        [group, channels]: [usize; 2],
        part: Part,
        mut scratch: Scratch,
    ) {
        let Part { item, rows, columns, mut output } = part;
        let nr = micro_kernels.step_layout.nr;
        let operand = self.inputs.item(item);
        let shift = match operand.element() {
            Element::I8 if micro_kernels.takes_unsigned => 128,
            Element::U8 if !micro_kernels.takes_unsigned => -128,
            _ => 0,
        };
        let compensation = Compensation { offset: (self.input_offset - shift).into(), ..Compensation::default() };
        let fusion = output.fusion([&compensation, &Compensation::default()]);
        let tile_rows = if output.matrix.row_major { MR } else { TRANSPOSED_TILE_ROWS };
        let mc = (Caches::get().l2 / 4 / (self.k * operand.element().size()) / tile_rows).clamp(1, 256 / tile_rows)
            * tile_rows;
        let [sums, ordered] = [(); 2].map(|_| scratch.take::<u32>(tile_rows * SORTED_OUTPUTS));
        for m_block in blocks(0..rows.len(), mc) {
            let input = self.input_rows(micro_kernels, &operand, shifted(&m_block, rows.start), shift, scratch.rest());
            for block in blocks(0..columns.len(), SORTED_OUTPUTS) {
                let (own, panels) = (shifted(&block, columns.start), block.len().div_ceil(nr));
                let first = group * channels.div_ceil(nr) + own.start / nr;
                let steps = self.steps.panels(first..first + panels);
                let own = shifted(&own, group * channels);
                let is_in_order = self.places.is_empty() && block.len() == panels * nr;
                // A fused epilogue that stores only a few bytes at a time would be slower than a separate pass.
                let fills_stores = output.matrix.element.size() * nr >= 32;
                if is_in_order && fills_stores && fusion == Fusion::Fused {
                    let compensations =
                        [compensation, Compensation { sums: part_if_any(self.sums, own), ..Compensation::default() }];
                    self.multiply_fused(
                        micro_kernels,
                        (&input, &steps),
                        &compensations,
                        output.block(m_block.clone(), block),
                    );
                    continue;
                }
                for tile in blocks(0..input.rows, tile_rows) {
                    let mut output = output.block(shifted(&tile, m_block.start), block.clone());
                    if is_in_order && fusion == Fusion::Raw {
                        (micro_kernels.multiply)(
                            &steps,
                            &input.block(tile, 0..input.columns),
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
                        (micro_kernels.multiply)(
                            &steps,
                            &input.block(shifted(&rows, tile.start), 0..input.columns),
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
        micro_kernels: &MicroKernels,
        (input, steps): (&Matrix, &Steps),
        compensations: &[Compensation; 2],
        mut output: Output,
    ) {
        for tile in blocks(0..input.rows, FUSED_SIZES[0] / 2) {
            let output = output.block(tile.clone(), 0..output.matrix.columns);
            self.kernels.epilogue.fused(compensations, self.k, output, |fused| {
                for rows in blocks(0..tile.len(), MR) {
                    let input = input.block(shifted(&rows, tile.start), 0..input.columns);
                    (micro_kernels.multiply)(steps, &input, Destination::Fused(fused, rows.start));
                }
            });
        }
    }

    /// Returns some rows of the input, packed if need be. Each is long enough for every window to be loaded.
    fn input_rows<'s>(
        &self,
        micro_kernels: &MicroKernels,
        operand: &Operand<'s>,
        rows: Range<usize>,
        shift: i32,
        mut scratch: Scratch<'s>,
    ) -> Matrix<'s> {
        let block = operand.block(rows.clone(), 0..self.k, &mut scratch).trimmed(self.k);
        let layout = *block.layout();
        let collides = lines_collide(layout.stride) && rows.len() > MR / 2;
        if shift == 0 && layout.row_major && self.k >= self.steps.reach() && !collides {
            return block.strided();
        }
        (micro_kernels.pack_rows)(
            &block,
            shift,
            scratch.take(rows.len() * row_stride(self.k.div_ceil(micro_kernels.step_layout.slots))),
            scratch,
        )
    }

    /// Puts a tile's accumulators back in channel order, and applies the epilogue.
    fn epilogue(
        &self,
        [sums, ordered]: [&mut [u32]; 2],
        of_input: Compensation,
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
        (self.kernels.epilogue.write)(&mut Accumulators { rows: of_input, columns, k: self.k, ..plain }, output);
    }
}
