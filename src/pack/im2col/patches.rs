//! im2col with the channels last. Each row is one output pixel, numbered through the whole batch. K runs through the
//! kernel rows, the kernel columns and the channels.

use super::{Geometry, Sizes};
use crate::isa::{Isa, in_register, kernel};
use crate::os::{CACHE_LINE, Scratch};
use crate::pack::Block;
use crate::view::{Layout, Matrix};
use std::ops::Range;

/// Gathers a block for the group that starts at `first_channel`. Its rows are padded to a multiple of four bytes, with
/// unspecified values.
pub fn gather<'s, S: Isa>(
    isa: S,
    geometry: &Geometry,
    first_channel: usize,
    [pixels, k]: [Range<usize>; 2],
    scratch: &mut Scratch<'s>,
) -> Block<'s> {
    let Sizes { element, batch, channels, group_channels, .. } = **geometry;
    assert!(!pixels.is_empty() && pixels.end <= batch.saturating_mul(geometry.output_pixels()));
    assert!(!k.is_empty() && k.end <= geometry.taps().saturating_mul(group_channels));
    assert!(group_channels <= channels && first_channel <= channels - group_channels);
    assert!(geometry.strides().channel == 1);
    let (size, source) = (element.size(), geometry.as_ptr().wrapping_add(first_channel * element.size()));
    // Whole vectors are stored in rising order, so each row needs one to spare.
    let stride = (k.len() * size + CACHE_LINE).next_multiple_of(CACHE_LINE);
    let lines = scratch.take::<u8>(pixels.len().saturating_mul(stride));
    let layout = Layout::new(element, true, [pixels.len(), k.len().next_multiple_of(4 / size)], stride / size);
    // SAFETY: the block and the group were just checked, and the scratch has these rows.
    unsafe { copy_block(isa, geometry, source, pixels, k.start * size..k.end * size, (lines.as_mut_ptr(), stride)) };
    Matrix::new(&*lines, layout).into()
}

/// `k` counts bytes, and `source` is the group's first channel in the first image.
///
/// # Safety
/// The block is within the matrix. `to` has a row for each pixel, which is a vector longer than `k`.
unsafe fn copy_block<S: Isa>(
    isa: S,
    geometry: &Geometry,
    source: *const u8,
    pixels: Range<usize>,
    k: Range<usize>,
    to: (*mut u8, usize),
) {
    kernel!(isa, {
        let geometry = *geometry;
        let Sizes { element, height, width, .. } = *geometry;
        let (pixel_bytes, tap_bytes) =
            (geometry.strides().pixel * element.size(), geometry.group_channels * element.size());
        let (row_bytes, image_bytes) =
            (geometry.strides().row * element.size(), geometry.strides().image * element.size());
        // A run is the taps that adjoin in the image: a whole kernel row if possible, and otherwise one tap.
        let run_taps = if tap_bytes == pixel_bytes && width.dilation == 1 { width.kernel } else { 1 };
        let (run_bytes, first_tap) = (run_taps * tap_bytes, k.start / (run_taps * tap_bytes) * run_taps);
        let (first_row, first_column) = (pixels.start / width.output, pixels.start % width.output);
        let first_row = (first_row / height.output, first_row % height.output);

        let (mut tap_row, mut tap_column) = (first_tap / width.kernel, first_tap % width.kernel);
        let (mut done, mut skipped) = (0, k.start - first_tap * tap_bytes);
        while done < k.len() {
            let length = (run_bytes - skipped).min(k.len() - done);
            let run = RunCopier {
                isa,
                geometry: &geometry,
                length,
                step: width.stride.wrapping_mul(pixel_bytes),
                line_stride: to.1,
            };
            // For these output columns, the run meets no padding.
            let inner = width.meeting(tap_column).start..width.meeting(tap_column + run_taps - 1).end;
            let ((mut image, mut row), mut column) = (first_row, first_column);
            let (mut line, mut left) = (to.0.wrapping_add(done), pixels.len());
            while left > 0 {
                let end = width.output.min(column + left);
                let inside = height.inside(row, tap_row);
                let image_row = source.wrapping_add(image * image_bytes + inside.unwrap_or(0) * row_bytes);
                left -= end - column;
                while column < end {
                    let x = width.source(column, tap_column);
                    let from = image_row.wrapping_offset(x.wrapping_mul(pixel_bytes as isize)).wrapping_add(skipped);
                    let mut count = 1;
                    // SAFETY: `line` has room for the run and a vector, and the parts that are read lie in the image.
                    unsafe {
                        if inside.is_none() {
                            count = end - column;
                            for pixel in 0..count {
                                run.copy_part(from, line.add(pixel * to.1), 0..0);
                            }
                        } else if inner.contains(&column) {
                            count = inner.end.min(end) - column;
                            run.copy_whole(from, line, count);
                        } else {
                            let bytes_to = |edge: isize| {
                                ((edge - x).clamp(0, run_taps as isize) as usize * tap_bytes)
                                    .saturating_sub(skipped)
                                    .min(length)
                            };
                            run.copy_part(from, line, bytes_to(0)..bytes_to(width.input as isize));
                        }
                    }
                    (column, line) = (column + count, line.wrapping_add(count * to.1));
                }
                column = 0;
                (image, row) = if row + 1 == height.output { (image + 1, 0) } else { (image, row + 1) };
            }
            (done, skipped) = (done + length, 0);
            (tap_row, tap_column) =
                if tap_column + run_taps == width.kernel { (tap_row + 1, 0) } else { (tap_row, tap_column + run_taps) };
        }
    })
}

/// Copies one run of `length` bytes for each of several pixels. Their sources are `step` bytes apart.
struct RunCopier<'a, S> {
    isa: S,
    geometry: &'a Geometry<'a>,
    length: usize,
    step: usize,
    line_stride: usize,
}

impl<S: Isa> RunCopier<'_, S> {
    /// # Safety
    /// The runs of `count` pixels are readable, and each line has room for its run and a vector.
    #[inline(always)]
    unsafe fn copy_whole(&self, mut from: *const u8, mut to: *mut u8, count: usize) {
        let isa = self.isa;
        let may_overread = self.geometry.holds(from, (count - 1) * self.step + self.length + S::BYTES);
        for _ in 0..count {
            // SAFETY: whole vectors are read only if the tensor holds them, and each starts within the run.
            unsafe {
                if may_overread {
                    isa.store(to, isa.load(from));
                    let mut offset = S::BYTES;
                    while offset < self.length {
                        // Hiding the address keeps the compiler from turning this short loop into a call.
                        isa.store(in_register(to.add(offset)).cast_mut(), isa.load(from.add(offset)));
                        offset += S::BYTES;
                    }
                } else {
                    self.copy_part(from, to, 0..self.length);
                }
            }
            (from, to) = (from.wrapping_add(self.step), to.wrapping_add(self.line_stride));
        }
    }

    /// Writes one pixel's run. The bytes in `inside` are copied, and the others are padding.
    ///
    /// # Safety
    /// The bytes inside are readable, and `to` has room for the run and a vector.
    #[inline(always)]
    unsafe fn copy_part(&self, from: *const u8, to: *mut u8, inside: Range<usize>) {
        let (isa, padding) = (self.isa, self.isa.splat(self.geometry.padding));
        let mut offset = 0;
        // SAFETY: whole vectors are read only if the tensor holds them, and each store starts within the run.
        unsafe {
            while offset < inside.start {
                isa.store(in_register(to.add(offset)).cast_mut(), padding);
                offset += S::BYTES;
            }
            offset = inside.start;
            while offset < inside.end {
                let from = from.wrapping_add(offset);
                let whole = self.geometry.holds(from, S::BYTES);
                isa.store(
                    to.add(offset),
                    if whole { isa.load(from) } else { isa.load_up_to(from, inside.end - offset) },
                );
                offset += S::BYTES;
            }
            offset = inside.end;
            while offset < self.length {
                isa.store(in_register(to.add(offset)).cast_mut(), padding);
                offset += S::BYTES;
            }
        }
    }
}
