//! Cuts an output into parts that fit the scratch and share out evenly among threads.

use crate::matrix::even_block_size;
use std::ops::Range;

/// One dimension of the output.
#[derive(Clone, Copy)]
pub struct Axis {
    pub total: usize,
    /// The largest part.
    pub most: usize,
    /// Parts are multiples of this.
    pub unit: usize,
    /// What each index costs a part beyond its outputs, in outputs: every part packs its own operands.
    pub overhead: usize,
}

impl Axis {
    /// The size of a part, if there are to be `factor` times as many as the scratch demands.
    #[inline]
    fn part_size(&self, factor: usize) -> usize {
        if factor == 1 && self.total <= self.most {
            return self.total;
        }
        let parts = self.total.div_ceil(self.most) * factor;
        even_block_size(self.total, self.total.div_ceil(parts).next_multiple_of(self.unit).min(self.most), self.unit)
            .min(self.total)
    }
}

/// The tasks of `items` equal outputs, none of them empty.
#[derive(Clone, Copy)]
pub struct Grid {
    totals: (usize, usize),
    part: (usize, usize),
    across: usize,
    parts: usize,
    pub tasks: usize,
}

impl Grid {
    #[inline]
    pub fn new(rows: Axis, columns: Axis, items: usize, threads: usize) -> Grid {
        let cut = |down: usize, across: usize| {
            let part = (rows.part_size(down), columns.part_size(across));
            let count = |total: usize, size: usize| if total == size { 1 } else { total.div_ceil(size) };
            let across = count(columns.total, part.1);
            let parts = count(rows.total, part.0) * across;
            Grid { totals: (rows.total, columns.total), part, across, parts, tasks: items * parts }
        };
        if threads == 1 {
            return cut(1, 1);
        }
        let time = |grid: &Grid| {
            let (height, width) = grid.part;
            grid.tasks.div_ceil(threads) as u128
                * (height * width + height * rows.overhead + width * columns.overhead) as u128
        };
        let finer = (1..=threads).map(|down| cut(down, threads.div_ceil(down)));
        finer.fold(cut(1, 1), |best, grid| if time(&grid) < time(&best) { grid } else { best })
    }

    /// A task's item, rows and columns.
    #[inline]
    pub fn task(&self, index: usize) -> (usize, Range<usize>, Range<usize>) {
        if self.parts == 1 {
            return (index, 0..self.totals.0, 0..self.totals.1);
        }
        let (item, part) = (index / self.parts, index % self.parts);
        let (row, column) = (part / self.across * self.part.0, part % self.across * self.part.1);
        (item, row..self.totals.0.min(row + self.part.0), column..self.totals.1.min(column + self.part.1))
    }
}
