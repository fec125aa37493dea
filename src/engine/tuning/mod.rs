//! Everything that depends on the CPU's speed, and not only on its instructions.

mod blocks;
mod caches;
mod costs;
pub mod fitted;

pub use blocks::*;
pub use caches::Caches;
pub use costs::*;
pub use fitted::CYCLES_PER_THREAD;
