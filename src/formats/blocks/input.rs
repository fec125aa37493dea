//! Rounds a row of the input to i8, with a scale for each group.
//!
//! ```text
//! [group]   [sub-block]   its i8, which are above -128
//!                         minus the centre times their sum: an i32, or an i16 for each half of the KR groups
//!                         their sum, as f32
//!                         for some forms, a byte of mask for each of them
//!           the scale, as f32
//! ```
//!
//! Without VNNI, x86 adds two products of bytes in 16 bits. With wide quants, that sum can saturate unless the two
//! inputs have opposite signs. So they are given such signs, by the identity `x * q = -x * (255 - q) + 255 * x`. The
//! mask of a negated input is all ones, which turns `q` into `255 - q`, and the last term joins the one that the sums
//! start from. That is exact, and unlike `vpsignb`, the XOR does not compete with the products for their ports.

use super::form::{Form, NESTED_BLOCK};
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
            let (quants, to) = to.split_at_mut(SIZE);
            let (terms, masks) = to.split_at_mut(8);
            let mut rounded = round(isa, values, scale);
            let [first, second] = sums_of_halves::<S, SIZE>(isa, rounded);
            let (sum, factor) = (first + second, -centre::<S>(form));
            let start = if const { S::PAIRS_SATURATE } && form.has_masks {
                factor * sum + 255 * alternate_signs::<S, SIZE>(isa, &mut rounded, masks)
            } else if sums_in_pairs::<S>(form) {
                (factor * first) & 0xFFFF | (factor * second) << 16
            } else {
                factor * sum
            };
            store_bytes::<S, SIZE>(isa, rounded, quants);
            terms.copy_from_slice(Unaligned::slice(&[start as u32, (sum as f32).to_bits()]));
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

#[inline(always)]
fn round<S: Isa, const SIZE: usize>(isa: S, values: &[Unaligned<f32>; SIZE], scale: f32) -> SubBlock<S> {
    let mut rounded = [isa.zero(); MOST_VECTORS];
    for vector in 0..SIZE / S::LANES {
        // SAFETY: the vector is within the sub-block.
        let floats = unsafe { isa.load(values.as_ptr().add(vector * S::LANES)) };
        let nearest = isa.round_to_i32(isa.div_f32(floats, isa.splat_f32(scale)));
        rounded[vector] = isa.min_i32(isa.max_i32(nearest, isa.splat(-127i32 as u32)), isa.splat(127));
    }
    rounded
}

/// Returns the sum of the inputs in the first half of a KR group, and that of the others.
#[inline(always)]
fn sums_of_halves<S: Isa, const SIZE: usize>(isa: S, rounded: SubBlock<S>) -> [i32; 2] {
    let mut sum = isa.zero();
    for vector in 0..SIZE / S::LANES {
        sum = isa.add_i32(sum, rounded[vector]);
    }
    // Each sum fits in 16 bits, so one addition across the lanes makes both.
    let both = isa.sum_lanes::<Pairs>([isa.mul_i32(sum, repeated(isa, [1, 1, 1 << 16, 1 << 16])); 4])[0] as i32;
    let first = i32::from(both as i16);
    [first, (both - first) >> 16]
}

/// Negates the first input of each pair if it is negative, and the second if it is not, and writes their masks. Returns
/// the sum that the negated inputs had.
#[inline(always)]
fn alternate_signs<S: Isa, const SIZE: usize>(isa: S, rounded: &mut SubBlock<S>, masks_to: Bytes) -> i32 {
    let (mut masks, mut sum) = (*rounded, isa.zero());
    for vector in 0..SIZE / S::LANES {
        let mask = isa.xor(isa.shift_right_i32(rounded[vector], 31), repeated(isa, [0, !0, 0, !0]));
        sum = isa.add_i32(sum, isa.and(rounded[vector], mask));
        // Subtracting one and inverting the bits negates a number.
        rounded[vector] = isa.xor(isa.add_i32(rounded[vector], mask), mask);
        masks[vector] = mask;
    }
    store_bytes::<S, SIZE>(isa, masks, masks_to);
    isa.sum_lanes::<Pairs>([sum; 4])[0] as i32
}

/// Writes an i8 for each lane.
#[inline(always)]
fn store_bytes<S: Isa, const SIZE: usize>(isa: S, mut lanes: SubBlock<S>, to: Bytes) {
    assert!(to.len() >= SIZE);
    // The lanes are lifted by 128 to pass through the narrowing to u8, and flipped back.
    for vector in 0..SIZE / S::LANES {
        lanes[vector] = isa.add_i32(lanes[vector], isa.splat(128));
    }
    for part in 0..SIZE.div_ceil(S::BYTES) {
        let bytes = isa.narrow_to_u8([lanes[4 * part], lanes[4 * part + 1], lanes[4 * part + 2], lanes[4 * part + 3]]);
        // SAFETY: no more is written than the sub-block's bytes.
        unsafe { isa.store_up_to(to.as_mut_ptr().add(part * S::BYTES), isa.xor(bytes, isa.splat(0x8080_8080)), SIZE) };
    }
}

#[inline(always)]
fn repeated<S: Isa>(isa: S, lanes: [u32; 4]) -> S::Vector {
    // SAFETY: the array holds any vector.
    unsafe { isa.load([lanes; MAX_LANES / 4].as_ptr()) }
}
