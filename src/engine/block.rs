//! The loop nest of the block format.
//!
//! ```text
//! for each block of channels           its weights stay in L2
//!   for each strip of rows             a tile at a time, then through the output stage
//! ```

use super::tasks::{Axis, Part};
use super::tuning::{DENSE_STRIP, dense_cycles};
use super::{Outputs, Path};
use crate::error::Result;
use crate::kernels::Kernels;
use crate::kernels::block::Blocked;
use crate::kernels::output::Strip;
use crate::os::Threads;
use crate::view::{Matrix, MatrixMut, blocks, shifted};

/// Multiplies rows of groups by the weights, into an output that is not empty.
pub fn multiply(
    kernels: &Kernels,
    threads: &Threads,
    weights: &Blocked,
    input: &Matrix,
    outputs: Outputs,
) -> Result<Path> {
    let (tile, [strip_rows, width]) = (&kernels.blocks, DENSE_STRIP);
    let cycles = dense_cycles(
        kernels.integers[0].words,
        input.rows,
        outputs.matrices.columns,
        weights.form.blocks * weights.form.block,
    );
    let axes = [(tile.most_rows, 1), (tile.panel_channels, 4)].map(|(unit, overhead)| Axis {
        most: usize::MAX / 2,
        unit,
        overhead,
    });
    outputs.share(threads, cycles, axes, &|Part { rows, columns, mut output, .. }, mut scratch| {
        let sums = scratch.take::<u32>(strip_rows * width);
        for block in blocks(0..columns.len(), width) {
            let panels = (columns.start + block.start) / tile.panel_channels
                ..(columns.start + block.end).div_ceil(tile.panel_channels);
            let weights = weights.part(panels, tile.panel_channels);
            for strip in blocks(0..rows.len(), strip_rows) {
                for own in blocks(0..strip.len(), tile.most_rows) {
                    let mut to = MatrixMut::words(&mut sums[own.start * width..], [own.len(), width], width);
                    (tile.multiply)(
                        &weights,
                        &input.block(shifted(&own, rows.start + strip.start), 0..input.columns),
                        &mut to,
                    );
                }
                (kernels.write)(&mut Strip::plain(sums, width), &mut output.block(strip, block.clone()));
            }
        }
    })?;
    Ok("blocks")
}
