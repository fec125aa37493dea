//! f32 products so small that any set-up would show. The tile reads both operands where they are, and writes the output.

use super::tile::{Left, Right, Sums, Tile};
use crate::isa::{Float, Isa, Level, dispatch};
use crate::matrix::{Order, View};

/// A batch of products with row-major outputs. Strides are in elements.
#[derive(Clone, Copy)]
pub struct SmallProducts {
    pub batch: usize,
    pub rows: usize,
    pub columns: usize,
    pub depth: usize,
    pub left: View,
    /// Its lines run across the depth.
    pub right: View,
    pub output: *mut f32,
    pub output_stride: usize,
    /// Of the left operand, the right one and the output.
    pub batch_strides: [usize; 3],
}

impl SmallProducts {
    /// # Safety
    /// The operands and the outputs have these sizes, none of which is zero, and the outputs overlap nothing.
    #[inline(always)]
    pub unsafe fn run(self, level: Level) {
        debug_assert!(self.right.order == Order::AcrossDepth);
        let mut tile = Tile {
            left: Left::in_place(&self.left),
            right: Right::in_place(&self.right),
            rows: self.rows,
            columns: self.columns,
            words: self.depth,
            earlier: Sums::NONE,
            sums: Sums { data: self.output.cast(), stride: 4 * self.output_stride },
            padded: false,
        };
        dispatch!(level, |isa| for _ in 0..self.batch {
            // SAFETY: the caller's promise.
            unsafe { tile.run::<_, Float>(isa.base()) };
            tile.left.data = tile.left.data.wrapping_add(4 * self.batch_strides[0]);
            tile.right.data = tile.right.data.wrapping_add(4 * self.batch_strides[1]);
            tile.sums.data = tile.sums.data.wrapping_add(4 * self.batch_strides[2]);
        })
    }
}
