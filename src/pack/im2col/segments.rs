//! A strided tensor is made of *segments*, whose elements adjoin. The gaps between them must be neither read nor
//! written.

use super::Strides;
use crate::isa::{Isa, MAX_LANES};
use crate::view::Batch;
use std::ops::Range;

/// Where the segments of a tensor lie. Sizes and offsets count elements.
#[derive(Clone, Copy)]
pub struct Segments {
    pub length: usize,
    /// The three outer axes. One that lies within the segments has a count of 1.
    counts: [usize; 3],
    strides: [usize; 3],
}

impl Segments {
    fn new(mut counts: [usize; 3], strides: [usize; 3], mut length: usize) -> Segments {
        for axis in (0..3).rev() {
            if counts[axis] > 1 && strides[axis] != length {
                break;
            }
            length *= std::mem::replace(&mut counts[axis], 1);
        }
        Segments { length, counts, strides }
    }

    pub fn of_tensor(channels_last: bool, sizes: [usize; 4], strides: Strides) -> Segments {
        let ([counts @ .., length], [strides @ .., _]) = strides.axes(channels_last, sizes);
        Segments::new(counts, strides, length)
    }

    pub fn of_matrices(batch: &Batch) -> Segments {
        let [step, stride, length] =
            [batch.step(), batch.stride, batch.line_bytes()].map(|it| it / batch.element.size());
        Segments::new([1, batch.count(), batch.lines()], [0, step, stride], length)
    }

    /// The elements of all segments.
    pub fn elements(&self) -> usize {
        self.counts.iter().product::<usize>() * self.length
    }

    /// Takes a range of elements that are counted without the gaps, and gives their offsets, a segment at a time.
    pub fn pieces(&self, mut elements: Range<usize>) -> impl Iterator<Item = Range<usize>> {
        let Segments { length, counts, strides } = *self;
        std::iter::from_fn(move || {
            let first = elements.clone().next()?;
            let (segment, position) = (first / length, first % length);
            let indices = [segment / counts[2] / counts[1], segment / counts[2] % counts[1], segment % counts[2]];
            let start = position + (0..3).map(|axis| indices[axis] * strides[axis]).sum::<usize>();
            elements.start = elements.end.min(first - position + length);
            Some(start..start + elements.start - first)
        })
    }

    /// Returns the position within its segment of the element at this offset, and the segment's length.
    #[cold]
    pub(super) fn locate(&self, offset: usize) -> (usize, usize) {
        let outer_axes = (0..3).filter(|&axis| self.counts[axis] > 1);
        (outer_axes.fold(offset, |offset, axis| offset % self.strides[axis]), self.length)
    }
}

/// Readable bytes, which bound a kernel's loads.
#[derive(Clone, Copy)]
pub struct Segment<'a>(pub &'a [u8]);

impl Segment<'_> {
    /// Whether so many bytes at this address all lie within the segment.
    #[inline(always)]
    pub fn holds(self, address: *const u8, bytes: usize) -> bool {
        address.addr().wrapping_sub(self.0.as_ptr().addr()) < (self.0.len() + 1).saturating_sub(bytes)
    }

    /// Loads a vector from any address. Bytes outside the segment are not read, and give zeros.
    #[inline(always)]
    pub fn load<S: Isa>(self, isa: S, from: *const u8) -> S::Vector {
        // SAFETY: either the segment has a whole vector there, or the copy has one.
        unsafe {
            if self.holds(from, S::BYTES) {
                return isa.load(from);
            }
            isa.load(copy_with_zeros(self.0, from).as_ptr())
        }
    }
}

/// Copies the longest vector from an address, with zeros for the bytes outside the segment.
#[cold]
#[inline(never)]
fn copy_with_zeros(segment: &[u8], from: *const u8) -> [u8; 4 * MAX_LANES] {
    let (mut vector, before) = ([0; 4 * MAX_LANES], segment.as_ptr().addr().wrapping_sub(from.addr()) as isize);
    let bounds = [before, before.saturating_add(segment.len() as isize)];
    let [first, end] = bounds.map(|at| at.clamp(0, vector.len() as isize) as usize);
    if first < end {
        vector[first..end].copy_from_slice(&segment[(first as isize - before) as usize..][..end - first]);
    }
    vector
}
