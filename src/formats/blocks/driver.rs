//! The loop nest of the block format.
//!
//! ```text
//! for each block of channels           its weights stay in L2
//!   for each strip of rows             a tile at a time, then through the output stage
//! ```

use super::kernel::Blocked;
use super::{Blocks, Kernels};
use crate::epilogue::Accumulators;
use crate::error::Result;
use crate::formats::layer::Layer;
use crate::formats::{Format, PackedWeights, Products, dense};
use crate::os::{Threads, with_staging};
use crate::pack::quantize::rows_at_once;
use crate::tasks::{Axis, Outputs, Part, Path};
use crate::view::{Element, Layout, Matrix, MatrixMut, Unaligned, blocks, shifted};

/// The longest K, at which a quantized row still fits the staging memory.
pub const MOST_K: usize = 1 << 20;
const TILE: [usize; 2] = [24, 64];

impl PackedWeights for Blocks {
    fn format(&self) -> Format {
        Format::Blocks
    }

    fn bytes(&self) -> usize {
        size_of::<Self>() + self.array_bytes()
    }

    fn multiply(
        &self,
        threads: &Threads,
        layer: &Layer,
        Products { inputs, mut outputs, .. }: Products,
    ) -> Result<Path> {
        let input = *inputs.item(0).in_place().expect("a linear layer's input is in place");
        let (row_bytes, mut output) = (self.form.row_bytes(), outputs.first());
        with_staging(|mut staging| {
            let most = rows_at_once(row_bytes).min(input.rows);
            let groups = staging.take::<u8>(most * row_bytes);
            blocks(0..input.rows, most).try_fold("empty", |_, rows| {
                for (row, to) in rows.clone().zip(groups.chunks_mut(row_bytes.max(1))) {
                    let floats = Unaligned::slice(input.line(row));
                    (self.kernels.quantizers.to_groups)(floats, self.form.group(), &mut to[..row_bytes]);
                }
                let input = Matrix::new(&*groups, Layout::dense(Element::U8, true, [rows.len(), row_bytes]));
                let output = output.block(rows, 0..layer.channels);
                multiply(self.kernels, threads, &self.blocked(), &input, Outputs::new(output.matrix, output.epilogue))
            })
        })?
    }

    fn multiply_bits(&self) -> Option<u32> {
        Some(8)
    }
}

/// Multiplies rows of groups by the weights, into an output that is not empty.
fn multiply(kernels: &Kernels, threads: &Threads, weights: &Blocked, input: &Matrix, outputs: Outputs) -> Result<Path> {
    let (micro_kernel, [tile_rows, width]) = (&kernels.blocks, TILE);
    let cycles =
        dense::cycles(kernels.packing, input.rows, outputs.matrices.columns, weights.form.blocks * weights.form.block);
    let axes = [(micro_kernel.most_rows, 1), (micro_kernel.panel_channels, 4)].map(|(unit, overhead)| Axis {
        most: usize::MAX / 2,
        unit,
        overhead,
    });
    outputs.share(threads, cycles, axes, &|Part { rows, columns, mut output, .. }, mut scratch| {
        let sums = scratch.take::<u32>(tile_rows * width);
        for block in blocks(0..columns.len(), width) {
            let panels = (columns.start + block.start) / micro_kernel.panel_channels
                ..(columns.start + block.end).div_ceil(micro_kernel.panel_channels);
            let weights = weights.part(panels, micro_kernel.panel_channels);
            for tile in blocks(0..rows.len(), tile_rows) {
                for own in blocks(0..tile.len(), micro_kernel.most_rows) {
                    let mut to = MatrixMut::words(&mut sums[own.start * width..], [own.len(), width], width);
                    (micro_kernel.multiply)(
                        &weights,
                        &input.block(shifted(&own, rows.start + tile.start), 0..input.columns),
                        &mut to,
                    );
                }
                (kernels.epilogue.write)(&mut Accumulators::plain(sums, width), &mut output.block(tile, block.clone()));
            }
        }
    })?;
    Ok("blocks")
}
