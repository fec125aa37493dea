//! Packs weights as CSR, with a table of the position at which each row enters each block of K.
//!
//! ```text
//! cuts[block][row]    the row's first entry in that block; a last, extra block holds the rows' ends
//! indices, values     each row's entries are contiguous, so a narrow panel can join several blocks
//! ```
//!
//! An index is the position along K modulo 2^16, and no block crosses a multiple of 2^16. An integer weight is stored
//! with its zero point subtracted. If the difference does not fit an i8, it is split into several entries with the same
//! index.

use super::tuning::{MOST_KC, Work, panel_k, widest_panel};
use super::{CsrRows, INDEX_RANGE, Kernels, Positions, SparseRows, Spmm, driver};
use crate::buffer::Buffer;
use crate::error::Result;
use crate::formats::layer::Layer;
use crate::formats::source::{List, PIECE_K, pieces};
use crate::formats::{Format, PackedWeights, Products, Request};
use crate::os::{OutOfMemory, Threads, with_scratch};
use crate::tasks::Path;
use crate::view::{Layout, blocks, even_block_size};
use std::ops::Range;

pub struct CsrWeights {
    kernels: &'static Kernels,
    rows: usize,
    k: usize,
    kc: usize,
    is_float: bool,
    density: f32,
    cuts: Buffer<u32>,
    indices: Buffer<u16>,
    values: Buffer<u8>,
    /// The sum of each row of integers, for zero-point compensation. It is empty for floats.
    sums: Buffer<i32>,
}

impl CsrWeights {
    /// Counts the entries: one for each non-zero, and more for an integer that does not fit an i8.
    pub fn entries(request: &Request) -> Result<usize> {
        let Request { weights: source, nonzeros, compressor, .. } = *request;
        let (layout, mut entries) = (source.layout(), nonzeros);
        with_scratch(|mut scratch| {
            let mut scratch = scratch.rest();
            let mut list = List::new(compressor, PIECE_K, false, &mut scratch);
            for channel in (0..layout.rows).filter(|&channel| !source.fits_one_entry(channel)) {
                for piece in pieces(source, channel) {
                    list.fill(source, channel, piece);
                    entries += list.count;
                }
                entries -= source.nonzeros(channel);
            }
        })?;
        Ok(entries)
    }

    fn kc(kernels: &Kernels, layout: &Layout, entries: usize) -> usize {
        let (k, is_float) = (layout.columns, layout.element.is_float());
        let line_bytes = kernels.get(is_float).line_bytes(widest_panel(kernels.get(is_float), k));
        let density = entries as f32 / (layout.rows * k) as f32;
        // If most rows of a block were empty, the cuts would outweigh the entries, so very sparse weights get longer
        // blocks. `MOST_KC` keeps the packed panel within the scratch.
        let most = panel_k(line_bytes, density, is_float).max((density.recip() as usize).min(MOST_KC));
        if k > INDEX_RANGE { 1 << most.ilog2() } else { even_block_size(k, most, 4) }
    }

    pub fn bytes_for(kernels: &Kernels, layout: &Layout, entries: usize) -> usize {
        let cuts = layout.columns.div_ceil(Self::kc(kernels, layout, entries)) * layout.rows;
        4 * cuts + entries * if layout.element.is_float() { 6 } else { 3 }
    }

    /// The weights must not be empty, and `entries` is the result of [`Self::entries`].
    pub fn new(kernels: &'static Kernels, request: &Request, entries: usize) -> Result<CsrWeights> {
        let Request { weights: source, compressor, .. } = *request;
        let layout @ Layout { rows, columns: k, element, .. } = source.layout();
        u32::try_from(entries).map_err(|_| OutOfMemory)?;
        let (is_float, kc) = (element.is_float(), Self::kc(kernels, &layout, entries));
        let mut cuts = Buffer::zeroed((k.div_ceil(kc) + 1) * rows)?;
        let mut indices = Buffer::zeroed(entries)?;
        let mut values = Buffer::zeroed(entries * if is_float { 4 } else { 1 })?;
        let mut sums = Buffer::<i32>::zeroed(if is_float { 0 } else { rows })?;
        let mut next = 0;
        with_scratch(|mut scratch| {
            let mut scratch = scratch.rest();
            let mut list = List::new(compressor, PIECE_K, is_float, &mut scratch);
            for row in 0..rows {
                cuts[row] = next as u32;
                for (number, block) in blocks(0..k, kc).enumerate() {
                    for piece in blocks(block, PIECE_K) {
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
        let density = entries as f32 / (rows * k) as f32;
        Ok(CsrWeights { kernels, rows, k, kc, is_float, density, cuts, indices, values, sums })
    }
}

impl PackedWeights for CsrWeights {
    fn format(&self) -> Format {
        Format::Compressed
    }

    fn bytes(&self) -> usize {
        size_of::<Self>() + self.cuts.bytes() + self.indices.bytes() + self.values.bytes() + self.sums.bytes()
    }

    fn multiply(&self, threads: &Threads, layer: &Layer, Products { inputs, outputs, .. }: Products) -> Result<Path> {
        let Layout { rows: m, columns: n, .. } = *outputs.matrices;
        let work = Work { m, n, k: self.k, entries: self.indices.len() / outputs.groups };
        let product = |item| Spmm {
            kernels: self.kernels,
            k: self.k,
            right: inputs.item(item),
            right_offset: -layer.input_zero_point,
            row_sums: &self.sums,
        };
        driver::multiply(threads, self, work, &product, outputs.transposed())
    }
}

impl CsrRows for CsrWeights {
    fn density(&self) -> f32 {
        self.density
    }

    fn block_end(&self, start: usize, line_bytes: usize) -> usize {
        let joined = (panel_k(line_bytes, self.density, self.is_float) / self.kc).max(1);
        self.k.min(start.saturating_add(joined * self.kc)).min((start + 1).next_multiple_of(INDEX_RANGE))
    }

    unsafe fn rows(&self, rows: Range<usize>, k: Range<usize>) -> SparseRows<'_> {
        let cuts = |at: usize| self.cuts[at.div_ceil(self.kc) * self.rows..][..self.rows][rows.clone()].as_ptr();
        let positions = Positions::Long([cuts(k.start), cuts(k.end)]);
        let first = k.start % INDEX_RANGE;
        let indices = self.indices.as_ptr();
        let values = self.values.as_ptr();
        let total = self.indices.len();
        let range = first..first + k.len();
        // SAFETY: `new` wrote each block's entries between the cuts at its two ends, with values of this type.
        let rows = unsafe {
            match self.is_float {
                true => SparseRows::new(rows.len(), positions, (indices, values.cast::<f32>(), total), range, None),
                false => SparseRows::new(rows.len(), positions, (indices, values, total), range, None),
            }
        };
        rows.scattered_if(k.len() < self.k)
    }
}
