//! Lets the dense micro-kernel read channels-last images as its left operand, without im2col.
//!
//! The pixels that a block of patches reads are packed once, with their padding. A *position* numbers the pixels of the
//! padded images through the whole batch. A patch is then one run of KR groups for each kernel row, and the runs are
//! evenly spaced.

use super::kernels::{MicroKernels, Runs};
use crate::isa::{Arithmetic, Isa, Packing, in_register, kernel};
use crate::os::{CACHE_LINE, Scratch};
use crate::pack::im2col::{Geometry, Shape, Sizes};
use crate::pack::{ElementType, Reader, with_element};
use crate::view::{Element, Layout, Matrix};
use std::ops::Range;

/// The most bytes in a copy.
const MOST_BYTES: usize = 512 << 10;
/// With fewer pixels in a copy, the weights would be read too often.
const FEWEST_PIXELS: usize = 128;

impl Shape {
    /// Whether 8-bit images of an ordinary size would be read from a [`Padded`].
    pub fn suits_padded_copy(&self) -> bool {
        let (Shape { kernel, stride, .. }, channels) = (*self, self.in_channels / self.groups);
        let has_runs = (self.dilation[1] == 1 || kernel[1] == 1) && (kernel[1] * channels).is_multiple_of(4);
        self.channels_last && has_runs && channels >= 4 && stride[0] * stride[1] <= kernel[0] * kernel[1] / 2
    }
}

impl Sizes {
    /// The height and the width of a padded image.
    #[inline(always)]
    fn padded(&self) -> [usize; 2] {
        [self.height, self.width].map(|axis| axis.span(axis.output))
    }

    /// The most output pixels that one [`Padded`] may serve. None if im2col is better.
    #[inline]
    pub fn most_padded_pixels(&self, packing: Packing) -> Option<usize> {
        let (Sizes { height, width, group_channels, .. }, [rows, columns]) = (*self, self.padded());
        let (positions, pixels, pixel_bytes) =
            (rows.checked_mul(columns)?, self.output_pixels(), 4 * group_channels / packing.kr());
        let has_runs =
            (width.dilation == 1 || width.kernel == 1) && (width.kernel * group_channels).is_multiple_of(packing.kr());
        (has_runs && pixel_bytes >= 4 && positions <= self.taps().saturating_mul(pixels) / 3 * 2).then_some(())?;
        let room = MOST_BYTES / pixel_bytes;
        if positions.saturating_mul(self.batch) <= room {
            return Some(usize::MAX);
        }
        // Output pixels advance evenly through the positions, except for a few rows at each end of the block.
        let (outer, step) = if rows == 1 { (width, 1) } else { (height, columns) };
        let uneven = outer.span(1).max(outer.stride).checked_mul(step)?.checked_mul(4)?;
        Some(room.checked_sub(uneven)? / positions.div_ceil(pixels)).filter(|&most| most >= FEWEST_PIXELS)
    }
}

pub struct Padded<'a> {
    bytes: &'a [u8],
    /// The position at which each output pixel's patch starts, counted from the start of the copy.
    starts: &'a [u32],
    pixel_bytes: usize,
    kernel_rows: usize,
    run_groups: usize,
    /// The positions from one run of a patch to the next.
    run_step: usize,
}

impl<'a> Padded<'a> {
    /// Packs the input of up to `most_padded_pixels` outputs, for the group that starts at `first_channel`. It adds
    /// `shift` to integers.
    pub fn new(
        dense: &MicroKernels,
        (geometry, first_channel): (&Geometry, usize),
        pixels: Range<usize>,
        shift: i32,
        scratch: &mut Scratch<'a>,
    ) -> Self {
        let (Sizes { height, width, group_channels, .. }, [rows, columns]) = (**geometry, geometry.padded());
        let (line, mut x) = (pixels.start / width.output, pixels.start % width.output);
        let (mut y, mut row_start) = (line % height.output, line / height.output * rows * columns);
        row_start += y * height.stride * columns;
        let (first, starts) = (row_start + x * width.stride, &mut scratch.take::<u32>(pixels.len())[..pixels.len()]);
        let mut rest = &mut starts[..];
        while let Some(own) = rest.split_off_mut(..rest.len().min(width.output - x)).filter(|own| !own.is_empty()) {
            own.iter_mut().zip(x..).for_each(|(start, x)| *start = (row_start + x * width.stride - first) as u32);
            let rows_down = if y + 1 == height.output { height.span(1) } else { height.stride };
            (x, y, row_start) = (0, if y + 1 == height.output { 0 } else { y + 1 }, row_start + rows_down * columns);
        }
        let (run_step, pixel_bytes) = (height.dilation * columns, 4 * group_channels / dense.packing.kr());
        let count = starts[pixels.len() - 1] as usize + (height.kernel - 1) * run_step + width.kernel;
        let room = scratch.take(count * pixel_bytes);
        (dense.copy_padded)(geometry, first_channel, first..first + count, shift, room);
        let (bytes, run_groups) = (&room[..count * pixel_bytes], width.kernel * pixel_bytes / 4);
        Padded { bytes, starts, pixel_bytes, kernel_rows: height.kernel, run_groups, run_step }
    }

    /// Returns a range of KR groups of some patches.
    #[inline(always)]
    pub fn block(&self, pixels: Range<usize>, k_groups: Range<usize>) -> Runs<'a> {
        let Padded { pixel_bytes, run_groups, .. } = *self;
        assert!(k_groups.end <= self.kernel_rows * run_groups);
        let (run, skipped) =
            if k_groups.start == 0 { (0, 0) } else { (k_groups.start / run_groups, k_groups.start % run_groups) };
        let (run_bytes, starts) = (self.run_step * pixel_bytes, &self.starts[pixels]);
        let data = self.bytes[run * run_bytes + 4 * skipped..].as_ptr();
        // SAFETY: the starts rise, and the bytes reach the end of the last patch's last run.
        unsafe { Runs::new(data, (starts, pixel_bytes), k_groups.len(), [run_groups - skipped, run_groups], run_bytes) }
    }

    /// Computes the sum of each patch, for zero-point compensation.
    pub fn sum_patches(&self, dense: &MicroKernels, sums: &mut [i32], mut scratch: Scratch) {
        let (run_bytes, pixel_bytes) = (4 * self.run_groups, self.pixel_bytes);
        let positions = (self.bytes.len() - run_bytes) / pixel_bytes + 1;
        let of_runs = scratch.take::<i32>(positions);
        of_runs.fill(0);
        (dense.sum_rows)(
            &Matrix::new(self.bytes, Layout::new(Element::U8, true, [positions, run_bytes], pixel_bytes)),
            of_runs,
        );
        for (sum, &start) in sums.iter_mut().zip(self.starts) {
            *sum = (0..self.kernel_rows)
                .map(|row| of_runs[start as usize + row * self.run_step])
                .fold(0, i32::wrapping_add);
        }
    }
}

/// Packs a range of positions of one group for the arithmetic `A`. The room has a cache line to spare.
pub fn copy<S: Isa, A: Arithmetic>(
    isa: S,
    (geometry, first_channel): (&Geometry, usize),
    positions: Range<usize>,
    shift: i32,
    room: &mut [u8],
) {
    let (Sizes { element, batch, channels, group_channels, .. }, [rows, columns]) = (**geometry, geometry.padded());
    assert!(
        group_channels <= channels && first_channel <= channels - group_channels && geometry.strides().channel == 1
    );
    assert!(positions.end <= batch.saturating_mul(rows).saturating_mul(columns));
    assert!(positions.len().saturating_mul(4 * group_channels / A::KR) <= room.len().saturating_sub(CACHE_LINE));
    let to = room.as_mut_ptr();
    // SAFETY: the group, the positions and the room were just checked, and `T` is the type of the elements.
    with_element!(A, element, |T| kernel!(isa, unsafe {
        copy_as::<S, A, T>(isa, (geometry, first_channel), positions, shift, to)
    }))
}

/// # Safety
/// The tensor has that group and those positions, and holds `T`. `to` has room for them and one more vector.
#[inline(always)]
unsafe fn copy_as<S: Isa, A: Arithmetic, T: ElementType>(
    isa: S,
    (geometry, first_channel): (&Geometry, usize),
    positions: Range<usize>,
    shift: i32,
    mut to: *mut u8,
) {
    let (Sizes { height, width, group_channels, .. }, [rows, columns]) = (**geometry, geometry.padded());
    let (reader, span, strides) = (Reader::<S, A, T>::new(isa, shift), Reader::<S, A, T>::SPAN, *geometry.strides());
    let (padding, pixel_bytes) = (reader.convert(isa.splat(geometry.padding)), 4 * group_channels / A::KR);
    let (line, mut column, mut left) = (positions.start / columns, positions.start % columns, positions.len());
    let (mut image, mut row) = (line / rows, line % rows);
    // SAFETY: whole vectors are stored in rising order, and each starts within the positions. Only the group's channels
    // of real pixels are read, unless the tensor `holds` the whole vector.
    unsafe {
        let pad = |to: *mut u8, count: usize| {
            // Hiding the address keeps the compiler from turning this short loop into a call.
            (0..count * pixel_bytes).step_by(S::BYTES).for_each(
                #[inline(always)]
                |at| isa.store(in_register(to.add(at)).cast_mut(), padding),
            );
            to.add(count * pixel_bytes)
        };
        while left > 0 {
            let (end, y) = (columns.min(column + left), row as isize - height.before);
            let bounds = if (y as usize) < height.input { [0, width.input as isize] } else { [0; 2] };
            let [first, last] = bounds.map(|x| (x + width.before).clamp(column as isize, end as isize) as usize);
            to = pad(to, first - column);
            if first < last {
                let x = (first as isize - width.before) as usize;
                let start = image * strides.image + y as usize * strides.row + x * strides.pixel + first_channel;
                let [pieces, count] = match strides.pixel == group_channels {
                    true => [1, (last - first) * group_channels],
                    false => [last - first, group_channels],
                };
                for piece in 0..pieces {
                    let from = geometry.as_ptr().add((start + piece * strides.pixel) * T::SIZE);
                    let readable = if geometry.holds(from, count * T::SIZE + S::BYTES) { usize::MAX } else { count };
                    for at in (0..count).step_by(span) {
                        isa.store(to.add(4 * at / A::KR), reader.read(from.add(at * T::SIZE), readable - at));
                    }
                    to = to.add(4 * count / A::KR);
                }
            }
            to = pad(to, end - last);
            (left, column) = (left - (end - column), 0);
            (image, row) = if row + 1 == rows { (image + 1, 0) } else { (image, row + 1) };
        }
    }
}
