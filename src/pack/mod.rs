//! Packers: they copy a block of an operand into the layout and the element type that a tile reads.

mod panels;
mod reader;
mod rows;

pub use panels::{Panels, pack_panels};
pub(crate) use reader::{Reader, Source, source, with_source};
pub use rows::{pack_rows, row_stride, sum_rows};
