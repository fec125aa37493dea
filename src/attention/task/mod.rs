//! One task's loop over its blocks of keys and its panels.

mod products;

use super::Band;
use super::kernels::{Bias, Kernels, Logits};
use super::pass::AttentionPass;
use super::plan::{Assignment, Panel, padded_stride};
use super::tensor::{Rows, Storage};
use crate::os::Scratch;
use crate::view::{Batch, Matrix};
use std::ops::Range;

/// Exported models mask with the lowest finite f32. Once a row has met a logit above `ORDINARY`, a mask below
/// `VANISHING` gives a weight of exactly zero to every logit under 1e38, so its key can be skipped.
const VANISHING: f32 = -1.5e38;
const ORDINARY: f32 = -1e30;

/// Rows of floats in the scratch.
struct FloatRows<'a> {
    floats: &'a mut [f32],
    stride: usize,
}

impl<'a> FloatRows<'a> {
    fn new(scratch: &mut Scratch<'a>, rows: usize, stride: usize) -> Self {
        FloatRows { floats: scratch.take(rows * stride), stride }
    }

    /// Converts the rows to f32 here, with zeros after their ends up to whole vectors.
    fn widen(&mut self, kernels: &Kernels, rows: &Rows) -> Rows<'_> {
        (kernels.widen)(rows, 1.0, self.floats, self.stride);
        Rows::of_floats(self.floats, [rows.count(), kernels.padded(rows.channels())], self.stride)
    }

    /// Returns the rows as whole vectors: in place if they already are, and otherwise as a widened copy.
    #[inline(always)]
    fn vectors<'b>(&'b mut self, kernels: &Kernels, rows: Rows<'b>) -> Rows<'b> {
        if rows.are_vectors(kernels.lanes()) { rows } else { self.widen(kernels, &rows) }
    }
}

/// The part of the mask that was read last. The next panel often has the same.
struct ReadMask<'a> {
    rows: Rows<'a>,
    floor: f32,
    /// The range of columns that some row sees, or None if the mask is all zeros.
    visible: Option<Range<usize>>,
}

pub struct Task<'a> {
    pass: AttentionPass<'a>,
    assignment: Assignment,
    band: Band,
    /// The current block of keys.
    block: Range<usize>,
    /// The keys of the block that `transposed_keys` and `values` hold, for the current head.
    packed: Range<usize>,
    /// A *slot* is the scratch of one panel that is in progress. This holds each slot's queries, times the scale.
    queries: FloatRows<'a>,
    /// For each slot, the states of those rows.
    states: &'a mut [f32],
    /// A bit for each slot whose panel has met a key.
    started: u64,
    /// A widened copy of keys that are not whole vectors in place.
    keys: FloatRows<'a>,
    /// The keys, with a row for each channel.
    transposed_keys: FloatRows<'a>,
    values: FloatRows<'a>,
    /// A panel's logits, and then its weights.
    logits: FloatRows<'a>,
    mask: FloatRows<'a>,
    read_mask: Option<ReadMask<'a>>,
}

fn intersection(a: Range<usize>, b: &Range<usize>) -> Range<usize> {
    a.start.max(b.start)..a.end.min(b.end)
}

impl<'a> Task<'a> {
    pub fn new(pass: &AttentionPass<'a>, assignment: Assignment, mut scratch: Scratch<'a>) -> Self {
        let AttentionPass { problem, plan, kernels, .. } = *pass;
        let slots = assignment.key_heads.len() * assignment.panels.len();
        let rows = plan.panel_rows();
        let head_size = kernels.padded(problem.keys.channels());
        let block_stride = padded_stride(plan.block);
        Task {
            pass: *pass,
            band: problem.band(assignment.item),
            assignment,
            block: 0..0,
            packed: 0..0,
            queries: FloatRows::new(&mut scratch, slots * rows, head_size),
            states: scratch.take(slots * plan.panel_floats()),
            started: 0,
            logits: FloatRows::new(&mut scratch, rows, block_stride),
            mask: FloatRows::new(&mut scratch, rows, block_stride),
            transposed_keys: FloatRows::new(&mut scratch, head_size, block_stride),
            values: FloatRows::new(&mut scratch, plan.block, padded_stride(problem.values.channels())),
            keys: FloatRows::new(&mut scratch, plan.block, head_size),
            read_mask: None,
        }
    }

    /// Writes the panels' output and tells whether it is finite. Where the keys are split, it stores the states
    /// instead: each panel has a matrix for each split.
    pub fn run(&mut self, partial_states: Option<&Batch<true>>) -> bool {
        let plan = self.pass.plan;
        let item = self.assignment.item;
        let keys = plan.split(self.assignment.split, self.band.of(0..self.pass.problem.queries.tokens()));
        let [first, last] =
            [self.assignment.panels.start, self.assignment.panels.end - 1].map(|index| plan.panel(item, 0, index));
        let seen = intersection(self.band.of(first.queries.start..last.queries.end), &keys);
        // The blocks' boundaries must not depend on which panels this task has.
        let mut start = seen.start - (seen.start - keys.start) % plan.block;
        let has_one_block = start + plan.block >= seen.end;
        let mut is_finite = true;
        loop {
            self.block = start..keys.end.min(start + plan.block);
            start += plan.block;
            let mut slot = 0;
            for key_head in self.assignment.key_heads.clone() {
                self.packed = 0..0;
                for index in self.assignment.panels.clone() {
                    let panel = plan.panel(item, key_head, index);
                    self.step(&panel, slot);
                    if start >= seen.end {
                        is_finite &= self.finish(&panel, slot, partial_states);
                    }
                    // With a single block, each panel is finished at once, so all use one slot, which stays in L1.
                    slot += usize::from(!has_one_block);
                }
            }
            if start >= seen.end {
                return is_finite;
            }
        }
    }

    fn finish(&mut self, panel: &Panel, slot: usize, partial_states: Option<&Batch<true>>) -> bool {
        let plan = self.pass.plan;
        let states = &mut self.states[slot * plan.panel_floats()..][..plan.panel_floats()];
        if self.started >> slot & 1 == 0 {
            plan.state.clear(states);
        }
        self.started &= !(1 << slot);
        let Some(partial_states) = partial_states else {
            // SAFETY: without splits, the plan gives each panel to one task.
            return unsafe { self.pass.write(panel, states) };
        };
        // SAFETY: the plan gives each split of each panel to one task.
        let mut stored = unsafe { partial_states.shared_item(panel.number * plan.splits + self.assignment.split) };
        stored.copy_from(&Matrix::new(&*states, *stored));
        true
    }

    /// Updates a panel's states with the current block of keys.
    #[inline(always)]
    fn step(&mut self, panel: &Panel, slot: usize) {
        let AttentionPass { problem, plan, kernels, .. } = self.pass;
        let is_first = self.started >> slot & 1 == 0;
        let mut keys = intersection(self.band.of(panel.queries.clone()), &self.block);
        if keys.is_empty() {
            return;
        }
        keys.start = self.vector_start(keys.start);
        let mut bias = None;
        if let Some(mask) = &problem.mask {
            let rows = mask.rows(panel.item, panel.heads.clone(), panel.queries.clone()).distinct(keys.clone());
            if let Some(visible) = self.read_mask(rows, (!is_first).then_some((slot, panel.rows()))) {
                if visible.is_empty() {
                    return;
                }
                let start = self.vector_start(keys.start + visible.start);
                bias = Some((start - keys.start, rows.counts()));
                keys = start..keys.start + visible.end;
            }
        }
        if is_first {
            self.started |= 1 << slot;
            let queries = problem.queries.rows(panel.item, panel.heads.clone(), panel.queries.clone());
            let to = &mut self.queries.floats[slot * plan.panel_rows() * self.queries.stride..];
            (kernels.widen)(&queries, problem.scale, to, self.queries.stride);
        }

        self.multiply_keys(panel, slot, keys.clone());
        let mut logits = Logits {
            floats: self.logits.floats,
            stride: self.logits.stride,
            counts: [panel.heads.len(), panel.queries.len()],
            band: self.band.block(panel.queries.start, &keys),
            bias: bias.map(|(column, counts)| Bias::new(&self.mask.floats[column..], counts, self.mask.stride)),
        };
        if self.pass.is_careful {
            logits.forget_masked();
        }
        if let Some(cap) = problem.soft_cap {
            (kernels.soft_cap)(&mut logits, cap);
        }
        (kernels.softmax)(&mut logits, plan.state, &mut self.states[slot * plan.panel_floats()..], is_first);
        if self.pass.is_careful {
            self.multiply_values_carefully(panel, slot, keys, is_first);
        } else {
            self.multiply_values(panel, slot, keys, is_first);
        }
    }

    /// Rounds a key down to the start of its vector within the block.
    #[inline(always)]
    fn vector_start(&self, key: usize) -> usize {
        key - ((key - self.block.start) & (self.pass.kernels.lanes() - 1))
    }

    /// Returns the visible columns of a part of the mask unless it is all zeros, and widens it if there are any. If the
    /// panel has already met keys, `started` gives its slot and its number of rows.
    #[inline(always)]
    fn read_mask(&mut self, rows: Rows<'a>, started: Option<(usize, usize)>) -> Option<Range<usize>> {
        let AttentionPass { plan, kernels, .. } = self.pass;
        let has_ordinary_logits = started.is_some_and(|(slot, rows)| {
            let states = &self.states[slot * plan.panel_floats()..];
            (0..rows).all(|row| plan.state.reference(states, row) > ORDINARY)
        });
        let floor = if has_ordinary_logits { VANISHING } else { f32::NEG_INFINITY };
        if let Some(read) = self.read_mask.as_ref().filter(|read| read.rows == rows && read.floor == floor) {
            return read.visible.clone();
        }
        // Most parts are all zeros or all masked, and need no copy if they can be read in place.
        let is_in_place = rows.storage() == Storage::F32 && rows.are_vectors(kernels.lanes());
        let floats = if is_in_place { rows } else { self.mask.widen(kernels, &rows) };
        let visible = (kernels.visible_columns)(&floats, rows.channels(), floor);
        if is_in_place && visible.as_ref().is_some_and(|visible| !visible.is_empty()) {
            self.mask.widen(kernels, &rows);
        }
        self.read_mask = Some(ReadMask { rows, floor, visible: visible.clone() });
        visible
    }
}
