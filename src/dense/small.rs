//! Products so small that the blocking would take as long as the arithmetic. Each is a single call of the tile.

use super::Product;
use super::factor::{Packed, pack_right, panels};
use super::tile::{Left, Right, Sums, Tile};
use crate::epilogue::Strip;
use crate::error::Result;
use crate::isa::tuning::{SMALL_DEPTH_BYTES, SMALL_SIZE, dense_cycles};
use crate::isa::{Arithmetic, Float, Isa, Level, dispatch, with_integer_arithmetic};
use crate::matrix::{Element, Order, View};
use crate::scratch::{Scratch, with_scratch};
use crate::threads::Threads;
use std::ops::Range;

impl Product<'_> {
    #[inline(always)]
    pub(super) fn is_small(&self) -> bool {
        self.rows.max(self.columns) <= SMALL_SIZE
            && (1..=SMALL_DEPTH_BYTES).contains(&(self.depth * self.left.element().size()))
            && !(self.wide || self.output.transposed)
            && self.left.in_place().is_some()
            && self.right.operand.gather.is_none()
    }

    /// # Safety
    /// As for [`Product::run`], and it `is_small` but not empty.
    #[inline(always)]
    pub(super) unsafe fn run_small<S: Isa>(&self, isa: S) -> Result {
        let left = self.left.element();
        // SAFETY: the caller's promise.
        with_scratch(|scratch| unsafe {
            if left.is_float() {
                return self.run_one_tile::<_, Float>(isa.base(), scratch);
            }
            with_integer_arithmetic!(S, left == Element::U8, |A| self.run_one_tile::<S, A>(isa, scratch))
        })
    }

    /// # Safety
    /// As for `run_small`.
    #[inline(never)]
    unsafe fn run_one_tile<S: Isa, A: Arithmetic>(&self, isa: S, mut scratch: Scratch) {
        let Product { rows, columns, depth, ref left, ref right, ref output, .. } = *self;
        let shifts = (left.shift::<S, A>(true), right.shift::<S, A>(false));
        let (mut row_edge, mut column_edge) = (left.edge(0..rows, shifts.0), right.edge(0..columns, shifts.1));
        let needs_sums = (!A::FLOAT && column_edge.has_offsets(), !A::FLOAT && row_edge.has_offsets());
        let row_sums = left.edge_sums(&mut row_edge, needs_sums.0, &mut scratch);
        let column_sums = right.edge_sums(&mut column_edge, needs_sums.1, &mut scratch);
        let words = depth.div_ceil(A::GROUP);
        // SAFETY: the caller's promise, and each buffer is used within the size that it was taken with.
        unsafe {
            for sums in [row_sums, column_sums] {
                if !sums.is_null() {
                    sums.cast::<[i32; SMALL_SIZE]>().write([0; _]);
                }
            }
            let vectors = right.packed_vectors::<S>(0, 0).unwrap_or_else(|| {
                let to = panels::<S>(scratch.take(SMALL_SIZE * (words + 1) * 4), columns, words);
                pack_right::<S, A>(isa, right.operand.view, (columns, depth), shifts.1, to, column_sums);
                Right::packed(&to)
            });
            let direct = output.takes_raw_sums() && needs_sums == (false, false);
            let sums = match direct {
                true => Sums { data: output.data, stride: output.stride },
                false => Sums { data: scratch.take(4 * SMALL_SIZE * rows), stride: 4 * SMALL_SIZE },
            };
            let left = left.band::<S, A>(isa, 0..rows, 0..depth, shifts.0, row_sums, &mut scratch);
            let tile = Tile { left, right: vectors, rows, columns, words, earlier: Sums::NONE, sums, padded: !direct };
            if const { A::FLOAT } && direct {
                tile.run_floats(isa)
            } else {
                tile.run::<S, A>(isa)
            }
            if !direct {
                let (data, stride) = (sums.data, sums.stride);
                output
                    .write(isa, &Strip { data, stride, rows: row_edge, columns: column_edge, depth, converted: false });
            }
        }
    }
}

/// A batch of small f32 products whose sums are their row-major outputs, so that the tile reads and writes in place.
/// Strides are in elements.
#[derive(Clone, Copy)]
pub struct SmallProducts {
    pub batch: usize,
    pub rows: usize,
    pub columns: usize,
    pub depth: usize,
    pub left: View,
    /// Its lines run across the depth.
    pub right: View,
    pub output: *mut f32,
    pub output_stride: usize,
    /// Of the left operand, the right one and the output.
    pub batch_strides: [usize; 3],
}

// SAFETY: threads write the outputs of different items.
unsafe impl Sync for SmallProducts {}

impl SmallProducts {
    /// Computes some of the items.
    ///
    /// # Safety
    /// The operands and the outputs have these sizes, none of which is zero, and the outputs overlap nothing.
    #[inline(always)]
    pub unsafe fn run(&self, level: Level, items: Range<usize>) {
        debug_assert!(self.right.order == Order::AcrossDepth);
        let mut tile = Tile {
            left: Left::in_place(&self.left),
            right: Right::in_place(&self.right),
            rows: self.rows,
            columns: self.columns,
            words: self.depth,
            earlier: Sums::NONE,
            sums: Sums { data: self.output.cast(), stride: 4 * self.output_stride },
            padded: false,
        };
        dispatch!(level, |isa| for item in items {
            tile.left.data = self.left.data.wrapping_add(4 * item * self.batch_strides[0]);
            tile.right.data = self.right.data.wrapping_add(4 * item * self.batch_strides[1]);
            tile.sums.data = self.output.wrapping_add(item * self.batch_strides[2]).cast();
            // SAFETY: the caller's promise.
            unsafe { tile.run_floats(isa) };
        })
    }

    /// Shares the items among threads.
    ///
    /// # Safety
    /// As for `run`.
    pub unsafe fn share(&self, level: Level, threads: &Threads) -> Result<&'static str> {
        fn cycles<S: Isa>(_: S, products: &SmallProducts) -> f32 {
            products.batch as f32 * dense_cycles::<S, Float>(products.rows, products.columns, products.depth)
        }
        let count = threads.count_for(dispatch!(level, |isa| cycles(isa, self)));
        let share = self.batch.div_ceil(count);
        // SAFETY: the caller's promise, and the tasks' items are disjoint.
        threads.run(count, count, |task, _| unsafe {
            self.run(level, task * share..self.batch.min((task + 1) * share))
        })?;
        Ok("small")
    }
}

/// Small f32 weights, prepacked on the right, whose sums start from the bias and are the row-major outputs.
pub struct SmallLayer(Tile);

impl SmallLayer {
    /// None unless the sizes, which are not zero, are small. The bias is null, or has whole vectors.
    pub fn new(weights: Packed, bias: *const u8, columns: usize, depth: usize) -> Option<SmallLayer> {
        (columns.max(depth) <= SMALL_SIZE).then_some(SmallLayer(Tile {
            left: Left::rows(std::ptr::null(), 0),
            right: weights.vectors(),
            rows: 0,
            columns,
            words: depth,
            earlier: Sums { data: bias.cast_mut(), stride: 0 },
            sums: Sums::NONE,
            padded: false,
        }))
    }

    /// Each address comes with its stride in elements.
    ///
    /// # Safety
    /// The weights were packed for this level and, like the bias, are live. The input and the output have `rows` rows.
    #[inline(always)]
    pub unsafe fn run(&self, level: Level, rows: usize, input: (*const u8, usize), output: (*mut u8, usize)) {
        let (left, sums) = (Left::rows(input.0, 4 * input.1), Sums { data: output.0, stride: 4 * output.1 });
        let tile = Tile { left, rows, sums, ..self.0 };
        // SAFETY: the caller's promise.
        dispatch!(level, |isa| unsafe { tile.run_floats(isa) })
    }
}
