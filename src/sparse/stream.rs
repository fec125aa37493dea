//! A copy of some rows of a grid of slices, in the order that the driver walks them.
//!
//! A panel that is less deep than a slice searches for its end in each row, and reads short pieces that lie far apart.
//! Several panels repay doing that once.
//!
//! ```text
//! starts[block][row]    the row's first entry in that block; one more element ends the last
//! indices, values       each block's entries in one piece
//! ```

use super::driver::Weights;
use super::rows::Rows;
use super::slices::Slices;
use crate::isa::{Isa, kernel};
use crate::scratch::Scratch;
use std::ops::Range;

/// The scratch that a copy may take. The rest is enough for the driver.
const MOST_BYTES: usize = 5 << 19;
const ENTRY_BYTES: usize = size_of::<u16>() + size_of::<f32>();

#[derive(Clone, Copy)]
struct Block {
    end: usize,
    origin: usize,
}

pub struct Stream {
    density: f32,
    rows: Range<usize>,
    blocks: *const [Block],
    starts: *const u32,
    indices: *const u16,
    values: *const f32,
    total: usize,
}

impl Stream {
    /// How many rows a copy is likely to hold.
    pub fn most_rows(slices: &Slices, line_bytes: usize) -> usize {
        let entries = slices.density() * slices.depth() as f32;
        MOST_BYTES * 7 / 8 / (ENTRY_BYTES * entries as usize + 4 * slices.depth_blocks(line_bytes).count())
    }

    /// Copies `rows` for panels with such lines, unless they are too many for the scratch.
    ///
    /// # Safety
    /// The slices were made for these rows, of which there is at least one, and have some depth.
    pub unsafe fn copy<S: Isa>(
        isa: S,
        slices: &Slices,
        rows: Range<usize>,
        line_bytes: usize,
        scratch: &mut Scratch,
    ) -> Option<Stream> {
        let count = slices.depth_blocks(line_bytes).count();
        let room = MOST_BYTES.checked_sub(count.checked_mul(size_of::<Block>() + 4 * rows.len())?)? / ENTRY_BYTES;
        let (blocks, starts) = (scratch.take::<Block>(count), scratch.take::<u32>(count * rows.len() + 1));
        let (indices, values) = (scratch.take::<u16>(room), scratch.take::<f32>(room));
        let (mut total, mut next_start) = (0, starts);
        // SAFETY: the caller's promise, and there is a start for each row of each block. Entries are copied only if
        // they fit.
        unsafe {
            for (number, depth) in slices.depth_blocks(line_bytes).enumerate() {
                let mut row = rows.start;
                while row < rows.end {
                    let part = slices.rows(row..rows.end, depth.clone());
                    blocks.add(number).write(Block { end: depth.end, origin: part.origin });
                    total = kernel!(isa, {
                        let mut total = total;
                        for row in 0..part.count {
                            part.prefetch_after(row, 4);
                            let (start, end) = part.take(isa, row);
                            let length = end.saturating_sub(start);
                            if total + length + 2 * S::LANES > room {
                                return None;
                            }
                            *next_start.add(row) = total as u32;
                            copy_entries(isa, &part, start..end, (indices.add(total), values.add(total)));
                            total += length;
                        }
                        Some(total)
                    })?;
                    (row, next_start) = (row + part.count, next_start.add(part.count));
                }
            }
            *next_start = total as u32;
        }
        let blocks = std::ptr::slice_from_raw_parts(blocks, count);
        Some(Stream { density: slices.density(), rows, blocks, starts, indices, values, total })
    }

    /// The block that holds a step of the depth, and its number.
    fn block_at(&self, step: usize) -> (usize, Block) {
        // SAFETY: `copy` wrote every block, to scratch that outlives this.
        let blocks = unsafe { &*self.blocks };
        let number = blocks.partition_point(|block| block.end <= step);
        (number, blocks[number])
    }
}

/// # Safety
/// The entries exist, and the destination has room for two more vectors of them.
#[inline(always)]
unsafe fn copy_entries<S: Isa>(isa: S, rows: &Rows<u16>, entries: Range<usize>, mut to: (*mut u16, *mut f32)) {
    let mut entry = entries.start;
    // SAFETY: the caller's promise, and nothing past the arrays' total is read.
    unsafe {
        while entry < entries.end {
            let (values, left) = (rows.values.add(4 * entry), rows.total - entry);
            isa.store(to.0, isa.load_up_to(rows.indices.add(entry), 2 * left));
            isa.store(to.1, isa.load_up_to(values, 4 * left));
            if left > S::LANES {
                isa.store(to.1.add(S::LANES), isa.load_up_to(values.add(S::BYTES), 4 * (left - S::LANES)));
            }
            (entry, to) = (entry + 2 * S::LANES, (to.0.add(2 * S::LANES), to.1.add(2 * S::LANES)));
        }
    }
}

impl Weights for Stream {
    type Position = u32;

    fn density(&self) -> f32 {
        self.density
    }

    /// The blocks are those that the copy was made for.
    fn block_end(&self, start: usize, _: usize) -> usize {
        self.block_at(start).1.end
    }

    unsafe fn rows(&self, rows: Range<usize>, depth: Range<usize>) -> Rows<u32> {
        let (number, Block { origin, .. }) = self.block_at(depth.start);
        let starts = self.starts.wrapping_add(number * self.rows.len() + rows.start - self.rows.start);
        Rows { origin, ..Rows::consecutive(rows.len(), starts, self.indices, self.values.cast(), self.total) }
    }
}
