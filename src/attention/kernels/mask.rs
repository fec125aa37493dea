//! A block of the mask, once it is widened to f32.

use super::{MOST_KEYS, magnitude, max_lane_i32};
use crate::attention::tensor::{Rows, Storage};
use crate::isa::{Isa, kernel};
use std::ops::Range;

/// What is added to a panel's logits.
#[derive(Clone, Copy)]
pub struct Bias<'a> {
    floats: &'a [f32],
    /// From head to head, and from query to query.
    strides: [usize; 2],
}

impl<'a> Bias<'a> {
    /// `counts` are the heads and the queries that have rows of their own. A single one is broadcast.
    #[inline(always)]
    pub fn new(floats: &'a [f32], [heads, queries]: [usize; 2], stride: usize) -> Self {
        Bias { floats, strides: [if heads == 1 { 0 } else { queries * stride }, if queries == 1 { 0 } else { stride }] }
    }

    /// A row, and all that follows it.
    #[inline(always)]
    pub(super) fn row(&self, head: usize, query: usize) -> &'a [f32] {
        &self.floats[head * self.strides[0] + query * self.strides[1]..]
    }
}

/// None if the mask is all zeros. Otherwise, from the first to the last of `count` columns in which some row is above `floor` or
/// NaN. The mask is f32 that `are_vectors`, with zeros after those columns.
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
        // A count is vectorized, and a search is not.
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
