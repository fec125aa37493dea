//! Runs a layer of blocks: quantizes some rows into the staging memory, and then cuts their outputs into tasks.

use super::Blocks;
use crate::epilogue::{Accumulators, MOST_TILE_ROWS, Output};
use crate::error::Result;
use crate::formats::layer::Layer;
use crate::formats::{Format, PackedWeights, Products};
use crate::isa::tiles::TILE_ROWS;
use crate::os::{CACHE_LINE, SCRATCH_BYTES, Threads, with_staging};
use crate::pack::quantize::QUANTIZING_CYCLES;
use crate::tasks::{Path, TASKS_PER_THREAD, share_rows, threads_worth};
use crate::view::{Batch, Element, Layout, Matrix, MatrixMut, Unaligned, blocks, even_block_size};

/// The longest K, at which a quantized row still fits the staging memory.
pub const MOST_K: usize = 1 << 20;

/// The most rows of a task, before it is rounded up to whole tiles. Unpacking is then about 1% of its time.
const MC: usize = 120;
/// The fewest rows that a task is cut down to, likewise.
const LEAST_ROWS: usize = 12;
/// The most sums of a task, which share L2 with its rows.
const MOST_SUMS: usize = 24 << 10;
/// A task starts with none of its weights prefetched, so it should have at least so many bytes of them for one row.
const LEAST_TASK_BYTES: usize = 32 << 10;

impl PackedWeights for Blocks {
    fn format(&self) -> Format {
        Format::Blocks
    }

    fn bytes(&self) -> usize {
        size_of::<Self>() + self.panels.bytes()
    }

    fn multiply(&self, threads: &Threads, _: &Layer, Products { inputs, mut outputs, .. }: Products) -> Result<Path> {
        let input = *inputs.item(0).in_place().expect("a linear layer's input is in place");
        self.run(threads, &input, outputs.first())?;
        Ok(if self.amx_for(input.rows).is_some() { "blocks AMX" } else { "blocks" })
    }

    fn multiply_bits(&self) -> Option<u32> {
        Some(8)
    }

    fn as_blocks(&self) -> Option<&Blocks> {
        Some(self)
    }
}

impl Blocks {
    /// Multiplies rows of f32 into an output that is not empty.
    pub(super) fn run(&self, threads: &Threads, input: &Matrix, mut output: Output) -> Result {
        let row_bytes = self.form.input_bytes(self.k);
        // An odd number of cache lines keeps the rows in different sets.
        let stride = row_bytes.next_multiple_of(CACHE_LINE) | CACHE_LINE;
        let most = (SCRATCH_BYTES - 2 * CACHE_LINE) / stride;
        let at_once = match input.rows {
            rows if rows <= most => rows,
            rows => even_block_size(rows, most, self.kernels.mr.min(most)),
        };
        with_staging(|mut staging| {
            let staged = staging.take::<u8>(at_once * stride);
            blocks(0..input.rows, at_once).try_for_each(|rows| {
                let layout = Layout::new(Element::U8, true, [rows.len(), row_bytes], stride);
                let floats = input.block(rows.clone(), 0..input.columns);
                self.quantize(threads, &floats, MatrixMut::new(&mut *staged, layout))?;
                self.share_product(threads, &Matrix::new(&*staged, layout), output.block(rows, 0..self.channels))
            })
        })?
    }

    fn quantize(&self, threads: &Threads, input: &Matrix, to: MatrixMut) -> Result {
        let cycles = input.rows as f32 * self.k as f32 * QUANTIZING_CYCLES;
        share_rows(threads, cycles, [to], &|rows, [mut to], _| {
            for (own, row) in rows.enumerate() {
                to.fill_line(own, |to| (self.kernels.quantize)(&self.form, Unaligned::slice(input.line(row)), to));
            }
        })
    }

    fn share_product(&self, threads: &Threads, input: &Matrix, output: Output) -> Result {
        let (nr, rows, channels) = (self.nr(), input.rows, self.channels);
        // Memory gives about 6 bytes in a cycle, and a tile makes about two products in one for each of its channels.
        let cycles = channels as f32 * (self.row_bytes() as f32 / 6.0 + rows as f32 * self.k as f32 / (2 * nr) as f32);
        let count = threads_worth(threads, cycles);
        let [height, width] = self.task_size(rows, count);
        let (across, matrix, epilogue) = (channels.div_ceil(width), Batch::from(output.matrix), output.epilogue);
        Ok(threads.run(count, rows.div_ceil(height) * across, |index, mut scratch| {
            let (top, left) = (index / across * height, index % across * width);
            let (rows, columns) = (top..rows.min(top + height), left..channels.min(left + width));
            // SAFETY: each task runs at most once, and has a block of its own.
            let matrix = unsafe { matrix.shared_item(0) }.block(rows.clone(), columns.clone());
            let mut output = Output { matrix, epilogue: epilogue.block(rows.clone(), columns.clone()) };
            let stride = columns.len().next_multiple_of(nr) | (CACHE_LINE / 4);
            let sums = scratch.take::<u32>(rows.len() * stride);
            let panels = columns.start / self.kernels.lanes..columns.end.next_multiple_of(nr) / self.kernels.lanes;
            self.multiply_panels(&input.block(rows.clone(), 0..input.columns), panels, (sums, stride), scratch);
            for own in blocks(0..rows.len(), MOST_TILE_ROWS) {
                let mut sums = Accumulators::plain(&mut sums[own.start * stride..], stride);
                (self.kernels.epilogue.write)(&mut sums, &mut output.block(own, 0..columns.len()));
            }
        })?)
    }

    /// The rows and the channels of a task. The cut changes no bit of the result.
    fn task_size(&self, rows: usize, threads: usize) -> [usize; 2] {
        let (nr, channels) = (self.nr(), self.channels);
        let mr = if self.amx_for(rows).is_some() { TILE_ROWS } else { self.kernels.mr };
        let mut height = if rows <= MC { rows } else { even_block_size(rows, MC.next_multiple_of(mr), mr) };
        let mut width = even_block_size(channels, MOST_SUMS / height, nr);
        if threads == 1 {
            return [height, width];
        }
        let worth = channels.saturating_mul(self.row_bytes()).saturating_mul(rows) / LEAST_TASK_BYTES;
        let tasks = (worth / threads).clamp(1, TASKS_PER_THREAD) * threads;
        // Narrower tasks read the rows more often, and lower ones unpack the weights more often.
        for (least_width, least_height) in
            [(4 * nr, (MC / 2).next_multiple_of(mr)), (nr, LEAST_ROWS.next_multiple_of(mr))]
        {
            let across = tasks.div_ceil(rows.div_ceil(height));
            width = width.min((channels / across / nr * nr).max(least_width));
            let down = tasks.div_ceil(channels.div_ceil(width));
            height = height.min((rows / down / mr * mr).max(least_height));
        }
        [height, width]
    }
}
