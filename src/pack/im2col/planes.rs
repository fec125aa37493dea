//! im2col with the channels first. The block is column-major, with a line of output pixels for each channel, kernel row
//! and kernel column.
//!
//! Taps in one kernel column read the same input, shifted by whole output rows. So they share one longer line, each at
//! its own offset, and a 3 x 3 kernel copies its input three times instead of nine.

use super::geometry::greatest_common_divisor;
use super::{Geometry, Segment, Sizes};
use crate::isa::{Isa, kernel};
use crate::os::Scratch;
use crate::pack::Block;
use crate::view::{Layout, Matrix, blocks};
use std::ops::Range;

/// Gathers a block for the group that starts at `first_plane`, numbered through the whole batch. The outer loop is over
/// the taps, because a tap meets the padding at the same pixels in every channel.
pub fn gather<'s, S: Isa>(
    isa: S,
    geometry: &Geometry,
    first_plane: usize,
    [pixels, k]: [Range<usize>; 2],
    scratch: &mut Scratch<'s>,
) -> Block<'s> {
    let (Sizes { element, height, width, .. }, taps) = (**geometry, geometry.taps());
    assert!(!pixels.is_empty() && pixels.end <= geometry.output_pixels() && !k.is_empty());
    let (size, plane_bytes) = (element.size(), geometry.strides().channel * element.size());
    let first_plane = geometry.as_ptr().wrapping_add(geometry.plane_start(first_plane).wrapping_mul(size));
    // Kernel rows `period` apart read input that is `shift` output pixels apart.
    let divisor = greatest_common_divisor(height.stride, height.dilation);
    let (period, shift) = (height.stride / divisor, (height.dilation / divisor).saturating_mul(width.output));
    let (first, last) = ((k.start / taps, k.start % taps), (k.end / taps, k.end % taps));
    // A channel that is only partly in the block still gets whole shared lines. The scratch allows that only if the
    // block has several channels.
    let shares = shift <= pixels.len() && (k.len() >= 4 * taps || first.1 + last.1 == 0);
    let channels_of = |tap: usize| first.0 + usize::from(tap < first.1)..last.0 + usize::from(tap < last.1);
    let (start, step) = ((pixels.start / width.output, pixels.start % width.output), period * width.kernel);
    let (offsets, mut used) = (&mut scratch.take::<u32>(k.len())[..k.len()], 0);
    for tap in (first.1..taps).chain(0..first.1).take(k.len()) {
        if shares && tap >= step {
            continue;
        }
        let sharers = if shares { (taps - tap).div_ceil(step) } else { 1 };
        let channels = channels_of(tap + (sharers - 1) * step).start..channels_of(tap).end;
        let length = pixels.len() + (sharers - 1) * shift;
        let stride = (length * size + S::BYTES).next_multiple_of(S::BYTES);
        let from = first_plane.wrapping_add(channels.start.wrapping_mul(plane_bytes));
        let (to, place) =
            (scratch.spare()[used..][..channels.len() * stride].as_mut_ptr(), (tap / width.kernel, tap % width.kernel));
        macro_rules! fill {
            ($T:ty) => {{
                let (from, to, channels) = ((from.cast(), plane_bytes), (to.cast(), stride), channels.len());
                let lines = Lines::<S, $T> { isa, geometry: *geometry, tap: place, channels, from, to };
                // SAFETY: each line has room for its length and a vector.
                unsafe {
                    // A separate copy keeps the search for segments out of the usual loop.
                    match geometry.has_gaps() {
                        true => kernel!(isa, lines.fill::<true>(start, length)),
                        false => kernel!(isa, lines.fill::<false>(start, length)),
                    }
                }
            }};
        }
        match size {
            1 => fill!(u8),
            2 => fill!(u16),
            _ => fill!(u32),
        }
        for sharer in 0..sharers {
            for channel in channels_of(tap + sharer * step) {
                let offset = used + sharer * shift * size + (channel - channels.start) * stride;
                offsets[channel * taps + tap + sharer * step - k.start] = offset as u32;
            }
        }
        used += channels.len() * stride;
    }
    let room = scratch.take::<u8>(used);
    // SAFETY: each offset leads to a line in the room, with all the pixels after it.
    unsafe { Block::listed(Matrix::new(&*room, Layout::new(element, false, [pixels.len(), k.len()], 0)), offsets) }
}

/// The lines of one tap, for several channels. Each address comes with its channel stride in bytes. A line is stored as
/// whole vectors in rising order, so each store overwrites the excess of the one before.
#[derive(Clone, Copy)]
struct Lines<'a, S, T> {
    isa: S,
    geometry: Geometry<'a>,
    tap: (usize, usize),
    channels: usize,
    from: (*const T, usize),
    to: (*mut T, usize),
}

impl<S: Isa, T: Copy> Lines<'_, S, T> {
    const SPAN: usize = S::BYTES / size_of::<T>();
    /// With up to this many padded columns, whole rows are copied first and the padding is written afterwards.
    const FEW_COLUMNS: usize = 8;

    /// Writes `length` pixels, starting at this row and column of the output.
    ///
    /// # Safety
    /// The lines have room for them and a vector.
    #[inline(always)]
    unsafe fn fill<const HAS_GAPS: bool>(self, (first_row, first_column): (usize, usize), length: usize) {
        let Sizes { height, width, .. } = *self.geometry;
        let (rows, columns) = (height.meeting(self.tap.0), width.meeting(self.tap.1));
        let columns = columns.start.min(width.output)..columns.end.min(width.output);
        let position_of = |row: usize| {
            row.saturating_sub(first_row).saturating_mul(width.output).saturating_sub(first_column).min(length)
        };
        let inside = position_of(rows.start)..position_of(rows.end);
        let (row, mut column) = if rows.start > first_row { (rows.start, 0) } else { (first_row, first_column) };
        let pitch = self.geometry.strides().row;
        let (left, row_step) = (width.source(0, self.tap.1), height.stride.wrapping_mul(pitch));
        let mut input_row = self.from.0.wrapping_offset(height.source(row, self.tap.0).wrapping_mul(pitch as isize));
        let fixes_padding_later = width.output - columns.len() <= Self::FEW_COLUMNS;
        // SAFETY: every position is below `length`.
        unsafe {
            self.pad(0..inside.start);
            let (mut position, first) = (inside.start, column);
            while position < inside.end {
                // If the rows also follow each other in the input, they are copied as one run.
                let is_one_run =
                    fixes_padding_later && row_step == width.stride * width.output && self.geometry.rows_adjoin();
                let most = if is_one_run { usize::MAX } else { width.output - column };
                let from = input_row.wrapping_offset(left);
                let run = position..inside.end.min(position.saturating_add(most));
                if fixes_padding_later {
                    self.copy::<HAS_GAPS>(input_row, from.wrapping_add(column * width.stride), run.clone());
                } else {
                    let position_of = |at: usize| (position + at.saturating_sub(column)).min(run.end);
                    self.pad(position..position_of(columns.start));
                    self.copy::<HAS_GAPS>(
                        input_row,
                        from.wrapping_add(column.max(columns.start) * width.stride),
                        position_of(columns.start)..position_of(columns.end),
                    );
                    self.pad(position_of(columns.end)..run.end);
                }
                (position, column, input_row) = (run.end, 0, input_row.wrapping_add(row_step));
            }
            if fixes_padding_later {
                for index in 0..width.output - columns.len() {
                    let padded = if index < columns.start { index } else { index + columns.len() };
                    let mut position =
                        inside.start + if padded >= first { padded } else { padded + width.output } - first;
                    while position < inside.end {
                        for channel in 0..self.channels {
                            *self.at(channel, position) = std::mem::transmute_copy(&self.geometry.padding);
                        }
                        position += width.output;
                    }
                }
            }
            self.pad(inside.end..length);
        }
    }

    #[inline(always)]
    fn at(&self, channel: usize, position: usize) -> *mut T {
        self.to.0.wrapping_byte_add(channel * self.to.1).wrapping_add(position)
    }

    /// # Safety
    /// The lines have room for the positions and a vector.
    #[inline(always)]
    unsafe fn pad(&self, positions: Range<usize>) {
        for vector in blocks(positions, Self::SPAN) {
            for channel in 0..self.channels {
                // SAFETY: the vector starts at one of the positions.
                unsafe { self.isa.store(self.at(channel, vector.start), self.isa.splat(self.geometry.padding)) };
            }
        }
    }

    /// Copies elements that are a stride apart. `row` is the start of their input row in the first channel. Elements
    /// outside its segment are not read. They are padding, which the caller writes afterwards.
    ///
    /// # Safety
    /// The lines have room for the positions and a vector, and every channel has that row.
    #[inline(always)]
    unsafe fn copy<const HAS_GAPS: bool>(&self, row: *const T, from: *const T, positions: Range<usize>) {
        let (Lines { isa, ref geometry, .. }, stride) = (*self, self.geometry.width.stride);
        for channel in 0..self.channels {
            let mut from = from.cast::<u8>().wrapping_add(channel * self.from.1);
            let segment = match HAS_GAPS {
                // SAFETY: each channel has this row.
                true => unsafe { geometry.segment_at(row.cast::<u8>().wrapping_add(channel * self.from.1)) },
                false => Segment(geometry.tensor()),
            };
            for vector in blocks(positions.clone(), Self::SPAN) {
                let to = self.at(channel, vector.start);
                // SAFETY: each store starts at one of the positions, and only the segment is read.
                unsafe {
                    match stride {
                        1 => isa.store(to, segment.load(isa, from)),
                        2 if size_of::<T>() != 2 => {
                            let (low, high) = (segment.load(isa, from), segment.load(isa, from.wrapping_add(S::BYTES)));
                            match size_of::<T>() {
                                1 => isa.store(to, isa.even_elements::<1>(low, high)),
                                _ => isa.store(to, isa.even_elements::<4>(low, high)),
                            }
                        }
                        _ => copy_scalar(segment, (from.cast(), stride), to, vector.len()),
                    }
                }
                from = from.wrapping_add(S::BYTES * stride);
            }
        }
    }
}

/// # Safety
/// `to` has room for `count` elements.
#[inline(always)]
unsafe fn copy_scalar<T>(segment: Segment, (from, stride): (*const T, usize), to: *mut T, count: usize) {
    for index in 0..count {
        let from = from.wrapping_add(index * stride);
        if segment.holds(from.cast(), size_of::<T>()) {
            // SAFETY: the index is below `count`, and the element is in the segment.
            unsafe { to.add(index).write(from.read_unaligned()) };
        }
    }
}
