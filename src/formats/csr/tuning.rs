//! CSR's block sizes, and rough times of its two micro-kernels. They were measured on Zen 3 to Zen 5 unless noted.

use super::{MOST_VECTORS, MicroKernels};
use crate::isa::{Caches, Cpu};
use crate::os::CACHE_LINE;
use crate::view::{Matrix, even_block_size};

/// The rows of an accumulator tile.
pub const TILE_ROWS: usize = 32;
/// The rows of an accumulator tile if the output is transposed and its lines map to the same sets of L1.
pub const COLLIDING_TILE_ROWS: usize = 128;
/// The longest block of K that is chosen to shrink the table of cuts. Its widest panel fits the scratch.
pub const MOST_KC: usize = 4096;

/// Returns how often the micro-kernel must use each line of a panel, on average, for packing to pay off.
pub fn fewest_uses_to_pack(lines: &Matrix, line_bytes: usize, kc: usize) -> f32 {
    // Aligned lines that lie close together gain little from a copy that would not fit L1 either (measured on Skylake).
    let is_close = (lines.as_ptr().addr() | lines.stride).is_multiple_of(CACHE_LINE) && lines.stride <= 2 * line_bytes;
    if is_close && kc * line_bytes > Caches::get().l1 { 64.0 } else { 3.0 }
}

/// Returns the most columns in a panel. If float lines are long, few of them fit L1, so K has many blocks. Reloading
/// the accumulators for each block would then cost more than a narrower micro-kernel does.
pub fn widest_panel(micro_kernels: &MicroKernels, k: usize) -> usize {
    const FLOAT_COLUMNS: usize = 64;
    let most = MOST_VECTORS * micro_kernels.packing.lanes();
    if micro_kernels.packing.is_float() && k * 4 * most > Caches::get().l1 { most.min(FLOAT_COLUMNS) } else { most }
}

/// Returns the width of the panels that `columns` are cut into.
pub fn panel_columns(micro_kernels: &MicroKernels, columns: usize, k: usize) -> usize {
    even_block_size(columns, widest_panel(micro_kernels, k), micro_kernels.span())
}

/// Returns the most rows to run over a panel of this width, such that their accumulators fill a quarter of L2.
pub fn block_rows(columns: usize) -> usize {
    Caches::get().l2 / 4 / (4 * columns.max(64))
}

/// Returns the length of a block of K, for a panel whose lines take `line_bytes`.
///
/// Loads are twice as fast if the panel fits L1. But each block loads and stores every row's accumulators once more,
/// which does not pay if the rows have few non-zeros in it. The block is then sized for L2.
pub fn panel_k(line_bytes: usize, density: f32, is_float: bool) -> usize {
    let caches = Caches::get();
    let (fewest_nonzeros, l2_parts) = match is_float {
        // A line of bytes feeds four times as much arithmetic, so L2 nearly keeps up.
        false => (64.0, 2),
        // Intel's L2 nearly keeps up with floats too, and a row takes longer to start there (measured on Skylake).
        true if Cpu::get() == Cpu::Intel => (18.0, 4),
        true => (4.0, 4),
    };
    let Some(in_l1) = caches.l1.checked_div(line_bytes) else { return usize::MAX };
    if in_l1 as f32 * density >= fewest_nonzeros { in_l1 } else { caches.l2 / l2_parts / line_bytes }
}

/// Whether nearly every vector of a row's entries has its inputs close enough together for a look-up in registers.
pub fn looks_up_inputs(micro_kernels: &MicroKernels, k: usize, density: f32) -> bool {
    // The span is the mean plus 1.5 standard deviations, plus what is lost by rounding its start down to a vector.
    let entries = 2.0 * micro_kernels.packing.lanes() as f32;
    let span = || (entries + 1.5 * entries.sqrt()) / density + entries;
    micro_kernels.table_bytes > 0 && (span() as usize).min(k) <= micro_kernels.table_bytes && k <= i16::MAX as usize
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
    /// Estimates the cycles of SpMM, from the entries, the lines that are packed and the rows that are written.
    pub fn spmm_cycles(self, micro_kernels: &MicroKernels) -> f32 {
        let vectors = self.m.div_ceil(micro_kernels.packing.lanes());
        let lines = self.k * self.m.div_ceil(micro_kernels.span());
        let (panels, vectors) = (vectors.div_ceil(MOST_VECTORS) as f32, vectors as f32);
        let per_entry = 1.25 * panels + 0.75 * vectors / micro_kernels.packing.kr() as f32;
        self.entries as f32 * per_entry + 5.0 * lines as f32 + self.n as f32 * (5.0 * vectors + 12.0 * panels) + 300.0
    }

    /// Estimates the cycles of SpMV, which takes one row of the input at a time.
    pub fn spmv_cycles(self, micro_kernels: &MicroKernels) -> f32 {
        let (entries, n) = (self.entries as f32, self.n as f32);
        let per_entry = if looks_up_inputs(micro_kernels, self.k, entries / (n * self.k as f32)) { 0.3 } else { 0.8 };
        self.m as f32 * (per_entry * entries + 21.0 * n + 100.0)
    }
}
