//! Turns a block of logits into softmax weights.

use super::state::{State, exp};
use super::{Bias, holds, max_lane_f32, max_lane_i32};
use crate::attention::Band;
use crate::isa::{Isa, kernel};

/// A logit may exceed its row's reference by this much before the reference is raised. So after the first block, sums
/// are seldom rescaled.
const SLACK: f32 = 3.0;

/// A panel's logits for one block of keys, in rows of whole vectors.
pub struct Logits<'a> {
    pub floats: &'a mut [f32],
    pub stride: usize,
    /// The heads, and the queries of each.
    pub counts: [usize; 2],
    pub band: Band,
    pub bias: Option<Bias<'a>>,
}

impl Logits<'_> {
    #[inline(always)]
    fn rows(&self) -> usize {
        self.counts[0] * self.counts[1]
    }

    /// Zeroes the logits whose bias is minus infinity. NaN or infinity would make their sum NaN.
    #[cold]
    pub fn forget_masked(&mut self) {
        let Some(bias) = self.bias else { return };
        for row in 0..self.rows() {
            let logits = &mut self.floats[row * self.stride..][..self.band.keys];
            for (logit, &bias) in logits.iter_mut().zip(bias.row(row / self.counts[1], row % self.counts[1])) {
                *logit = if bias == f32::NEG_INFINITY { 0.0 } else { *logit };
            }
        }
    }
}

/// Replaces each logit x by `cap * tanh(x / cap)`.
#[inline(always)]
pub fn soft_cap<S: Isa>(isa: S, logits: &mut Logits, cap: f32) {
    let rows = logits.rows();
    let keys = logits.band.keys;
    let stride = logits.stride;
    assert!(holds::<S>(logits.floats, [rows, keys], stride));
    let logits = logits.floats.as_mut_ptr();
    kernel!(isa, {
        // A tiny cap has no finite reciprocal, and its logits are all zero to within f32's precision.
        let quarter = isa.splat_f32((0.25 / cap).min(f32::MAX));
        let cap = isa.splat_f32(cap);
        for row in 0..rows {
            for key in (0..keys).step_by(S::LANES) {
                // SAFETY: the rows have whole vectors.
                unsafe {
                    let at = logits.add(row * stride + key);
                    isa.store(at, isa.mul_f32(tanh_of_four_times(isa, isa.mul_f32(isa.load(at), quarter)), cap));
                }
            }
        }
    })
}

/// Padé's approximant of tanh(x), with its angle doubled twice. Unlike a form with exp, it keeps its relative precision
/// near zero.
#[inline(always)]
fn tanh_of_four_times<S: Isa>(isa: S, x: S::Vector) -> S::Vector {
    let x = isa.clamp_f32(x, isa.splat_f32(-2.5), isa.splat_f32(2.5));
    let square = isa.mul_f32(x, x);
    let one = isa.splat_f32(1.0);
    let odd = isa.mul_add_f32(isa.splat_f32(105.0 / 945.0), square, isa.splat_f32(1.0 / 945.0));
    let even = isa.mul_add_f32(isa.splat_f32(420.0 / 945.0), square, isa.splat_f32(15.0 / 945.0));
    let mut above = isa.mul_f32(x, isa.mul_add_f32(one, square, odd));
    let mut below = isa.mul_add_f32(one, square, even);
    for _ in 0..2 {
        (above, below) =
            (isa.mul_f32(isa.add_f32(above, above), below), isa.mul_add_f32(isa.mul_f32(below, below), above, above));
    }
    isa.div_f32(above, below)
}

/// Adds the bias, and replaces each logit by its weight, which is zero outside the band. It updates the reference and
/// the total of each row's state, and rescales its sums to match. If the block `is_first`, the states hold nothing yet.
#[inline(always)]
pub fn softmax<S: Isa>(isa: S, logits: &mut Logits, state: State, states: &mut [f32], is_first: bool) {
    let rows = logits.rows();
    let keys = logits.band.keys;
    let stride = logits.stride;
    assert!(keys > 0 && holds::<S>(logits.floats, [rows, keys], stride) && rows * state.floats() <= states.len());
    // SAFETY: the logits and the states have these rows.
    unsafe {
        if logits.bias.is_some() {
            add_bias(isa, logits);
        }
        if !logits.band.is_full(logits.counts[1]) {
            hide_outside_band(isa, logits);
        }
        let logits = logits.floats.as_mut_ptr();
        let states = states.as_mut_ptr();
        kernel!(isa, {
            let block = LogitRows { logits, stride, keys, state, states };
            // The maxima and the weights have separate loops, so that the weights do not wait for each maximum.
            for row in (0..rows - rows % 4).step_by(4) {
                block.update_references::<S, 4>(isa, row, is_first);
            }
            for row in rows - rows % 4..rows {
                block.update_references::<S, 1>(isa, row, is_first);
            }
            for row in (0..rows - rows % 4).step_by(4) {
                block.weigh::<S, 4>(isa, row);
            }
            for row in rows - rows % 4..rows {
                block.weigh::<S, 1>(isa, row);
            }
        })
    }
}

/// # Safety
/// The logits have their rows, in whole vectors.
#[inline(always)]
unsafe fn add_bias<S: Isa>(isa: S, logits: &mut Logits) {
    kernel!(isa, {
        let Logits { stride, counts: [heads, queries], band, bias: Some(bias), .. } = *logits else { return };
        let width = band.keys.next_multiple_of(S::LANES);
        let mut row = logits.floats.as_mut_ptr();
        for head in 0..heads {
            for query in 0..queries {
                let bias = bias.row(head, query)[..width].as_ptr();
                for key in (0..width).step_by(S::LANES) {
                    // SAFETY: both rows have this vector.
                    unsafe { isa.store(row.add(key), isa.add_f32(isa.load(row.add(key)), isa.load(bias.add(key)))) };
                }
                row = row.wrapping_add(stride);
            }
        }
    })
}

/// Writes minus infinity over the logits that are outside the band.
///
/// # Safety
/// The logits have their rows, in whole vectors.
#[inline(always)]
unsafe fn hide_outside_band<S: Isa>(isa: S, logits: &mut Logits) {
    kernel!(isa, {
        let Logits { stride, counts: [heads, queries], band, .. } = *logits;
        let hidden = isa.splat_f32(f32::NEG_INFINITY);
        for query in 0..queries {
            let seen = band.of(query..query + 1);
            for head in 0..heads {
                let row = logits.floats.as_mut_ptr().wrapping_add((head * queries + query) * stride);
                // SAFETY: each vector starts below the number of keys.
                unsafe {
                    for key in (0..seen.start).step_by(S::LANES) {
                        isa.store(row.add(key), join(isa, hidden, seen.start - key, isa.load(row.add(key))));
                    }
                    for key in (seen.end - seen.end % S::LANES..band.keys).step_by(S::LANES) {
                        isa.store(
                            row.add(key),
                            join(isa, isa.load(row.add(key)), seen.end.saturating_sub(key), hidden),
                        );
                    }
                }
            }
        }
    })
}

/// Takes the first `lanes` lanes from `first`, and any others from `rest`.
#[inline(always)]
fn join<S: Isa>(isa: S, first: S::Vector, lanes: usize, rest: S::Vector) -> S::Vector {
    isa.xor(isa.keep_bytes(isa.xor(first, rest), 4 * lanes), rest)
}

/// Rows of logits in whole vectors, and their states.
#[derive(Clone, Copy)]
struct LogitRows {
    logits: *mut f32,
    stride: usize,
    keys: usize,
    state: State,
    states: *mut f32,
}

impl LogitRows {
    /// Brings the references of `ROWS` rows near their largest logits, and hides the lanes after the last key.
    ///
    /// # Safety
    /// Those rows exist.
    #[inline(always)]
    unsafe fn update_references<S: Isa, const ROWS: usize>(self, isa: S, first_row: usize, is_first: bool) {
        let LogitRows { stride, keys, state, .. } = self;
        let logits = self.logits.wrapping_add(first_row * stride);
        let last = (keys - 1) / S::LANES * S::LANES;
        let mut most = [isa.zero(); ROWS];
        // SAFETY: each vector starts below the number of keys, in a row that exists.
        unsafe {
            for row in 0..ROWS {
                let at = logits.add(row * stride + last);
                most[row] = join(isa, isa.load(at), keys - last, isa.splat_f32(f32::NEG_INFINITY));
                isa.store(at, most[row]);
            }
            for key in (0..last).step_by(S::LANES) {
                for row in 0..ROWS {
                    most[row] = isa.max_f32(most[row], isa.load(logits.add(row * stride + key)));
                }
            }
            let states = self.states.add(first_row * state.floats());
            if is_first {
                for row in 0..ROWS {
                    let most = max_lane_f32(isa, isa.max_f32(most[row], isa.splat_f32(f32::MIN)));
                    state.start(isa, states.add(row * state.floats()), most);
                }
                return;
            }
            // As integers, only the positive floats are ordered, and that is enough for one test of all rows.
            let mut excess = isa.zero();
            for row in 0..ROWS {
                let reference = *state.reference_at(states.add(row * state.floats()));
                excess = isa.max_i32(excess, isa.add_f32(most[row], isa.splat_f32(-reference)));
            }
            if max_lane_i32(isa, excess) > SLACK.to_bits() as i32 {
                for row in 0..ROWS {
                    let own = states.add(row * state.floats());
                    let most = max_lane_f32(isa, most[row]);
                    if most - *state.reference_at(own) > SLACK {
                        state.raise(isa, own, most);
                    }
                }
            }
        }
    }

    /// Replaces the logits of `ROWS` rows by their weights, and adds those to the totals.
    ///
    /// # Safety
    /// Those rows exist.
    #[inline(always)]
    unsafe fn weigh<S: Isa, const ROWS: usize>(self, isa: S, first_row: usize) {
        let LogitRows { stride, keys, state, .. } = self;
        let mut shifts = [isa.zero(); ROWS];
        let mut totals = [isa.zero(); ROWS];
        // SAFETY: each vector starts below the number of keys, in a row that exists.
        unsafe {
            let logits = self.logits.add(first_row * stride);
            let states = self.states.add(first_row * state.floats());
            for row in 0..ROWS {
                shifts[row] = isa.splat_f32(-*state.reference_at(states.add(row * state.floats())));
            }
            for key in (0..keys).step_by(S::LANES) {
                let mut shifted = shifts;
                for row in 0..ROWS {
                    shifted[row] = isa.add_f32(isa.load(logits.add(row * stride + key)), shifts[row]);
                }
                let weights = exp(isa, shifted);
                for row in 0..ROWS {
                    isa.store(logits.add(row * stride + key), weights[row]);
                    totals[row] = isa.add_f32(totals[row], weights[row]);
                }
            }
            for row in 0..ROWS {
                let total = state.total_at(states.add(row * state.floats()));
                isa.store(total, isa.add_f32(isa.load(total), totals[row]));
            }
        }
    }
}
