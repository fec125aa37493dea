//! Cache sizes, block sizes and crossovers. Those marked as measured come from an AMD Zen 3 core with AVX2; for other
//! ISAs they are scaled by instruction counts.

use super::{Arithmetic, Isa};
use std::sync::OnceLock;

/// One core's data caches, in bytes.
#[derive(Clone, Copy)]
pub struct Caches {
    pub l1: usize,
    pub l2: usize,
}

impl Caches {
    #[inline]
    pub fn get() -> Caches {
        static CACHES: OnceLock<Caches> = OnceLock::new();
        *CACHES.get_or_init(|| {
            #[cfg(target_env = "gnu")]
            // SAFETY: `sysconf` has no requirements.
            let sizes =
                [libc::_SC_LEVEL1_DCACHE_SIZE, libc::_SC_LEVEL2_CACHE_SIZE].map(|name| unsafe { libc::sysconf(name) });
            #[cfg(not(target_env = "gnu"))]
            let sizes = [0, 0];
            // An unknown size gets the lower bound. The upper one keeps every blocking within the scratch.
            Caches { l1: sizes[0].clamp(32 << 10, 128 << 10) as usize, l2: sizes[1].clamp(256 << 10, 1 << 20) as usize }
        })
    }
}

/// Vectors of sums in a sparse tile: enough to hide the latency of a multiply-add on two pipes.
pub const SPARSE_VECTORS: usize = 8;
/// Rows that the sparse engine finishes at a time.
pub const SPARSE_STRIP_ROWS: usize = 32;

/// How often the sparse tile must use a line, on average, to repay copying it.
pub const FEWEST_USES_TO_PACK: f32 = 3.0;

/// The most rows in a sparse block, so that their unfinished sums fill half of L2.
pub fn sparse_block_rows<S: Isa>() -> usize {
    Caches::get().l2 / 2 / (SPARSE_VECTORS * S::BYTES)
}

/// The depth of a sparse panel whose lines take `line_bytes`. A panel that fits L1 makes loads twice as fast, but
/// each row's sums are loaded and stored once more for each panel, which few non-zeros do not repay (measured).
pub fn sparse_panel_depth(line_bytes: usize, density: f32) -> usize {
    const FEWEST_NONZEROS_FOR_L1: f32 = 4.0;
    let caches = Caches::get();
    let in_l1 = caches.l1 / line_bytes;
    if in_l1 as f32 * density >= FEWEST_NONZEROS_FOR_L1 { in_l1 } else { caches.l2 / 4 / line_bytes }
}

/// Rows in a dense tile of `vectors` vectors: as many as the registers hold, beside the operands.
pub const fn dense_tile_rows<S: Isa>(vectors: usize) -> usize {
    if vectors < dense_panel_vectors::<S>() { 8 } else { 6 }
}

/// Vectors in a dense panel, which is the widest tile.
pub const fn dense_panel_vectors<S: Isa>() -> usize {
    S::REGISTERS / 8
}

/// The rows and columns that the dense engine finishes at a time: whole tiles of any shape, and 6 KiB of sums.
pub const DENSE_STRIP: (usize, usize) = (24, 64);
/// The most words in a block of the depth. Sums are loaded and stored once for each block.
pub const DENSE_BLOCK_WORDS: usize = 512;
/// The most rows for which the right operand is not worth packing.
pub const THIN_ROWS: usize = 8;
/// The depth of a block when a large right operand is read in place: few enough lines for the prefetcher to follow.
pub const STREAMED_LINES: usize = 16;

/// Whether dot products along the depth, which end in a sum across lanes, beat transposing the right operand.
pub fn prefers_dot_products<S: Isa, A: Arithmetic>(rows: usize, depth: usize) -> bool {
    rows <= THIN_ROWS && rows <= 2 * depth / (S::LANES * A::GROUP)
}

/// A dense product's time on one core, roughly, in cycles: two multiply-adds a cycle, or the memory's pace.
pub fn dense_cycles<S: Isa, A: Arithmetic>(rows: usize, columns: usize, depth: usize) -> f32 {
    let (rows, columns, words) = (rows as f32, columns as f32, depth.div_ceil(A::GROUP) as f32);
    (rows * columns * (words + 4.0) + 4.0 * (rows + columns) * words) / (2 * S::LANES) as f32
}

/// The least work for each thread, in cycles. Handing over less costs more in cache misses than it saves (measured).
pub const CYCLES_PER_THREAD: f32 = 25_000.0;
