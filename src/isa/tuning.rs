//! Cache sizes, block sizes and crossovers. Those marked as measured come from an AMD Zen 3 core with AVX2; for other
//! ISAs they are scaled by instruction counts.

use super::Isa;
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
