//! One core's data caches.

use crate::os::{Cached, cache_sizes};

/// Sizes in bytes.
#[derive(Clone, Copy)]
pub struct Caches {
    pub l1: usize,
    pub l2: usize,
}

impl Caches {
    #[inline]
    pub fn get() -> Caches {
        static KIB: Cached = Cached::new();
        let kib = KIB.get_or(|| {
            let [l1, l2] = cache_sizes().map(|bytes| bytes >> 10);
            // An unknown size gets the lower bound. The upper one keeps every blocking within the scratch.
            (l1.clamp(32, 128) << 16 | l2.clamp(256, 1024)) as u32
        }) as usize;
        Caches { l1: kib >> 16 << 10, l2: (kib & 0xFFFF) << 10 }
    }
}
