//! Moves blocks between the rows of a tensor and a panel. A panel keeps each block's bytes, and interleaves its
//! channels field by field: the field at the byte `at` of a block starts at `at * lanes`, and has a lane for each
//! channel.

use super::form::Form;
use crate::view::Unaligned;

/// Calls `copy` for each field of a block, with its first byte and the constant `SIZE`.
macro_rules! for_each_field {
    ($form:expr, |$at:ident, $size:ident| $copy:expr) => {
        let mut first = 0;
        for (size, count) in $form.fields {
            crate::isa::with_const!($size = size, [1, 2, 4] if true, for field in 0..count {
                let $at = first + field * $size;
                $copy
            });
            first += size * count;
        }
    };
}

/// Fills a block of a panel from one block of each of `channels` rows, which are `stride` bytes apart.
#[inline]
pub fn pack(form: &Form, (rows, stride): (&[u8], usize), channels: usize, to: &mut [Unaligned<u8>]) {
    let lanes = to.len() / form.block_bytes();
    assert!((1..=lanes).contains(&channels) && (channels - 1) * stride + form.block_bytes() <= rows.len());
    let (from, to) = (rows.as_ptr(), to.as_mut_ptr().cast::<u8>());
    for_each_field!(form, |at, SIZE| for lane in 0..channels {
        // SAFETY: the field is within a block, and both sides were just seen to have a block for this channel.
        unsafe { to.add(at * lanes + lane * SIZE).copy_from_nonoverlapping(from.add(lane * stride + at), SIZE) }
    });
}

/// The inverse of `pack`, for one channel.
#[inline]
pub fn restore(form: &Form, block: &[u8], lane: usize, to: &mut [Unaligned<u8>]) {
    let lanes = block.len() / form.block_bytes();
    for_each_field!(form, |at, SIZE| {
        to[at..][..SIZE].copy_from_slice(Unaligned::slice(&block[at * lanes + lane * SIZE..][..SIZE]))
    });
}
