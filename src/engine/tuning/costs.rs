//! Estimates of time on one core, in cycles. Every choice between the engines, and among the sparse paths, compares them.

use super::fitted::*;
use super::{Caches, bundle_depth, looks_up_partners};
use crate::isa::{Words, is_intel, passes};
use crate::kernels::Kernels;
use crate::kernels::bundle::{BUNDLE_OUTPUTS, BUNDLE_VECTORS};
use crate::kernels::sparse::TILE_VECTORS;
use crate::kernels::window::TILE_ROWS;
use crate::view::Element;

/// A dense product, only to tell how many threads it is worth: two multiply-adds a cycle, and a pass over each matrix.
pub fn dense_cycles(words: Words, rows: usize, columns: usize, depth: usize) -> f32 {
    /// Reading or writing a word takes about as long as this many multiply-adds.
    const PASS_WORDS: f32 = 4.0;
    let (rows, columns, depth) = (rows as f32, columns as f32, words.count(depth) as f32);
    (rows * columns * (depth + PASS_WORDS) + PASS_WORDS * (rows + columns) * depth) / (2 * words.lanes()) as f32
}

/// A depthwise convolution, to the same end.
pub fn stencil_cycles(words: Words, outputs: usize, taps: usize) -> f32 {
    outputs as f32 * (STENCIL_PER_TAP.get() * taps as f32 + STENCIL_PER_VECTOR.get()) / words.lanes() as f32
}

/// A form in which an operator keeps its weights.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Format {
    /// Every weight, zero or not.
    Dense,
    /// Each channel's non-zeros with their indices, for many zeros.
    Compressed,
    /// A few non-zeros of each of several channels from one window of the input, for any number of rows.
    Windows,
    /// Float channels with equally many non-zeros, three at a time, for many rows.
    Bundles,
    /// Weights that were given in quantized blocks.
    Blocks,
}

impl Format {
    /// Those that any weights can be put in.
    pub(crate) const ALL: [Format; 4] = [Format::Dense, Format::Compressed, Format::Windows, Format::Bundles];
}

/// Each way to multiply some weights by a number of pixels.
#[derive(Clone, Copy)]
pub struct Costs {
    words: Words,
    passes: f32,
    /// How much longer than on AMD a pass takes, and so a factor of `passes`.
    crowding: f32,
    /// Each row's entries are looked up, not gathered.
    looks_up: bool,
    channels: f32,
    depth: f32,
    entries: f32,
    /// Lines in memory are pixels, so the sparse engine transposes its input and its output.
    transposed: bool,
    weight_size: f32,
    dense_rows_at_once: f32,
    is_modest: bool,
    /// Of the window format: its steps, the bytes and each row's instructions in one, and whether it is sorted.
    steps: f32,
    step_bytes: f32,
    step_instructions: f32,
    is_sorted: bool,
    /// Of the bundle format.
    depth_blocks: f32,
    /// What each pixel costs the sparse formats alone.
    gathering: f32,
}

impl Costs {
    /// The sizes are the output channels, the depth and the entries of the sparse form.
    #[inline]
    pub fn new(kernels: &Kernels, weights: Element, sizes: [usize; 3], transposed: bool) -> Costs {
        let ([channels, depth, entries], sparse) = (sizes.map(|size| size as f32), kernels.sparse(weights.is_float()));
        let (words, looks_up) = (sparse.words, looks_up_partners(sparse, sizes[1], entries / (channels * depth)));
        // Floats are crowded too, but with this factor they would lose their best formats for a few rows.
        let crowding = if !words.is_float() && words.lanes() > 8 && is_intel() { CROWDING_ON_INTEL.get() } else { 1.0 };
        let (passes, weight_size) = (crowding * passes(words.lanes()), weights.size() as f32);
        let dense_rows_at_once = kernels.dense(weights.is_float(), false).rows_at_once.into();
        let (steps, step_bytes, step_instructions, is_sorted, depth_blocks) = (0.0, 0.0, 0.0, false, 0.0);
        #[rustfmt::skip]
        return Costs {
            words, passes, crowding, looks_up, channels, depth, entries, transposed, weight_size, steps, step_bytes,
            step_instructions, is_sorted, depth_blocks, dense_rows_at_once, is_modest: false, gathering: 0.0,
        };
    }

    /// With what the prepared formats need too. The windows have so many steps and bytes.
    pub fn prepared(self, kernels: &Kernels, [steps, bytes]: [usize; 2], is_sorted: bool, is_modest: bool) -> Costs {
        let step_instructions = kernels.window(self.words.is_float()).instructions;
        let depth_blocks = (self.depth / bundle_depth(kernels, self.depth as usize) as f32).ceil();
        Costs {
            steps: steps as f32,
            step_bytes: bytes as f32 / steps.max(1) as f32,
            step_instructions,
            is_sorted,
            depth_blocks,
            is_modest,
            ..self
        }
    }

    /// For patches that the sparse formats must gather in so many runs, and the dense one need not.
    pub fn gathering(self, runs: usize) -> Costs {
        let vectors = self.depth / (self.words.lanes() * if self.words.is_float() { 1 } else { 4 }) as f32;
        Costs { gathering: GATHER_PER_RUN.get() * runs as f32 + GATHER_PER_VECTOR.get() * vectors, ..self }
    }

    pub fn of(&self, format: Format, pixels: usize) -> f32 {
        self.gathering * pixels as f32
            + match format {
                Format::Dense | Format::Blocks => return self.dense(pixels),
                Format::Compressed => self.sparse(pixels),
                Format::Windows => self.windows(pixels),
                Format::Bundles => self.bundles(pixels),
            }
    }

    /// Arithmetic that takes `cycles`, on weights of so many bytes. The two overlap, but not wholly.
    fn beside_memory(&self, cycles: f32, bytes: f32) -> f32 {
        let vector_bytes = 4.0 * self.words.lanes() as f32;
        let in_l2 = DENSE_L2_PASSES_PER_CYCLE.get() * vector_bytes / self.passes;
        let in_l3 = (DENSE_L3_VECTORS_PER_CYCLE.get() * vector_bytes + DENSE_L3_BYTES_PER_CYCLE.get()) / self.crowding;
        // From the bytes that stay in a cache to twice as many, more and more of them come from further away.
        let missed = |kept: f32| (bytes / kept - 1.0).clamp(0.0, 1.0);
        let (past_l2, past_l3) = (missed(DENSE_L2_SHARE.get() * Caches::get().l2 as f32), missed(KEPT_L3_BYTES.get()));
        let reading = bytes * ((1.0 - past_l2) / in_l2 + past_l2 / in_l3 + past_l3 * MEMORY_PER_BYTE.get());
        cycles.max(reading) + UNHIDDEN_SHARE.get() * cycles.min(reading)
    }

    pub fn dense(&self, pixels: usize) -> f32 {
        let (weights, group) = (self.channels * self.depth, self.words.group() as f32);
        // Narrow weights are widened for each few rows.
        let widening = if self.weight_size * group < 4.0 && !self.is_modest { DENSE_WIDENING_ROWS.get() } else { 0.0 };
        // Modest bytes take three instructions where pairs take four.
        let group = if self.is_modest { group * 4.0 / 3.0 } else { group };
        let vectors = (((pixels as f32 / self.dense_rows_at_once).max(1.0) + widening) * weights / group
            + 2.0 * pixels as f32 * self.channels)
            / self.words.lanes() as f32;
        // Only pairs take further instructions, which would crowd the multiply-adds.
        let passes = if self.words.group() == 2 { self.passes } else { self.passes / self.crowding };
        self.beside_memory(DENSE_PER_PASS.get() * passes * vectors, weights * self.weight_size) + DENSE_FIXED.get()
    }

    fn windows(&self, pixels: usize) -> f32 {
        let (tiles, pixels, vectors) =
            (pixels.div_ceil(TILE_ROWS) as f32, pixels as f32, self.channels / self.words.lanes() as f32);
        let instruction =
            if self.words.is_float() { &WINDOW_PER_FLOAT_INSTRUCTION } else { &WINDOW_PER_BYTE_INSTRUCTION };
        let step = WINDOW_STEP.get() * tiles + instruction.get() * self.step_instructions * self.passes * pixels;
        let unsorting = if self.is_sorted { WINDOW_UNSORT_PER_OUTPUT.get() * self.channels } else { 0.0 };
        let transposing =
            if self.transposed { 0.0 } else { WINDOW_TRANSPOSE_PER_WORD.get() * (self.channels + self.depth / 2.0) };
        self.beside_memory(self.steps * step, self.steps * self.step_bytes)
            + vectors * (WINDOW_VECTOR_START.get() * tiles + WINDOW_VECTOR_ROW.get() * self.passes * pixels)
            + (unsorting + transposing) * pixels
            + WINDOW_FIXED.get()
    }

    fn bundles(&self, pixels: usize) -> f32 {
        let vectors = pixels.div_ceil(self.words.lanes());
        let (panels, passes) = (vectors.div_ceil(BUNDLE_VECTORS) as f32, self.passes * vectors as f32);
        let bundles = (self.channels / BUNDLE_OUTPUTS as f32).ceil() * self.depth_blocks;
        let (line, row) = self.line_and_row();
        self.beside_memory(
            self.entries * (BUNDLE_ENTRY.get() * panels + BUNDLE_PER_PASS.get() * passes),
            self.entries * (1.0 + self.weight_size),
        ) + bundles * (BUNDLE_START.get() * panels + BUNDLE_START_PER_PASS.get() * passes)
            + passes * (self.depth * line + self.channels * row)
            + PANEL_FIXED.get()
    }

    /// For each pass of a line that is packed, and of a row that is written.
    fn line_and_row(&self) -> (f32, f32) {
        if self.transposed {
            (PANEL_LINE_TRANSPOSED.get(), PANEL_ROW_TRANSPOSED.get())
        } else {
            (PANEL_LINE.get(), PANEL_ROW.get())
        }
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
        let (line, row) = self.line_and_row();
        let line_vectors = if self.words.is_float() { vectors } else { PANEL_BYTE_LINE_FACTOR.get() * byte_vectors };
        self.entries * per_entry
            + self.depth * line_vectors * self.passes * line
            + self.channels * (passes * row + PANEL_ROW_START.get() * panels)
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
}
