//! libxsmm's format: a grid of CSR slices with 16-bit positions.
//!
//! Our slices are short and wide. They are built from long runs of A, and a sparse row stays in one piece however few
//! non-zeros it has. Where a panel is less deep than a slice, a cursor for each row finds the panel's entries, so the
//! public arrays are all that compute reads.

use super::driver::Weights;
use super::rows::{Rows, Search};
use crate::error::Result;
use crate::isa::tuning::{SPARSE_STRIP_ROWS, sparse_panel_depth};
use crate::isa::{Arithmetic, Float, Isa, MAX_LANES, kernel, prefetch};
use crate::matrix::{Element, Order, View, blocks, even_block_size};
use crate::pack::{Panels, Reader, Source, pack_panels, with_source};
use crate::scratch::{Scratch, with_scratch};
use std::ops::Range;

/// One block of A in CSR form: row `i` has the entries from `row_starts[i]` up to `row_starts[i + 1]`, whose indices
/// count from the block's first column and rise.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Slice {
    pub row_starts: *mut u16,
    pub indices: *mut u16,
    pub values: *mut f32,
}

/// How a `rows` by `depth` matrix is cut. Slices are numbered down each column of the grid first.
#[derive(Clone, Copy)]
pub struct SliceGrid {
    pub rows: usize,
    pub depth: usize,
    pub slice_rows: usize,
    pub slice_depth: usize,
    pub row_slices: usize,
    pub depth_slices: usize,
}

impl SliceGrid {
    pub fn new(rows: usize, depth: usize) -> SliceGrid {
        let most = usize::from(u16::MAX);
        let slice_depth = even_block_size(depth, most / SPARSE_STRIP_ROWS, MAX_LANES).min(depth.max(1));
        let slice_rows = even_block_size(rows, most / slice_depth, SPARSE_STRIP_ROWS).min(rows.max(1));
        SliceGrid {
            rows,
            depth,
            slice_rows,
            slice_depth,
            row_slices: rows.div_ceil(slice_rows),
            depth_slices: depth.div_ceil(slice_depth),
        }
    }

    /// The rows and the depth that a slice covers.
    #[inline]
    pub fn extent(&self, number: usize) -> (Range<usize>, Range<usize>) {
        let (row, depth) = (number % self.row_slices * self.slice_rows, number / self.row_slices * self.slice_depth);
        (row..self.rows.min(row + self.slice_rows), depth..self.depth.min(depth + self.slice_depth))
    }
}

impl Slice {
    /// Fills the slice from the start of a float view.
    ///
    /// # Safety
    /// The view has `rows` by `depth` elements, at most 65535, and the slice has room for them all.
    #[inline]
    pub unsafe fn fill<S: Isa>(self, isa: S, view: View, rows: usize, depth: usize) -> Result {
        // SAFETY: the caller's promise. The buffer holds a strip of rows in whole vectors.
        unsafe {
            *self.row_starts = 0;
            if view.order == Order::AlongDepth {
                self.append(isa, view, 0..rows, depth, rows * depth);
                return Ok(());
            }
            with_scratch(|mut scratch| {
                // An odd number of cache lines keeps the rows in different sets.
                let stride = depth.next_multiple_of(MAX_LANES) | MAX_LANES;
                let buffer = scratch.take::<f32>(SPARSE_STRIP_ROWS * stride);
                for strip in blocks(0..rows, SPARSE_STRIP_ROWS) {
                    let lines = View { order: Order::AlongDepth, ..view.starting_at(strip.start, 0) };
                    pack_panels::<S, Float>(
                        isa,
                        lines,
                        depth,
                        strip.len(),
                        0,
                        Panels::matrix::<S>(buffer.cast(), 4 * stride),
                    );
                    self.append(
                        isa,
                        View::new(buffer, Element::F32, Order::AlongDepth, stride),
                        strip,
                        depth,
                        rows * depth,
                    );
                }
            })
        }
    }

    /// # Safety
    /// The view's lines are these rows, `depth` long. The slice holds the rows before them, and has room for
    /// `capacity` entries, which is no less than its elements.
    unsafe fn append<S: Isa>(self, isa: S, view: View, rows: Range<usize>, depth: usize, capacity: usize) {
        with_source!(Float, view.element, |T| kernel!(isa, {
            let reader = Reader::<S, Float, T>::new(isa, 0);
            let Slice { row_starts, indices, values } = self;
            // SAFETY: the caller's promise. There are no more entries than elements read, so a whole vector read
            // leaves room for a whole vector stored.
            unsafe {
                let mut count = usize::from(*row_starts.add(rows.start));
                for (line, row) in rows.enumerate() {
                    let (line, mut index) = (view.data.add(line * view.stride), isa.zero());
                    let first = depth - depth % S::LANES;
                    for vector in 0..depth / S::LANES {
                        let from = line.add(vector * S::LANES * T::SIZE);
                        prefetch(from.wrapping_add(1024));
                        count += isa.store_nonzero(
                            reader.read(from, S::LANES),
                            index,
                            values.add(count),
                            indices.add(count),
                        );
                        index = isa.add_i16(index, isa.splat_u16(S::LANES as u16));
                    }
                    if first < depth {
                        let vector = reader.read(line.add(first * T::SIZE), depth - first);
                        if count + S::LANES <= capacity {
                            count += isa.store_nonzero(vector, index, values.add(count), indices.add(count));
                        } else {
                            let mut last = ([0.0; MAX_LANES], [0; MAX_LANES]);
                            let kept = isa.store_nonzero(vector, index, last.0.as_mut_ptr(), last.1.as_mut_ptr());
                            isa.store_partial(values.add(count).cast(), isa.load(last.0.as_ptr()), 4 * kept);
                            isa.store_partial(
                                indices.add(count).cast(),
                                isa.load_part(last.1.as_ptr().cast(), 2),
                                2 * kept,
                            );
                            count += kept;
                        }
                    }
                    *row_starts.add(row + 1) = count as u16;
                }
            }
        }))
    }

    /// `rows` of this slice, whole.
    ///
    /// # Safety
    /// The slice has `height` rows.
    #[inline]
    pub unsafe fn rows(&self, rows: Range<usize>, height: usize) -> Rows<u16> {
        // SAFETY: the caller's promise.
        let (starts, total) = unsafe { (self.row_starts.add(rows.start), *self.row_starts.add(height)) };
        Rows::consecutive(rows.end - rows.start, starts, self.indices, self.values.cast(), total.into())
    }
}

/// The driver's walk over a grid of slices.
pub struct Slices {
    grid: SliceGrid,
    slices: *const Slice,
    density: f32,
    /// For each row from `first_row` on, where the last depth block ended.
    cursors: *mut u16,
    first_row: usize,
}

impl Slices {
    /// A walk over `rows`.
    ///
    /// # Safety
    /// `slices` are the grid's, filled, and there is at least one.
    pub unsafe fn new(grid: SliceGrid, slices: *const Slice, rows: Range<usize>, scratch: &mut Scratch) -> Slices {
        const SAMPLES: usize = 16;
        let total = grid.row_slices * grid.depth_slices;
        let (mut entries, mut elements) = (0, 0);
        // The same sample for every block, so that the order of summation does not depend on how rows are shared out.
        for number in (0..total).step_by(total.div_ceil(SAMPLES)) {
            let (rows, depth) = grid.extent(number);
            // SAFETY: the caller's promise.
            entries += usize::from(unsafe { *(*slices.add(number)).row_starts.add(rows.len()) });
            elements += rows.len() * depth.len();
        }
        let density = entries as f32 / elements as f32;
        Slices { grid, slices, density, cursors: scratch.take(rows.len()), first_row: rows.start }
    }

    pub fn depth(&self) -> usize {
        self.grid.depth
    }

    /// The blocks of the depth, for panels with such lines.
    pub fn depth_blocks(&self, line_bytes: usize) -> impl Iterator<Item = Range<usize>> {
        let block_from = move |start| (start < self.grid.depth).then(|| start..self.block_end(start, line_bytes));
        std::iter::successors(block_from(0), move |block| block_from(block.end))
    }
}

impl Weights for Slices {
    type Position = u16;

    fn density(&self) -> f32 {
        self.density
    }

    fn block_end(&self, start: usize, line_bytes: usize) -> usize {
        let first = start - start % self.grid.slice_depth;
        let end = self.grid.depth.min(first + self.grid.slice_depth);
        end.min(start + even_block_size(end - first, sparse_panel_depth(line_bytes, self.density, true), 4))
    }

    unsafe fn rows(&self, rows: Range<usize>, depth: Range<usize>) -> Rows<u16> {
        let grid = &self.grid;
        let (down, across) = (rows.start as u32 / grid.slice_rows as u32, depth.start as u32 / grid.slice_depth as u32);
        let (top, origin) = (down as usize * grid.slice_rows, across as usize * grid.slice_depth);
        let height = grid.slice_rows.min(grid.rows - top);
        // SAFETY: the caller's rows and depth lie in the grid.
        let mut part = unsafe {
            let slice = *self.slices.add(across as usize * grid.row_slices + down as usize);
            Rows { origin, ..slice.rows(rows.start - top..height.min(rows.end - top), height) }
        };
        let cursors = self.cursors.wrapping_add(rows.start - self.first_row);
        if depth.start > origin {
            (part.starts, part.scattered) = (cursors, true);
        }
        if depth.end < grid.depth.min(origin + grid.slice_depth) {
            (part.search, part.scattered) = (Some(Search { limit: (depth.end - origin) as u16, cuts: cursors }), true);
        }
        part
    }
}
