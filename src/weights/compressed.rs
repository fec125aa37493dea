//! The compressed format: CSR with a table of where each row crosses into each block of the depth.
//!
//! ```text
//! cuts[block][row]    the row's first entry in that block; one more block holds the rows' ends
//! indices, values     each row's entries in one piece, so that blocks can be joined for narrow panels
//! ```
//!
//! An index is the depth modulo 2^16, and no block crosses a multiple of that. An integer weight, less its zero point,
//! is stored as one i8 or as several at the same index.

use super::source::{List, PIECE_DEPTH, Source};
use crate::buffer::Buffer;
use crate::engine::sparse::Weights;
use crate::engine::tuning::{sparse_panel_depth, widest_sparse_panel};
use crate::error::Result;
use crate::kernels::Kernels;
use crate::kernels::sparse::{INDEX_RANGE, Positions, Rows};
use crate::os::{OutOfMemory, with_scratch};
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

impl Compressed {
    /// The entries that weights with so many non-zeros take.
    pub fn entries(kernels: &Kernels, source: &dyn Source, nonzeros: usize) -> Result<usize> {
        let (layout, mut entries) = (source.layout(), nonzeros);
        with_scratch(|mut scratch| {
            let mut scratch = scratch.rest();
            let mut list = List::new(kernels, PIECE_DEPTH, false, &mut scratch);
            for channel in (0..layout.rows).filter(|&channel| !source.fits_one_entry(channel)) {
                for piece in blocks(0..layout.columns, PIECE_DEPTH) {
                    list.fill(source, channel, piece);
                    entries += list.count;
                }
                entries -= source.nonzeros(channel);
            }
        })?;
        Ok(entries)
    }

    fn block_depth(kernels: &Kernels, layout: &Layout, entries: usize) -> usize {
        let (depth, is_float) = (layout.columns, layout.element.is_float());
        let line_bytes = kernels.sparse(is_float).line_bytes(widest_sparse_panel(kernels.sparse(is_float), depth));
        let density = entries as f32 / (layout.rows * depth) as f32;
        // Blocks in which most rows are empty would cost more in cuts than in entries. The deepest lines fit the scratch.
        let most = sparse_panel_depth(line_bytes, density, is_float).max((density.recip() as usize).min(4096));
        if depth > INDEX_RANGE { 1 << most.ilog2() } else { even_block_size(depth, most, 4) }
    }

    pub fn bytes_for(kernels: &Kernels, layout: &Layout, entries: usize) -> usize {
        let cuts = layout.columns.div_ceil(Self::block_depth(kernels, layout, entries)) * layout.rows;
        4 * cuts + entries * if layout.element.is_float() { 6 } else { 3 }
    }

    /// The weights are not empty, and take that many entries.
    pub fn new(kernels: &Kernels, source: &dyn Source, entries: usize) -> Result<Compressed> {
        let layout @ Layout { rows, columns: depth, element, .. } = source.layout();
        u32::try_from(entries).map_err(|_| OutOfMemory)?;
        let (is_float, block_depth) = (element.is_float(), Self::block_depth(kernels, &layout, entries));
        let mut cuts = Buffer::zeroed((depth.div_ceil(block_depth) + 1) * rows)?;
        let (mut indices, mut values) =
            (Buffer::zeroed(entries)?, Buffer::zeroed(entries * if is_float { 4 } else { 1 })?);
        let (mut sums, mut next) = (Buffer::<i32>::zeroed(if is_float { 0 } else { rows })?, 0);
        with_scratch(|mut scratch| {
            let mut scratch = scratch.rest();
            let mut list = List::new(kernels, PIECE_DEPTH, is_float, &mut scratch);
            for row in 0..rows {
                cuts[row] = next as u32;
                for (number, block) in blocks(0..depth, block_depth).enumerate() {
                    for piece in blocks(block, PIECE_DEPTH) {
                        list.fill(source, row, piece.clone());
                        let (first, bits) = (piece.start as u16, &list.values[..list.count]);
                        indices[next..][..list.count]
                            .iter_mut()
                            .zip(&*list.positions)
                            .for_each(|(to, &at)| *to = first.wrapping_add(at));
                        if is_float {
                            values.as_chunks_mut().0[next..]
                                .iter_mut()
                                .zip(bits)
                                .for_each(|(to, bits)| *to = bits.to_ne_bytes());
                        } else {
                            values[next..].iter_mut().zip(bits).for_each(|(to, &bits)| *to = bits as u8);
                            sums[row] = sums[row].wrapping_add(list.sum());
                        }
                        next += list.count;
                    }
                    cuts[(number + 1) * rows + row] = next as u32;
                }
            }
        })?;
        let density = entries as f32 / (rows * depth) as f32;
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
