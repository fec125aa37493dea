//! The loop nest of the bundle format.
//!
//! ```text
//! for each panel of pixels             as wide as the tile
//!   for each block of the depth        packed into lines, which stay in L1
//!     for each block of channels       unfinished sums wait in scratch
//! ```

use super::sparse::pack_lines;
use super::tasks::{Axis, Part};
use super::tuning::{Caches, SPARSE_STRIP_ROWS};
use super::{Operands, Outputs, Path};
use crate::error::Result;
use crate::kernels::Kernels;
use crate::kernels::bundle::{BLOCK_OUTPUTS, BUNDLE_VECTORS, Bundled};
use crate::kernels::output::{STRIP_ROWS, Strip};
use crate::os::Threads;
use crate::view::{blocks, even_block_size, shifted};

pub trait Weights: Sync {
    /// The whole depth, and that of a block.
    fn depths(&self) -> [usize; 2];

    /// The bundles of a group's block of channels and block of the depth, both by their numbers.
    fn block(&self, group: usize, numbers: [usize; 2]) -> Bundled<'_>;
}

/// Computes outputs that have a row for each channel, and are not empty.
pub fn multiply(
    kernels: &Kernels,
    threads: &Threads,
    cycles: f32,
    (weights, inputs): (&dyn Weights, Operands),
    outputs: Outputs,
) -> Result<Path> {
    let (sparse, [depth, block_depth], groups) = (&kernels.sparse_floats, weights.depths(), outputs.groups);
    let panel = even_block_size(outputs.matrices.columns, BUNDLE_VECTORS * sparse.words.lanes(), sparse.words.lanes());
    // The unfinished sums take no more than a quarter of L2.
    let most = (Caches::get().l2 / 4 / (4 * panel * BLOCK_OUTPUTS)).max(1) * BLOCK_OUTPUTS;
    let axes = [Axis { most, unit: BLOCK_OUTPUTS, overhead: 0 }, Axis { most: panel, unit: panel, overhead: 16 }];
    outputs.share(threads, cycles, axes, &|Part { item, rows, columns, mut output }, mut scratch| {
        let (input, stride) = (inputs.item(item), sparse.words.padded(columns.len()));
        let sums = scratch.take::<u32>(rows.len().next_multiple_of(BLOCK_OUTPUTS) * stride);
        for (number, steps) in blocks(0..depth, block_depth).enumerate() {
            let lines = pack_lines(sparse, &input, columns.clone(), steps.clone(), scratch.rest());
            for block in blocks(0..rows.len(), BLOCK_OUTPUTS) {
                let bundles = weights.block(item % groups, [(rows.start + block.start) / BLOCK_OUTPUTS, number]);
                (kernels.multiply_bundles)(&bundles, &lines, &mut sums[block.start * stride..], number > 0);
                let strip_rows = if output.matrix.row_major { SPARSE_STRIP_ROWS } else { STRIP_ROWS };
                for strip in blocks(0..if steps.end == depth { block.len() } else { 0 }, strip_rows) {
                    let strip = shifted(&strip, block.start);
                    (kernels.write)(
                        &mut Strip::plain(&mut sums[strip.start * stride..], stride),
                        &mut output.block(strip, 0..columns.len()),
                    );
                }
            }
        }
    })?;
    Ok("sparse bundles")
}
