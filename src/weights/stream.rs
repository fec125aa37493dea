//! A copy of some rows of a grid of slices, in the order that the engine walks them.
//!
//! A panel that is less deep than a slice searches for its end in each row, and reads short pieces that lie far apart.
//! Several panels repay doing that once.
//!
//! ```text
//! starts[block][row]    the row's first entry in that block; one more element ends the last
//! indices, values       each block's entries in one piece
//! ```

use super::SliceWalk;
use crate::engine::sparse::Weights;
use crate::kernels::Kernels;
use crate::kernels::sparse::{Entries, Positions, Rows};
use crate::os::Scratch;
use std::ops::Range;

/// The scratch that a copy may take. The rest is enough for the engine.
const MOST_BYTES: usize = 5 << 19;
const ENTRY_BYTES: usize = size_of::<u16>() + size_of::<f32>();

pub struct Stream<'a> {
    density: f32,
    slice_depth: usize,
    rows: Range<usize>,
    block_ends: &'a [usize],
    entries: Entries<'a>,
}

impl<'a> Stream<'a> {
    /// How many rows a copy is likely to hold.
    pub fn most_rows(slices: &SliceWalk, line_bytes: usize) -> usize {
        let entries = slices.density() * slices.grid().depth as f32;
        MOST_BYTES * 7 / 8 / (ENTRY_BYTES * entries as usize + 4 * slices.depth_blocks(line_bytes).count())
    }

    /// Copies `rows` for panels with such lines, unless they are too many for the scratch.
    pub fn copy(
        kernels: &Kernels,
        slices: &SliceWalk,
        rows: Range<usize>,
        line_bytes: usize,
        scratch: &mut Scratch<'a>,
    ) -> Option<Self> {
        let count = slices.depth_blocks(line_bytes).count();
        let room = MOST_BYTES.checked_sub(count.checked_mul(size_of::<usize>() + 4 * rows.len())?)? / ENTRY_BYTES;
        let (block_ends, starts) = (&mut scratch.take(count)[..count], scratch.take(count * rows.len() + 1));
        starts[0] = 0;
        let mut entries = Entries { rows: 0, starts, indices: scratch.take(room), values: scratch.take(room) };
        for (depth, end) in slices.depth_blocks(line_bytes).zip(&mut *block_ends) {
            let mut row = rows.start;
            while row < rows.end {
                // SAFETY: the blocks come from the slices in rising order, and all their rows go through the kernel.
                let part = unsafe { slices.rows(row..rows.end, depth.clone()) };
                (kernels.sparse_floats.copy)(&part, &mut entries)?;
                row += part.count();
            }
            *end = depth.end;
        }
        Some(Stream { density: slices.density(), slice_depth: slices.grid().slice_depth, rows, block_ends, entries })
    }

    /// The number of the block that holds a step of the depth.
    fn block_at(&self, step: usize) -> usize {
        self.block_ends.partition_point(|&end| end <= step)
    }
}

impl Weights for Stream<'_> {
    fn density(&self) -> f32 {
        self.density
    }

    /// The blocks are those that the copy was made for.
    fn block_end(&self, start: usize, _: usize) -> usize {
        self.block_ends[self.block_at(start)]
    }

    unsafe fn rows(&self, rows: Range<usize>, depth: Range<usize>) -> Rows<'_> {
        assert!(self.rows.start <= rows.start && rows.end <= self.rows.end);
        let (Entries { rows: all, starts, indices, values }, first) = (&self.entries, depth.start % self.slice_depth);
        let own = starts[self.block_at(depth.start) * self.rows.len() + rows.start - self.rows.start..].as_ptr();
        let (positions, arrays) =
            (Positions::Long([own, own.wrapping_add(1)]), (indices.as_ptr(), values.as_ptr(), starts[*all] as usize));
        // SAFETY: `copy` wrote these rows' starts, and their entries within this block of a slice.
        unsafe { Rows::new(rows.len(), positions, arrays, first..first + depth.len(), None) }
    }
}
