//! Sparse f32 times dense f32 or bf16, in blocks that the caller's own threads run.

use super::Path;
use crate::epilogue::{Blend, Output, Rule};
use crate::error::{Error, Result};
use crate::isa::tuning::{
    Caches, FEWEST_BAND_ROWS, FEWEST_PANELS_TO_STREAM, MOST_PANELS_TO_STREAM, SPARSE_STRIP_ROWS, SPARSE_VECTORS,
    sparse_block_rows,
};
use crate::isa::{Float, Isa, Level, dispatch};
use crate::matrix::{Order, View, blocks, even_block_size};
use crate::os;
use crate::scratch::{CACHE_LINE, Scratch, with_scratch};
use crate::sparse::{Product, Slice, SliceGrid, Slices, Stream, Tile, Weights, are_lines};
use std::ops::Range;
use std::ptr::NonNull;

/// The shape of a product, and how its output is cut into blocks. Blocks are numbered along each band of rows first.
#[derive(Clone, Copy)]
pub struct Plan {
    pub grid: SliceGrid,
    pub columns: usize,
    pub block_rows: usize,
    pub block_columns: usize,
    pub column_blocks: usize,
}

impl Plan {
    pub fn new(level: Level, rows: usize, columns: usize, depth: usize, threads: usize) -> Plan {
        dispatch!(level, |isa| Self::for_isa(isa, SliceGrid::new(rows, depth), columns, threads))
    }

    fn for_isa<S: Isa>(_: S, grid: SliceGrid, columns: usize, threads: usize) -> Plan {
        let panel = Product::panel_columns::<S, Float>(columns, grid.depth);
        let mut bands = grid.rows.div_ceil(sparse_block_rows(panel)).max(1);
        // Narrower blocks and then more bands, until the threads' shares are equal or small.
        let uneven = |blocks: usize| !blocks.is_multiple_of(threads) && blocks / 8 < threads;
        let block_columns = (FEWEST_PANELS_TO_STREAM..=MOST_PANELS_TO_STREAM)
            .rev()
            .map(|panels| even_block_size(columns, panels * panel, panel))
            .find(|&width| width >= FEWEST_PANELS_TO_STREAM * panel && !uneven(bands * columns.div_ceil(width)))
            .unwrap_or(panel);
        let column_blocks = columns.div_ceil(block_columns);
        while uneven(bands * column_blocks) && (bands + 1) * FEWEST_BAND_ROWS <= grid.rows {
            bands += 1;
        }
        let block_rows = even_block_size(
            grid.rows,
            grid.rows.div_ceil(bands).next_multiple_of(SPARSE_STRIP_ROWS),
            SPARSE_STRIP_ROWS,
        );
        Plan { grid, columns, block_rows, block_columns, column_blocks }
    }

    pub fn slice_count(&self) -> usize {
        self.grid.row_slices * self.grid.depth_slices
    }

    pub fn block_count(&self) -> usize {
        self.grid.rows.div_ceil(self.block_rows) * self.column_blocks
    }

    /// The rows and columns of a block, if it exists.
    #[inline]
    pub fn block(&self, number: u32) -> Option<(Range<usize>, Range<usize>)> {
        let across = self.column_blocks as u32;
        let (band, panel) = if number < across { (0, number) } else { (number.checked_div(across)?, number % across) };
        let (row, column) = (band as usize * self.block_rows, panel as usize * self.block_columns);
        (row < self.grid.rows).then(|| {
            (row..self.grid.rows.min(row + self.block_rows), column..self.columns.min(column + self.block_columns))
        })
    }
}

/// The memory of a grid of slices: one mapping, with room for every element of A. It reserves nothing and has no huge
/// pages, so only the pages that non-zeros are written to cost memory. Until they are filled, the slices are empty.
///
/// ```text
/// [slices][each slice's row starts][each slice's values, then its indices]
/// ```
pub struct Storage {
    pub slices: *mut Slice,
    pub end: *mut u8,
}

impl Storage {
    /// The grid has at least one slice.
    pub fn allocate(grid: &SliceGrid) -> Result<Storage> {
        let count = grid.row_slices * grid.depth_slices;
        let capacity = (grid.slice_rows * grid.slice_depth).next_multiple_of(CACHE_LINE);
        let (starts, entry_bytes) = (grid.slice_rows + 1, capacity * (size_of::<f32>() + size_of::<u16>()));
        let table_bytes = (count * (size_of::<Slice>() + 2 * starts)).next_multiple_of(CACHE_LINE);
        let total = count
            .checked_mul(entry_bytes)
            .and_then(|bytes| bytes.checked_add(table_bytes))
            .ok_or(Error::OutOfMemory)?;
        let mapping = os::reserve(total)?.as_ptr();
        // SAFETY: each slice's pointers stay inside the new mapping, and are aligned for their elements.
        unsafe {
            let slices = mapping.cast::<Slice>();
            for number in 0..count {
                let values = mapping.byte_add(table_bytes + number * entry_bytes).cast::<f32>();
                let row_starts = slices.add(count).cast::<u16>().add(number * starts);
                slices.add(number).write(Slice { row_starts, indices: values.add(capacity).cast(), values });
            }
            Ok(Storage { slices, end: mapping.byte_add(total).cast() })
        }
    }

    /// # Safety
    /// The pointers are null, or came from `allocate` and are not used again.
    pub unsafe fn free(self) {
        if let Some(mapping) = NonNull::new(self.slices) {
            // SAFETY: `allocate` reserved exactly the bytes from `slices` to `end`.
            unsafe { os::release(mapping.cast(), self.end.addr() - self.slices.addr()) };
        }
    }
}

/// Fills one of the grid's slices from A.
///
/// # Safety
/// `a` is the grid's whole matrix, `number` is a slice's, and that slice has room for all its elements.
#[inline]
pub unsafe fn fill_slice(level: Level, grid: &SliceGrid, a: View, slices: *const Slice, number: usize) -> Result {
    let (rows, depth) = grid.extent(number);
    let block = a.starting_at(rows.start, depth.start);
    // SAFETY: the caller's promise.
    dispatch!(level, |isa| unsafe { (*slices.add(number)).fill(isa.base(), block, rows.len(), depth.len()) })
}

/// The operands of `C = A * B + beta * C`.
pub struct Operands {
    pub slices: *const Slice,
    pub b: View,
    pub beta: f32,
    pub c: *mut f32,
    pub c_transposed: bool,
}

impl Operands {
    /// Computes one block of C.
    ///
    /// # Safety
    /// The block is the plan's, the operands have the plan's sizes, and no other thread writes the block.
    #[inline]
    pub unsafe fn compute(&self, level: Level, plan: &Plan, block: (Range<usize>, Range<usize>)) -> Result<Path> {
        // SAFETY: the caller's promise.
        dispatch!(level, |isa| unsafe { self.compute_with(isa.base(), plan, block.0, block.1) })
    }

    /// # Safety
    /// As for `compute`.
    #[inline]
    unsafe fn compute_with<S: Isa>(
        &self,
        isa: S,
        plan: &Plan,
        rows: Range<usize>,
        columns: Range<usize>,
    ) -> Result<Path> {
        let (grid, width) = (&plan.grid, columns.end - columns.start);
        let small = plan.slice_count() == 1
            && width <= SPARSE_VECTORS * S::LANES
            && grid.depth * self.b.stride <= Caches::get().l1 / 2;
        if small && self.beta == 0.0 && !self.c_transposed && are_lines::<S>(&self.b, width) {
            // SAFETY: the caller's promise; the one slice holds the whole depth.
            unsafe {
                let sums = self.c.add(rows.start * plan.columns + columns.start).cast();
                Tile {
                    rows: (*self.slices).rows(rows, grid.rows),
                    upcoming: (std::ptr::null(), 0),
                    lines: self.b.data.add(4 * columns.start),
                    line_stride: self.b.stride,
                    columns: width,
                    earlier: std::ptr::null(),
                    earlier_stride: 0,
                    sums,
                    sums_stride: 4 * plan.columns,
                    sums_bytes: 4 * width,
                }
                .run::<S, Float>(isa);
            }
            return Ok("small");
        }
        // SAFETY: the caller's promise.
        with_scratch(|scratch| unsafe { self.compute_blocked(isa, plan, rows, columns, scratch) })
    }

    /// # Safety
    /// As for `compute`.
    #[inline(never)]
    unsafe fn compute_blocked<S: Isa>(
        &self,
        isa: S,
        plan: &Plan,
        rows: Range<usize>,
        columns: Range<usize>,
        mut scratch: Scratch,
    ) -> Path {
        let grid = plan.grid;
        let mut output = Output::new(
            self.c,
            if self.c_transposed { grid.rows } else { plan.columns },
            Rule::F32(Blend::scaled(1.0, self.beta)),
        );
        output.transposed = self.c_transposed;
        // SAFETY: the caller's promise; past the first branch there is a slice.
        unsafe {
            if grid.depth == 0 {
                output.write_zero_sums(isa, rows, columns);
                return "no depth";
            }
            let weights = Slices::new(grid, self.slices, rows.clone(), &mut scratch);
            let mut product = Product {
                depth: grid.depth,
                right: self.b.into(),
                right_offset: 0,
                row_sums: std::ptr::null(),
                output,
            };
            if plan.columns == 1 {
                // B and C are then contiguous, whatever their flags.
                (product.right.view.order, product.output.transposed) = (Order::AlongDepth, true);
                product.run_vectors::<S, Float>(isa, &weights, rows, columns, scratch);
                return "vector";
            }
            let panel = Product::panel_columns::<S, Float>(plan.columns, grid.depth);
            multiply_panels(isa, &product, &weights, (rows, columns), panel, scratch)
        }
    }
}

/// Computes a block, one panel at a time. The order of summation is the same with or without a stream.
///
/// # Safety
/// As for [`Product::run`], but for any number of panels. The slices were made for these rows.
unsafe fn multiply_panels<S: Isa>(
    isa: S,
    product: &Product,
    slices: &Slices,
    (rows, columns): (Range<usize>, Range<usize>),
    panel: usize,
    mut scratch: Scratch,
) -> Path {
    let is_searched = || slices.block_end(0, 4 * panel) < slices.block_end(0, 0);
    let band_rows = (columns.len() >= FEWEST_PANELS_TO_STREAM * panel && is_searched())
        .then(|| Stream::most_rows(slices, 4 * panel))
        .filter(|&most| most >= FEWEST_BAND_ROWS)
        .map(|most| even_block_size(rows.len(), most, SPARSE_STRIP_ROWS));
    let mut path = "panels";
    for band in blocks(rows.clone(), band_rows.unwrap_or(rows.len())) {
        let mut scratch = scratch.rest();
        // SAFETY: the caller's promise.
        unsafe {
            let stream = band_rows.and_then(|_| Stream::copy(isa, slices, band.clone(), 4 * panel, &mut scratch));
            for columns in blocks(columns.clone(), panel) {
                // Shorter lines have deeper blocks than the stream.
                if let Some(stream) = stream.as_ref().filter(|_| columns.len() > panel - S::LANES) {
                    path = "streamed panels";
                    product.run::<S, Float>(isa, stream, band.clone(), columns, scratch.rest());
                } else {
                    product.run::<S, Float>(isa, slices, band.clone(), columns, scratch.rest());
                }
            }
        }
    }
    path
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::matrix::Element;
    use crate::testing::{Random, Values, config};
    use proptest::prelude::*;

    /// Compares a product with a plain loop at every level, and returns the paths that each level's blocks took.
    fn check(
        (m, n, k): (usize, usize, usize),
        percent: i64,
        [a_transposed, b_transposed, c_transposed, a_bf16, b_bf16]: [bool; 5],
        (beta, threads, seed): (f32, usize, u64),
    ) -> Vec<Vec<Path>> {
        let mut random = Random(seed);
        let element = |bf16| if bf16 { Element::Bf16 } else { Element::F32 };
        let a = Values::sparse(&mut random, element(a_bf16), m * k, percent, 0);
        let b = Values::random(&mut random, element(b_bf16), k * n);
        let before = Values::random(&mut random, Element::F32, m * n);
        let (a, b) = (a.matrix(m, k, !a_transposed), b.matrix(n, k, b_transposed));
        let mut expected = vec![0.0; m * n];
        for (row, column) in (0..m).flat_map(|row| (0..n).map(move |column| (row, column))) {
            let at = if c_transposed { column * m + row } else { row * n + column };
            let sum: i64 = (0..k).map(|step| a.get(row, step) * b.get(column, step)).sum();
            expected[at] = sum as f32 + beta * before.get(at) as f32;
        }

        let check_level = |level: Level| {
            let plan = Plan::new(level, m, n, k, threads);
            let storage = (plan.slice_count() > 0).then(|| Storage::allocate(&plan.grid).unwrap());
            let slices = storage.as_ref().map_or(std::ptr::null(), |storage| storage.slices.cast_const());
            let mut c = before.clone();
            let operands = Operands { slices, b: b.view, beta, c: c.as_mut_ptr().cast(), c_transposed };
            let mut paths = Vec::new();
            // SAFETY: the buffers have the plan's sizes.
            unsafe {
                for number in 0..plan.slice_count() {
                    fill_slice(level, &plan.grid, a.view, slices, number).unwrap();
                }
                for number in 0..plan.block_count() {
                    paths.push(operands.compute(level, &plan, plan.block(number as u32).unwrap()).unwrap());
                }
                storage.into_iter().for_each(|storage| storage.free());
            }
            assert!(plan.block(plan.block_count() as u32).is_none());
            assert!(c.floats() == expected, "at {:?}", level.name);
            paths
        };
        Level::supported().map(check_level).collect()
    }

    proptest! {
        #![proptest_config(config(150))]

        #[test]
        fn matches_a_plain_loop(
            shape in prop_oneof![
                6 => (0..70usize, 0..150usize, 0..200usize),
                2 => (1..300usize, 1..3usize, 1..300usize),
                1 => (1..70usize, 1..20usize, 2000..4200usize),
                1 => (1000..1200usize, 1..70usize, 1..130usize),
                1 => (Just(1024usize), 1..70usize, 1..300usize),
                1 => (1..40usize, 330..800usize, 130..500usize),
            ],
            percent in prop::sample::select(vec![0, 2, 15, 50, 100]),
            flags: [bool; 5],
            beta in prop::sample::select(vec![0.0, 0.0, 1.0, -2.0f32]),
            threads in 1..5usize,
            seed: u64,
        ) {
            check(shape, percent, flags, (beta, threads, seed));
        }
    }

    /// Two slices each way, deeper than any L1, and a last panel that is too narrow for the stream.
    #[test]
    fn wide_products_stream_their_slices() {
        for paths in check((49, 387, 2600), 30, [false; 5], (0.0, 1, 1)) {
            assert_eq!(paths, ["streamed panels"]);
        }
    }

    #[test]
    fn a_stream_refuses_more_entries_than_its_scratch_holds() {
        let (m, k) = (256, 2048);
        let (a, grid) = (Values::from_fn(Element::F32, m * k, |_| 1), SliceGrid::new(m, k));
        let storage = Storage::allocate(&grid).unwrap();
        for level in Level::supported() {
            // SAFETY: A has the grid's sizes, and every slice is filled before it is read.
            let copies = |rows: usize| unsafe {
                for number in 0..grid.row_slices * grid.depth_slices {
                    fill_slice(level, &grid, a.matrix(m, k, true).view, storage.slices, number).unwrap();
                }
                with_scratch(|mut scratch| {
                    let slices = Slices::new(grid, storage.slices, 0..rows, &mut scratch);
                    dispatch!(level, |isa| Stream::copy(isa.base(), &slices, 0..rows, 256, &mut scratch).is_some())
                })
            };
            assert_eq!([m / 2, m].map(|rows| copies(rows).unwrap()), [true, false], "at {:?}", level.name);
        }
        // SAFETY: the slices are not used again.
        unsafe { storage.free() };
    }
}
