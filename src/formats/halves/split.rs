//! Cuts a region of 16-bit images, with its padding, into high and low bytes.

use crate::isa::Isa;
use crate::view::{Element, Matrix, MatrixMut};
use std::ops::Range;

/// What is added to each input, so that both of its bytes are unsigned.
pub const LIFT: i32 = 1 << 15;

/// The same rectangle of consecutive planes. It may reach outside them.
pub struct Region<'a> {
    /// The rows of every plane.
    pub input: Matrix<'a>,
    pub plane_rows: usize,
    pub first_plane: usize,
    /// The rectangle's first row and column, and its height and width.
    pub corner: [isize; 2],
    pub sizes: [usize; 2],
    /// What lies outside.
    pub padding: i16,
}

impl Region<'_> {
    /// The rectangle's rows (axis 0) or columns (axis 1) that lie within a plane.
    #[inline(always)]
    fn inside(&self, axis: usize) -> Range<usize> {
        let (corner, length) = (self.corner[axis], [self.plane_rows, self.input.columns][axis] as isize);
        let size = self.sizes[axis] as isize;
        (-corner).clamp(0, size) as usize..(length - corner).clamp(0, size) as usize
    }

    #[inline(always)]
    pub(super) fn split<S: Isa>(&self, isa: S, first_line: usize, halves: &mut MatrixMut) {
        let Region { input, plane_rows, first_plane, corner, sizes: [height, width], padding } = *self;
        assert!(input.row_major && input.element == Element::I16 && halves.row_major && halves.rows == 2);
        let (lines, bytes) = (first_line..first_line + halves.line_bytes() / width, halves.line_bytes());
        let (high, rows, columns) = (halves.as_mut_ptr(), self.inside(0), self.inside(1));
        let low = high.wrapping_add(halves.stride);
        if rows.len() < height || columns.len() < width {
            let [low_byte, high_byte] = ((i32::from(padding) + LIFT) as u16).to_le_bytes();
            // SAFETY: each of the two rows has so many bytes.
            unsafe {
                high.write_bytes(high_byte, bytes);
                low.write_bytes(low_byte, bytes);
            }
        }
        let left = corner[1].wrapping_add_unsigned(columns.start) as usize;
        for plane in lines.start / height..lines.end.div_ceil(height) {
            let own = lines.start.max(plane * height + rows.start)..lines.end.min(plane * height + rows.end);
            if own.is_empty() || columns.is_empty() {
                continue;
            }
            let top = ((first_plane + plane) * plane_rows + own.start - plane * height).wrapping_add_signed(corner[0]);
            let block = input.block(top..top + own.len(), left..left + columns.len());
            let is_one_run = columns.len() == width && block.stride == block.line_bytes();
            let (runs, count) = if is_one_run { (1, block.rows * width) } else { (block.rows, block.columns) };
            for run in 0..runs {
                let at = (own.start - lines.start + run) * width + columns.start;
                // SAFETY: the run is a part of the block, and its place lies within the lines that the halves hold.
                unsafe { split_run(isa, block.as_ptr().add(run * block.stride), [high.add(at), low.add(at)], count) };
            }
        }
    }
}

/// # Safety
/// `count` i16 are readable, and as many bytes are writable at each of the other addresses.
#[inline(always)]
unsafe fn split_run<S: Isa>(isa: S, from: *const u8, [high, low]: [*mut u8; 2], count: usize) {
    macro_rules! split {
        ($at:expr, $count:expr) => {{
            let (from, bytes) = (from.add(2 * $at), 2 * $count);
            let first = isa.load_up_to(from, bytes);
            let second = if bytes > S::BYTES { isa.load_up_to(from.add(S::BYTES), bytes - S::BYTES) } else { first };
            let upper = isa.even_elements::<1>(isa.shift_right_i32(first, 8), isa.shift_right_i32(second, 8));
            isa.store_up_to(high.add($at), isa.xor(upper, isa.splat(0x8080_8080)), $count);
            isa.store_up_to(low.add($at), isa.even_elements::<1>(first, second), $count);
        }};
    }
    // SAFETY: every piece ends within the count. The last may overlap the one before.
    unsafe {
        if count < S::BYTES {
            return split!(0, count);
        }
        let mut at = 0;
        while at + S::BYTES < count {
            split!(at, S::BYTES);
            at += S::BYTES;
        }
        split!(count - S::BYTES, S::BYTES);
    }
}
