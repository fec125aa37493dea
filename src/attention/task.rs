//! One task's loop over its blocks of keys and its panels.

use super::kernels::{Ahead, Bias, Kernels, Logits, Weights};
use super::plan::{Panel, Plan, Share, padded_stride};
use super::tensor::{Rows, Tensor};
use super::{Band, MOST_CHANNELS, Problem};
use crate::formats::dense::kernels::{MicroKernel, MicroKernels, Right};
use crate::isa::MAX_LANES;
use crate::os::Scratch;
use crate::view::{Batch, Element, Layout, Matrix, MatrixMut};
use std::ops::Range;

/// Exported models mask with the lowest finite f32. Once a row has met a logit above `ORDINARY`, a mask below `VANISHING`
/// gives a weight of exactly zero to every logit under 1e38, so its key can be skipped.
const VANISHING: f32 = -1.5e38;
const ORDINARY: f32 = -1e30;

/// What all tasks share.
#[derive(Clone, Copy)]
pub struct Pass<'a> {
    pub problem: &'a Problem<'a>,
    pub plan: &'a Plan,
    pub kernels: &'a Kernels,
    pub dense: &'a MicroKernels,
    /// Whether masked keys and values are checked for NaN and infinity.
    pub is_careful: bool,
}

impl Pass<'_> {
    /// Joins the states of each panel's splits in their order, and writes the output. Tells whether it is finite.
    pub fn merge_splits(&self, states: &mut [f32]) -> bool {
        let (plan, mut is_finite) = (self.plan, true);
        for (number, splits) in states.chunks_exact_mut(plan.splits * plan.panel_floats()).enumerate() {
            let panel = plan.numbered_panel(number);
            let (first, others) = splits.split_at_mut(plan.panel_floats());
            let first = &mut first[..panel.rows() * plan.state.floats()];
            for other in others.chunks_exact(plan.panel_floats()) {
                (self.kernels.merge)(plan.state, first, other);
            }
            // SAFETY: the tasks wrote no output, and they are over.
            is_finite &= unsafe { self.write(&panel, first) };
        }
        is_finite
    }

    /// Turns a panel's states into its output, and tells whether that is finite.
    ///
    /// # Safety
    /// No other thread writes this panel.
    unsafe fn write(&self, panel: &Panel, states: &mut [f32]) -> bool {
        if !self.problem.sinks.is_empty() {
            self.add_sinks(panel, states);
        }
        let output = self.problem.output.rows(panel.item, panel.heads.clone(), panel.queries.clone());
        // SAFETY: the output does not overlap itself, so these rows are this panel's alone.
        unsafe { (self.kernels.normalize)(self.plan.state, states, self.problem.masked_row_value, &output) }
    }

    #[inline(never)]
    fn add_sinks(&self, panel: &Panel, states: &mut [f32]) {
        let state = self.plan.state;
        let mut sink = [0.0; MOST_CHANNELS + 2 * MAX_LANES];
        let mut rows = states.chunks_exact_mut(state.floats());
        for logit in &self.problem.sinks[panel.heads.clone()] {
            state.set_sink(&mut sink, logit.get());
            for row in rows.by_ref().take(panel.queries.len()) {
                (self.kernels.merge)(state, row, &sink);
            }
        }
    }
}

/// Rows of floats in the scratch.
struct Buffer<'a> {
    floats: &'a mut [f32],
    stride: usize,
}

impl<'a> Buffer<'a> {
    fn new(scratch: &mut Scratch<'a>, rows: usize, stride: usize) -> Self {
        Buffer { floats: scratch.take(rows * stride), stride }
    }

    /// Converts the rows to f32 here, with zeros after their ends up to whole vectors.
    fn widen(&mut self, kernels: &Kernels, rows: &Rows) -> Rows<'_> {
        (kernels.widen)(rows, 1.0, self.floats, self.stride);
        Rows::of_floats(self.floats, [rows.count(), kernels.padded(rows.channels())], self.stride)
    }

    /// The rows as the kernels take them: in place if they can be.
    #[inline(always)]
    fn vectors<'b>(&'b mut self, kernels: &Kernels, rows: Rows<'b>) -> Rows<'b> {
        if rows.are_vectors(kernels.lanes()) { rows } else { self.widen(kernels, &rows) }
    }
}

/// The part of the mask that was read last. The next panel often has the same.
struct ReadMask<'a> {
    rows: Rows<'a>,
    floor: f32,
    /// None if it is all zeros. Otherwise the first to the last column that some row sees.
    visible: Option<Range<usize>>,
}

pub struct Task<'a> {
    pass: Pass<'a>,
    share: Share,
    band: Band,
    /// The current block of keys.
    block: Range<usize>,
    /// Those of its keys that `transposed_keys` and `values` hold, of the current head.
    packed: Range<usize>,
    /// For each slot, the rows of a panel, times the scale.
    queries: Buffer<'a>,
    /// For each slot, the states of those rows.
    states: &'a mut [f32],
    /// A bit for each slot whose panel has met a key.
    started: u64,
    /// Keys that are not whole vectors in place.
    keys: Buffer<'a>,
    /// A row for each channel.
    transposed_keys: Buffer<'a>,
    values: Buffer<'a>,
    /// A panel's logits, and then its weights.
    logits: Buffer<'a>,
    mask: Buffer<'a>,
    read_mask: Option<ReadMask<'a>>,
}

fn intersection(a: Range<usize>, b: &Range<usize>) -> Range<usize> {
    a.start.max(b.start)..a.end.min(b.end)
}

/// Row-major f32, with rows `stride` floats apart.
#[inline(always)]
fn floats(sizes: [usize; 2], stride: usize) -> Layout {
    Layout::new(Element::F32, true, sizes, stride)
}

impl<'a> Task<'a> {
    pub fn new(pass: &Pass<'a>, share: Share, mut scratch: Scratch<'a>) -> Self {
        let Pass { problem, plan, kernels, .. } = *pass;
        let (slots, rows) = (share.key_heads.len() * share.panels.len(), plan.panel_rows());
        let (head_size, block_stride) = (kernels.padded(problem.keys.channels()), padded_stride(plan.block));
        Task {
            pass: *pass,
            band: problem.band(share.item),
            share,
            block: 0..0,
            packed: 0..0,
            queries: Buffer::new(&mut scratch, slots * rows, head_size),
            states: scratch.take(slots * plan.panel_floats()),
            started: 0,
            logits: Buffer::new(&mut scratch, rows, block_stride),
            mask: Buffer::new(&mut scratch, rows, block_stride),
            transposed_keys: Buffer::new(&mut scratch, head_size, block_stride),
            values: Buffer::new(&mut scratch, plan.block, padded_stride(problem.values.channels())),
            keys: Buffer::new(&mut scratch, plan.block, head_size),
            read_mask: None,
        }
    }

    /// Writes the panels' output and tells whether it is finite. Where the keys are split, it stores the states instead: each
    /// panel has a matrix for each split.
    pub fn run(&mut self, partial_states: Option<&Batch<true>>) -> bool {
        let (plan, item) = (self.pass.plan, self.share.item);
        let keys = plan.split(self.share.split, self.band.of(0..self.pass.problem.queries.tokens()));
        let [first, last] =
            [self.share.panels.start, self.share.panels.end - 1].map(|index| plan.panel(item, 0, index));
        let seen = intersection(self.band.of(first.queries.start..last.queries.end), &keys);
        // Blocks lie where they would for any other share of the panels.
        let mut start = seen.start - (seen.start - keys.start) % plan.block;
        let has_one_block = start + plan.block >= seen.end;
        let mut is_finite = true;
        loop {
            self.block = start..keys.end.min(start + plan.block);
            start += plan.block;
            let mut slot = 0;
            for key_head in self.share.key_heads.clone() {
                self.packed = 0..0;
                for index in self.share.panels.clone() {
                    let panel = plan.panel(item, key_head, index);
                    self.step(&panel, slot);
                    if start >= seen.end {
                        is_finite &= self.finish(&panel, slot, partial_states);
                    }
                    // Panels that end in the step that starts them all use one slot, which stays in L1.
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
        let mut stored = unsafe { partial_states.shared_item(panel.number * plan.splits + self.share.split) };
        stored.copy_from(&Matrix::new(&*states, *stored));
        true
    }

    /// Takes a panel over the current block.
    #[inline(always)]
    fn step(&mut self, panel: &Panel, slot: usize) {
        let Pass { problem, plan, kernels, .. } = self.pass;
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

    /// The first key of the block's vector that holds this one.
    #[inline(always)]
    fn vector_start(&self, key: usize) -> usize {
        key - ((key - self.block.start) & (self.pass.kernels.lanes() - 1))
    }

    /// Widens a part of the mask, and gives its visible columns unless it is all zeros. `started` is the slot and the rows of a
    /// panel that has met keys.
    #[inline(always)]
    fn read_mask(&mut self, rows: Rows<'a>, started: Option<(usize, usize)>) -> Option<Range<usize>> {
        let Pass { plan, kernels, .. } = self.pass;
        let has_ordinary_logits = started.is_some_and(|(slot, rows)| {
            let states = &self.states[slot * plan.panel_floats()..];
            (0..rows).all(|row| plan.state.reference(states, row) > ORDINARY)
        });
        let floor = if has_ordinary_logits { VANISHING } else { f32::NEG_INFINITY };
        if let Some(read) = self.read_mask.as_ref().filter(|read| read.rows == rows && read.floor == floor) {
            return read.visible.clone();
        }
        let visible = (kernels.visible_columns)(&self.mask.widen(kernels, &rows), rows.channels(), floor);
        self.read_mask = Some(ReadMask { rows, floor, visible: visible.clone() });
        visible
    }

    /// What to prefetch of the keys or the values while a head's block is read.
    #[inline(always)]
    fn ahead(&self, tensor: &Tensor, key_head: usize) -> Ahead {
        let (item, heads, [_, head_stride, stride, _]) = (self.share.item, &self.share.key_heads, tensor.strides);
        let next_block = tensor.address(item, heads.start, self.block.end);
        // Where the heads of a token adjoin, memory is faster in the order of its addresses than head by head.
        if self.pass.plan.reads_keys_in_place && heads.len() * head_stride == stride {
            let earlier = (key_head - heads.start) * self.pass.plan.block;
            return Ahead { first: next_block.wrapping_add(earlier.wrapping_mul(head_stride)), stride: head_stride };
        }
        let is_last = key_head + 1 == heads.end;
        Ahead { first: if is_last { next_block } else { tensor.address(item, key_head + 1, self.block.start) }, stride }
    }

    /// Brings these keys of the block into `transposed_keys`, and their values into `values` unless those are read in place.
    #[inline(always)]
    fn pack(&mut self, panel: &Panel, keys: &Range<usize>) {
        let Pass { problem, plan, kernels, .. } = self.pass;
        if !(self.packed.start..=self.packed.end).contains(&keys.start) {
            self.packed = keys.start..keys.start;
        }
        if keys.end <= self.packed.end {
            return;
        }
        let missing = self.packed.end..self.block.end.min(keys.start + kernels.padded(keys.len()));
        let (column, heads) = (missing.start - self.block.start, panel.key_head..panel.key_head + 1);
        self.packed.end = missing.end;
        let rows = self.keys.vectors(kernels, problem.keys.rows(panel.item, heads.clone(), missing.clone()));
        (kernels.transpose)(&rows, &mut self.transposed_keys.floats[column..], self.transposed_keys.stride);
        if !plan.reads_values_in_place {
            let to = &mut self.values.floats[column * self.values.stride..];
            (kernels.widen)(&problem.values.rows(panel.item, heads, missing), 1.0, to, self.values.stride);
        }
    }

    /// Fills `logits` with the dot products of the panel's queries and these keys.
    #[inline(always)]
    fn multiply_keys(&mut self, panel: &Panel, slot: usize, keys: Range<usize>) {
        let Pass { problem, plan, kernels, dense, .. } = self.pass;
        let (rows, first_query) = (panel.rows(), slot * plan.panel_rows() * self.queries.stride);
        if plan.reads_keys_in_place {
            let ahead = self.ahead(&problem.keys, panel.key_head);
            let keys = problem.keys.rows(panel.item, panel.key_head..panel.key_head + 1, keys);
            let (queries, keys) = (&self.queries.floats[first_query..], self.keys.vectors(kernels, keys));
            return (kernels.dot_keys)(queries, rows, &keys, ahead, self.logits.floats, self.logits.stride);
        }
        self.pack(panel, &keys);
        let (channels, columns) = (problem.keys.channels(), kernels.padded(keys.len()));
        let queries = Matrix::new(&self.queries.floats[first_query..], floats([rows, channels], self.queries.stride));
        let transposed = &self.transposed_keys.floats[keys.start - self.block.start..];
        let transposed = Matrix::new(transposed, floats([channels, columns], self.transposed_keys.stride));
        let logits = MatrixMut::new(&mut *self.logits.floats, floats([rows, columns], self.logits.stride));
        (dense.multiply)(&mut MicroKernel::new(&queries, Right::in_place(&transposed.transposed()), logits));
    }

    /// Adds these keys' values, times the weights in `logits`, to the panel's states.
    #[inline(always)]
    fn multiply_values(&mut self, panel: &Panel, slot: usize, keys: Range<usize>, is_first: bool) {
        let Pass { problem, plan, kernels, .. } = self.pass;
        // Transposing the keys is too quick to hide their wait for memory, so half of the rows prefetch those.
        let later = if plan.reads_keys_in_place { &problem.values } else { &problem.keys };
        let ahead = [self.ahead(&problem.values, panel.key_head), self.ahead(later, panel.key_head)];
        let weights = Weights { floats: self.logits.floats, rows: panel.rows(), stride: self.logits.stride, is_first };
        let states = &mut self.states[slot * plan.panel_floats()..];
        if plan.reads_values_in_place {
            let values = problem.values.rows(panel.item, panel.key_head..panel.key_head + 1, keys);
            (kernels.add_values)(&weights, &self.values.vectors(kernels, values), ahead, plan.state, states);
        } else {
            let values = &self.values.floats[(keys.start - self.block.start) * self.values.stride..];
            self.pass.add_packed_values(&weights, (values, self.values.stride), keys.len(), states);
        }
    }

    /// The same, except that NaN and infinity are added only where their weight is not zero.
    #[cold]
    fn multiply_values_carefully(&mut self, panel: &Panel, slot: usize, keys: Range<usize>, is_first: bool) {
        let Pass { problem, plan, kernels, .. } = self.pass;
        let weights = Weights { floats: self.logits.floats, rows: panel.rows(), stride: self.logits.stride, is_first };
        let states = &mut self.states[slot * plan.panel_floats()..];
        let values = problem.values.rows(panel.item, panel.key_head..panel.key_head + 1, keys.clone());
        let (stride, channels) = (self.values.stride, values.channels());

        self.values.widen(kernels, &values);
        let mut are_finite = true;
        for value in self.values.floats.chunks_mut(stride).take(keys.len()).flat_map(|row| &mut row[..channels]) {
            are_finite &= value.is_finite();
            *value = if value.is_finite() { *value } else { 0.0 };
        }
        if plan.reads_values_in_place {
            let finite = Rows::of_floats(self.values.floats, [keys.len(), kernels.padded(channels)], stride);
            (kernels.add_values)(
                &weights,
                &finite,
                [Ahead { first: finite.address(0, 0), stride: 0 }; 2],
                plan.state,
                states,
            );
        } else {
            self.pass.add_packed_values(&weights, (self.values.floats, stride), keys.len(), states);
        }
        if are_finite {
            return;
        }

        self.values.widen(kernels, &values);
        for row in 0..weights.rows {
            let sums = &mut states[row * plan.state.floats()..][..channels];
            let row_weights = &weights.floats[row * weights.stride..][..keys.len()];
            for (key, weight) in row_weights.iter().enumerate().filter(|(_, weight)| **weight != 0.0) {
                for (sum, value) in sums.iter_mut().zip(&self.values.floats[key * stride..]) {
                    *sum += if value.is_finite() { 0.0 } else { weight * value };
                }
            }
        }
    }
}

impl Pass<'_> {
    /// `values` are f32 rows of whole vectors, with their stride.
    #[inline(always)]
    fn add_packed_values(&self, weights: &Weights, values: (&[f32], usize), keys: usize, states: &mut [f32]) {
        let channels = self.kernels.padded(self.problem.values.channels());
        let left = Matrix::new(weights.floats, floats([weights.rows, keys], weights.stride));
        let right = Matrix::new(values.0, floats([keys, channels], values.1)).transposed();
        let sums = MatrixMut::new(states, floats([weights.rows, channels], self.plan.state.floats()));
        let product = MicroKernel::new(&left, Right::in_place(&right), sums);
        (self.dense.multiply)(&mut if weights.is_first { product } else { product.accumulating() });
    }
}
