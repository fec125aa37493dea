//! The dense format's block sizes, and the limits of each of its loop nests. They were measured on Zen 3 to Zen 5.

use super::kernels::MicroKernels;
use crate::isa::{Caches, Cpu, Packing};
use crate::view::Layout;

/// The most KR groups in a block of K. The accumulators are loaded and stored once for each block.
pub const KC_GROUPS: usize = 512;
/// The largest M and N of a product that takes one call of the micro-kernel. It is a power of two.
pub const SMALL_SIZE: usize = 64;
/// The most bytes along K of such a product, if it must be packed.
pub const SMALL_K_BYTES: usize = 128;
/// The most rows for which the right operand is not worth packing.
pub const THIN_ROWS: usize = 8;
/// The length of a block of K when a large right operand is read in place. The prefetcher can follow this many lines.
pub const STREAMED_LINES: usize = 16;
/// Weights are kept widened up to this size, beyond which they would crowd L1 and their memory begins to count.
pub const MOST_WIDENED_BYTES: usize = 16 << 10;
/// The smallest accumulator tile. It is a multiple of every vector micro-kernel's MR and NR, and takes 6 KiB.
pub const TILE: [usize; 2] = [24, 64];

/// The accumulator tile on AMX. It has as many rows as a fused epilogue takes, so that a call has many blocks whose
/// epilogues it can overlap with products.
pub const AMX_TILE: [usize; 2] = [64, 64];

/// Returns the rows and columns of the accumulator tile. With a short K a tile is soon done, so it is made larger to
/// repay setting up its epilogue. Its operands are then small enough to leave room for it in L1.
pub fn tile_sizes([rows, columns]: [usize; 2], k_groups: usize) -> [usize; 2] {
    const SHORT_K_GROUPS: usize = 64;
    let [height, width] = TILE;
    match columns {
        _ if k_groups > SHORT_K_GROUPS => [height, width],
        _ if columns <= width && rows <= SMALL_SIZE => [SMALL_SIZE, width],
        _ if columns <= width => [2 * height, width],
        _ => [height, 3 * width],
    }
}

/// Whether the micro-kernel widens narrow weights itself. More rows share a widened copy, and a micro-kernel that
/// multiplies by element cannot do so while it widens. Zen 2 widens on ports that its products leave idle.
pub fn widens_in_registers(dense: &MicroKernels, rows: usize) -> bool {
    rows <= if dense.by_element { 2 } else { 24 } || Cpu::get() == Cpu::Zen2
}

/// Whether rows prefetch the next panel of prepared weights. In a model these come from memory, and this is then up to
/// 1.6 times as fast. It costs 1 to 4% if they are in the cache (measured on Zen 2). Fewer rows prefetch within their
/// own panel instead.
pub fn prefetches_panels(packing: Packing, [rows, columns]: [usize; 2], k: usize) -> bool {
    let least_rows = if packing.is_float() && packing.lanes() == 8 { 4 } else { 6 };
    // Tests skip the size, so that small cases reach this loop.
    rows >= least_rows && (cfg!(test) || (4 * columns).saturating_mul(packing.k_groups(k)) > Caches::get().l1)
}

/// Whether dot products along K, which end in a sum across lanes, beat transposing the right operand.
pub fn prefers_dot_products(packing: Packing, rows: usize, k: usize) -> bool {
    rows <= THIN_ROWS && rows * packing.lanes() * packing.kr() <= 2 * k
}

/// Whether a right operand whose lines run across K is better multiplied where it lies than packed.
pub fn reads_across_in_place(packing: Packing, rows: usize, lines: &Layout) -> bool {
    let is_large = lines.rows >= 4 * packing.lanes() * packing.kr() && lines.columns >= 64;
    // The general micro-kernel reads floats in place too, and is the better from three rows on, or if they fit L1.
    is_large && rows <= THIN_ROWS && (!packing.is_float() || rows <= 2 && lines.extent() > Caches::get().l1)
}

/// Whether a product is large enough for AMX. From five rows on it beats VNNI (measured on Emerald Rapids). The other
/// limits are estimates of what repays configuring the tiles, and passing the accumulators through memory.
pub fn suits_amx([rows, columns]: [usize; 2], k: usize) -> bool {
    // Tests skip those limits, so that small cases reach the tiles.
    rows >= 5 && k > 0 && (cfg!(test) || k >= 48 && columns >= 8 && (rows * columns).saturating_mul(k) >= 1 << 17)
}

/// Estimates a product's cycles, from two multiply-adds a cycle and one pass over each matrix.
pub fn cycles(packing: Packing, rows: usize, columns: usize, k: usize) -> f32 {
    /// Reading or writing a vector takes about as long as this many multiply-adds.
    const PASS: f32 = 4.0;
    let rows = rows as f32;
    let columns = columns as f32;
    let k = packing.k_groups(k) as f32;
    (rows * columns * (k + PASS) + PASS * (rows + columns) * k) / (2 * packing.lanes()) as f32
}
