//! CSR's block sizes, and rough times of its two micro-kernels. They were measured on Zen 3 to Zen 5 unless noted.

use super::{MOST_VECTORS, MicroKernels};
use crate::isa::{Caches, is_intel};
use crate::os::CACHE_LINE;
use crate::view::{Matrix, even_block_size};

/// The rows of an accumulator tile.
pub const TILE_ROWS: usize = 32;
/// The same for a transposed output whose lines share their sets of L1.
pub const COLLIDING_TILE_ROWS: usize = 128;
/// The longest block of K that is chosen to save on cuts. Its widest panel fits the scratch.
pub const MOST_KC: usize = 4096;

/// How often the micro-kernel must use each line of a panel, on average, to repay copying it.
pub fn fewest_uses_to_pack(lines: &Matrix, line_bytes: usize, kc: usize) -> f32 {
    // Aligned lines that lie close together gain little from a copy that would not fit L1 either (measured on Skylake).
    let is_close = (lines.as_ptr().addr() | lines.stride).is_multiple_of(CACHE_LINE) && lines.stride <= 2 * line_bytes;
    if is_close && kc * line_bytes > Caches::get().l1 { 64.0 } else { 3.0 }
}

/// The most columns in a panel. Long float lines would leave room in L1 for so few of them that the accumulators, which
/// pass through the cache once for each block of K, would cost more than a narrower micro-kernel does.
pub fn widest_panel(sparse: &MicroKernels, k: usize) -> usize {
    const FLOAT_COLUMNS: usize = 64;
    let most = MOST_VECTORS * sparse.packing.lanes();
    if sparse.packing.is_float() && k * 4 * most > Caches::get().l1 { most.min(FLOAT_COLUMNS) } else { most }
}

/// The width of the panels that `columns` are cut into.
pub fn panel_columns(sparse: &MicroKernels, columns: usize, k: usize) -> usize {
    even_block_size(columns, widest_panel(sparse, k), sparse.span())
}

/// The most rows that pass over a panel of so many columns, so that their accumulators fill a quarter of L2.
pub fn block_rows(columns: usize) -> usize {
    Caches::get().l2 / 4 / (4 * columns.max(64))
}

/// The block of K for a panel whose lines take `line_bytes`. A panel that fits L1 makes loads twice as fast. But each
/// row's accumulators are loaded and stored once more for each block, which few non-zeros do not repay.
pub fn panel_k(line_bytes: usize, density: f32, is_float: bool) -> usize {
    let caches = Caches::get();
    let (fewest_nonzeros, l2_parts) = match is_float {
        // A line of bytes feeds four times the arithmetic, so L2 nearly keeps up.
        false => (64.0, 2),
        // So does Intel's L2 with floats, and starting a row takes longer there (measured on Skylake).
        true if is_intel() => (18.0, 4),
        true => (4.0, 4),
    };
    let Some(in_l1) = caches.l1.checked_div(line_bytes) else { return usize::MAX };
    if in_l1 as f32 * density >= fewest_nonzeros { in_l1 } else { caches.l2 / l2_parts / line_bytes }
}

/// Whether the inputs of nearly any vector of a row's entries lie close enough together to be looked up in registers.
pub fn looks_up_inputs(sparse: &MicroKernels, k: usize, density: f32) -> bool {
    // This is the mean distance and one and a half standard deviations, from a start that is rounded down to a vector.
    let entries = 2.0 * sparse.packing.lanes() as f32;
    let span = || (entries + 1.5 * entries.sqrt()) / density + entries;
    sparse.table_bytes > 0 && (span() as usize).min(k) <= sparse.table_bytes && k <= i16::MAX as usize
}

/// The sizes of one product, for choosing a micro-kernel and a number of threads.
#[derive(Clone, Copy)]
pub struct Work {
    pub m: usize,
    pub n: usize,
    pub k: usize,
    pub entries: usize,
}

impl Work {
    /// The cycles of SpMM: a share for each entry, each line that is packed and each row that is written.
    pub fn spmm_cycles(self, sparse: &MicroKernels) -> f32 {
        let vectors = self.m.div_ceil(sparse.packing.lanes());
        let lines = self.k * self.m.div_ceil(sparse.span());
        let (panels, vectors) = (vectors.div_ceil(MOST_VECTORS) as f32, vectors as f32);
        let per_entry = 1.25 * panels + 0.75 * vectors / sparse.packing.kr() as f32;
        self.entries as f32 * per_entry + 5.0 * lines as f32 + self.n as f32 * (5.0 * vectors + 12.0 * panels) + 300.0
    }

    /// The cycles of SpMV, which takes one row of the input at a time.
    pub fn spmv_cycles(self, sparse: &MicroKernels) -> f32 {
        let (entries, n) = (self.entries as f32, self.n as f32);
        let per_entry = if looks_up_inputs(sparse, self.k, entries / (n * self.k as f32)) { 0.3 } else { 0.8 };
        self.m as f32 * (per_entry * entries + 21.0 * n + 100.0)
    }
}
