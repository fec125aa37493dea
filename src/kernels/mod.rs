//! Tiles, packers and output stages. Each is written once over `Isa`, and reached through the table of a level.
//!
//! A kernel checks the sizes of its views once, and then works on pointers.

pub mod block;
pub mod bundle;
pub mod dense;
pub mod halves;
pub mod image;
mod levels;
pub mod output;
pub mod pack;
pub mod quantize;
pub mod scans;
pub mod sparse;
pub mod transform;
pub mod window;

pub use levels::Kernels;
