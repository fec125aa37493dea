//! The sparse engine: compressed rows on the left, times a dense operand on the right.

mod compressed;
mod driver;
mod lines;
mod rows;
mod slices;
mod stream;
mod tile;
mod vector;

pub use compressed::{Compressed, Uncompressed};
pub use driver::{Product, Weights};
pub use lines::are_lines;
pub use rows::Rows;
pub use slices::{Slice, SliceGrid, Slices};
pub use stream::Stream;
pub use tile::Tile;
pub use vector::INDEX_RANGE;
