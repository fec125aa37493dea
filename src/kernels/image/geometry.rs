//! The geometry of a convolution.

use crate::isa::{Isa, MAX_LANES};
use crate::view::Element;
use std::ops::{Deref, Range};

/// What a convolution is, whatever the size of its input.
#[derive(Clone, Copy, Debug)]
pub struct Shape {
    pub channels_last: bool,
    pub in_channels: usize,
    pub groups: usize,
    /// Height, then width.
    pub kernel: [usize; 2],
    pub stride: [usize; 2],
    pub dilation: [usize; 2],
}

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

/// The sizes of an input tensor, and how the kernel moves over it.
#[derive(Clone, Copy)]
pub struct Sizes {
    pub element: Element,
    pub batch: usize,
    pub channels: usize,
    /// The input channels that each output sees.
    pub group_channels: usize,
    pub height: Dimension,
    pub width: Dimension,
    /// What padding reads as: an element's bits, repeated to fill a word.
    pub padding: u32,
}

impl Sizes {
    pub fn taps(&self) -> usize {
        self.height.kernel * self.width.kernel
    }

    pub fn output_pixels(&self) -> usize {
        self.height.output * self.width.output
    }

    pub fn input_pixels(&self) -> usize {
        self.height.input * self.width.input
    }
}

/// A tensor that has its sizes. Gathers read whole vectors anywhere within it.
#[derive(Clone, Copy)]
pub struct Geometry<'a> {
    sizes: Sizes,
    tensor: &'a [u8],
}

impl Deref for Geometry<'_> {
    type Target = Sizes;

    #[inline(always)]
    fn deref(&self) -> &Sizes {
        &self.sizes
    }
}

impl<'a> Geometry<'a> {
    #[inline]
    pub fn new(tensor: &'a [u8], sizes: Sizes) -> Self {
        let Sizes { element, batch, channels, height, width, .. } = sizes;
        let factors = [batch, channels, height.input, width.input];
        assert!(factors.into_iter().fold(element.size(), usize::saturating_mul) == tensor.len() && element.size() != 2);
        for Dimension { input, output, kernel, stride, dilation, before } in [height, width] {
            assert!((input | output | kernel | stride | dilation | (before.unsigned_abs() / 4)) >> 31 == 0);
            assert!(kernel > 0 && stride > 0 && dilation > 0);
        }
        Geometry { sizes, tensor }
    }

    #[inline(always)]
    pub fn tensor(&self) -> &'a [u8] {
        self.tensor
    }

    /// Whether `bytes` from `address` on are all in the tensor.
    #[inline(always)]
    pub(super) fn holds(&self, address: *const u8, bytes: usize) -> bool {
        address.addr().wrapping_sub(self.tensor.as_ptr().addr()) < (self.tensor.len() + 1).saturating_sub(bytes)
    }

    /// A vector from any address. Bytes outside the tensor are zero.
    #[inline(always)]
    pub(super) fn load<S: Isa>(&self, isa: S, from: *const u8) -> S::Vector {
        // SAFETY: the tensor has a whole vector there, or the copy has.
        unsafe {
            if self.holds(from, S::BYTES) {
                return isa.load(from);
            }
            isa.load(part_inside(self.tensor, from).as_ptr())
        }
    }
}

/// The longest vector's bytes from an address on, with zeros for those outside the tensor.
#[cold]
#[inline(never)]
fn part_inside(tensor: &[u8], from: *const u8) -> [u8; 4 * MAX_LANES] {
    let (mut vector, before) = ([0; 4 * MAX_LANES], tensor.as_ptr().addr().wrapping_sub(from.addr()) as isize);
    let bounds = [before, before.saturating_add(tensor.len() as isize)];
    let [first, end] = bounds.map(|at| at.clamp(0, vector.len() as isize) as usize);
    if first < end {
        vector[first..end].copy_from_slice(&tensor[(first as isize - before) as usize..][..end - first]);
    }
    vector
}

pub(super) fn greatest_common_divisor(mut a: usize, mut b: usize) -> usize {
    while b != 0 {
        (a, b) = (b, a % b);
    }
    a
}
