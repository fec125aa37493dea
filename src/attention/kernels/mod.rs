//! Attention's own kernels, and their table for one ISA level.

mod in_place;
mod mask;
mod read;
mod softmax;
mod state;

pub(super) use in_place::{Ahead, SoftmaxWeights};
pub(super) use mask::Bias;
pub(super) use softmax::Logits;
pub(super) use state::State;

use super::tensor::Rows;
use crate::isa::{Isa, MAX_LANES, in_register};
use std::ops::Range;

/// The most rows in a panel. It is a multiple of the dense micro-kernel's usual MRs.
pub(super) const MOST_ROWS: usize = 24;
/// The most keys in a block.
pub(super) const MOST_KEYS: usize = 256;

/// Each function is described where it is defined. Strides of floats count floats.
pub struct Kernels {
    lanes: usize,
    pub(super) widen: fn(&Rows, f32, &mut [f32], usize),
    pub(super) transpose: fn(&Rows, &mut [f32], usize),
    pub(super) visible_columns: fn(&Rows, usize, f32) -> Option<Range<usize>>,
    pub(super) dot_keys: fn(&[f32], usize, &Rows, Ahead, &mut [f32], usize),
    pub(super) soft_cap: fn(&mut Logits, f32),
    pub(super) softmax: fn(&mut Logits, State, &mut [f32], bool),
    pub(super) add_values: fn(&SoftmaxWeights, &Rows, [Ahead; 2], State, &mut [f32]),
    pub(super) merge: fn(State, &mut [f32], &[f32]),
    pub(super) normalize: unsafe fn(State, &[f32], f32, &Rows<true>) -> bool,
}

impl Kernels {
    /// # Safety
    /// The result is used only on a CPU that has `S`.
    pub const unsafe fn of<S: Isa>() -> Kernels {
        // SAFETY: these run only through the result, and so on a CPU that has `S`. `normalize` passes its terms on.
        unsafe {
            Kernels {
                lanes: S::LANES,
                widen: |rows, factor, to, stride| read::widen(S::assume(), rows, factor, to, stride),
                transpose: |rows, to, stride| read::transpose(S::assume(), rows, to, stride),
                visible_columns: |mask, count, floor| mask::visible_columns(S::assume(), mask, count, floor),
                dot_keys: |queries, rows, keys, ahead, logits, stride| {
                    in_place::dot_keys(S::assume(), queries, rows, keys, ahead, logits, stride)
                },
                soft_cap: |logits, cap| softmax::soft_cap(S::assume(), logits, cap),
                softmax: |logits, state, states, is_first| {
                    softmax::softmax(S::assume(), logits, state, states, is_first)
                },
                add_values: |weights, values, ahead, state, states| {
                    in_place::add_values(S::assume(), weights, values, ahead, state, states)
                },
                merge: |state, states, others| state::merge(S::assume(), state, states, others),
                normalize: |state, states, fill, output| state::normalize(S::assume(), state, states, fill, output),
            }
        }
    }

    #[inline(always)]
    pub(super) fn lanes(&self) -> usize {
        self.lanes
    }

    /// Rounds up to whole vectors.
    #[inline(always)]
    pub(super) fn padded(&self, floats: usize) -> usize {
        (floats + self.lanes - 1) & !(self.lanes - 1)
    }
}

/// Whether `floats` has so many rows of so many floats, rounded up to whole vectors.
#[inline(always)]
fn holds<S: Isa>(floats: &[f32], [rows, columns]: [usize; 2], stride: usize) -> bool {
    rows > 0 && (rows - 1) * stride + columns.next_multiple_of(S::LANES) <= floats.len()
}

/// Like `step_by`, but the compiler cannot count the steps. So it does not unroll a loop that is too short to repay
/// that.
#[inline(always)]
fn steps(mut range: Range<usize>, step: usize) -> impl Iterator<Item = usize> {
    std::iter::from_fn(
        #[inline(always)]
        move || {
            let current = (range.start < range.end).then_some(range.start)?;
            range.start = in_register(std::ptr::without_provenance(current + step)).addr();
            Some(current)
        },
    )
}

/// Returns the vector's lanes, followed by zeros.
#[inline(always)]
fn lanes<S: Isa>(isa: S, vector: S::Vector) -> [i32; MAX_LANES] {
    let mut lanes = [0; MAX_LANES];
    // SAFETY: no vector is longer.
    unsafe { isa.store(lanes.as_mut_ptr(), vector) };
    lanes
}

/// The greatest of the i32 lanes.
#[inline(always)]
fn max_lane_i32<S: Isa>(isa: S, vector: S::Vector) -> i32 {
    let lanes = lanes(isa, vector);
    let mut most = i32::MIN;
    for lane in 0..S::LANES {
        most = most.max(lanes[lane]);
    }
    most
}

/// The greatest of the f32 lanes. NaN may or may not count as that.
#[inline(always)]
fn max_lane_f32<S: Isa>(isa: S, vector: S::Vector) -> f32 {
    // The compiler vectorizes only an integer maximum. Inverting the magnitude of each negative float makes the bits
    // sort as the floats do.
    let ordered = isa.xor(vector, isa.and(isa.shift_right_i32(vector, 31), isa.splat(i32::MAX as u32)));
    let most = max_lane_i32(isa, ordered);
    f32::from_bits((most ^ (most >> 31 & i32::MAX)) as u32)
}

/// Clears the sign bits. As integers, the results order floats by magnitude, with NaN last.
#[inline(always)]
fn magnitude<S: Isa>(isa: S, vector: S::Vector) -> S::Vector {
    isa.and(vector, isa.splat(i32::MAX as u32))
}
