//! A copy of some rows of libxsmm's slices, in the order in which the CSR driver reads them.
//!
//! If a block of K is shorter than a slice, each panel must search every row for the block's end, and then reads short
//! pieces that lie far apart. When several panels read the same rows, it is cheaper to do that once and copy the
//! pieces.
//!
//! ```text
//! starts[block][row]    the row's first entry in that block of K; a last element marks the end
//! indices, values       each block's entries are contiguous
//! ```

use super::SliceWalk;
use crate::formats::csr::{CsrRows, Positions, SparseRows};
use crate::isa::{Float, Isa, kernel, with_isa};
use crate::levels::Level;
use crate::os::Scratch;
use std::ops::Range;

/// The most scratch that a copy may take. The rest is enough for the CSR driver.
const MOST_BYTES: usize = 5 << 19;
const ENTRY_BYTES: usize = size_of::<u16>() + size_of::<f32>();

pub struct SliceCopy<'a> {
    density: f32,
    slice_k: usize,
    rows: Range<usize>,
    block_ends: &'a [usize],
    entries: Entries<'a>,
}

impl<'a> SliceCopy<'a> {
    /// Estimates how many rows fit in a copy.
    pub fn most_rows(slices: &SliceWalk, line_bytes: usize) -> usize {
        let entries = slices.density() * slices.grid().k as f32;
        MOST_BYTES * 7 / 8 / (ENTRY_BYTES * entries as usize + 4 * slices.k_blocks(line_bytes).count())
    }

    /// Copies `rows` for panels whose lines take `line_bytes`. Returns `None` if they do not fit the scratch.
    pub fn copy(
        level: &Level,
        slices: &SliceWalk,
        rows: Range<usize>,
        line_bytes: usize,
        scratch: &mut Scratch<'a>,
    ) -> Option<Self> {
        let count = slices.k_blocks(line_bytes).count();
        let room = MOST_BYTES.checked_sub(count.checked_mul(size_of::<usize>() + 4 * rows.len())?)? / ENTRY_BYTES;
        let block_ends = &mut scratch.take(count)[..count];
        let starts = scratch.take(count * rows.len() + 1);
        starts[0] = 0;
        let mut entries = Entries { rows: 0, starts, indices: scratch.take(room), values: scratch.take(room) };
        for (k, end) in slices.k_blocks(line_bytes).zip(&mut *block_ends) {
            let mut row = rows.start;
            while row < rows.end {
                // SAFETY: the blocks come from the slices in rising order, and all their rows go through the kernel.
                let part = unsafe { slices.rows(row..rows.end, k.clone()) };
                with_isa!(level.isa, |isa| entries.append(isa, &part))?;
                row += part.count();
            }
            *end = k.end;
        }
        Some(SliceCopy { density: slices.density(), slice_k: slices.grid().slice_k, rows, block_ends, entries })
    }

    /// Returns the number of the block that holds an index of K.
    fn block_at(&self, step: usize) -> usize {
        self.block_ends.partition_point(|&end| end <= step)
    }
}

impl CsrRows for SliceCopy<'_> {
    fn density(&self) -> f32 {
        self.density
    }

    /// The blocks are those that the copy was made for.
    fn block_end(&self, start: usize, _: usize) -> usize {
        self.block_ends[self.block_at(start)]
    }

    unsafe fn rows(&self, rows: Range<usize>, k: Range<usize>) -> SparseRows<'_> {
        assert!(self.rows.start <= rows.start && rows.end <= self.rows.end);
        let Entries { rows: all, starts, indices, values } = &self.entries;
        let first = k.start % self.slice_k;
        let own = starts[self.block_at(k.start) * self.rows.len() + rows.start - self.rows.start..].as_ptr();
        let positions = Positions::Long([own, own.wrapping_add(1)]);
        let arrays = (indices.as_ptr(), values.as_ptr(), starts[*all] as usize);
        // SAFETY: `copy` wrote these rows' starts, and their entries within this block of a slice.
        unsafe { SparseRows::new(rows.len(), positions, arrays, first..first + k.len(), None) }
    }
}

/// The arrays that rows are copied to. The first `rows + 1` starts and the first `starts[rows]` entries are in use.
struct Entries<'a> {
    rows: usize,
    starts: &'a mut [u32],
    indices: &'a mut [u16],
    values: &'a mut [f32],
}

impl Entries<'_> {
    fn append<S: Isa>(&mut self, isa: S, rows: &SparseRows) -> Option<()> {
        let (from_indices, from_values, from_total) = rows.float_arrays();
        let starts = &mut self.starts[self.rows..][..=rows.count()];
        let room = self.indices.len().min(self.values.len());
        let (indices, values) = (self.indices.as_mut_ptr(), self.values.as_mut_ptr());
        self.rows += rows.count();
        kernel!(isa, {
            let (rows, mut total) = (*rows, starts[0] as usize);
            for row in 0..rows.count() {
                rows.prefetch_after::<Float>(row);
                // SAFETY: each row is taken once. Nothing past the source's total is read. The room was checked for the
                // row's entries, plus the two vectors by which the last stores may overshoot.
                unsafe {
                    let (start, end) = rows.take::<S, Float>(isa, row);
                    let length = end.saturating_sub(start);
                    if total + length + 2 * S::LANES > room {
                        return None;
                    }
                    for done in (0..length).step_by(2 * S::LANES) {
                        let (from, left) = (from_values.add(4 * (start + done)), from_total - start - done);
                        isa.store(
                            indices.add(total + done),
                            isa.load_up_to(from_indices.wrapping_add(start + done), 2 * left),
                        );
                        isa.store(values.add(total + done), isa.load_up_to(from, 4 * left));
                        if left > S::LANES {
                            let rest = isa.load_up_to(from.add(S::BYTES), 4 * (left - S::LANES));
                            isa.store(values.add(total + done + S::LANES), rest);
                        }
                    }
                    total += length;
                }
                starts[row + 1] = total as u32;
            }
            Some(())
        })
    }
}
