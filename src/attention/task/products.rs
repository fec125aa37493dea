//! The two products of a step: queries by keys, and weights by values. Each uses the dense micro-kernel or reads its
//! tensor in place.

use super::Task;
use crate::attention::kernels::{Ahead, SoftmaxWeights};
use crate::attention::pass::AttentionPass;
use crate::attention::plan::Panel;
use crate::attention::tensor::{Rows, Tensor};
use crate::formats::dense::kernels::{MicroKernel, Right};
use crate::view::{Element, Layout, Matrix, MatrixMut};
use std::ops::Range;

/// Row-major f32, with rows `stride` floats apart.
#[inline(always)]
fn floats(sizes: [usize; 2], stride: usize) -> Layout {
    Layout::new(Element::F32, true, sizes, stride)
}

impl Task<'_> {
    /// Returns the keys or values to prefetch while a head's block is read.
    #[inline(always)]
    fn ahead(&self, tensor: &Tensor, key_head: usize) -> Ahead {
        let item = self.assignment.item;
        let heads = &self.assignment.key_heads;
        let [_, head_stride, stride, _] = tensor.strides;
        let next_block = tensor.address(item, heads.start, self.block.end);
        // If a token's heads are contiguous, prefetching in the order of addresses is faster than head by head.
        if self.pass.plan.reads_keys_in_place && heads.len() * head_stride == stride {
            let earlier = (key_head - heads.start) * self.pass.plan.block;
            return Ahead { first: next_block.wrapping_add(earlier.wrapping_mul(head_stride)), stride: head_stride };
        }
        let is_last = key_head + 1 == heads.end;
        Ahead { first: if is_last { next_block } else { tensor.address(item, key_head + 1, self.block.start) }, stride }
    }

    /// Brings these keys of the block into `transposed_keys`, and their values into `values` unless those are read in
    /// place.
    #[inline(always)]
    fn pack(&mut self, panel: &Panel, keys: &Range<usize>) {
        let AttentionPass { problem, plan, kernels, .. } = self.pass;
        if !(self.packed.start..=self.packed.end).contains(&keys.start) {
            self.packed = keys.start..keys.start;
        }
        if keys.end <= self.packed.end {
            return;
        }
        let missing = self.packed.end..self.block.end.min(keys.start + kernels.padded(keys.len()));
        let column = missing.start - self.block.start;
        let heads = panel.key_head..panel.key_head + 1;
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
    pub(super) fn multiply_keys(&mut self, panel: &Panel, slot: usize, keys: Range<usize>) {
        let AttentionPass { problem, plan, kernels, dense, .. } = self.pass;
        let rows = panel.rows();
        let first_query = slot * plan.panel_rows() * self.queries.stride;
        if plan.reads_keys_in_place {
            let ahead = self.ahead(&problem.keys, panel.key_head);
            let keys = problem.keys.rows(panel.item, panel.key_head..panel.key_head + 1, keys);
            let queries = &self.queries.floats[first_query..];
            let keys = self.keys.vectors(kernels, keys);
            return (kernels.dot_keys)(queries, rows, &keys, ahead, self.logits.floats, self.logits.stride);
        }
        self.pack(panel, &keys);
        let channels = problem.keys.channels();
        let columns = kernels.padded(keys.len());
        let queries = Matrix::new(&self.queries.floats[first_query..], floats([rows, channels], self.queries.stride));
        let transposed = &self.transposed_keys.floats[keys.start - self.block.start..];
        let transposed = Matrix::new(transposed, floats([channels, columns], self.transposed_keys.stride));
        let logits = MatrixMut::new(&mut *self.logits.floats, floats([rows, columns], self.logits.stride));
        (dense.multiply)(&mut MicroKernel::new(&queries, Right::in_place(&transposed.transposed()), logits));
    }

    /// Adds these keys' values, times the weights in `logits`, to the panel's states.
    #[inline(always)]
    pub(super) fn multiply_values(&mut self, panel: &Panel, slot: usize, keys: Range<usize>, is_first: bool) {
        let AttentionPass { problem, plan, kernels, .. } = self.pass;
        // Transposing the keys is too quick to hide their wait for memory, so half of the rows prefetch those.
        let later = if plan.reads_keys_in_place { &problem.values } else { &problem.keys };
        let ahead = [self.ahead(&problem.values, panel.key_head), self.ahead(later, panel.key_head)];
        let weights =
            SoftmaxWeights { floats: self.logits.floats, rows: panel.rows(), stride: self.logits.stride, is_first };
        let states = &mut self.states[slot * plan.panel_floats()..];
        if plan.reads_values_in_place {
            let values = problem.values.rows(panel.item, panel.key_head..panel.key_head + 1, keys);
            (kernels.add_values)(&weights, &self.values.vectors(kernels, values), ahead, plan.state, states);
        } else {
            let values = &self.values.floats[(keys.start - self.block.start) * self.values.stride..];
            self.pass.add_packed_values(&weights, (values, self.values.stride), keys.len(), states);
        }
    }

    /// As `multiply_values`, except that NaN and infinity are added only where their weight is not zero.
    #[cold]
    pub(super) fn multiply_values_carefully(&mut self, panel: &Panel, slot: usize, keys: Range<usize>, is_first: bool) {
        let AttentionPass { problem, plan, kernels, .. } = self.pass;
        let weights =
            SoftmaxWeights { floats: self.logits.floats, rows: panel.rows(), stride: self.logits.stride, is_first };
        let states = &mut self.states[slot * plan.panel_floats()..];
        let values = problem.values.rows(panel.item, panel.key_head..panel.key_head + 1, keys.clone());
        let stride = self.values.stride;
        let channels = values.channels();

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

impl AttentionPass<'_> {
    /// `values` are f32 rows of whole vectors, with their stride.
    #[inline(always)]
    fn add_packed_values(&self, weights: &SoftmaxWeights, values: (&[f32], usize), keys: usize, states: &mut [f32]) {
        let channels = self.kernels.padded(self.problem.values.channels());
        let left = Matrix::new(weights.floats, floats([weights.rows, keys], weights.stride));
        let right = Matrix::new(values.0, floats([keys, channels], values.1)).transposed();
        let sums = MatrixMut::new(states, floats([weights.rows, channels], self.plan.state.floats()));
        let product = MicroKernel::new(&left, Right::in_place(&right), sums);
        (self.dense.multiply)(&mut if weights.is_first { product } else { product.accumulating() });
    }
}
