//! The geometry of a convolution.

use crate::isa::{Isa, MAX_LANES};
use std::ops::Range;

/// The height or the width. Output position `at` and tap `tap` meet the input at `at * stride + tap * dilation - before`.
#[derive(Clone, Copy, Debug)]
pub struct Dimension {
    pub input: usize,
    pub output: usize,
    pub kernel: usize,
    pub stride: usize,
    pub dilation: usize,
    /// Padding before the input. A negative one crops.
    pub before: isize,
}

impl Dimension {
    #[inline(always)]
    pub fn source(&self, at: usize, tap: usize) -> isize {
        (at * self.stride + tap * self.dilation) as isize - self.before
    }

    /// The input that so many outputs, at least one, span.
    #[inline]
    pub fn reach(&self, outputs: usize) -> usize {
        (outputs - 1) * self.stride + (self.kernel - 1) * self.dilation + 1
    }

    /// The input position, unless it is padding.
    #[inline(always)]
    pub fn inside(&self, at: usize, tap: usize) -> Option<usize> {
        Some(self.source(at, tap) as usize).filter(|&source| source < self.input)
    }

    /// The positions, which may go on past the output, at which a tap meets the input.
    #[inline(always)]
    pub fn meeting(&self, tap: usize) -> Range<usize> {
        let first_from = |source: isize| {
            let distance = (source - self.source(0, tap)).max(0) as usize;
            // The usual strides need no division.
            if self.stride <= 2 {
                (distance + self.stride - 1) >> (self.stride - 1)
            } else {
                distance.div_ceil(self.stride)
            }
        };
        first_from(0)..first_from(self.input as isize)
    }

    /// Whether each output position is the same input position.
    pub fn is_identity(&self) -> bool {
        self.kernel == 1 && self.before == 0 && self.input == self.output && (self.stride == 1 || self.input == 1)
    }
}

/// An input tensor, and how the kernel moves over it.
#[derive(Clone, Copy)]
pub struct Geometry {
    pub batch: usize,
    pub channels: usize,
    /// The input channels that each output sees.
    pub group_channels: usize,
    pub height: Dimension,
    pub width: Dimension,
    /// What padding reads as: an element's bits, repeated to fill a word.
    pub padding: u32,
    /// The bytes of the tensor. Gathers read whole vectors anywhere within them.
    pub start: *const u8,
    pub bytes: usize,
}

// SAFETY: the tensor is only read.
unsafe impl Sync for Geometry {}

impl Geometry {
    pub fn taps(&self) -> usize {
        self.height.kernel * self.width.kernel
    }

    pub fn output_pixels(&self) -> usize {
        self.height.output * self.width.output
    }

    /// Whether `bytes` from `address` on are all in the tensor.
    #[inline(always)]
    pub fn holds(&self, address: *const u8, bytes: usize) -> bool {
        address.addr().wrapping_sub(self.start.addr()) < (self.bytes + 1).saturating_sub(bytes)
    }

    /// A vector from any address. Bytes outside the tensor are zero.
    #[inline(always)]
    pub fn load<S: Isa>(&self, isa: S, from: *const u8) -> S::Vector {
        // SAFETY: the tensor has a whole vector there, or the copy has.
        unsafe {
            if self.holds(from, S::BYTES) {
                return isa.load(from);
            }
            isa.load(part_inside(self.start, self.bytes, from).as_ptr())
        }
    }
}

/// The longest vector's bytes from an address on, with zeros for those outside the tensor at `start`.
///
/// # Safety
/// The tensor has that many bytes.
#[cold]
#[inline(never)]
unsafe fn part_inside(start: *const u8, bytes: usize, from: *const u8) -> [u8; 4 * MAX_LANES] {
    let (mut vector, before) = ([0; 4 * MAX_LANES], start.addr().wrapping_sub(from.addr()) as isize);
    let [first, end] =
        [before, before.saturating_add(bytes as isize)].map(|at| at.clamp(0, vector.len() as isize) as usize);
    if first < end {
        // SAFETY: these bytes are in the tensor.
        unsafe {
            vector[first..end].as_mut_ptr().copy_from_nonoverlapping(start.offset(first as isize - before), end - first)
        };
    }
    vector
}

pub fn greatest_common_divisor(mut a: usize, mut b: usize) -> usize {
    while b != 0 {
        (a, b) = (b, a % b);
    }
    a
}
