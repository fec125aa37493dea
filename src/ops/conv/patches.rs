//! Gathers blocks of the im2col matrix from a channels-last image: a line for each output pixel, over the whole batch,
//! whose depth runs through kernel rows, kernel columns and channels.

use super::geometry::Geometry;
use crate::isa::{Isa, Level, dispatch, in_register, kernel};
use crate::matrix::{Gather, Order, View};
use crate::scratch::{CACHE_LINE, Scratch};
use std::ops::Range;

/// The source is the first image's first channel of the group.
pub struct Patches(pub Level, pub Geometry);

impl Gather for Patches {
    unsafe fn gather(&self, source: View, pixels: Range<usize>, depth: Range<usize>, scratch: &mut Scratch) -> View {
        let size = source.element.size();
        // Copies are whole vectors, in rising order, so each line has a vector to spare.
        let stride = (depth.len() * size + CACHE_LINE).next_multiple_of(CACHE_LINE);
        let lines = scratch.take::<u8>(pixels.len() * stride);
        let bytes = depth.start * size..depth.end * size;
        // SAFETY: the caller's promise, and `lines` has room for the block.
        dispatch!(self.0, |isa| unsafe { copy_block(isa.base(), &self.1, source, pixels, bytes, (lines, stride)) });
        View { data: lines, order: Order::AlongDepth, stride, ..source }
    }
}

/// `depth` is in bytes.
///
/// # Safety
/// The block is within the matrix, and `to` has a line for each pixel, a vector longer than the depth.
unsafe fn copy_block<S: Isa>(
    isa: S,
    geometry: &Geometry,
    source: View,
    pixels: Range<usize>,
    depth: Range<usize>,
    to: (*mut u8, usize),
) {
    kernel!(isa, {
        let geometry = *geometry;
        let Geometry { height, width, .. } = geometry;
        let (pixel_bytes, tap_bytes) =
            (geometry.channels * source.element.size(), geometry.group_channels * source.element.size());
        let (row_bytes, padding) = (width.input * pixel_bytes, isa.splat(geometry.padding));
        // A run is as many taps as adjoin in the image: a whole kernel row, or else one.
        let run_taps = if tap_bytes == pixel_bytes && width.dilation == 1 { width.kernel } else { 1 };
        let (run_bytes, first_tap) = (run_taps * tap_bytes, depth.start / (run_taps * tap_bytes) * run_taps);
        let (first_row, first_column) = (pixels.start / width.output, pixels.start % width.output);
        let first_row = (first_row / height.output, first_row % height.output);

        let (mut tap_row, mut tap_column) = (first_tap / width.kernel, first_tap % width.kernel);
        let (mut done, mut skipped) = (0, depth.start - first_tap * tap_bytes);
        while done < depth.len() {
            let length = (run_bytes - skipped).min(depth.len() - done);
            let ((mut image, mut row), mut column) = (first_row, first_column);
            let (mut line, mut left) = (to.0.wrapping_add(done), pixels.len());
            while left > 0 {
                let count = left.min(width.output - column);
                let inside = height.inside(row, tap_row);
                let image_row = source.data.wrapping_add((image * height.input + inside.unwrap_or(0)) * row_bytes);
                let available = if inside.is_some() { row_bytes as i64 } else { 0 };
                for column in column..column + count {
                    let start = (width.source(column, tap_column) as i64)
                        .saturating_mul(pixel_bytes as i64)
                        .saturating_add(skipped as i64);
                    let from = image_row.wrapping_offset(start as isize);
                    // SAFETY: `line` has room for the run and a vector. What is read was checked to lie in the tensor.
                    unsafe {
                        if start >= 0 && start <= available - length as i64 && geometry.holds(from, length + S::BYTES) {
                            let mut offset = 0;
                            while offset < length {
                                isa.store(in_register(line.add(offset)).cast_mut(), isa.load(from.add(offset)));
                                offset += S::BYTES;
                            }
                        } else {
                            let within =
                                |position: i64| position.saturating_sub(start).clamp(0, length as i64) as usize;
                            copy_padded(isa, from, line, within(0)..within(available), length, padding);
                        }
                    }
                    line = line.wrapping_add(to.1);
                }
                (left, column) = (left - count, 0);
                (image, row) = if row + 1 == height.output { (image + 1, 0) } else { (image, row + 1) };
            }
            (done, skipped) = (done + length, 0);
            (tap_row, tap_column) =
                if tap_column + run_taps == width.kernel { (tap_row + 1, 0) } else { (tap_row, tap_column + run_taps) };
        }
    })
}

/// Writes `length` bytes: those in `inside` from `from`, and padding around them.
///
/// # Safety
/// The bytes inside are readable, and `to` has room for `length` and a vector.
#[inline(always)]
unsafe fn copy_padded<S: Isa>(
    isa: S,
    from: *const u8,
    to: *mut u8,
    inside: Range<usize>,
    length: usize,
    padding: S::Vector,
) {
    // SAFETY: the caller's promise.
    unsafe {
        for offset in (0..inside.start).step_by(S::BYTES) {
            isa.store(to.add(offset), padding);
        }
        for offset in inside.clone().step_by(S::BYTES) {
            isa.store(to.add(offset), isa.load_up_to(from.wrapping_add(offset), inside.end - offset));
        }
        for offset in (inside.end..length).step_by(S::BYTES) {
            isa.store(to.add(offset), padding);
        }
    }
}
