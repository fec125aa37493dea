//! The loop nests, the cut into tasks and the cost estimates. All are compiled once, and call kernels through a table.

pub mod block;
pub mod bundle;
pub mod dense;
pub mod depthwise;
mod operand;
pub mod sparse;
mod tasks;
pub mod tuning;
pub mod window;

pub use operand::{Gather, Images, Operand, Operands};
pub use tasks::{Axis, Outputs, Part};

/// The name of the path that an operation took, for `SPARQ_VERBOSE`.
pub type Path = &'static str;
