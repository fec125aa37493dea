//! The format of prepared operators: CSR with a table of where each row crosses into each block of the depth.
//!
//! ```text
//! cuts[block][row]    the row's first entry in that block; one more block holds the rows' ends
//! indices, values     each row's entries in one piece, so that blocks can be joined for narrow panels
//! ```
//!
//! An index is the depth modulo 2^16, and no block crosses a multiple of that. An integer weight, less its zero point,
//! is stored as one i8 or as several at the same index.

use super::Given;
use crate::buffer::Buffer;
use crate::engine::sparse::Weights;
use crate::engine::tuning::{sparse_panel_depth, widest_sparse_panel};
use crate::error::Result;
use crate::kernels::Kernels;
use crate::kernels::sparse::{INDEX_RANGE, Positions, Rows};
use crate::os::OutOfMemory;
use crate::view::{Layout, blocks, even_block_size};
use std::ops::Range;

pub struct Compressed {
    rows: usize,
    depth: usize,
    block_depth: usize,
    is_float: bool,
    density: f32,
    cuts: Buffer<u32>,
    indices: Buffer<u16>,
    values: Buffer<u8>,
    /// For integers, the sum of each row.
    sums: Buffer<i32>,
}

/// The i8 that add up to an integer.
fn pieces(value: i32) -> usize {
    value.unsigned_abs().div_ceil(if value < 0 { 128 } else { 127 }) as usize
}

impl Compressed {
    /// The entries that weights with so many non-zeros take.
    pub fn entries(weights: &Given, nonzeros: usize) -> usize {
        let mut entries = nonzeros;
        for channel in (0..weights.layout.rows)
            .filter(|&channel| !weights.layout.element.is_float() && !weights.is_centred(channel))
        {
            weights.for_each(channel, 0..weights.layout.columns, |_, bits| {
                entries += pieces(bits as i32).saturating_sub(1)
            });
        }
        entries
    }

    /// The weights are not empty, and take that many entries.
    pub fn new(kernels: &Kernels, weights: &Given, entries: usize) -> Result<Compressed> {
        let Layout { rows, columns: depth, element, .. } = weights.layout;
        u32::try_from(entries).map_err(|_| OutOfMemory)?;
        let (is_float, density) = (element.is_float(), entries as f32 / (rows * depth) as f32);
        let sparse = kernels.sparse(is_float);
        let most = sparse_panel_depth(sparse.line_bytes(widest_sparse_panel(sparse, depth)), density, is_float);
        let block_depth = if depth > INDEX_RANGE { 1 << most.ilog2() } else { even_block_size(depth, most, 4) };
        let mut cuts = Buffer::zeroed((depth.div_ceil(block_depth) + 1) * rows)?;
        // With an entry to spare, zeros are written too and then overwritten, which needs no unpredictable branch.
        let (mut indices, mut values) =
            (Buffer::zeroed(entries + 1)?, Buffer::zeroed((entries + 1) * if is_float { 4 } else { 1 })?);
        let (mut sums, mut next) = (Buffer::zeroed(if is_float { 0 } else { rows })?, 0);
        for row in 0..rows {
            let (indices, values, mut sum) = (&mut indices[..], &mut values[..], 0i32);
            cuts[row] = next as u32;
            for (number, block) in blocks(0..depth, block_depth).enumerate() {
                weights.for_each(
                    row,
                    block,
                    #[inline(always)]
                    |step, bits| {
                        if is_float {
                            (indices[next], values.as_chunks_mut().0[next]) = (step as u16, bits.to_ne_bytes());
                            return next += usize::from(bits << 1 != 0);
                        }
                        let mut left = bits as i32;
                        sum = sum.wrapping_add(left);
                        loop {
                            let piece = left.clamp(-128, 127);
                            (indices[next], values[next]) = (step as u16, piece as u8);
                            (next, left) = (next + usize::from(piece != 0), left - piece);
                            if left == 0 {
                                break;
                            }
                        }
                    },
                );
                cuts[(number + 1) * rows + row] = next as u32;
            }
            sums.get_mut(row).into_iter().for_each(|to| *to = sum);
        }
        Ok(Compressed { rows, depth, block_depth, is_float, density, cuts, indices, values, sums })
    }

    pub fn sums(&self) -> &[i32] {
        &self.sums
    }

    pub fn bytes(&self) -> usize {
        self.cuts.bytes() + self.indices.bytes() + self.values.bytes() + self.sums.bytes()
    }
}

impl Weights for Compressed {
    fn density(&self) -> f32 {
        self.density
    }

    fn block_end(&self, start: usize, line_bytes: usize) -> usize {
        let joined = (sparse_panel_depth(line_bytes, self.density, self.is_float) / self.block_depth).max(1);
        self.depth.min(start.saturating_add(joined * self.block_depth)).min((start + 1).next_multiple_of(INDEX_RANGE))
    }

    unsafe fn rows(&self, rows: Range<usize>, depth: Range<usize>) -> Rows<'_> {
        let cuts =
            |at: usize| self.cuts[at.div_ceil(self.block_depth) * self.rows..][..self.rows][rows.clone()].as_ptr();
        let (positions, first) = (Positions::Long([cuts(depth.start), cuts(depth.end)]), depth.start % INDEX_RANGE);
        let (indices, values, total, range) =
            (self.indices.as_ptr(), self.values.as_ptr(), self.indices.len(), first..first + depth.len());
        // SAFETY: `new` wrote, between the cuts at a block's ends, the entries of that block, with values of this type.
        let rows = unsafe {
            match self.is_float {
                true => Rows::new(rows.len(), positions, (indices, values.cast::<f32>(), total), range, None),
                false => Rows::new(rows.len(), positions, (indices, values, total), range, None),
            }
        };
        rows.scattered_if(depth.len() < self.depth)
    }
}
