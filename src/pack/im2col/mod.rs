//! im2col makes the matrix whose rows are a convolution's input patches. It is gathered one block at a time.

mod geometry;
pub(super) mod patches;
pub(super) mod planes;
mod segments;

pub use geometry::{Dimension, Geometry, Shape, Sizes, Strides};
pub use segments::{Segment, Segments};

use super::Block;
use crate::os::Scratch;
use std::ops::Range;

/// Gathers a range of output pixels and a range of K, for the group that starts at the given channel or plane.
pub type Gatherer = for<'s> fn(&Geometry, usize, [Range<usize>; 2], &mut Scratch<'s>) -> Block<'s>;
