//! Rounds a row of the input to i8, with a scale for each group.
//!
//! ```text
//! [group]   [sub-block]   its i8, which are above -128
//!                         minus the centre times their sum: an i32, or an i16 for each half of the words
//!                         their sum, as f32
//!                         for some forms, an i16 multiple for each pair of them
//!           the scale, as f32
//! ```
//!
//! Without VNNI, x86 adds two products of bytes in 16 bits. With wide quants, that sum saturates if the two inputs add
//! up to more than 128 in size. Such a pair, about one in ten of normally distributed ones, is rounded with a step that
//! is just coarse enough. The instruction that widens its sum then multiplies it by that step, at no cost. Every exact
//! way takes four instructions where this takes three.

use super::form::{Form, NESTED_BLOCK, PAIR_UNIT};
use super::operands::{centre, sums_in_pairs};
use crate::isa::{Isa, MAX_LANES, Pairs};
use crate::pack::quantize::{Bytes, Floats, symmetric_scale};
use crate::view::Unaligned;

const MOST_VECTORS: usize = 8;

/// A value for each input of a sub-block.
type SubBlock<S> = [<S as Isa>::Vector; MOST_VECTORS];

/// Fills `to` with whole groups, in sub-blocks of `SIZE`. Inputs past the row's end are zeros.
#[inline(always)]
pub fn quantize<S: Isa, const SIZE: usize>(isa: S, form: &Form, row: Floats, to: Bytes) {
    let mut groups = row.chunks(form.group);
    for to in to.chunks_exact_mut(form.input_bytes(form.group)) {
        let (mut group, mut padded) = (groups.next().unwrap_or_default(), None);
        if group.len() < form.group {
            let padded = padded.insert([Unaligned::new(0.0); NESTED_BLOCK]);
            padded[..group.len()].copy_from_slice(group);
            group = &padded[..form.group];
        }
        let sub_blocks = group.as_chunks::<SIZE>().0;
        let scale = symmetric_scale(largest_size(isa, sub_blocks));
        let (to, terms) = to.split_last_chunk_mut().expect("a group has a scale");
        *terms = scale.to_ne_bytes().map(Unaligned::new);
        for (values, to) in sub_blocks.iter().zip(to.chunks_exact_mut(form.sub_block_input_bytes())) {
            let (mut steps, (quants, to)) = ([isa.zero(); MOST_VECTORS], to.split_at_mut(SIZE));
            let (terms, multiples) = to.split_at_mut(8);
            for vector in 0..SIZE / S::LANES {
                // SAFETY: the vector is within the sub-block.
                steps[vector] =
                    isa.div_f32(unsafe { isa.load(values.as_ptr().add(vector * S::LANES)) }, isa.splat_f32(scale));
            }
            let (start, sum) = if const { S::PAIRS_SATURATE } && form.has_pair_multiples {
                let sum = round_in_pairs::<S, SIZE>(isa, steps, quants, multiples);
                (sum.wrapping_mul(-form.centre), sum as f32 / PAIR_UNIT)
            } else {
                let ([first, second], factor) = (round_alike::<S, SIZE>(isa, steps, quants), -centre::<S>(form));
                let pair = (factor * first) & 0xFFFF | (factor * second) << 16;
                (if sums_in_pairs::<S>(form) { pair } else { factor * (first + second) }, (first + second) as f32)
            };
            terms.copy_from_slice(Unaligned::slice(&[start as u32, sum.to_bits()]));
        }
    }
}

/// Without their signs, floats are ordered as their bits are, with NaN last.
#[inline(always)]
fn largest_size<S: Isa, const SIZE: usize>(isa: S, sub_blocks: &[[Unaligned<f32>; SIZE]]) -> f32 {
    let mut largest = isa.zero();
    for values in sub_blocks {
        let mut own = isa.zero();
        for vector in values.chunks_exact(S::LANES) {
            // SAFETY: the chunk is a whole vector.
            own = isa.max_i32(own, isa.and(unsafe { isa.load(vector.as_ptr()) }, isa.splat(i32::MAX as u32)));
        }
        largest = isa.max_i32(largest, own);
    }
    let (mut lanes, mut bits) = ([0; MAX_LANES], 0);
    // SAFETY: the array holds any vector.
    unsafe { isa.store(lanes.as_mut_ptr(), largest) };
    for lane in 0..S::LANES {
        bits = i32::max(bits, lanes[lane]);
    }
    f32::from_bits(bits as u32)
}

/// Rounds a sub-block. Returns the sum of the inputs in the first half of a word, and that of the others.
#[inline(always)]
fn round_alike<S: Isa, const SIZE: usize>(isa: S, steps: SubBlock<S>, to: Bytes) -> [i32; 2] {
    let (rounded, mut sum) = (round::<S, SIZE>(isa, steps, to), isa.zero());
    for vector in 0..SIZE / S::LANES {
        sum = isa.add_i32(sum, rounded[vector]);
    }
    // Each sum fits in 16 bits, so one addition across the lanes makes both.
    let both = isa.sum_lanes::<Pairs>([isa.mul_i32(sum, repeated(isa, [1, 1, 1 << 16, 1 << 16])); 4])[0] as i32;
    let first = i32::from(both as i16);
    [first, (both - first) >> 16]
}

/// Rounds a sub-block so that no pair saturates, and writes their multiples. Returns the sum of the inputs times those.
#[inline(always)]
fn round_in_pairs<S: Isa, const SIZE: usize>(isa: S, mut steps: SubBlock<S>, to: Bytes, multiples_to: Bytes) -> i32 {
    let (mut multiples, mut halves, mut sum) = (steps, steps, isa.zero());
    for vector in 0..SIZE / S::LANES {
        let pair = isa.and(isa.add_f32(steps[vector], isa.swap_pairs(steps[vector])), isa.splat(i32::MAX as u32));
        // The least multiple that leaves the pair below 128, with a margin for the roundings here.
        let least = isa.truncate_to_i32(isa.mul_add_f32(isa.splat_f32(1.01), pair, isa.splat_f32(PAIR_UNIT / 128.0)));
        multiples[vector] = isa.max_i32(least, isa.splat(PAIR_UNIT as u32));
        let lifted = isa.mul_f32(steps[vector], isa.splat_f32(PAIR_UNIT));
        steps[vector] = isa.div_f32(lifted, isa.i32_to_f32(multiples[vector]));
        // Each lane of a pair gives one byte of its i16.
        let placed = isa.mul_i32(multiples[vector], repeated(isa, [256, 1, 256, 1]));
        halves[vector] = isa.and(isa.shift_right_i32(placed, 8), isa.splat(0xFF));
    }
    store_bytes::<S, SIZE>(isa, halves, 0, multiples_to);
    let rounded = round::<S, SIZE>(isa, steps, to);
    for vector in 0..SIZE / S::LANES {
        // A multiple's high i16 is zero, so this is the product of the low ones.
        sum = isa.dot_pairs(sum, rounded[vector], multiples[vector]);
    }
    isa.sum_lanes::<Pairs>([sum; 4])[0] as i32
}

/// Writes a sub-block's i8, and returns them as i32.
#[inline(always)]
fn round<S: Isa, const SIZE: usize>(isa: S, steps: SubBlock<S>, to: Bytes) -> SubBlock<S> {
    let (mut rounded, mut lifted) = (steps, steps);
    for vector in 0..SIZE / S::LANES {
        let nearest = isa.round_to_i32(steps[vector]);
        rounded[vector] = isa.min_i32(isa.max_i32(nearest, isa.splat(-127i32 as u32)), isa.splat(127));
        lifted[vector] = isa.add_i32(rounded[vector], isa.splat(128));
    }
    store_bytes::<S, SIZE>(isa, lifted, 0x8080_8080, to);
    rounded
}

/// Writes a u8 for each lane, with some bits flipped.
#[inline(always)]
fn store_bytes<S: Isa, const SIZE: usize>(isa: S, lanes: SubBlock<S>, flipped: u32, to: Bytes) {
    assert!(to.len() >= SIZE);
    for part in 0..SIZE.div_ceil(S::BYTES) {
        let bytes = isa.narrow_to_u8([lanes[4 * part], lanes[4 * part + 1], lanes[4 * part + 2], lanes[4 * part + 3]]);
        // SAFETY: no more is written than the sub-block's bytes.
        unsafe { isa.store_up_to(to.as_mut_ptr().add(part * S::BYTES), isa.xor(bytes, isa.splat(flipped)), SIZE) };
    }
}

#[inline(always)]
fn repeated<S: Isa>(isa: S, lanes: [u32; 4]) -> S::Vector {
    // SAFETY: the array holds any vector.
    unsafe { isa.load([lanes; MAX_LANES / 4].as_ptr()) }
}
