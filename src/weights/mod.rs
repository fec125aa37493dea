//! Weights in the forms that the engines read: one type for each format, with its builder.
//!
//! Prepared operators own theirs. The drop-ins' formats borrow the caller's arrays.

mod blocks;
mod bundles;
mod columns;
mod compressed;
mod csr;
mod given;
mod merged;
mod panels;
mod rows;
mod slices;
mod source;
mod stream;
mod taps;
mod windows;
mod words;

pub use blocks::{Blocks, GgufType};
pub use bundles::Bundles;
pub use columns::{Columns, Indexed};
pub use compressed::Compressed;
pub use csr::{Csr, Indices};
pub use given::{Given, PerChannel};
pub use merged::Merged;
pub use panels::Panels;
pub use rows::RowCopy;
pub use slices::{Slice, SliceGrid, SliceWalk, Slices, Storage};
pub use source::Source;
pub use stream::Stream;
pub use taps::Tapped;
pub use windows::{WindowPlan, Windows};
pub use words::{UnpreparedWords, Words};
