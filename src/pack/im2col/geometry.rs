//! The geometry of a convolution.

use super::{Segment, Segments};
use crate::view::{Element, Layout, Matrix, Memory};
use std::ops::{Deref, Range};

/// The parameters of a convolution that do not depend on its input's size.
#[derive(Clone, Copy, Debug)]
pub struct Shape {
    pub channels_last: bool,
    pub in_channels: usize,
    pub groups: usize,
    /// Each pair is the height and then the width.
    pub kernel: [usize; 2],
    pub stride: [usize; 2],
    pub dilation: [usize; 2],
}

impl Shape {
    /// Swaps the height and the width.
    pub fn transposed(&self) -> Shape {
        let [kernel, stride, dilation] =
            [self.kernel, self.stride, self.dilation].map(|[first, second]| [second, first]);
        Shape { kernel, stride, dilation, ..*self }
    }

    /// The input elements that one output pixel spans, over all channels.
    pub fn window(&self) -> usize {
        let spans = [0, 1].map(|axis| (self.kernel[axis] - 1) * self.dilation[axis] + 1);
        spans.into_iter().fold(self.in_channels, usize::saturating_mul)
    }
}

/// A tensor's strides, in elements. The arrays of sizes that its methods take are in the order of these fields.
#[derive(Clone, Copy, Debug)]
pub struct Strides {
    pub image: usize,
    pub channel: usize,
    pub row: usize,
    pub pixel: usize,
}

impl Strides {
    /// Takes the strides of the three outer axes, in memory order.
    #[inline(always)]
    pub fn new(channels_last: bool, [image, middle, inner]: [usize; 3]) -> Strides {
        match channels_last {
            true => Strides { image, channel: 1, row: middle, pixel: inner },
            false => Strides { image, channel: middle, row: inner, pixel: 1 },
        }
    }

    #[inline(always)]
    pub fn without_gaps(channels_last: bool, [_, channels, height, width]: [usize; 4]) -> Strides {
        let [inner, middle, outer] = if channels_last { [channels, width, height] } else { [width, height, channels] };
        Strides::new(channels_last, [inner.wrapping_mul(middle).wrapping_mul(outer), inner.wrapping_mul(middle), inner])
    }

    /// The offset of a pixel's first channel, in elements.
    #[inline(always)]
    pub fn offset(&self, image: usize, row: usize, column: usize) -> usize {
        image * self.image + row * self.row + column * self.pixel
    }

    /// Returns the sizes and the strides in memory order.
    #[inline(always)]
    pub fn axes(&self, channels_last: bool, sizes: [usize; 4]) -> ([usize; 4], [usize; 4]) {
        let order = if channels_last { [0, 2, 3, 1] } else { [0, 1, 2, 3] };
        (order.map(|axis| sizes[axis]), order.map(|axis| [self.image, self.channel, self.row, self.pixel][axis]))
    }

    /// The number of elements from the first to the last. On overflow it saturates, to a size that no memory has.
    #[inline(always)]
    pub fn extent(&self, sizes: [usize; 4]) -> usize {
        let strides = [self.image, self.channel, self.row, self.pixel];
        let last = |axis: usize| (sizes[axis] - 1).saturating_mul(strides[axis]);
        if sizes.contains(&0) { 0 } else { (0..4).map(last).fold(1, usize::saturating_add) }
    }

    /// Whether the tensor can be viewed as matrices. Each image's pixels must be evenly spaced, and the images must
    /// continue the spacing of the pixels (channels last) or of the planes (channels first).
    #[inline(always)]
    pub fn are_even(&self, channels_last: bool, [batch, channels, height, width]: [usize; 4]) -> bool {
        let image = if channels_last { (height * width).wrapping_mul(self.pixel) } else { channels * self.channel };
        (height == 1 || self.row == width * self.pixel) && (batch == 1 || self.image == image)
    }
}

/// The height or the width of a convolution. Output `at` and kernel tap `tap` read the input at `at * stride + tap *
/// dilation - before`.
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

    /// The number of input positions that so many outputs span. There is at least one output.
    #[inline]
    pub fn span(&self, outputs: usize) -> usize {
        (outputs - 1) * self.stride + (self.kernel - 1) * self.dilation + 1
    }

    /// The axis of some of the outputs, and the input position at which it starts. With `crops`, its input is only what
    /// those outputs span.
    #[inline(always)]
    pub fn part(&self, outputs: &Range<usize>, crops: bool) -> (usize, Dimension) {
        let (first, input) = (self.source(outputs.start, 0), self.input as isize);
        let [start, end] = match crops {
            true => [first, first + self.span(outputs.len()) as isize].map(|position| position.clamp(0, input)),
            false => [0, input],
        };
        (
            start as usize,
            Dimension { input: (end - start) as usize, output: outputs.len(), before: start - first, ..*self },
        )
    }

    /// The input position that an output and a tap read. None if that is padding.
    #[inline(always)]
    pub fn inside(&self, at: usize, tap: usize) -> Option<usize> {
        Some(self.source(at, tap) as usize).filter(|&source| source < self.input)
    }

    /// The outputs for which a tap reads the input and not the padding. The range may go past the last output.
    #[inline(always)]
    pub fn meeting(&self, tap: usize) -> Range<usize> {
        let first_from = |source: isize| self.strides_in((source - self.source(0, tap)).max(0) as usize);
        first_from(0)..first_from(self.input as isize)
    }

    /// Divides a distance by the stride, rounding up. The usual strides need no division.
    #[inline(always)]
    pub fn strides_in(&self, distance: usize) -> usize {
        if self.stride <= 2 {
            (distance + self.stride - 1) >> (self.stride - 1)
        } else {
            distance.div_ceil(self.stride)
        }
    }

    /// For the depthwise format, whose KR groups hold so many taps: the number of phases, and how many more positions
    /// than outputs each phase has.
    #[inline]
    pub fn phases(&self, taps: usize) -> (usize, usize) {
        let (step, k_groups) = (taps * self.dilation, self.kernel.div_ceil(taps));
        let count = k_groups.min(self.stride / greatest_common_divisor(self.stride, step));
        (count, (k_groups - 1) / count * count * step / self.stride)
    }

    /// Whether the kernel covers the input exactly, so that there is one output.
    pub fn is_covered(&self) -> bool {
        self.output == 1 && self.kernel == self.input && self.before == 0 && self.span(1) == self.input
    }

    /// Whether each output reads only the input at its own position.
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
    /// The value of the padding, repeated to fill 32 bits.
    pub padding: u32,
}

impl Sizes {
    pub fn taps(&self) -> usize {
        self.height.kernel * self.width.kernel
    }

    pub fn output_pixels(&self) -> usize {
        self.height.output * self.width.output
    }

    pub fn of_input(&self) -> [usize; 4] {
        [self.batch, self.channels, self.height.input, self.width.input]
    }

    pub fn input_pixels(&self) -> usize {
        self.height.input * self.width.input
    }
}

/// An input tensor, with its sizes and strides.
///
/// Kernels like to load whole vectors and discard the lanes that they do not need. Another thread may be writing the
/// gaps of a strided tensor, so such a load must first be checked, with [`Geometry::holds`] or against a [`Segment`].
#[derive(Clone, Copy)]
pub struct Geometry<'a> {
    sizes: Sizes,
    strides: Strides,
    memory: Memory<'a>,
    has_gaps: bool,
    /// The whole tensor if it has no gaps. Otherwise it is empty.
    whole: Segment<'a>,
}

impl Deref for Geometry<'_> {
    type Target = Sizes;

    #[inline(always)]
    fn deref(&self) -> &Sizes {
        &self.sizes
    }
}

impl<'a> Geometry<'a> {
    /// A tensor with the channels last, and no gaps.
    #[inline]
    pub fn new(tensor: &'a [u8], sizes: Sizes) -> Self {
        Self::with_strides(tensor.into(), sizes, Strides::without_gaps(true, sizes.of_input()), false)
    }

    /// Unless it `has_gaps`, all of the memory from the first element to the last may be read.
    #[inline]
    pub fn with_strides(memory: Memory<'a>, sizes: Sizes, strides: Strides, has_gaps: bool) -> Self {
        let Sizes { element, height, width, .. } = sizes;
        let extent = strides.extent(sizes.of_input());
        let span = Matrix::new(memory, Layout::dense(element, true, [1, extent]));
        let whole = Segment(if has_gaps { &[] } else { span.line(0) });
        for Dimension { input, output, kernel, stride, dilation, before } in [height, width] {
            assert!((input | output | kernel | stride | dilation | (before.unsigned_abs() / 4)) >> 31 == 0);
            assert!(kernel > 0 && stride > 0 && dilation > 0);
        }
        Geometry { sizes, strides, memory, has_gaps: has_gaps && extent > 0, whole }
    }

    #[inline(always)]
    pub fn strides(&self) -> &Strides {
        &self.strides
    }

    /// The offset of a plane, in elements. Planes are numbered through the whole batch.
    #[inline(always)]
    pub fn plane_start(&self, plane: usize) -> usize {
        let image = if plane < self.channels { 0 } else { plane / self.channels };
        (image.wrapping_mul(self.strides.image))
            .wrapping_add((plane - image * self.channels).wrapping_mul(self.strides.channel))
    }

    #[inline(always)]
    pub fn memory(&self) -> Memory<'a> {
        self.memory
    }

    /// The address of the first element.
    #[inline(always)]
    pub fn as_ptr(&self) -> *const u8 {
        self.memory.as_ptr()
    }

    #[inline(always)]
    pub fn has_gaps(&self) -> bool {
        self.has_gaps
    }

    /// The bytes of a tensor that has no gaps.
    #[inline(always)]
    pub fn tensor(&self) -> &'a [u8] {
        assert!(!self.has_gaps);
        self.whole.0
    }

    /// Whether so many bytes at this address are sure to be readable. They never are if the tensor has gaps.
    #[inline(always)]
    pub fn holds(&self, address: *const u8, bytes: usize) -> bool {
        self.whole.holds(address, bytes)
    }

    #[inline(always)]
    pub fn segments(&self) -> Segments {
        // If a channels-first tensor has a channel stride of 1, its images are single pixels, and either order will do.
        Segments::of_tensor(self.strides.channel == 1, self.of_input(), self.strides)
    }

    /// Whether the rows of a channels-first plane lie in one segment. Otherwise each row is a segment.
    #[inline(always)]
    pub fn rows_adjoin(&self) -> bool {
        !self.has_gaps || self.strides.row == self.width.input
    }

    /// The readable memory around one row of a channels-first plane.
    ///
    /// # Safety
    /// The address is the start of such a row, unless the tensor is empty.
    #[inline(always)]
    pub unsafe fn segment_at(&self, row: *const u8) -> Segment<'a> {
        if !self.has_gaps {
            return self.whole;
        }
        let size = self.element.size();
        let (position, length) = match self.rows_adjoin() {
            true => self.segments().locate((row.addr() - self.as_ptr().addr()) / size),
            false => (0, self.width.input),
        };
        // SAFETY: these bytes are the segment that holds the row.
        Segment(unsafe { std::slice::from_raw_parts(row.sub(position * size), length * size) })
    }
}

pub fn greatest_common_divisor(mut a: usize, mut b: usize) -> usize {
    while b != 0 {
        (a, b) = (b, a % b);
    }
    a
}
