//! libxsmm's format for A: a grid of CSR slices with 16-bit positions.
//!
//! sparq makes the slices short and wide. They are then built from long contiguous runs of A, and a sparse row stays in
//! one piece however few non-zeros it has. If a block of K is shorter than a slice, a cursor for each row finds the
//! block's entries. So the compute step reads only the public arrays, which a caller may also fill itself.

use crate::compat::scans;
use crate::error::Result;
use crate::formats::csr::tuning::{TILE_ROWS, panel_k};
use crate::formats::csr::{CsrRows, Positions, Search, SparseRows};
use crate::isa::MAX_LANES;
use crate::levels::Level;
use crate::os::{self, CACHE_LINE, OutOfMemory, Scratch, with_scratch};
use crate::pack::RowWriter;
use crate::pack::row_stride;
use crate::view::{Matrix, Unaligned, blocks, even_block_size};
use std::cell::Cell;
use std::ops::Range;
use std::ptr::{NonNull, null_mut};

/// One block of A in CSR form: row `i` has the entries from `row_starts[i]` up to `row_starts[i + 1]`, whose indices
/// count from the block's first column.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Slice {
    row_starts: *mut u16,
    indices: *mut u16,
    values: *mut f32,
}

/// How a `rows` by `k` matrix is cut into slices. The slices are numbered in column-major order.
#[derive(Clone, Copy)]
pub struct SliceGrid {
    pub rows: usize,
    pub k: usize,
    pub slice_rows: usize,
    pub slice_k: usize,
    pub row_slices: usize,
    pub k_slices: usize,
}

impl SliceGrid {
    pub fn new(rows: usize, k: usize) -> SliceGrid {
        let most = usize::from(u16::MAX);
        let slice_k = even_block_size(k, most / TILE_ROWS, MAX_LANES).min(k.max(1));
        let slice_rows = even_block_size(rows, most / slice_k, TILE_ROWS).min(rows.max(1));
        SliceGrid { rows, k, slice_rows, slice_k, row_slices: rows.div_ceil(slice_rows), k_slices: k.div_ceil(slice_k) }
    }

    #[inline]
    pub fn count(&self) -> usize {
        self.row_slices * self.k_slices
    }

    /// Returns the rows and the range of K that a slice covers.
    #[inline]
    pub fn extent(&self, number: usize) -> (Range<usize>, Range<usize>) {
        let row = number % self.row_slices * self.slice_rows;
        let k = number / self.row_slices * self.slice_k;
        (row..self.rows.min(row + self.slice_rows), k..self.k.min(k + self.slice_k))
    }
}

/// The memory of a grid of slices. It is one mapping with room for every element of A, but only the pages that
/// non-zeros are written to become resident. The slices start empty. Both pointers are null if there are no slices.
///
/// ```text
/// [slices][each slice's row starts][each slice's values, then its indices]
/// ```
pub struct SliceStorage {
    pub slices: *mut Slice,
    pub end: *mut u8,
}

impl SliceStorage {
    pub fn allocate(grid: &SliceGrid) -> Result<SliceStorage> {
        let count = grid.count();
        let capacity = (grid.slice_rows * grid.slice_k).next_multiple_of(CACHE_LINE);
        if count == 0 {
            return Ok(SliceStorage { slices: null_mut(), end: null_mut() });
        }
        let starts = grid.slice_rows + 1;
        let entry_bytes = capacity * (size_of::<f32>() + size_of::<u16>());
        let table_bytes =
            count.checked_mul(size_of::<Slice>() + 2 * starts).ok_or(OutOfMemory)?.next_multiple_of(CACHE_LINE);
        let total =
            count.checked_mul(entry_bytes).and_then(|bytes| bytes.checked_add(table_bytes)).ok_or(OutOfMemory)?;
        let slices = os::reserve(total)?.as_ptr().cast::<Slice>();
        // SAFETY: each slice's pointers stay inside the new mapping, and are aligned for their elements.
        unsafe {
            for number in 0..count {
                let values = slices.byte_add(table_bytes + number * entry_bytes).cast::<f32>();
                let row_starts = slices.add(count).cast::<u16>().add(number * starts);
                slices.add(number).write(Slice { row_starts, indices: values.add(capacity).cast(), values });
            }
            Ok(SliceStorage { slices, end: slices.byte_add(total).cast() })
        }
    }

    /// # Safety
    /// The pointers are null, or came from `allocate` and are not used again.
    pub unsafe fn free(self) {
        if let Some(mapping) = NonNull::new(self.slices) {
            // SAFETY: the two pointers are the ends of one reservation.
            unsafe { os::release(mapping.cast(), self.end.addr() - self.slices.addr()) };
        }
    }
}

impl Slice {
    /// Fills the slice with a block of A.
    ///
    /// # Safety
    /// The block has at most 65535 elements. The slice has room for all of them, and nothing else uses it.
    #[inline]
    pub unsafe fn fill(self, level: &Level, block: &Matrix) -> Result {
        let (compress, (rows, k)) = (level.pack.compressor.0, (block.rows, block.columns));
        // SAFETY: the room for the block is all that the writer needs.
        let mut writer = unsafe { RowWriter::new(self.row_starts, self.indices, self.values, [rows, k]) };
        if block.row_major {
            compress(block, &mut writer);
            return Ok(());
        }
        Ok(with_scratch(|mut scratch| {
            let room = scratch.take(TILE_ROWS * row_stride(k));
            for tile in blocks(0..rows, TILE_ROWS) {
                let packed = (level.dense.floats.pack_rows)(&block.block(tile, 0..k), 0, room, scratch.rest());
                compress(&packed.block(0..packed.rows, 0..k), &mut writer);
            }
        })?)
    }
}

/// A grid of filled slices.
#[derive(Clone, Copy)]
pub struct Slices<'a> {
    grid: &'a SliceGrid,
    slices: &'a [Slice],
}

impl<'a> Slices<'a> {
    /// # Safety
    /// The grid came from `SliceGrid::new`. Nothing changes the slices during `'a`. Their row starts never decrease,
    /// and their entries exist and lie within their blocks.
    #[inline(always)]
    pub unsafe fn new(grid: &'a SliceGrid, slices: *const Slice) -> Self {
        let first = if grid.count() == 0 { std::ptr::dangling() } else { slices };
        // SAFETY: there is a slice for each block of the grid.
        Slices { grid, slices: unsafe { std::slice::from_raw_parts(first, grid.count()) } }
    }

    /// Returns one slice's row starts and its indices.
    #[inline(always)]
    fn arrays(&self, number: usize, height: usize) -> (&'a [u16], &'a [Unaligned<u16>]) {
        let slice = self.slices[number];
        // SAFETY: the slice has that height, and as many entries as its last start says. If it has none, its indices
        // may be null, so they are not touched.
        unsafe {
            let starts = std::slice::from_raw_parts(slice.row_starts, height + 1);
            (
                starts,
                if starts[height] == 0 {
                    &[]
                } else {
                    std::slice::from_raw_parts(slice.indices.cast(), starts[height].into())
                },
            )
        }
    }

    /// Returns some whole rows of the first slice.
    #[inline(always)]
    pub fn first_rows(&self, rows: Range<usize>) -> SparseRows<'a> {
        let (starts, indices) = self.arrays(0, self.grid.slice_rows);
        let slice = self.slices[0];
        let own = starts[rows.start..=rows.end].as_ptr();
        let arrays = (slice.indices.cast_const(), slice.values.cast_const(), indices.len());
        // SAFETY: the starts are the slice's, and its indices lie within its block.
        unsafe {
            SparseRows::new(
                rows.len(),
                Positions::Short([own, own.wrapping_add(1)]),
                arrays,
                0..self.grid.slice_k,
                None,
            )
        }
    }

    /// Prepares some rows for the CSR driver, for panels whose lines take at most `line_bytes`. The grid must not be
    /// empty.
    pub fn walk(
        self,
        level: &Level,
        rows: Range<usize>,
        line_bytes: usize,
        scratch: &mut Scratch<'a>,
    ) -> SliceWalk<'a> {
        const SAMPLES: usize = 16;
        let (grid, mut entries, mut elements) = (self.grid, 0, 0);
        // Every compute block takes the same sample, so that the order of summation does not depend on how the rows are
        // divided.
        for number in (0..grid.count()).step_by(grid.count().div_ceil(SAMPLES)) {
            let (rows, k) = grid.extent(number);
            (entries, elements) = (entries + self.arrays(number, rows.len()).1.len(), elements + rows.len() * k.len());
        }
        let density = entries as f32 / elements as f32;
        let rises = |number: usize| {
            let own = grid.extent(number).0;
            let (starts, indices) = self.arrays(number, own.len());
            let starts = &starts[rows.start.max(own.start) - own.start..=rows.end.min(own.end) - own.start];
            let (first, last) = (usize::from(starts[0]), usize::from(starts[starts.len() - 1]));
            scans::rows_rise(level.isa, &indices[first..last], starts.iter().map(|&start| usize::from(start) - first))
        };
        // A caller may have filled the slices in any order, and only sorted indices can be searched.
        let downs = rows.start / grid.slice_rows..rows.end.div_ceil(grid.slice_rows);
        let searches = panel_k(line_bytes, density, true) / 4 * 4 < grid.slice_k.next_multiple_of(4)
            && (0..grid.k_slices).all(|across| downs.clone().all(|down| rises(across * grid.row_slices + down)));
        let cursors = Cell::from_mut(&mut scratch.take(rows.len())[..rows.len()]).as_slice_of_cells();
        SliceWalk { slices: self, density, searches, cursors, first_row: rows.start }
    }
}

/// Some rows of the slices, as the CSR driver reads them.
pub struct SliceWalk<'a> {
    slices: Slices<'a>,
    density: f32,
    /// Whether a block of K may be only part of a slice, so that its end must be searched for.
    searches: bool,
    /// The position at which the previous block of K ended, for each row from `first_row` on.
    cursors: &'a [Cell<u16>],
    first_row: usize,
}

impl SliceWalk<'_> {
    pub fn grid(&self) -> &SliceGrid {
        self.slices.grid
    }

    /// Returns the blocks of K, for panels whose lines take `line_bytes`.
    pub fn k_blocks(&self, line_bytes: usize) -> impl Iterator<Item = Range<usize>> {
        let block_from = move |start| (start < self.grid().k).then(|| start..self.block_end(start, line_bytes));
        std::iter::successors(block_from(0), move |block| block_from(block.end))
    }
}

impl CsrRows for SliceWalk<'_> {
    fn density(&self) -> f32 {
        self.density
    }

    fn block_end(&self, start: usize, line_bytes: usize) -> usize {
        let first = start - start % self.grid().slice_k;
        let end = self.grid().k.min(first + self.grid().slice_k);
        if self.searches {
            end.min(start + even_block_size(end - first, panel_k(line_bytes, self.density, true), 4))
        } else {
            end
        }
    }

    unsafe fn rows(&self, rows: Range<usize>, k: Range<usize>) -> SparseRows<'_> {
        let grid = self.grid();
        let down = rows.start as u32 / grid.slice_rows as u32;
        let across = k.start as u32 / grid.slice_k as u32;
        let top = down as usize * grid.slice_rows;
        let origin = across as usize * grid.slice_k;
        let number = across as usize * grid.row_slices + down as usize;
        let height = grid.slice_rows.min(grid.rows - top);
        let (starts, indices) = self.slices.arrays(number, height);
        let slice = self.slices.slices[number];
        let count = rows.end.min(top + height) - rows.start;
        let own = starts[rows.start - top..].as_ptr();
        let cuts = self.cursors[rows.start - self.first_row..][..count].as_ptr().cast::<u16>();
        let positions = Positions::Short([if k.start > origin { cuts } else { own }, own.wrapping_add(1)]);
        let search = Search { limit: (k.end - origin) as u16, cuts: cuts.cast_mut() };
        let search = (k.end < grid.k.min(origin + grid.slice_k)).then_some(search);
        let arrays = (slice.indices.cast_const(), slice.values.cast_const(), indices.len());
        // SAFETY: a block is a whole slice unless the indices are sorted. If they are, the previous block's search left
        // the cursors at this block's first entries, and this block's search cuts off the entries past its end.
        unsafe { SparseRows::new(count, positions, arrays, k.start - origin..k.end - origin, search) }
            .scattered_if(k.start > origin)
    }
}
