//! A channels-last image as the dense tile's left operand, without gathering its patches.
//!
//! The pixels that some patches read are copied once, as words and with their padding written out. The batch's padded images
//! follow each other as one run of *places*. A patch is then a run of words for each kernel row, the same distance apart.

use super::kernels::{MicroKernels, Runs};
use crate::isa::{Arithmetic, Isa, Packing, in_register, kernel};
use crate::os::{CACHE_LINE, Scratch};
use crate::pack::im2col::{Geometry, Shape, Sizes};
use crate::pack::{ElementType, Reader, with_element};
use crate::view::{Element, Layout, Matrix};
use std::ops::Range;

/// The most bytes in a copy.
const MOST_BYTES: usize = 512 << 10;
/// Fewer pixels at a time would not repay reading the weights.
const FEWEST_PIXELS: usize = 128;

impl Shape {
    /// Whether bytes in images of an ordinary size would be read from a [`Padded`].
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

    /// How many output pixels a [`Padded`] may serve, unless gathering them is better.
    #[inline]
    pub fn most_padded_pixels(&self, packing: Packing) -> Option<usize> {
        let (Sizes { height, width, group_channels, .. }, [rows, columns]) = (*self, self.padded());
        let (places, pixels, place_bytes) =
            (rows.checked_mul(columns)?, self.output_pixels(), 4 * group_channels / packing.kr());
        let has_runs =
            (width.dilation == 1 || width.kernel == 1) && (width.kernel * group_channels).is_multiple_of(packing.kr());
        (has_runs && place_bytes >= 4 && places <= self.taps().saturating_mul(pixels) / 3 * 2).then_some(())?;
        let room = MOST_BYTES / place_bytes;
        if places.saturating_mul(self.batch) <= room {
            return Some(usize::MAX);
        }
        // Pixels advance through the places evenly, but for a few rows at the ends of a run of them.
        let (outer, step) = if rows == 1 { (width, 1) } else { (height, columns) };
        let uneven = outer.span(1).max(outer.stride).checked_mul(step)?.checked_mul(4)?;
        Some(room.checked_sub(uneven)? / places.div_ceil(pixels)).filter(|&most| most >= FEWEST_PIXELS)
    }
}

pub struct Padded<'a> {
    bytes: &'a [u8],
    /// Each pixel's first place, counted from the copy's.
    starts: &'a [u32],
    place_bytes: usize,
    kernel_rows: usize,
    run_words: usize,
    /// The places from one of a patch's runs to the next.
    run_step: usize,
}

impl<'a> Padded<'a> {
    /// For up to `most_padded_pixels` of the group that starts at `first_channel`. It adds `shift` to integers.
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
        let (run_step, place_bytes) = (height.dilation * columns, 4 * group_channels / dense.packing.kr());
        let count = starts[pixels.len() - 1] as usize + (height.kernel - 1) * run_step + width.kernel;
        let room = scratch.take(count * place_bytes);
        (dense.copy_padded)(geometry, first_channel, first..first + count, shift, room);
        let (bytes, run_words) = (&room[..count * place_bytes], width.kernel * place_bytes / 4);
        Padded { bytes, starts, place_bytes, kernel_rows: height.kernel, run_words, run_step }
    }

    /// Some words of some patches.
    #[inline(always)]
    pub fn block(&self, pixels: Range<usize>, words: Range<usize>) -> Runs<'a> {
        let Padded { place_bytes, run_words, .. } = *self;
        assert!(words.end <= self.kernel_rows * run_words);
        let (run, skipped) = if words.start == 0 { (0, 0) } else { (words.start / run_words, words.start % run_words) };
        let (run_bytes, starts) = (self.run_step * place_bytes, &self.starts[pixels]);
        let data = self.bytes[run * run_bytes + 4 * skipped..].as_ptr();
        // SAFETY: the starts rise, and the bytes go on to the end of the last one's last run.
        unsafe { Runs::new(data, (starts, place_bytes), words.len(), [run_words - skipped, run_words], run_bytes) }
    }

    /// Sets the sum of each patch's integers.
    pub fn sum_patches(&self, dense: &MicroKernels, sums: &mut [i32], mut scratch: Scratch) {
        let (run_bytes, place_bytes) = (4 * self.run_words, self.place_bytes);
        let places = (self.bytes.len() - run_bytes) / place_bytes + 1;
        let of_runs = scratch.take::<i32>(places);
        of_runs.fill(0);
        (dense.sum_rows)(
            &Matrix::new(self.bytes, Layout::new(Element::U8, true, [places, run_bytes], place_bytes)),
            of_runs,
        );
        for (sum, &start) in sums.iter_mut().zip(self.starts) {
            *sum = (0..self.kernel_rows)
                .map(|row| of_runs[start as usize + row * self.run_step])
                .fold(0, i32::wrapping_add);
        }
    }
}

/// Writes some places of a group as words of `A`. The room has a cache line to spare.
pub fn copy<S: Isa, A: Arithmetic>(
    isa: S,
    (geometry, first_channel): (&Geometry, usize),
    places: Range<usize>,
    shift: i32,
    room: &mut [u8],
) {
    let (Sizes { element, batch, channels, group_channels, .. }, [rows, columns]) = (**geometry, geometry.padded());
    assert!(
        group_channels <= channels && first_channel <= channels - group_channels && geometry.strides().channel == 1
    );
    assert!(places.end <= batch.saturating_mul(rows).saturating_mul(columns));
    assert!(places.len().saturating_mul(4 * group_channels / A::KR) <= room.len().saturating_sub(CACHE_LINE));
    let to = room.as_mut_ptr();
    // SAFETY: the group, the places and the room were just checked, and `T` is the element.
    with_element!(A, element, |T| kernel!(isa, unsafe {
        copy_as::<S, A, T>(isa, (geometry, first_channel), places, shift, to)
    }))
}

/// # Safety
/// The tensor has that group and those places, and holds `T`. `to` has room for them and a vector.
#[inline(always)]
unsafe fn copy_as<S: Isa, A: Arithmetic, T: ElementType>(
    isa: S,
    (geometry, first_channel): (&Geometry, usize),
    places: Range<usize>,
    shift: i32,
    mut to: *mut u8,
) {
    let (Sizes { height, width, group_channels, .. }, [rows, columns]) = (**geometry, geometry.padded());
    let (reader, span, strides) = (Reader::<S, A, T>::new(isa, shift), Reader::<S, A, T>::SPAN, *geometry.strides());
    let (padding, place_bytes) = (reader.convert(isa.splat(geometry.padding)), 4 * group_channels / A::KR);
    let (line, mut column, mut left) = (places.start / columns, places.start % columns, places.len());
    let (mut image, mut row) = (line / rows, line % rows);
    // SAFETY: stores are whole vectors in rising order, and each starts within the places. Reads stay in the group's
    // channels of pixels that are inside, unless the tensor holds the whole vector.
    unsafe {
        let pad = |to: *mut u8, count: usize| {
            // Hiding the address keeps this short loop from becoming a call.
            (0..count * place_bytes).step_by(S::BYTES).for_each(
                #[inline(always)]
                |at| isa.store(in_register(to.add(at)).cast_mut(), padding),
            );
            to.add(count * place_bytes)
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
