//! Gathers blocks of the im2col matrix from a channels-first image: a line for each channel, kernel row and kernel
//! column, which runs along the output pixels.
//!
//! Taps in the same kernel column read the same input, whole output rows apart. They share one longer line, each from its
//! own offset, so a 3 x 3 kernel copies its input three times instead of nine.

use super::geometry::{Geometry, greatest_common_divisor};
use crate::isa::{Isa, Level, dispatch, in_register, kernel};
use crate::matrix::{Gather, Order, View};
use crate::scratch::Scratch;
use std::ops::Range;

/// The source is an image's first channel of the group.
pub struct Planes(pub Level, pub Geometry);

impl Gather for Planes {
    unsafe fn gather(&self, source: View, pixels: Range<usize>, depth: Range<usize>, scratch: &mut Scratch) -> View {
        let offsets = scratch.take::<u32>(depth.len());
        let lines = scratch.take::<u8>(depth.len() * pixels.len() * source.element.size());
        // SAFETY: the caller's promise, and the buffers have room for the block.
        dispatch!(self.0, |isa| unsafe {
            match source.element.size() {
                1 => copy_block::<_, u8>(isa.base(), &self.1, source.data, pixels, depth, lines, offsets),
                _ => {
                    copy_block::<_, u32>(isa.base(), &self.1, source.data.cast(), pixels, depth, lines.cast(), offsets)
                }
            }
        });
        View { data: lines, order: Order::AcrossDepth, stride: 0, line_offsets: offsets, ..source }
    }
}

/// # Safety
/// The block is within the matrix. `lines` has room for it and a vector, and `offsets` for its depth.
unsafe fn copy_block<S: Isa, T: Copy>(
    isa: S,
    geometry: &Geometry,
    image: *const T,
    pixels: Range<usize>,
    depth: Range<usize>,
    lines: *mut T,
    offsets: *mut u32,
) {
    kernel!(isa, {
        let geometry = *geometry;
        let Geometry { height, width, .. } = geometry;
        // Kernel rows `period` apart read input that is `shift` output pixels apart.
        let divisor = greatest_common_divisor(height.stride, height.dilation);
        let (period, shift) = (height.stride / divisor, (height.dilation / divisor).saturating_mul(width.output));
        let (shares, back) = (shift <= pixels.len(), period * width.kernel);
        let start = (pixels.start / width.output, pixels.start % width.output);
        let (mut channel, tap) = (depth.start / geometry.taps(), depth.start % geometry.taps());
        let (mut tap_row, mut tap_column, mut used) = (tap / width.kernel, tap % width.kernel, 0);
        for step in 0..depth.len() {
            // SAFETY: the caller's promise. A line that n steps share is no longer than n lines.
            unsafe {
                if shares && tap_row >= period && step >= back {
                    *offsets.add(step) = *offsets.add(step - back) + (shift * size_of::<T>()) as u32;
                } else {
                    let (mut length, mut sharer) = (pixels.len(), (tap_row + period, step + back));
                    while shares && sharer.0 < height.kernel && sharer.1 < depth.len() {
                        (length, sharer) = (length + shift, (sharer.0 + period, sharer.1 + back));
                    }
                    let plane = image.wrapping_add(channel * height.input * width.input);
                    Line { isa, geometry: &geometry, plane, tap: (tap_row, tap_column), to: lines.add(used) }
                        .fill(start, length);
                    *offsets.add(step) = (used * size_of::<T>()) as u32;
                    used += length;
                }
            }
            tap_column += 1;
            if tap_column == width.kernel {
                (tap_row, tap_column) = (tap_row + 1, 0);
                if tap_row == height.kernel {
                    (channel, tap_row) = (channel + 1, 0);
                }
            }
        }
    })
}

/// What one tap reads of one plane. It is written in whole vectors, in rising order, each overwriting the last's excess.
struct Line<'a, S, T> {
    isa: S,
    geometry: &'a Geometry,
    plane: *const T,
    tap: (usize, usize),
    to: *mut T,
}

impl<S: Isa, T: Copy> Line<'_, S, T> {
    const SPAN: usize = S::BYTES / size_of::<T>();
    /// Padded columns up to this many are patched after the rows are copied whole, which keeps the copy simple.
    const FEW_COLUMNS: usize = 8;

    /// Writes `length` pixels from this row and column of the output on.
    ///
    /// # Safety
    /// `to` has room for them and a vector.
    #[inline(always)]
    unsafe fn fill(&self, (first_row, first_column): (usize, usize), length: usize) {
        let Geometry { height, width, .. } = *self.geometry;
        let (rows, columns) = (height.meeting(self.tap.0), width.meeting(self.tap.1));
        let columns = columns.start.min(width.output)..columns.end.min(width.output);
        let position_of = |row: usize| {
            row.saturating_sub(first_row).saturating_mul(width.output).saturating_sub(first_column).min(length)
        };
        let inside = position_of(rows.start)..position_of(rows.end);
        let (row, mut column) = if rows.start > first_row { (rows.start, 0) } else { (first_row, first_column) };
        let corner =
            height.source(row, self.tap.0).wrapping_mul(width.input as isize).wrapping_add(width.source(0, self.tap.1));
        let (mut from, row_step) = (self.plane.wrapping_offset(corner), height.stride * width.input);
        let patched = width.output - columns.len() <= Self::FEW_COLUMNS;
        // SAFETY: the caller's promise; every position is below `length`.
        unsafe {
            self.pad(0..inside.start);
            let (mut position, first) = (inside.start, column);
            while position < inside.end {
                // Where each row follows the last in the input too, they are one run.
                let most =
                    if patched && row_step == width.stride * width.output { usize::MAX } else { width.output - column };
                let run = position..inside.end.min(position.saturating_add(most));
                if patched {
                    self.copy(from.wrapping_add(column * width.stride), run.clone());
                } else {
                    let position_of = |at: usize| (position + at.saturating_sub(column)).min(run.end);
                    self.pad(position..position_of(columns.start));
                    self.copy(
                        from.wrapping_add(column.max(columns.start) * width.stride),
                        position_of(columns.start)..position_of(columns.end),
                    );
                    self.pad(position_of(columns.end)..run.end);
                }
                (position, column, from) = (run.end, 0, from.wrapping_add(row_step));
            }
            if patched {
                for index in 0..width.output - columns.len() {
                    let padded = if index < columns.start { index } else { index + columns.len() };
                    let mut position =
                        inside.start + if padded >= first { padded } else { padded + width.output } - first;
                    while position < inside.end {
                        *self.to.add(position) = std::mem::transmute_copy(&self.geometry.padding);
                        position += width.output;
                    }
                }
            }
            self.pad(inside.end..length);
        }
    }

    /// # Safety
    /// `to` has room for the positions and a vector.
    #[inline(always)]
    unsafe fn pad(&self, positions: Range<usize>) {
        let mut position = positions.start;
        while position < positions.end {
            // SAFETY: the caller's promise. Hiding the address keeps this short loop from becoming a call.
            unsafe {
                self.isa
                    .store(in_register(self.to.add(position).cast()).cast_mut(), self.isa.splat(self.geometry.padding))
            };
            position += Self::SPAN;
        }
    }

    /// Copies elements a stride apart. Any outside the tensor are left out: they are padding, and will be patched.
    ///
    /// # Safety
    /// `to` has room for the positions and a vector.
    #[inline(always)]
    unsafe fn copy(&self, mut from: *const T, positions: Range<usize>) {
        let (isa, stride, mut position) = (self.isa, self.geometry.width.stride, positions.start);
        while position < positions.end {
            // SAFETY: the caller's promise, and what is read was checked to lie in the tensor.
            unsafe {
                let to = self.to.add(position);
                if stride == 1 && self.geometry.holds(from.cast(), S::BYTES) {
                    isa.store(to, isa.load(from));
                } else if stride == 2 && self.geometry.holds(from.cast(), 2 * S::BYTES) {
                    let (low, high) = (isa.load(from), isa.load(from.add(Self::SPAN)));
                    isa.store(
                        to,
                        if size_of::<T>() == 1 {
                            isa.even_elements::<1>(low, high)
                        } else {
                            isa.even_elements::<4>(low, high)
                        },
                    );
                } else {
                    copy_singly(self.geometry, from, to, Self::SPAN.min(positions.end - position));
                }
            }
            (position, from) = (position + Self::SPAN, from.wrapping_add(Self::SPAN * stride));
        }
    }
}

/// # Safety
/// `to` has room for `count` elements.
#[inline(never)]
unsafe fn copy_singly<T>(geometry: &Geometry, from: *const T, to: *mut T, count: usize) {
    let geometry = *geometry;
    for index in 0..count {
        let from = from.wrapping_add(index * geometry.width.stride);
        if geometry.holds(from.cast(), size_of::<T>()) {
            // SAFETY: the caller's promise, and the element is in the tensor.
            unsafe { to.add(index).write(from.read_unaligned()) };
        }
    }
}
