//! Rounds a row of the input to i8, with a scale for each group.
//!
//! ```text
//! [group]   [sub-block]   its i8, which are above -128
//!                         minus the centre times their sum: an i32, or an i16 for each half of the words
//!                         their sum, as f32
//!           the scale, as f32
//! ```

use super::form::{Form, GROUP_TERMS, NESTED_BLOCK, SUB_BLOCK_TERMS};
use super::operands::{centre, sums_in_pairs};
use crate::isa::{Isa, MAX_LANES, Pairs};
use crate::pack::quantize::symmetric_scale;
use crate::view::Unaligned;

/// Fills `to` with whole groups, in sub-blocks of `SIZE`. Inputs past the row's end are zeros.
#[inline(always)]
pub fn quantize<S: Isa, const SIZE: usize>(isa: S, form: &Form, row: &[Unaligned<f32>], to: &mut [Unaligned<u8>]) {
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
        let (to, terms) = to.split_last_chunk_mut::<GROUP_TERMS>().expect("a group has a scale");
        *terms = scale.to_ne_bytes().map(Unaligned::new);
        for (values, to) in sub_blocks.iter().zip(to.chunks_exact_mut(SIZE + SUB_BLOCK_TERMS)) {
            let [first, second] = round(isa, values, scale, to);
            let start = match sums_in_pairs::<S>(form) {
                true => (-centre::<S>(form) * first) & 0xFFFF | (-centre::<S>(form) * second) << 16,
                false => -centre::<S>(form) * (first + second),
            };
            to[SIZE..][..4].copy_from_slice(Unaligned::slice(&[start]));
            to[SIZE + 4..].copy_from_slice(Unaligned::slice(&[(first + second) as f32]));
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

/// Writes a sub-block's i8. Returns the sum of those in the first half of a word, and that of the others.
#[inline(always)]
fn round<S: Isa, const SIZE: usize>(
    isa: S,
    values: &[Unaligned<f32>; SIZE],
    scale: f32,
    to: &mut [Unaligned<u8>],
) -> [i32; 2] {
    assert!(to.len() >= SIZE);
    // Results are lifted by 128 to share the saturation of u8, and flipped back.
    let (mut lifted, mut sum) = ([isa.zero(); 8], isa.zero());
    for vector in 0..SIZE / S::LANES {
        // SAFETY: the vector is within the sub-block.
        let values = unsafe { isa.load(values.as_ptr().add(vector * S::LANES)) };
        let rounded = isa.round_to_i32(isa.div_f32(values, isa.splat_f32(scale)));
        let rounded = isa.min_i32(isa.max_i32(rounded, isa.splat(-127i32 as u32)), isa.splat(127));
        (lifted[vector], sum) = (isa.add_i32(rounded, isa.splat(128)), isa.add_i32(sum, rounded));
    }
    for part in 0..SIZE.div_ceil(S::BYTES) {
        let bytes =
            isa.narrow_to_u8([lifted[4 * part], lifted[4 * part + 1], lifted[4 * part + 2], lifted[4 * part + 3]]);
        // SAFETY: no more is written than the sub-block's bytes.
        unsafe { isa.store_up_to(to.as_mut_ptr().add(part * S::BYTES), isa.xor(bytes, isa.splat(0x8080_8080)), SIZE) };
    }
    // Each sum fits in 16 bits, so one addition across the lanes makes both.
    static PLACES: [[u32; 4]; MAX_LANES / 4] = [[1, 1, 1 << 16, 1 << 16]; _];
    // SAFETY: the array holds any vector.
    let both = isa.sum_lanes::<Pairs>([isa.mul_i32(sum, unsafe { isa.load(PLACES.as_ptr()) }); 4])[0] as i32;
    let first = i32::from(both as i16);
    [first, (both - first) >> 16]
}
