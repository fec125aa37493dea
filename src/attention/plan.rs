//! Cuts a problem into panels, blocks of keys and tasks. The sizes were tuned on an AMD Zen 3.

use super::Problem;
use super::kernels::{MOST_KEYS, MOST_ROWS, State};
use crate::os::{CACHE_LINE, SCRATCH_BYTES, Threads};
use crate::tasks::threads_worth;
use crate::view::even_block_size;
use std::ops::Range;

/// Up to this many rows for each key head read a long context's values in place. With prefetching, they then wait less
/// for memory.
const ROWS_IN_PLACE: usize = 96;
/// The bytes of L2 that a block of keys and values may take.
const BLOCK_BYTES: usize = 128 << 10;
/// The bytes of L2 that a task's queries and states may take.
const TASK_BYTES: usize = 256 << 10;
/// A task keeps a bit for each of its panels.
const MOST_PANELS: usize = u64::BITS as usize;
/// The keys are split until the panels times the splits reach this. The number of threads must not decide the splits,
/// because they set the order of summation.
const WANTED_PARTS: usize = 64;
/// Fewer keys than this do not repay a split of their own.
const LEAST_SPLIT: usize = 256;
/// Several tasks for each thread even out the triangle of a causal problem.
const TASKS_PER_THREAD: usize = 4;

pub struct Plan {
    /// The query heads that read each head of the keys.
    group: usize,
    query_count: usize,
    key_heads: usize,
    /// The heads and the queries of a whole panel.
    panel: [usize; 2],
    /// The panels that a group's heads are cut into.
    panels_across: usize,
    panels_per_head: usize,
    /// The number of panels in the whole problem.
    pub panels: usize,
    pub state: State,
    /// The keys in a block.
    pub block: usize,
    /// The parts that each item's keys are cut into.
    pub splits: usize,
    pub reads_keys_in_place: bool,
    pub reads_values_in_place: bool,
    /// The key heads in a task, and the panels of each.
    task: [usize; 2],
    /// The tasks along those two axes.
    grid: [usize; 2],
    pub tasks: usize,
    pub threads: usize,
}

/// What one task computes.
pub struct Assignment {
    pub item: usize,
    pub split: usize,
    pub key_heads: Range<usize>,
    /// The panels of each of those heads.
    pub panels: Range<usize>,
}

/// Some queries of some heads, which all read the same keys.
pub struct Panel {
    /// The panel's index among all the panels of the problem.
    pub number: usize,
    pub item: usize,
    pub key_head: usize,
    pub heads: Range<usize>,
    pub queries: Range<usize>,
}

impl Panel {
    pub fn rows(&self) -> usize {
        self.heads.len() * self.queries.len()
    }
}

/// Returns one of the consecutive pieces of `size` that make up `total`.
fn piece(index: usize, size: usize, total: usize) -> Range<usize> {
    total.min(index * size)..total.min((index + 1) * size)
}

/// Returns a stride for rows of so many floats. An odd number of cache lines spreads the rows over all cache sets.
pub fn padded_stride(floats: usize) -> usize {
    (floats.div_ceil(CACHE_LINE / 4) | 1) * (CACHE_LINE / 4)
}

/// The most keys in a block.
fn most_keys(problem: &Problem, reads_keys_in_place: bool, reads_values_in_place: bool) -> usize {
    let Problem { keys, values, .. } = problem;
    if reads_keys_in_place {
        // The next block is prefetched whole, with whatever lies between its rows.
        return (BLOCK_BYTES / (keys.strides[2] + values.strides[2]).max(1)).clamp(32, MOST_KEYS / 2);
    }
    let widened = (BLOCK_BYTES / (4 * (keys.channels() + values.channels()))).clamp(64, MOST_KEYS);
    if reads_values_in_place { widened / 2 } else { widened }
}

impl Plan {
    pub fn new(problem: &Problem, lanes: usize, threads: &Threads) -> Plan {
        let [batch, heads, query_count, head_size] = problem.queries.sizes;
        let [_, key_heads, _, value_size] = problem.values.sizes;
        let group = heads / key_heads;
        let panel_heads = even_block_size(group, MOST_ROWS, 1);
        let panel = [panel_heads, query_count.min(MOST_ROWS / panel_heads)];
        let panel_rows = panel[0] * panel[1];
        let panels_across = group.div_ceil(panel_heads);
        let panels_per_head = panels_across * query_count.div_ceil(panel[1]);
        let panels = batch * key_heads * panels_per_head;

        let seen = |item| problem.band(item).of(0..query_count).len();
        let longest = (0..problem.key_lengths.len().max(1)).map(seen).max().unwrap_or(0);
        let rows = group * query_count;
        let reads_values_in_place = panels_per_head == 1 || (rows <= ROWS_IN_PLACE && longest > MOST_KEYS);
        // A dot product ends with a sum across the lanes. Over enough rows, those cost more than transposing the key.
        let reads_keys_in_place = panels_per_head == 1 && rows <= (head_size / 8).max(4);
        let most_keys = most_keys(problem, reads_keys_in_place, reads_values_in_place);

        let state = State::new(value_size);
        let fitting = (SCRATCH_BYTES - 2 * CACHE_LINE) / (4 * panel_rows * state.floats()) / panels;
        let splits = WANTED_PARTS.div_ceil(panels).min(longest / LEAST_SPLIT).min(fitting).max(1);

        // A core does two vector multiply-adds a cycle. Reading a key costs as much as four more rows, and setting up a
        // row as much as a vector of keys.
        let products = (batch * key_heads) as f32 * (rows + 4) as f32 * (longest + lanes) as f32;
        let threads = threads_worth(threads, products * (head_size + value_size) as f32 / (2 * lanes) as f32);
        let mut task_panels = (TASK_BYTES / (4 * panel_rows * (head_size + value_size))).min(MOST_PANELS);
        if threads > 1 {
            // One item's splits are equal work, and they read memory in order if each task has all heads.
            let splits_suffice = batch == 1 && reads_keys_in_place && splits.is_multiple_of(threads);
            task_panels =
                task_panels.min(if splits_suffice { panels } else { panels * splits / (TASKS_PER_THREAD * threads) });
        }
        let task = [
            even_block_size(key_heads, task_panels / panels_per_head, 1),
            even_block_size(panels_per_head, task_panels, 1),
        ];
        let grid = [key_heads.div_ceil(task[0]), panels_per_head.div_ceil(task[1])];
        Plan {
            group,
            query_count,
            key_heads,
            panel,
            panels_across,
            panels_per_head,
            panels,
            state,
            block: even_block_size(longest, most_keys, 2 * lanes),
            splits,
            reads_keys_in_place,
            reads_values_in_place,
            task,
            grid,
            tasks: batch * splits * grid[0] * grid[1],
            threads,
        }
    }

    pub fn panel_rows(&self) -> usize {
        self.panel[0] * self.panel[1]
    }

    /// The number of floats in a whole panel's states.
    pub fn panel_floats(&self) -> usize {
        self.panel_rows() * self.state.floats()
    }

    pub fn assignment(&self, task: usize) -> Assignment {
        // The last queries of a causal problem take longest, so they start first.
        let panels = self.grid[1] - 1 - task % self.grid[1];
        let rest = task / self.grid[1];
        let key_heads = rest % self.grid[0];
        let rest = rest / self.grid[0];
        Assignment {
            item: rest / self.splits,
            split: rest % self.splits,
            key_heads: piece(key_heads, self.task[0], self.key_heads),
            panels: piece(panels, self.task[1], self.panels_per_head),
        }
    }

    #[inline(always)]
    pub fn panel(&self, item: usize, key_head: usize, index: usize) -> Panel {
        let (down, across) =
            if self.panels_across == 1 { (index, 0) } else { (index / self.panels_across, index % self.panels_across) };
        let heads = piece(across, self.panel[0], self.group);
        Panel {
            number: (item * self.key_heads + key_head) * self.panels_per_head + index,
            item,
            key_head,
            heads: key_head * self.group + heads.start..key_head * self.group + heads.end,
            queries: piece(down, self.panel[1], self.query_count),
        }
    }

    pub fn numbered_panel(&self, number: usize) -> Panel {
        let head = number / self.panels_per_head;
        self.panel(head / self.key_heads, head % self.key_heads, number % self.panels_per_head)
    }

    /// Returns the keys of one split, out of those that any of an item's queries sees.
    pub fn split(&self, split: usize, seen: Range<usize>) -> Range<usize> {
        let blocks = seen.len().div_ceil(self.block);
        let boundary = |split: usize| seen.end.min(seen.start + blocks * split / self.splits * self.block);
        boundary(split)..boundary(split + 1)
    }
}
