//! Cuts outputs into parts that fit the scratch, and spreads the parts evenly over threads.

use crate::epilogue::{Epilogue, Output};
use crate::error::Result;
use crate::os::{Scratch, Threads, with_scratch};
use crate::view::{Batch, MatrixMut, even_block_size};
use std::ops::Range;

/// The name of the path that an operation took, for `SPARQ_VERBOSE`.
pub type Path = &'static str;

/// The least work that justifies another thread. Less would cost more in cache misses than it saves (measured on Zen 3
/// to 5).
const CYCLES_PER_THREAD: f32 = 25_000.0;

/// Work that can be cut freely makes so many tasks for each thread, so that a slow core holds the others up by little.
pub const TASKS_PER_THREAD: usize = 8;

/// The outputs of a batch of equally sized products. Item `i` has the channels of group `i % groups`.
pub struct Outputs<'a> {
    pub matrices: Batch<'a, true>,
    pub epilogue: Epilogue<'a>,
    pub groups: usize,
}

impl<'a> Outputs<'a> {
    #[inline(always)]
    pub fn new(matrices: impl Into<Batch<'a, true>>, epilogue: impl Into<Epilogue<'a>>) -> Self {
        Outputs { matrices: matrices.into(), epilogue: epilogue.into(), groups: 1 }
    }

    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.matrices.count() == 0 || self.matrices.is_empty()
    }

    #[inline(always)]
    pub fn transposed(self) -> Self {
        Outputs { matrices: self.matrices.transposed(), epilogue: self.epilogue.transposed(), ..self }
    }

    #[inline(always)]
    pub fn first(&mut self) -> Output<'_> {
        Output { matrix: self.matrices.item_mut(0), epilogue: self.epilogue }
    }

    /// Runs `task` on each part, on as many threads as `cycles` of work justify. The outputs must not be empty.
    pub fn share(
        mut self,
        threads: &Threads,
        cycles: f32,
        axes: [Axis; 2],
        task: &(dyn Fn(Part, Scratch) + Sync),
    ) -> Result {
        let count = threads_worth(threads, cycles);
        let sizes = [self.matrices.rows, self.matrices.columns];
        if count == 1 && self.matrices.count() == 1 && sizes[0] <= axes[0].most && sizes[1] <= axes[1].most {
            let whole = Part { item: 0, rows: 0..sizes[0], columns: 0..sizes[1], output: self.first() };
            return Ok(with_scratch(|scratch| task(whole, scratch))?);
        }
        let grid = Grid::new(sizes, axes, self.matrices.count(), (count, cycles));
        let channels = sizes[usize::from(!self.epilogue.in_rows)];
        Ok(threads.run(count, self.matrices.count() * grid.parts, |index, scratch| {
            let (item, rows, columns) = grid.task(index);
            let first = if self.groups == 1 { 0 } else { item % self.groups * channels };
            let epilogue = self.epilogue.channels(first..first + channels).block(rows.clone(), columns.clone());
            // SAFETY: each task runs at most once, and the grid gives it a block that no other task has.
            let matrix = unsafe { self.matrices.shared_item(item) }.block(rows.clone(), columns.clone());
            task(Part { item, rows, columns, output: Output { matrix, epilogue } }, scratch)
        })?)
    }
}

/// Returns the number of threads that `cycles` of work justify.
#[inline]
pub fn threads_worth(threads: &Threads, cycles: f32) -> usize {
    // Unit tests use threads for any size, so that small cases reach the threaded paths.
    threads.count_up_to(if cfg!(test) { 64 } else { (cycles / CYCLES_PER_THREAD) as usize })
}

/// Runs `task` on pieces of the range up to `total`, on as many threads as `cycles` of work are worth.
pub fn share_ranges(
    threads: &Threads,
    cycles: f32,
    total: usize,
    task: &(dyn Fn(Range<usize>, Scratch) + Sync),
) -> Result {
    let count = threads_worth(threads, cycles);
    let size = if count == 1 { total } else { total / (TASKS_PER_THREAD * count) }.max(1);
    Ok(threads.run(count, total.div_ceil(size), |index, scratch| {
        task(index * size..total.min((index + 1) * size), scratch)
    })?)
}

/// The same for the rows of some matrices. `task` also gets those rows of each.
pub fn share_rows<const COUNT: usize>(
    threads: &Threads,
    cycles: f32,
    matrices: [MatrixMut; COUNT],
    task: &(impl Fn(Range<usize>, [MatrixMut; COUNT], Scratch) + Sync),
) -> Result {
    let matrices = matrices.map(Batch::from);
    share_ranges(threads, cycles, matrices[0].rows, &|rows, scratch| {
        // SAFETY: each task runs at most once, and has rows of its own.
        let own = matrices.each_ref().map(|all| unsafe { all.shared_item(0) }.block(rows.clone(), 0..all.columns));
        task(rows, own, scratch)
    })
}

/// One task's block of one batch item. `output` covers only that block.
pub struct Part<'a> {
    pub item: usize,
    pub rows: Range<usize>,
    pub columns: Range<usize>,
    pub output: Output<'a>,
}

/// How one dimension of the output may be cut.
#[derive(Clone, Copy)]
pub struct Axis {
    /// The largest size of a part.
    pub most: usize,
    /// A part's size is a multiple of this.
    pub unit: usize,
    /// The extra cost of each index of this axis in a part, measured in outputs. It arises because every part packs its
    /// own operands.
    pub overhead: usize,
}

impl Axis {
    /// Returns the size of a part, if there are `factor` times as many parts as `most` requires.
    #[inline]
    fn part_size(&self, total: usize, factor: usize) -> usize {
        if factor == 1 && total <= self.most {
            return total;
        }
        let most = total.div_ceil(total.div_ceil(self.most) * factor).next_multiple_of(self.unit).min(self.most);
        even_block_size(total, most, self.unit).min(total)
    }
}

/// A division of each output matrix into parts.
#[derive(Clone, Copy)]
struct Grid {
    sizes: [usize; 2],
    part: [usize; 2],
    /// The number of parts along a row.
    across: usize,
    /// The number of parts in each batch item.
    parts: usize,
}

impl Grid {
    #[inline]
    fn new(sizes: [usize; 2], [rows, columns]: [Axis; 2], items: usize, (threads, cycles): (usize, f32)) -> Grid {
        let cut = |down: usize, across: usize| {
            let part = [rows.part_size(sizes[0], down), columns.part_size(sizes[1], across)];
            let count = |axis: usize| if sizes[axis] == part[axis] { 1 } else { sizes[axis].div_ceil(part[axis]) };
            Grid { sizes, part, across: count(1), parts: count(0) * count(1) }
        };
        if threads == 1 {
            return cut(1, 1);
        }
        let time = |&Grid { part: [height, width], parts, .. }: &Grid| {
            (items * parts).div_ceil(threads) as u128
                * (height * (width + rows.overhead) + width * columns.overhead) as u128
        };
        let finer = (1..=threads).map(|down| (down, threads.div_ceil(down)));
        let cuts = [(1, 1)].into_iter().chain(finer).map(|(down, across)| (cut(down, across), down, across));
        let (mut grid, mut down, mut across) = cuts.min_by_key(|(grid, ..)| time(grid)).expect("there is a cut");
        // With one part for each thread, all would wait for the slowest core. So large parts are halved while that is
        // nearly free. The least side bounds the costs that `overhead` leaves out.
        const LEAST_SIDE: usize = 64;
        let (most_time, most_parts) = (time(&grid) * 26 / 25, (cycles / (8.0 * CYCLES_PER_THREAD)) as usize);
        while 2 * items * grid.parts <= most_parts.min(TASKS_PER_THREAD * threads) {
            let halved =
                [(2 * down, across), (down, 2 * across)].map(|(down, across)| (cut(down, across), down, across));
            let is_large = |new: &Grid| (0..2).all(|axis| new.part[axis] >= LEAST_SIDE.min(grid.part[axis]));
            let fit = halved
                .into_iter()
                .filter(|(new, ..)| new.parts > grid.parts && is_large(new) && time(new) <= most_time);
            let Some(best) = fit.min_by_key(|(new, ..)| (time(new), new.part[0] + new.part[1])) else { break };
            (grid, down, across) = best;
        }
        grid
    }

    /// Returns a task's batch item, rows and columns.
    #[inline]
    fn task(&self, index: usize) -> (usize, Range<usize>, Range<usize>) {
        let Grid { sizes, part, across, parts } = *self;
        if parts == 1 {
            return (index, 0..sizes[0], 0..sizes[1]);
        }
        let row = index % parts / across * part[0];
        let column = index % parts % across * part[1];
        (index / parts, row..sizes[0].min(row + part[0]), column..sizes[1].min(column + part[1]))
    }
}
