//! The CSR driver. It runs SpMM over panels of the dense operand or, if M is too small for that, SpMV on each vector.
//!
//! The sparse matrix is the left operand. So in this folder a *row* is an output channel (along N), and a *column* is
//! one of the M input vectors. A *line* holds all of a panel's columns at one index of K. The SpMM loop nest is:
//!
//! ```text
//! for each panel of columns      as wide as the micro-kernel
//!   for each block of K          packed into lines; the sparse matrix chooses the block's length
//!     for each tile of rows      partial sums stay in scratch until the last block
//! ```

use super::kernels::DenseVector;
use super::tuning::{
    COLLIDING_TILE_ROWS, TILE_ROWS, Work, block_rows, fewest_uses_to_pack, looks_up_inputs, panel_columns,
};
use super::{Kernels, MicroKernel, MicroKernels, SparseRows};
use crate::epilogue::{Accumulators, Compensation, Fusion, MOST_TILE_ROWS, Output, lines_collide};
use crate::error::Result;
use crate::os::{Scratch, Threads};
use crate::pack::Operand;
use crate::tasks::{Axis, Outputs, Part, Path};
use crate::view::{Element, Layout, Matrix, MatrixMut, blocks, part_if_any, shifted};
use std::ops::Range;

/// A sparse matrix that the driver can read as CSR rows, one block of K at a time.
pub trait CsrRows {
    /// The fraction of the elements that are stored.
    fn density(&self) -> f32;

    /// Returns the end of the block of K that begins at `start`, given the bytes in a packed line. If `line_bytes` is
    /// 0, the block is as long as the format allows, and its indices start from 0.
    fn block_end(&self, start: usize, line_bytes: usize) -> usize;

    /// Returns the entries within `k` of a leading part of `rows`, which has at least one row.
    ///
    /// # Safety
    /// `k` is a block that `block_end` gave. These rows have gone through a micro-kernel for every earlier block, in
    /// order from 0, because an implementation may keep a cursor for each row.
    unsafe fn rows(&self, rows: Range<usize>, k: Range<usize>) -> SparseRows<'_>;
}

/// One sparse-by-dense product, apart from the sparse matrix and the output. K is not zero.
#[derive(Clone, Copy)]
pub struct Spmm<'a> {
    pub kernels: &'a Kernels,
    pub k: usize,
    /// The dense operand, as an M by K matrix.
    pub right: Operand<'a>,
    /// This is added to each integer of the dense operand. It is the negated zero point.
    pub right_offset: i32,
    /// The sum of each row of weights, for zero-point compensation. It may be empty if the packed operand has no
    /// offset.
    pub row_sums: &'a [i32],
}

/// Computes the outputs, each N by M. `product` returns the product of one batch item, with the row sums of all groups.
pub fn multiply<'a>(
    threads: &Threads,
    weights: &(dyn CsrRows + Sync),
    work: Work,
    product: &(dyn Fn(usize) -> Spmm<'a> + Sync),
    outputs: Outputs,
) -> Result<Path> {
    let first = product(0);
    let groups = outputs.groups;
    let Layout { rows: n, columns: m, .. } = *outputs.matrices;
    let spmv = work.spmv_cycles(first.micro_kernels());
    let spmm = work.spmm_cycles(first.micro_kernels());
    let is_spmv = first.right.in_place().is_some_and(|matrix| matrix.row_major) && spmv < spmm;
    // The panel width must not depend on the number of threads, because it sets the order of summation.
    let panel = if is_spmv { m } else { panel_columns(first.micro_kernels(), m, first.k) };
    let rows = Axis { most: block_rows(if is_spmv { 1 } else { panel }), unit: TILE_ROWS, overhead: 0 };
    let columns = Axis { most: panel, unit: panel, overhead: (4.0 / weights.density().max(0.01)) as usize };
    let cycles = outputs.matrices.count() as f32 * if is_spmv { spmv } else { spmm };
    outputs.share(threads, cycles, [rows, columns], &|Part { item, rows, columns, output }, scratch| {
        let (product, rows) = (product(item), shifted(&rows, item % groups * n));
        let product = Spmm { row_sums: part_if_any(product.row_sums, rows.clone()), ..product };
        if is_spmv {
            product.multiply_vectors(weights, [rows, columns], output, scratch);
        } else {
            product.multiply_panel(weights, [rows, columns], output, scratch);
        }
    })?;
    Ok(if is_spmv { "sparse vectors" } else { "sparse panels" })
}

/// A format's choices for the loop nest of one panel.
pub struct PanelPlan<'a> {
    /// The kernels that pack the lines.
    pub micro_kernels: &'a MicroKernels,
    /// The dense operand, if the micro-kernel reads it in place instead of a packed copy.
    pub in_place: Option<Matrix<'a>>,
    /// The rows that the micro-kernel takes at a time.
    pub tile_rows: usize,
    /// Whether the micro-kernel can store its accumulators in the output.
    pub writes_output: bool,
}

/// One call of a micro-kernel within a panel.
pub struct Tile<'a> {
    /// The rows, counted from the first row of the panel.
    pub rows: Range<usize>,
    pub k: Range<usize>,
    /// The dense operand's block, with a line for each step of `k`.
    pub lines: &'a Matrix<'a>,
    /// The accumulators. They hold the sums over the earlier blocks of K, and have room for `tile_rows` rows.
    pub sums: &'a mut [u32],
    /// If this is set, the micro-kernel stores its final sums here instead of in `sums`.
    pub output: Option<MatrixMut<'a>>,
}

impl Spmm<'_> {
    fn micro_kernels(&self) -> &MicroKernels {
        self.kernels.get(self.right.element().is_float())
    }

    /// Runs the loop nest of one panel, which sliced ELL shares. `block_end` maps the start of a block of K to its end.
    #[inline(always)]
    pub fn for_each_tile(
        &self,
        plan: &PanelPlan,
        (columns, mut output): (Range<usize>, Output),
        mut scratch: Scratch,
        block_end: impl Fn(usize) -> usize,
        mut multiply: impl FnMut(Tile),
    ) {
        let PanelPlan { micro_kernels, in_place, tile_rows, writes_output } = *plan;
        let (height, width) = (output.matrix.rows, columns.len());
        let stride = micro_kernels.packing.padded(width);
        let offset = self.right_offset - micro_kernels.packing.vector_shift(self.right.element());
        let of_columns = Compensation { offset: offset.into(), ..Compensation::default() };
        let is_raw = writes_output && output.fusion([&Compensation::default(), &of_columns]) == Fusion::Raw;
        // The epilogue takes no more rows at a time than this.
        let written_rows = match tile_rows {
            ..=COLLIDING_TILE_ROWS => tile_rows,
            _ if output.matrix.row_major => TILE_ROWS,
            _ => MOST_TILE_ROWS,
        };
        let is_one_block = block_end(0) == self.k;
        let sums =
            scratch.take::<u32>(stride * if is_one_block { tile_rows } else { height.next_multiple_of(tile_rows) });
        let mut k = 0..0;
        while k.end < self.k {
            k = k.end..block_end(k.end);
            let is_last = k.end == self.k;
            let lines = match in_place {
                Some(panel) => panel.block(0..width, k.clone()),
                None => pack_lines(micro_kernels, &self.right, columns.clone(), k.clone(), scratch.rest()),
            };
            for rows in blocks(0..height, tile_rows) {
                let sums = &mut sums[if is_one_block { 0 } else { rows.start * stride }..];
                let raw = (is_last && is_raw).then(|| output.matrix.reborrow().block(rows.clone(), 0..width));
                multiply(Tile { rows: rows.clone(), k: k.clone(), lines: &lines, sums, output: raw });
                if !is_last || is_raw {
                    continue;
                }
                for own in blocks(rows.clone(), written_rows) {
                    let of_rows =
                        Compensation { sums: part_if_any(self.row_sums, own.clone()), ..Compensation::default() };
                    let plain = Accumulators::plain(&mut sums[(own.start - rows.start) * stride..], stride);
                    let mut tile = Accumulators { rows: of_rows, columns: of_columns, k: self.k, ..plain };
                    (self.kernels.epilogue.write)(&mut tile, &mut output.block(own, 0..width));
                }
            }
        }
    }

    /// Computes `rows` of one panel of `columns` by SpMM. If K has several blocks, `rows` is at most `block_rows` long.
    pub fn multiply_panel(
        &self,
        weights: &dyn CsrRows,
        [rows, columns]: [Range<usize>; 2],
        output: Output,
        scratch: Scratch,
    ) {
        let (width, narrow) = (columns.len(), &self.kernels.narrow_floats);
        // A narrow panel uses the narrower vectors, because shorter lines take less of L1.
        let micro_kernels = if self.right.element().is_float() && width <= narrow.packing.lanes() {
            narrow
        } else {
            self.micro_kernels()
        };
        let line_bytes = micro_kernels.line_bytes(width);
        let stride = micro_kernels.packing.padded(width);
        let block_end = |start| weights.block_end(start, line_bytes);

        let uses = rows.len() as f32 * weights.density();
        let panel = self.right.in_place().map(|matrix| matrix.block(columns.clone(), 0..self.k));
        let unpacked = panel.filter(|panel| !panel.row_major);
        let in_place = unpacked.filter(|panel| {
            micro_kernels.reads_in_place(panel) && uses < fewest_uses_to_pack(panel, line_bytes, block_end(0))
        });
        let collides = !output.matrix.row_major && lines_collide(output.matrix.stride);
        let tile_rows = if collides { COLLIDING_TILE_ROWS } else { TILE_ROWS };
        let plan = PanelPlan { micro_kernels, in_place, tile_rows, writes_output: true };

        self.for_each_tile(&plan, (columns, output), scratch, block_end, |mut tile| {
            let (k, mut done) = (tile.k, 0);
            while done < tile.rows.len() {
                let row = tile.rows.start + done;
                // SAFETY: the blocks come from the format in rising order, and all their rows go through the
                // micro-kernel.
                let entries = unsafe { weights.rows(shifted(&(row..tile.rows.end), rows.start), k.clone()) };
                let (sums, sizes) = (&mut tile.sums[done * stride..], [entries.count(), stride]);
                // Lines that are far apart miss the caches and the TLB, so the micro-kernel prefetches them while it
                // computes. It fetches the next block of the dense operand or, in the last block, the output.
                let mut micro_kernel;
                if let Some(output) = &mut tile.output {
                    let to = output.reborrow().block(done..done + sizes[0], 0..width);
                    let upcoming = (to.as_ptr().wrapping_add(4 * to.stride), to.stride);
                    micro_kernel = MicroKernel::new(entries, tile.lines, width, to);
                    if k.start > 0 {
                        micro_kernel = micro_kernel.after(Matrix::words(&*sums, sizes, stride));
                    }
                    micro_kernel.upcoming = upcoming;
                } else {
                    micro_kernel = MicroKernel::new(entries, tile.lines, width, MatrixMut::words(sums, sizes, stride));
                    if k.start > 0 {
                        micro_kernel = micro_kernel.accumulating();
                    }
                    if let Some(panel) = unpacked.filter(|_| row < k.len().min(self.k - k.end)) {
                        micro_kernel.upcoming = (panel.line(k.end + row).as_ptr(), panel.stride);
                    }
                }
                (micro_kernels.multiply)(&micro_kernel);
                done += sizes[0];
            }
        });
    }

    /// Computes `rows` of `columns` by SpMV, one column at a time. The dense operand must be row-major and in place.
    pub fn multiply_vectors(
        &self,
        weights: &dyn CsrRows,
        [rows, columns]: [Range<usize>; 2],
        output: Output,
        mut scratch: Scratch,
    ) {
        let (micro_kernels, Some(right)) = (self.micro_kernels(), self.right.in_place()) else { unreachable!() };
        let gathers = if looks_up_inputs(micro_kernels, self.k, weights.density()) {
            &micro_kernels.look_ups
        } else {
            &micro_kernels.gathers
        };
        let mut vector = DenseVector::new(&mut scratch);
        let sums = scratch.take::<u32>(rows.len());
        let mut output = output.transposed();
        output.matrix = output.matrix.simplified();
        let of_input = Compensation {
            offset: (self.right_offset - gathers.packing.vector_shift(right.element)).into(),
            ..Compensation::default()
        };
        for (index, column) in columns.enumerate() {
            sums.fill(0);
            let mut k = 0..0;
            while k.end < self.k {
                k = k.end..weights.block_end(k.end, 0);
                (gathers.pack)(&right.block(column..column + 1, k.clone()), &mut vector, scratch.rest());
                let mut row = rows.start;
                while row < rows.end {
                    // SAFETY: the blocks come from the format in rising order, and all their rows go through the
                    // micro-kernel.
                    let entries = unsafe { weights.rows(row..rows.end, k.clone()) };
                    (gathers.add)(&entries, &vector, &mut sums[row - rows.start..]);
                    row += entries.count();
                }
            }
            let of_weights = Compensation { sums: self.row_sums, ..Compensation::default() };
            let mut tile =
                Accumulators { rows: of_input, columns: of_weights, k: self.k, ..Accumulators::plain(sums, 0) };
            (self.kernels.epilogue.write)(&mut tile, &mut output.block(index..index + 1, 0..rows.len()));
        }
    }
}

/// Packs a block of the dense operand into contiguous lines.
fn pack_lines<'s>(
    micro_kernels: &MicroKernels,
    operand: &Operand,
    columns: Range<usize>,
    k: Range<usize>,
    mut scratch: Scratch<'s>,
) -> Matrix<'s> {
    /// Packing this many lines at a time keeps im2col, and the two passes that transpose bytes, within L1.
    const LINES_AT_ONCE: usize = 128;
    let stride = micro_kernels.line_bytes(columns.len());
    let lines = scratch.take::<u8>(k.len().next_multiple_of(4) * stride);
    for part in blocks(k.clone(), LINES_AT_ONCE) {
        let block = operand.block(columns.clone(), part.clone(), &mut scratch.rest()).trimmed(part.len());
        (micro_kernels.pack_lines)(&block, &mut lines[(part.start - k.start) * stride..], stride);
    }
    Matrix::new(&*lines, Layout::dense(Element::U8, false, [stride, k.len()]))
}
