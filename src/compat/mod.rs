//! What only the drop-ins need: the originals' data structures, and adapters from their calls to the operators.

pub mod fbgemm;
pub mod gemmlowp;
pub mod libxsmm;
pub mod mace;
mod scans;
