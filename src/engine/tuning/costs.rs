//! Estimates of time on one core, in cycles. Every choice between the engines, and among the sparse paths, compares them.

use super::fitted::*;
use super::{Caches, looks_up_partners};
use crate::isa::{Words, passes};
use crate::kernels::Kernels;
use crate::kernels::sparse::TILE_VECTORS;
use crate::view::Element;

/// A dense product, only to tell how many threads it is worth: two multiply-adds a cycle, and a pass over each matrix.
pub fn dense_cycles(words: Words, rows: usize, columns: usize, depth: usize) -> f32 {
    let (rows, columns, depth) = (rows as f32, columns as f32, words.count(depth) as f32);
    (rows * columns * (depth + 4.0) + 4.0 * (rows + columns) * depth) / (2 * words.lanes()) as f32
}

/// A depthwise convolution, to the same end.
pub fn stencil_cycles(words: Words, outputs: usize, taps: usize) -> f32 {
    outputs as f32 * (0.75 * taps as f32 + 5.0) / words.lanes() as f32
}

/// Each way to multiply some weights by a number of pixels.
#[derive(Clone, Copy)]
pub struct Costs {
    words: Words,
    passes: f32,
    /// Each row's entries are looked up, not gathered.
    looks_up: bool,
    channels: f32,
    depth: f32,
    entries: f32,
    /// Lines in memory are pixels, so the sparse engine transposes its input and its output.
    transposed: bool,
    weight_size: f32,
}

impl Costs {
    /// The sizes are the output channels, the depth and the entries of the sparse form.
    #[inline]
    pub fn new(kernels: &Kernels, weights: Element, sizes: [usize; 3], transposed: bool) -> Costs {
        let ([channels, depth, entries], sparse) = (sizes.map(|size| size as f32), kernels.sparse(weights.is_float()));
        let (words, looks_up) = (sparse.words, looks_up_partners(sparse, sizes[1], entries / (channels * depth)));
        let (passes, weight_size) = (passes(words.lanes()), weights.size() as f32);
        Costs { words, passes, looks_up, channels, depth, entries, transposed, weight_size }
    }

    pub fn dense(&self, pixels: usize) -> f32 {
        let (weights, lanes) = (self.channels * self.depth, self.words.lanes() as f32);
        let bytes_per_cycle = if weights * self.weight_size <= DENSE_L2_SHARE.get() * Caches::get().l2 as f32 {
            DENSE_L2_PASSES_PER_CYCLE.get() * 4.0 * lanes / self.passes
        } else {
            DENSE_L3_VECTORS_PER_CYCLE.get() * 4.0 * lanes + DENSE_L3_BYTES_PER_CYCLE.get()
        };
        let vectors = pixels as f32 * (weights / self.words.group() as f32 + 2.0 * self.channels) / lanes;
        (DENSE_PER_PASS.get() * self.passes * vectors).max(weights * self.weight_size / bytes_per_cycle)
    }

    /// The dense engine, on weights that it must first expand from their entries and pack.
    pub fn expanded(&self, pixels: usize) -> f32 {
        let vectors = self.channels * self.depth / (self.words.lanes() * self.words.group()) as f32;
        self.dense(pixels) + EXPANDING_PER_ENTRY.get() * self.entries + EXPANDING_PER_PASS.get() * self.passes * vectors
    }

    /// The sparse tile.
    pub fn panels(&self, pixels: usize) -> f32 {
        let vectors = self.words.padded(pixels) >> self.words.lanes().ilog2();
        let (panels, byte_vectors, vectors) =
            (vectors.div_ceil(TILE_VECTORS) as f32, vectors.div_ceil(4) as f32, vectors as f32);
        let passes = self.passes * vectors;
        let per_entry = match self.words.group() {
            1 => (PANEL_FLOAT_PER_VECTOR.get() * vectors + PANEL_FLOAT_PER_PASS.get() * passes)
                .max(PANEL_NARROW_FLOAT_FIXED.get() + PANEL_NARROW_FLOAT_PER_PASS.get() * passes),
            2 => PANEL_PAIRS_PER_PANEL.get() * panels + PANEL_PAIRS_PER_PASS.get() * passes,
            _ => PANEL_QUADS_PER_PANEL.get() * panels + PANEL_QUADS_PER_PASS.get() * passes,
        };
        let (line, row) =
            if self.transposed { (&PANEL_LINE_TRANSPOSED, &PANEL_ROW_TRANSPOSED) } else { (&PANEL_LINE, &PANEL_ROW) };
        let line_vectors = if self.words.is_float() { vectors } else { PANEL_BYTE_LINE_FACTOR.get() * byte_vectors };
        self.entries * per_entry
            + self.depth * line_vectors * self.passes * line.get()
            + self.channels * (passes * row.get() + PANEL_ROW_START.get() * panels)
            + PANEL_FIXED.get()
    }

    /// Gathers along each sparse row, for one pixel at a time.
    pub fn vectors(&self, pixels: usize) -> f32 {
        let (per_entry, lanes) = match self.looks_up {
            true => (VECTOR_LOOK_UP_PER_ENTRY.get() * self.passes, self.words.lanes()),
            false => (VECTOR_GATHER_PER_ENTRY.get(), self.words.lanes().min(8)),
        };
        let per_row = per_entry * (lanes * self.words.group().min(2)) as f32 / 2.0 + VECTOR_ROW_START.get();
        pixels as f32 * (per_entry * self.entries + per_row * self.channels + VECTOR_FIXED.get())
    }

    /// A scalar loop over the entries, with nothing to set up: a cycle for each multiply-add and for each store.
    pub fn scalar(&self, pixels: usize) -> f32 {
        let filled = self.entries.min(self.channels);
        pixels as f32 * (self.entries + filled + self.channels / 8.0)
            + pixels.div_ceil(8) as f32 * (self.entries + SCALAR_COLUMN_START.get() * filled)
            + 2.0 * self.channels
    }

    pub fn prefers_vectors(&self, pixels: usize) -> bool {
        self.vectors(pixels) < self.panels(pixels)
    }

    pub fn sparse(&self, pixels: usize) -> f32 {
        self.vectors(pixels).min(self.panels(pixels))
    }

    pub fn prefers_sparse(&self, pixels: usize) -> bool {
        self.sparse(pixels) < self.dense(pixels)
    }
}
