//! The general loop nest of a dense product. A *band* is a block of rows of the left operand.
//!
//! ```text
//! for each block of K                  unfinished sums wait in scratch
//!   for each band of rows              packed, unless the micro-kernel can read it in place
//!     for each block of columns        packed into NR panels, which stay in L2
//!       for each accumulator tile      the micro-kernel, then the epilogue
//! ```
//!
//! Either the columns are one block, which is packed once while short bands pass through the cache, or the rows are one
//! band. So nothing is packed twice within a part of the output.

use super::factor::{Reading, Side, has_remainder, multiply_remainder};
use super::kernels::{Left, MicroKernel, Right, amx};
use super::tuning::{
    AMX_TILE, KC_GROUPS, STREAMED_LINES, THIN_ROWS, TILE, prefetches_panels, tile_sizes, widens_in_registers,
};
use super::{Factor, FactorData, GemmProblem};
use crate::epilogue::{Accumulators, FUSED_SIZES, Fusion, Output};
use crate::isa::Caches;
use crate::os::{CACHE_LINE, Scratch};
use crate::pack::{Operand, row_stride};
use crate::tasks::{Axis, Part};
use crate::view::{Element, Layout, Matrix, MatrixMut, blocks, even_block_size, shifted};
use std::ops::Range;

/// The scratch for a packed band. The unfinished sums and a gathered block may each take as much again.
const BUFFER_BYTES: usize = 960 << 10;
/// The most rows or columns in a part. It bounds the scratch for their sums along K.
const LONGEST_EDGE: usize = 6144;

/// The block sizes. They follow from the whole product, so that results do not depend on how it is cut into parts.
pub(super) struct Blocking {
    k: usize,
    columns: usize,
    /// The rows of a band, if the columns are one block.
    band_rows: usize,
    /// The rows and columns of the accumulator tile.
    tile: [usize; 2],
    reading: Reading,
    /// The bytes in a packed row or column of a block.
    line_bytes: usize,
    /// The most rows in a part, if the left factor is read from a padded copy of its images.
    padded_rows: Option<usize>,
    /// Whether the first tile of rows prefetches prepared weights, which it reads in place.
    prefetches: bool,
}

impl Blocking {
    #[inline]
    pub fn new(problem: &GemmProblem, [left, right]: &[Factor; 2], [rows, columns]: [usize; 2]) -> Blocking {
        let caches = Caches::get();
        let packing = problem.dense.packing;
        let lines = right.in_place().filter(|matrix| matrix.element == Element::F32 && !matrix.row_major);
        let is_small = lines.is_some_and(|matrix| problem.k * matrix.stride <= caches.l1);
        let is_streamed = lines.is_some() && !is_small && rows <= THIN_ROWS;
        let is_prepacked = matches!(right.values, FactorData::Panels(..));
        let most = match rows {
            _ if problem.amx.is_some() => amx::KC_GROUPS * packing.kr(),
            _ if is_streamed && columns > TILE[1] => STREAMED_LINES,
            // So few rows leave room in L1 to read each panel in long runs.
            1 | 2 if is_prepacked => 4 * KC_GROUPS * packing.kr(),
            _ => KC_GROUPS * packing.kr(),
        };
        let k = even_block_size(problem.k, most, CACHE_LINE / 4 * packing.kr());
        let line_bytes = row_stride(packing.k_groups(k));
        let tile = if problem.amx.is_some() { AMX_TILE } else { tile_sizes([rows, columns], packing.k_groups(k)) };
        let in_l2 = (caches.l2 as u32 / 2 / line_bytes as u32) as usize;
        let is_in_place = is_small || is_streamed || (is_prepacked && widens_in_registers(problem.dense, rows));
        // Column-major integers are packed a cache line of rows at a time.
        let is_across = !packing.is_float() && left.in_place().is_some_and(|matrix| !matrix.row_major);
        let band = if is_across { CACHE_LINE } else { tile[0] };
        Blocking {
            k,
            tile,
            // AMX prefetches each block of prepared weights but the first, so that one should be small.
            columns: match problem.amx.is_some() && is_prepacked {
                true => FUSED_SIZES[1],
                false => in_l2.max(TILE[1]) / TILE[1] * TILE[1],
            },
            band_rows: band * (caches.l1 as u32 / 2 / (band * line_bytes) as u32).max(1) as usize,
            reading: if is_in_place { Reading::InPlace } else { Reading::Packed },
            line_bytes,
            prefetches: matches!(right.values, FactorData::Panels(it, _) if is_in_place || it.element() == Element::I32)
                && prefetches_panels(packing, [rows, columns], problem.k),
            padded_rows: left.patches().and_then(|(images, _)| images.most_padded_pixels(packing)),
        }
    }

    /// Returns the limits on a part of the output.
    #[inline]
    pub fn axes(&self, problem: &GemmProblem, factors @ [left, right]: &[Factor; 2], sizes: [usize; 2]) -> [Axis; 2] {
        let mut rows = LONGEST_EDGE;
        let mut columns = LONGEST_EDGE;
        let packing = problem.dense.packing;
        if let Some(most) = self.padded_rows {
            rows = rows.min(most);
        } else if sizes[1] > self.columns {
            rows = rows.min(BUFFER_BYTES / self.line_bytes);
        }
        if problem.k > self.k || has_remainder(factors) {
            // A remainder's product is soon used, so it should stay in L2.
            let bytes = if has_remainder(factors) { Caches::get().l2 / 4 } else { BUFFER_BYTES };
            let sums = bytes / 4;
            rows = rows.min(sizes[0].max(TILE[0])).min(sums / packing.padded(sizes[1]).min(512));
            columns = columns.min(sums / rows / packing.lanes() * packing.lanes());
        }
        let overhead = |factor: &Factor| match factor.values {
            FactorData::Panels(..) => 2,
            FactorData::Raw(Operand::InPlace(_)) => 6,
            FactorData::Raw(Operand::Gathered(..)) => 12,
        };
        let unit = if matches!(right.values, FactorData::Panels(..)) {
            problem.dense.panel_columns()
        } else {
            packing.lanes()
        };
        [
            Axis { most: rows, unit: if problem.amx.is_some() { amx::MR } else { 2 }, overhead: overhead(left) },
            Axis { most: columns, unit, overhead: overhead(right) },
        ]
    }

    /// Computes a part that keeps to `axes`. K is not zero.
    pub fn multiply(&self, problem: &GemmProblem, factors: &[Factor; 2], part: Part, mut scratch: Scratch) {
        let GemmProblem { dense, .. } = *problem;
        let rows = part.rows.len();
        let columns = part.columns.len();
        let mut scratch = scratch.rest();
        let width = dense.packing.padded(columns);
        let has_remainder = has_remainder(factors);
        let unfinished = scratch.take(if has_remainder || problem.k > self.k { rows * width } else { 0 });
        if has_remainder {
            multiply_remainder(factors, [part.rows.clone(), part.columns.clone()], (unfinished, width), scratch.rest());
        }
        let [mut left, right] = Side::pair(problem, factors, [part.rows, part.columns], &mut scratch);
        let padded = self.padded_rows.and(factors[0].patches()).map(|group| left.padded(group, rows, &mut scratch));
        let fusion = part.output.fusion([left.offsets(), right.offsets()]);
        let mut sweep = Sweep {
            problem,
            tile: if fusion == Fusion::Separate { self.tile } else { [self.tile[0], FUSED_SIZES[1]] },
            fusion,
            sums: scratch.take(self.tile[0] * self.tile[1]),
            unfinished,
            amx: problem.amx.map(|amx| amx.start(&mut scratch)),
            has_remainder,
            width,
            prefetches: self.prefetches,
            left,
            right,
            output: part.output,
        };
        for k in blocks(0..problem.k, self.k) {
            let mut scratch = scratch.rest();
            let k_groups = dense.packing.k_groups(k.start)..dense.packing.k_groups(k.end);
            let in_place = |rows| padded.as_ref().map(|padded| Left::Runs(padded.block(rows, k_groups.clone())));
            if columns <= self.columns {
                let panels = sweep.right.panels(0..columns, k.clone(), self.reading, &mut scratch);
                for rows in blocks(0..rows, self.band_rows) {
                    let mut scratch = scratch.rest();
                    let band = in_place(rows.clone())
                        .unwrap_or_else(|| Left::Matrix(sweep.left.band(rows.clone(), k.clone(), &mut scratch)));
                    sweep.tiles(&band, &panels, [rows.start, 0], &k);
                }
            } else {
                let band = in_place(0..rows)
                    .unwrap_or_else(|| Left::Matrix(sweep.left.band(0..rows, k.clone(), &mut scratch)));
                for columns in blocks(0..columns, self.columns) {
                    let panels = sweep.right.panels(columns.clone(), k.clone(), self.reading, &mut scratch.rest());
                    sweep.tiles(&band, &panels, [0, columns.start], &k);
                }
            }
        }
    }
}

/// The state of one part between its blocks.
struct Sweep<'a, 'o> {
    problem: &'a GemmProblem<'a>,
    tile: [usize; 2],
    left: Side<'a>,
    right: Side<'a>,
    output: Output<'o>,
    fusion: Fusion,
    amx: Option<amx::Running<'a>>,
    /// Room for one accumulator tile.
    sums: &'a mut [u32],
    /// The whole part's sums over the earlier blocks of K, in rows that are `width` apart.
    unfinished: &'a mut [u32],
    /// Whether `unfinished` holds sums before the first block.
    has_remainder: bool,
    width: usize,
    prefetches: bool,
}

impl Sweep<'_, '_> {
    /// Returns what AMX prefetches while it multiplies these panels, which start at the column `left`.
    fn ahead(&self, panels: &Right, left: usize, k: &Range<usize>) -> Option<amx::Ahead> {
        let Layout { rows, columns, .. } = *self.output.matrix;
        let right = left + panels.columns();
        let (column, k) = if right < columns { (right, k.start) } else { (0, k.end) };
        (rows >= amx::Ahead::LEAST_ROWS && k < self.problem.k).then_some(())?;
        Some(amx::Ahead { distance: panels.distance_to(&self.right.prepared_at(column, k)?), top: 0, rows })
    }

    /// Multiplies a band by a block of panels. Their product starts at `[top, left]` in the part.
    fn tiles(&mut self, band: &Left, panels: &Right, [top, left]: [usize; 2], k: &Range<usize>) {
        let GemmProblem { kernels, dense, .. } = *self.problem;
        let width = self.width;
        let is_first = k.start == 0 && !self.has_remainder;
        let is_last = k.end == self.problem.k;
        let ahead = self.amx.as_ref().and_then(|_| self.ahead(panels, left, k));
        for rows in blocks(0..band.rows(), self.tile[0]) {
            let mut run = |mut micro_kernel: MicroKernel| match &mut self.amx {
                Some(amx) => amx.multiply(&micro_kernel, ahead.map(|it| amx::Ahead { top: top + rows.start, ..it })),
                None => {
                    if self.prefetches && top + rows.start == 0 {
                        micro_kernel.prefetch_panels();
                    }
                    (dense.multiply)(&mut micro_kernel)
                }
            };
            let band = band.block(rows.clone());
            for columns in blocks(0..panels.columns(), self.tile[1]) {
                let panels = panels.block(columns.clone(), 0..panels.k_groups());
                let (rows, columns) = (shifted(&rows, top), shifted(&columns, left));
                let corner = rows.start * width + columns.start;
                let sizes = [rows.len(), dense.packing.padded(columns.len())];
                if !is_last {
                    let micro_kernel = MicroKernel::plain(
                        &band,
                        panels,
                        MatrixMut::words(&mut self.unfinished[corner..], sizes, width),
                    );
                    run(if is_first { micro_kernel } else { micro_kernel.accumulating() });
                    continue;
                }
                let mut output = self.output.block(rows.clone(), columns.clone());
                let k = k.end;
                let compensations @ [rows, columns] = [self.left.compensation(rows), self.right.compensation(columns)];
                let mut multiply = |micro_kernel: MicroKernel| {
                    let earlier = || Matrix::words(&self.unfinished[corner..], sizes, width);
                    run(if is_first { micro_kernel } else { micro_kernel.plus(earlier()) })
                };
                if self.fusion == Fusion::Raw {
                    multiply(MicroKernel::plain(&band, panels, output.matrix));
                    continue;
                }
                if self.fusion == Fusion::Fused {
                    kernels.epilogue.fused(&compensations, k, output, |fused| {
                        multiply(MicroKernel::with_epilogue(&band, panels, fused))
                    });
                    continue;
                }
                multiply(MicroKernel::plain(&band, panels, MatrixMut::words(&mut *self.sums, sizes, self.tile[1])));
                let mut tile = Accumulators { rows, columns, k, ..Accumulators::plain(self.sums, self.tile[1]) };
                (kernels.epilogue.write)(&mut tile, &mut output);
            }
        }
    }
}
