//! Both products for a few rows. The lanes run along the channels, and each key or value is converted in registers,
//! once for up to four rows. These loops wait for memory, so for each row that they read they prefetch one that is
//! needed later.

use super::read::{Stored, with_storage};
use super::{State, holds, steps};
use crate::attention::tensor::{Rows, SPAN};
use crate::isa::{Float, Isa, kernel, prefetch, with_const};
use crate::os::CACHE_LINE;
use std::mem::MaybeUninit;
use std::ops::Range;

/// Rows to prefetch, which need not exist. The stride is in bytes.
#[derive(Clone, Copy)]
pub struct Ahead {
    pub first: *const u8,
    pub stride: usize,
}

impl Ahead {
    /// Returns the part that a pass over some channels of the values prefetches. These rows are taken to have the
    /// values' sizes.
    #[inline(always)]
    fn share<T: Stored>(self, values: &Rows, channels: Range<usize>) -> Ahead {
        let bytes = |channels: usize| channels * T::STORAGE.bytes(SPAN) / SPAN;
        if self.stride != bytes(values.channels()) {
            return Ahead { first: self.first.wrapping_add(bytes(channels.start)), ..self };
        }
        // Memory is fastest when it is read in order and at an even pace. So contiguous rows are divided among the
        // passes by address, not by channel.
        Ahead { first: self.first.wrapping_add(bytes(channels.start) * values.count()), stride: bytes(channels.len()) }
    }

    /// Prefetches so many channels of a row, from the channel `first` on.
    #[inline(always)]
    fn prefetch<T: Stored>(&self, row: usize, first: usize, channels: usize) {
        let address = self.first.wrapping_add(row.wrapping_mul(self.stride)).wrapping_add(T::STORAGE.bytes(first));
        for line in 0..T::STORAGE.bytes(channels).div_ceil(CACHE_LINE).max(1) {
            prefetch(address.wrapping_add(line * CACHE_LINE));
        }
    }
}

/// Returns the next MR, given the rows that are left. A last row on its own would convert every key or value again.
#[inline(always)]
fn tile_rows(left: usize) -> usize {
    if left == 5 || left == 6 { 3 } else { left.min(4) }
}

/// Whether so many rows can each keep so many vectors of sums in registers, beside the operands and any scales.
const fn fits<S: Isa, T: Stored>(rows: usize, vectors: usize) -> bool {
    let scales = if T::HAS_BLOCKS { 2 } else { 0 };
    (rows + 1) * vectors + 1 + scales <= S::REGISTERS
}

/// Writes the dot products of `rows` adjoining queries with keys that `are_vectors`, and anything after them up to
/// whole vectors.
#[inline(always)]
pub fn dot_keys<S: Isa>(
    isa: S,
    queries: &[f32],
    rows: usize,
    keys: &Rows,
    ahead: Ahead,
    logits: &mut [f32],
    stride: usize,
) {
    assert!(keys.are_vectors(S::LANES) && holds::<S>(queries, [rows, keys.channels()], keys.channels()));
    assert!(holds::<S>(logits, [rows, keys.count()], stride));
    let mut row = 0;
    while row < rows {
        let queries = queries[row * keys.channels()..].as_ptr();
        let logits = logits[row * stride..].as_mut_ptr();
        let count = tile_rows(rows - row);
        with_storage!(keys.storage(), |T| with_const!(ROWS = count, [1, 2, 3, 4] if true, {
            // SAFETY: the sizes were checked for these rows.
            kernel!(isa, unsafe {
                if const { fits::<S, T>(ROWS, 4) } {
                    dot_tiles::<S, T, ROWS, 4>(isa, queries, *keys, ahead, logits, stride)
                } else {
                    dot_tiles::<S, T, ROWS, 2>(isa, queries, *keys, ahead, logits, stride)
                }
            })
        }));
        row += count;
    }
}

/// # Safety
/// The keys `are_vectors` of `T`. There are `ROWS` adjoining queries, and as many rows of logits of whole vectors.
#[inline(always)]
unsafe fn dot_tiles<S: Isa, T: Stored, const ROWS: usize, const KEYS: usize>(
    isa: S,
    queries: *const f32,
    keys: Rows,
    ahead: Ahead,
    logits: *mut f32,
    stride: usize,
) {
    /// Summing the lanes of so many keys in a loop of its own keeps its long chains out of the way of the
    /// multiply-adds.
    const CHUNK: usize = 16;
    let mut products = [[MaybeUninit::<S::Vector>::uninit(); CHUNK]; ROWS];
    for start in steps(0..keys.count(), CHUNK) {
        let count = CHUNK.min(keys.count() - start).next_multiple_of(4);
        // SAFETY: the first loop writes each product that the second reads, and the logits have room for fours.
        unsafe {
            for first in steps(0..count, KEYS) {
                let sums = dot_tile::<S, T, ROWS, KEYS>(isa, queries, &keys, start + first, ahead);
                for row in 0..ROWS {
                    products[row].as_mut_ptr().add(first).cast::<[S::Vector; KEYS]>().write(sums[row]);
                }
            }
            for first in steps(0..count, 4) {
                for row in 0..ROWS {
                    let totals =
                        isa.sum_lanes::<Float>(products[row].as_ptr().add(first).cast::<[S::Vector; 4]>().read());
                    logits.add(row * stride + start + first).cast::<[u32; 4]>().write(totals);
                }
            }
        }
    }
}

/// The products of each query with the keys from `first` on, whose lanes have yet to be summed. The last key is
/// repeated.
///
/// # Safety
/// The keys `are_vectors` of `T`, and there are `ROWS` adjoining queries.
#[inline(always)]
unsafe fn dot_tile<S: Isa, T: Stored, const ROWS: usize, const KEYS: usize>(
    isa: S,
    queries: *const f32,
    keys: &Rows,
    first: usize,
    ahead: Ahead,
) -> [[S::Vector; KEYS]; ROWS] {
    let channels = keys.channels();
    let whole = keys.whole_spans();
    let mut addresses = [keys.address(0, 0); KEYS];
    for key in 0..KEYS {
        addresses[key] = keys.address(0, (first + key).min(keys.count() - 1));
    }
    let mut sums = [[isa.zero(); KEYS]; ROWS];
    macro_rules! add_products {
        ($channel:expr, $vectors:expr) => {
            for key in 0..KEYS {
                ahead.prefetch::<T>(first + key, $channel, $vectors * S::LANES);
            }
            for vector in 0..$vectors {
                let mut loaded = [isa.zero(); ROWS];
                // SAFETY: the queries and the keys have this vector.
                unsafe {
                    for row in 0..ROWS {
                        loaded[row] = isa.load(queries.add(row * channels + $channel + vector * S::LANES));
                    }
                    for key in 0..KEYS {
                        let floats = T::read(isa, addresses[key], $channel, vector);
                        for row in 0..ROWS {
                            sums[row][key] = isa.mul_add_f32(sums[row][key], loaded[row], floats);
                        }
                    }
                }
            }
        };
    }
    for channel in steps(0..whole, SPAN) {
        add_products!(channel, SPAN / S::LANES);
    }
    if const { !T::HAS_BLOCKS } {
        for channel in steps(whole..channels, S::LANES) {
            add_products!(channel, 1);
        }
    }
    sums
}

/// A weight for each row and key.
#[derive(Clone, Copy)]
pub struct SoftmaxWeights<'a> {
    pub floats: &'a [f32],
    pub rows: usize,
    pub stride: usize,
    /// Whether the states have no sums yet.
    pub is_first: bool,
}

/// Adds the weighted sum of values that `are_vectors` to each row's state. Each half of the rows prefetches one of
/// `ahead`.
#[inline(always)]
pub fn add_values<S: Isa>(
    isa: S,
    weights: &SoftmaxWeights,
    values: &Rows,
    ahead: [Ahead; 2],
    state: State,
    states: &mut [f32],
) {
    assert!(values.are_vectors(S::LANES) && holds::<S>(weights.floats, [weights.rows, values.count()], weights.stride));
    assert!(holds::<S>(states, [weights.rows, values.channels()], state.floats()));
    let mut row = 0;
    while row < weights.rows {
        let count = tile_rows(weights.rows - row);
        let weights = &SoftmaxWeights { floats: &weights.floats[row * weights.stride..], ..*weights };
        let ahead = ahead[usize::from(2 * row + count > weights.rows)];
        let sums = (states[row * state.floats()..].as_mut_ptr(), state.floats());
        with_storage!(values.storage(), |T| with_const!(ROWS = count, [1, 2, 3, 4] if true, kernel!(isa, {
            let weights = *weights;
            let values = *values;
            let mut channel = 0;
            macro_rules! take_vectors {
                ($vectors:literal if $condition:expr) => {
                    while const { $condition } && channel + $vectors * S::LANES <= values.channels() {
                        // SAFETY: the sizes were checked for these rows. In blocks the widths are falling powers of
                        // two, so a tile starts a block or lies within one.
                        unsafe { add_tile::<S, T, ROWS, $vectors>(isa, &weights, &values, ahead, channel, sums) };
                        channel += $vectors * S::LANES;
                    }
                };
            }
            take_vectors!(4 if fits::<S, T>(ROWS, 4));
            take_vectors!(3 if !T::HAS_BLOCKS && fits::<S, T>(ROWS, 3) && !fits::<S, T>(ROWS, 4));
            take_vectors!(2 if true);
            take_vectors!(1 if !T::HAS_BLOCKS);
        })));
        row += count;
    }
}

/// # Safety
/// The weights and the sums have `ROWS` rows. The sums and the values have these vectors, as [`Stored::read`] needs
/// them.
#[inline(always)]
unsafe fn add_tile<S: Isa, T: Stored, const ROWS: usize, const VECTORS: usize>(
    isa: S,
    weights: &SoftmaxWeights,
    values: &Rows,
    ahead: Ahead,
    channel: usize,
    (to, stride): (*mut f32, usize),
) {
    let ahead = ahead.share::<T>(values, channel..channel + VECTORS * S::LANES);
    let mut sums = [[isa.zero(); VECTORS]; ROWS];
    // SAFETY: these are this function's terms.
    unsafe {
        for key in 0..values.count() {
            let address = values.address(0, key);
            ahead.prefetch::<T>(key, 0, VECTORS * S::LANES);
            let mut floats = [isa.zero(); VECTORS];
            for vector in 0..VECTORS {
                floats[vector] = T::read(isa, address, channel, vector);
            }
            for row in 0..ROWS {
                let weight = isa.splat_f32(*weights.floats.get_unchecked(row * weights.stride + key));
                for vector in 0..VECTORS {
                    sums[row][vector] = isa.mul_add_f32(sums[row][vector], weight, floats[vector]);
                }
            }
        }
        for row in 0..ROWS {
            for vector in 0..VECTORS {
                let to = to.add(row * stride + channel + vector * S::LANES);
                let sum = sums[row][vector];
                isa.store(to, if weights.is_first { sum } else { isa.add_f32(sum, isa.load(to)) });
            }
        }
    }
}
