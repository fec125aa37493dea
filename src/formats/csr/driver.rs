//! The sparse engine's loop nest. Where there are too few columns for its tile, each is a vector to gather from.
//!
//! ```text
//! for each panel of columns            as wide as the tile
//!   for each block of the depth        packed into lines; the format chooses how deep
//!     for each strip of rows           unfinished sums wait in scratch
//! ```

use super::kernels::Line;
use super::tuning::{
    COLLIDING_TILE_ROWS, TILE_ROWS, Work, block_rows, fewest_uses_to_pack, looks_up_inputs, panel_columns,
};
use super::{Kernels, MicroKernel, MicroKernels, Rows};
use crate::epilogue::{Accumulators, Compensation, Fusion, MOST_TILE_ROWS, Output, lines_collide};
use crate::error::Result;
use crate::os::{Scratch, Threads};
use crate::pack::Operand;
use crate::tasks::{Axis, Outputs, Part, Path};
use crate::view::{Element, Layout, Matrix, MatrixMut, blocks, part_if_any, shifted};
use std::ops::Range;

/// A sparse format, as the engine walks it.
pub trait CsrRows {
    /// The share of elements that are stored.
    fn density(&self) -> f32;

    /// The end of the depth block that begins at `start`, given the bytes in a line. With no bytes, the block is as deep
    /// as the format allows, and its indices start from 0.
    fn block_end(&self, start: usize, line_bytes: usize) -> usize;

    /// The entries within `k` of the first of `rows`: at least one row, and at most all.
    ///
    /// # Safety
    /// `k` is a block. Since the last that began at 0, each before it has gone through a kernel for these rows.
    unsafe fn rows(&self, rows: Range<usize>, k: Range<usize>) -> Rows<'_>;
}

/// The dense operand, and what is known of the weights' rows. The depth is not zero.
#[derive(Clone, Copy)]
pub struct Spmm<'a> {
    pub kernels: &'a Kernels,
    pub k: usize,
    pub right: Operand<'a>,
    /// Added to each integer of the right operand.
    pub right_offset: i32,
    /// The sum of each of the output's rows of weights. May be empty if the right operand has no offset once packed.
    pub row_sums: &'a [i32],
}

/// Computes the outputs, whose rows are channels. `product` gives each item's, with the row sums of all the weights.
pub fn multiply<'a>(
    threads: &Threads,
    weights: &(dyn CsrRows + Sync),
    work: Work,
    product: &(dyn Fn(usize) -> Spmm<'a> + Sync),
    outputs: Outputs,
) -> Result<Path> {
    let (first, groups, channels, pixels) =
        (product(0), outputs.groups, outputs.matrices.rows, outputs.matrices.columns);
    let (spmv, spmm) = (work.spmv_cycles(first.sparse()), work.spmm_cycles(first.sparse()));
    let by_vector = first.right.in_place().is_some_and(|matrix| matrix.row_major) && spmv < spmm;
    // Panels are the same for any number of threads, since their width sets the order of summation.
    let panel = if by_vector { pixels } else { panel_columns(first.sparse(), pixels, first.k) };
    let rows = Axis { most: block_rows(if by_vector { 1 } else { panel }), unit: TILE_ROWS, overhead: 0 };
    let columns = Axis { most: panel, unit: panel, overhead: (4.0 / weights.density().max(0.01)) as usize };
    let cycles = outputs.matrices.count() as f32 * if by_vector { spmv } else { spmm };
    outputs.share(threads, cycles, [rows, columns], &|Part { item, rows, columns, output }, scratch| {
        let (product, rows) = (product(item), shifted(&rows, item % groups * channels));
        let product = Spmm { row_sums: part_if_any(product.row_sums, rows.clone()), ..product };
        if by_vector {
            product.multiply_vectors(weights, [rows, columns], output, scratch);
        } else {
            product.multiply_panel(weights, [rows, columns], output, scratch);
        }
    })?;
    Ok(if by_vector { "sparse vectors" } else { "sparse panels" })
}

/// How a format walks one panel.
pub struct PanelPlan<'a> {
    /// These pack the lines.
    pub sparse: &'a MicroKernels,
    /// The dense operand, if the micro-kernel reads it where it lies.
    pub in_place: Option<Matrix<'a>>,
    /// The rows that the micro-kernel takes at a time.
    pub tile_rows: usize,
    /// Whether the micro-kernel can store its accumulators in the output.
    pub writes_output: bool,
}

/// One call of a micro-kernel within a panel.
pub struct Tile<'a> {
    /// They count from the first of the panel's rows.
    pub rows: Range<usize>,
    pub k: Range<usize>,
    /// The dense operand's block, with a line for each step of `k`.
    pub lines: &'a Matrix<'a>,
    /// The accumulators. They hold the sums over the earlier blocks of K, and have room for `tile_rows` rows.
    pub sums: &'a mut [u32],
    /// If there is one, the finished sums go there and not to `sums`.
    pub output: Option<MatrixMut<'a>>,
}

impl Spmm<'_> {
    fn sparse(&self) -> &MicroKernels {
        self.kernels.get(self.right.element().is_float())
    }

    /// The loop nest of one panel, which sliced ELL shares. `block_end` gives the end of the block of K that has this start.
    #[inline(always)]
    pub fn for_each_tile(
        &self,
        plan: &PanelPlan,
        (columns, mut output): (Range<usize>, Output),
        mut scratch: Scratch,
        block_end: impl Fn(usize) -> usize,
        mut multiply: impl FnMut(Tile),
    ) {
        let PanelPlan { sparse, in_place, tile_rows, writes_output } = *plan;
        let (height, width) = (output.matrix.rows, columns.len());
        let stride = sparse.packing.padded(width);
        let offset = self.right_offset - sparse.packing.vector_shift(self.right.element());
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
                None => pack_lines(sparse, &self.right, columns.clone(), k.clone(), scratch.rest()),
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

    /// Computes `rows` of one panel of `columns`. With several blocks of K, there are at most `block_rows`.
    pub fn multiply_panel(
        &self,
        weights: &dyn CsrRows,
        [rows, columns]: [Range<usize>; 2],
        output: Output,
        scratch: Scratch,
    ) {
        let (width, narrow) = (columns.len(), &self.kernels.narrow_floats);
        // Shorter lines take less of L1.
        let sparse =
            if self.right.element().is_float() && width <= narrow.packing.lanes() { narrow } else { self.sparse() };
        let (line_bytes, stride) = (sparse.line_bytes(width), sparse.packing.padded(width));
        let block_end = |start| weights.block_end(start, line_bytes);

        let uses = rows.len() as f32 * weights.density();
        let panel = self.right.in_place().map(|matrix| matrix.block(columns.clone(), 0..self.k));
        let distant = panel.filter(|panel| !panel.row_major);
        let in_place = distant.filter(|panel| {
            sparse.reads_in_place(panel) && uses < fewest_uses_to_pack(panel, line_bytes, block_end(0))
        });
        let collides = !output.matrix.row_major && lines_collide(output.matrix.stride);
        let tile_rows = if collides { COLLIDING_TILE_ROWS } else { TILE_ROWS };
        let plan = PanelPlan { sparse, in_place, tile_rows, writes_output: true };

        self.for_each_tile(&plan, (columns, output), scratch, block_end, |mut tile| {
            let (k, mut done) = (tile.k, 0);
            while done < tile.rows.len() {
                let row = tile.rows.start + done;
                // SAFETY: the blocks come from the format in rising order, and all their rows go through the micro-kernel.
                let entries = unsafe { weights.rows(shifted(&(row..tile.rows.end), rows.start), k.clone()) };
                let (sums, sizes) = (&mut tile.sums[done * stride..], [entries.count(), stride]);
                // Distant lines miss the caches and the TLB, so they are fetched behind the arithmetic: the next block
                // of the right operand, and in the end the output.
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
                    if let Some(panel) = distant.filter(|_| row < k.len().min(self.k - k.end)) {
                        micro_kernel.upcoming = (panel.line(k.end + row).as_ptr(), panel.stride);
                    }
                }
                (sparse.multiply)(&micro_kernel);
                done += sizes[0];
            }
        });
    }

    /// Computes `rows` of `columns`, one column at a time. The right operand is row-major and in place.
    pub fn multiply_vectors(
        &self,
        weights: &dyn CsrRows,
        [rows, columns]: [Range<usize>; 2],
        output: Output,
        mut scratch: Scratch,
    ) {
        let (sparse, Some(right)) = (self.sparse(), self.right.in_place()) else { unreachable!() };
        let gathers =
            if looks_up_inputs(sparse, self.k, weights.density()) { &sparse.look_ups } else { &sparse.gathers };
        let (mut line, sums, mut output) =
            (Line::new(&mut scratch), scratch.take::<u32>(rows.len()), output.transposed());
        output.matrix = output.matrix.simplified();
        let pixel = Compensation {
            offset: (self.right_offset - gathers.packing.vector_shift(right.element)).into(),
            ..Compensation::default()
        };
        for (index, column) in columns.enumerate() {
            sums.fill(0);
            let mut k = 0..0;
            while k.end < self.k {
                k = k.end..weights.block_end(k.end, 0);
                (gathers.pack)(&right.block(column..column + 1, k.clone()), &mut line, scratch.rest());
                let mut row = rows.start;
                while row < rows.end {
                    // SAFETY: the blocks come from the format in rising order, and all their rows go through the kernel.
                    let entries = unsafe { weights.rows(row..rows.end, k.clone()) };
                    (gathers.add)(&entries, &line, &mut sums[row - rows.start..]);
                    row += entries.count();
                }
            }
            let channels = Compensation { sums: self.row_sums, ..Compensation::default() };
            let mut tile = Accumulators { rows: pixel, columns: channels, k: self.k, ..Accumulators::plain(sums, 0) };
            (self.kernels.epilogue.write)(&mut tile, &mut output.block(index..index + 1, 0..rows.len()));
        }
    }
}

/// Packs a block of the dense operand into lines that adjoin.
fn pack_lines<'s>(
    sparse: &MicroKernels,
    operand: &Operand,
    columns: Range<usize>,
    k: Range<usize>,
    mut scratch: Scratch<'s>,
) -> Matrix<'s> {
    /// So that an operand which gathers its blocks, and the two passes over bytes, work in L1.
    const LINES_AT_ONCE: usize = 128;
    let stride = sparse.line_bytes(columns.len());
    let lines = scratch.take::<u8>(k.len().next_multiple_of(4) * stride);
    for part in blocks(k.clone(), LINES_AT_ONCE) {
        let block = operand.block(columns.clone(), part.clone(), &mut scratch.rest()).trimmed(part.len());
        (sparse.pack_lines)(&block, &mut lines[(part.start - k.start) * stride..], stride);
    }
    Matrix::new(&*lines, Layout::dense(Element::U8, false, [stride, k.len()]))
}
