//! A block of the mask, once it is widened to f32.

use super::{MOST_KEYS, magnitude, max_lane_i32};
use crate::attention::tensor::{Rows, Storage};
use crate::isa::{Isa, kernel};
use std::ops::Range;

/// The part of the mask that is added to a panel's logits.
#[derive(Clone, Copy)]
pub struct Bias<'a> {
    floats: &'a [f32],
    /// The floats from one head to the next, and from one query to the next.
    strides: [usize; 2],
}

impl<'a> Bias<'a> {
    /// `counts` are the heads and the queries that have rows of their own. A single one is broadcast.
    #[inline(always)]
    pub fn new(floats: &'a [f32], [heads, queries]: [usize; 2], stride: usize) -> Self {
        Bias { floats, strides: [if heads == 1 { 0 } else { queries * stride }, if queries == 1 { 0 } else { stride }] }
    }

    /// Returns the floats from the start of a row on.
    #[inline(always)]
    pub(super) fn row(&self, head: usize, query: usize) -> &'a [f32] {
        &self.floats[head * self.strides[0] + query * self.strides[1]..]
    }
}

/// Returns None if the mask is all zeros. Otherwise returns the range from the first to the last of `count` columns in
/// which some row is above `floor` or is NaN. The mask's rows are whole vectors of f32, with zeros after those columns.
#[inline(always)]
pub fn visible_columns<S: Isa>(isa: S, mask: &Rows, count: usize, floor: f32) -> Option<Range<usize>> {
    assert!(mask.storage() == Storage::F32 && mask.are_vectors(S::LANES) && mask.channels() <= MOST_KEYS);
    kernel!(isa, {
        let mask = *mask;
        let mut largest = isa.zero();
        for row in 0..mask.count() {
            for column in (0..mask.channels()).step_by(S::LANES) {
                // SAFETY: the mask has this vector.
                largest =
                    isa.max_i32(largest, magnitude(isa, unsafe { isa.load(mask.address(0, row).add(4 * column)) }));
            }
        }
        if max_lane_i32(isa, largest) == 0 {
            return None;
        }
        let mut highest = [0f32; MOST_KEYS];
        for column in (0..mask.channels()).step_by(S::LANES) {
            let mut most = isa.splat_f32(f32::NEG_INFINITY);
            // SAFETY: the mask has this vector, and no more columns than the array.
            unsafe {
                for row in 0..mask.count() {
                    most =
                        isa.max_f32(most, isa.replace_nan(isa.load(mask.address(0, row).add(4 * column)), isa.zero()));
                }
                isa.store(highest.as_mut_ptr().add(column), most);
            }
        }
        let highest = &highest[..count];
        // The visible columns are counted first, because the compiler vectorizes a count but not a search.
        Some(match highest.iter().map(|&most| u32::from(most > floor)).sum::<u32>() as usize {
            0 => 0..0,
            visible => {
                let start = highest.iter().take_while(|&&most| most <= floor).count();
                let is_run = highest[start..start + visible].iter().fold(true, |all, &most| all & (most > floor));
                let hidden = || highest.iter().rev().take_while(|&&most| most <= floor).count();
                start..if is_run { start + visible } else { count - hidden() }
            }
        })
    })
}
