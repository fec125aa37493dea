//! A row's running state in the online softmax, and how it becomes the row's output.

use super::{MOST_ROWS, lanes, magnitude, max_lane_i32, steps};
use crate::attention::tensor::{Rows, SPAN};
use crate::epilogue::activations::exp2;
use crate::isa::{Float, Isa, MAX_LANES, kernel};
use std::f32::consts::LOG2_E;

/// The layout of a row's state. A key's weight is `exp(logit - reference)`.
///
/// ```text
/// | the weighted sum of the values | the total weight, spread over a vector | the reference |
/// ```
///
/// Each part is padded to `MAX_LANES`. The reference is near the largest logit, and never minus infinity.
#[derive(Clone, Copy)]
pub struct State {
    channels: usize,
    total: usize,
}

impl State {
    pub fn new(channels: usize) -> State {
        State { channels, total: channels.next_multiple_of(MAX_LANES) }
    }

    #[inline(always)]
    pub fn floats(self) -> usize {
        self.total + 2 * MAX_LANES
    }

    #[inline(always)]
    pub fn reference(self, states: &[f32], row: usize) -> f32 {
        states[row * self.floats() + self.total + MAX_LANES]
    }

    /// Resets the states to those of rows that have met no key.
    pub fn clear(self, states: &mut [f32]) {
        for state in states.chunks_exact_mut(self.floats()) {
            state.fill(0.0);
            state[self.total + MAX_LANES] = f32::MIN;
        }
    }

    /// Turns zeros into the state of a row that has met one key, with this logit and a value of zero.
    pub fn set_sink(self, state: &mut [f32], logit: f32) {
        state[self.total] = if logit == f32::NEG_INFINITY { 0.0 } else { 1.0 };
        state[self.total + MAX_LANES] = logit.clamp(f32::MIN, f32::MAX);
    }

    #[inline(always)]
    pub(super) fn total_at(self, state: *mut f32) -> *mut f32 {
        state.wrapping_add(self.total)
    }

    #[inline(always)]
    pub(super) fn reference_at(self, state: *mut f32) -> *mut f32 {
        state.wrapping_add(self.total + MAX_LANES)
    }

    /// Sets the reference and a total of zero. The sums are left to the first product.
    ///
    /// # Safety
    /// The state is writable.
    #[inline(always)]
    pub(super) unsafe fn start<S: Isa>(self, isa: S, state: *mut f32, reference: f32) {
        // SAFETY: both lie within the state.
        unsafe {
            isa.store(self.total_at(state), isa.zero());
            *self.reference_at(state) = reference;
        }
    }

    /// Changes to a reference that is no lower, and rescales the sums and the total to match.
    ///
    /// # Safety
    /// The state is readable and writable.
    #[inline(always)]
    pub(super) unsafe fn raise<S: Isa>(self, isa: S, state: *mut f32, reference: f32) {
        // SAFETY: the sums and the total are whole vectors within the state.
        unsafe {
            let [factor] = exp(isa, [isa.splat_f32(self.reference_at(state).replace(reference) - reference)]);
            for offset in self.vectors::<S>() {
                isa.store(state.add(offset), isa.mul_f32(isa.load(state.add(offset)), factor));
            }
        }
    }

    /// Returns the offsets of the vectors of the sums and of the total.
    #[inline(always)]
    fn vectors<S: Isa>(self) -> impl Iterator<Item = usize> {
        let count = self.channels.div_ceil(S::LANES);
        (0..count + 1).map(move |vector| if vector < count { vector * S::LANES } else { self.total })
    }
}

/// Raises e to powers that are not large. The result is exactly zero below -88, and NaN stays NaN.
#[inline(always)]
pub fn exp<S: Isa, const COUNT: usize>(isa: S, mut powers: [S::Vector; COUNT]) -> [S::Vector; COUNT] {
    for vector in 0..COUNT {
        let power = isa.mul_f32(powers[vector], isa.splat_f32(LOG2_E));
        // At -127 the exponent's bits are all zero.
        powers[vector] = isa.max_f32(isa.splat_f32(-127.0), power);
    }
    exp2(isa, powers)
}

/// Adds to each of `states` the keys that the same row of `others` has met.
#[inline(always)]
pub fn merge<S: Isa>(isa: S, state: State, states: &mut [f32], others: &[f32]) {
    assert!(others.len() >= states.len());
    kernel!(
        isa,
        for row in 0..states.len() / state.floats() {
            let references = [state.reference(states, row), state.reference(others, row)];
            let reference = references[0].max(references[1]);
            let factors =
                exp(isa, [isa.splat_f32(references[0] - reference), isa.splat_f32(references[1] - reference)]);
            // SAFETY: both have this row's state.
            unsafe {
                let own = states.as_mut_ptr().add(row * state.floats());
                let other = others.as_ptr().add(row * state.floats());
                *state.reference_at(own) = reference;
                for offset in state.vectors::<S>() {
                    let scaled = isa.mul_f32(isa.load(own.add(offset)), factors[0]);
                    isa.store(own.add(offset), isa.mul_add_f32(scaled, isa.load(other.add(offset)), factors[1]));
                }
            }
        }
    )
}

/// Writes each row's sums divided by its total weight, or `fill` if that is zero. Returns whether all the quotients are
/// finite.
///
/// # Safety
/// The output is f32, and nothing else reaches its rows.
#[inline(always)]
pub unsafe fn normalize<S: Isa>(isa: S, state: State, states: &[f32], fill: f32, output: &Rows<true>) -> bool {
    let rows = output.count();
    let states = &states[..output.count() * state.floats()];
    assert!(output.channels() == state.channels && rows <= MOST_ROWS);
    kernel!(isa, {
        let output = *output;
        let states = states.as_ptr();
        let mut factors = [0f32; MOST_ROWS];
        let mut has_empty_row = false;
        for first in (0..rows).step_by(4) {
            let mut totals = [isa.zero(); 4];
            for row in 0..4 {
                // SAFETY: the states have this row.
                totals[row] =
                    unsafe { isa.load(states.add((first + row).min(rows - 1) * state.floats() + state.total)) };
            }
            let totals = isa.sum_lanes::<Float>(totals);
            for row in 0..4 {
                factors[first + row] = 1.0 / f32::from_bits(totals[row]);
                has_empty_row |= totals[row] == 0;
            }
        }

        // NaN or infinity in any quotient stays in this sum. An overflow of the sum itself only costs a second pass.
        let mut sum = isa.zero();
        let whole = if has_empty_row { 0 } else { output.whole_spans() };
        output.for_each(
            #[inline(always)]
            |row, to| {
                // SAFETY: there is a factor for each row, and its state and its output have these spans.
                unsafe {
                    let own = states.add(row * state.floats());
                    let factor = isa.splat_f32(*factors.get_unchecked(row));
                    for channel in steps(0..whole, SPAN) {
                        let mut span_sum = isa.splat_f32(-0.0);
                        for vector in 0..SPAN / S::LANES {
                            let floats = isa.mul_f32(isa.load(own.add(channel + vector * S::LANES)), factor);
                            isa.store(to.add(4 * (channel + vector * S::LANES)), floats);
                            span_sum = isa.add_f32(span_sum, floats);
                        }
                        sum = isa.add_f32(sum, span_sum);
                    }
                }
            },
        );
        if whole < state.channels {
            output.for_each(
                #[inline(always)]
                |row, to| {
                    for channel in steps(whole..state.channels, S::LANES) {
                        let mut floats = isa.splat_f32(fill);
                        // SAFETY: the row's state has whole vectors, and its output has this channel.
                        unsafe {
                            if factors[row] != f32::INFINITY {
                                floats = isa.mul_f32(
                                    isa.load(states.add(row * state.floats() + channel)),
                                    isa.splat_f32(factors[row]),
                                );
                                sum = isa.add_f32(sum, floats);
                            }
                            scatter(isa, &output, to, channel, floats);
                        }
                    }
                },
            );
        }
        max_lane_i32(isa, magnitude(isa, sum)) < f32::INFINITY.to_bits() as i32
    })
}

/// Writes the lanes that a row has channels for, from `first` on.
///
/// # Safety
/// `row` is one of the rows, which are f32 and may be written.
#[inline(always)]
unsafe fn scatter<S: Isa>(isa: S, rows: &Rows<true>, row: *mut u8, first: usize, floats: S::Vector) {
    let count = S::LANES.min(rows.channels() - first);
    // SAFETY: the row has these channels.
    unsafe {
        if rows.channels_adjoin() {
            return isa.store_up_to(row.add(4 * first), floats, 4 * count);
        }
        for (lane, bits) in lanes(isa, floats).into_iter().take(count).enumerate() {
            row.add((first + lane) * rows.step()).cast::<i32>().write_unaligned(bits);
        }
    }
}
