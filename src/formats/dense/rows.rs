//! Dense weights in a plain matrix. The micro-kernel reads a left operand's rows in place or packs them cheaply, and
//! dot products read the rows of a layer with a small N.

use super::Factor;
use crate::buffer::Buffer;
use crate::error::Result;
use crate::formats::source::RawWeights;
use crate::os::CACHE_LINE;
use crate::pack::Operand;
use crate::view::{Element, Layout, Matrix, Unaligned, part_if_any, recast};
use std::ops::Range;

pub struct RowCopy {
    data: Buffer<u8>,
    layout: Layout,
    /// For integers, the sum of each row.
    sums: Buffer<i32>,
}

impl RowCopy {
    pub fn new(weights: &RawWeights) -> Result<RowCopy> {
        let matrix = weights.matrix();
        let length = weights.layout.line_bytes();
        // At a stride that is a multiple of 1024, the micro-kernel's MR rows would compete for the same sets of L1.
        let layout =
            Layout { stride: length + if length.is_multiple_of(1024) { CACHE_LINE } else { 0 }, ..weights.layout };
        let mut data = Buffer::zeroed(layout.extent())?;
        for (index, line) in data.chunks_mut(layout.stride).enumerate() {
            line[..length].copy_from_slice(matrix.line(index));
        }
        let mut sums =
            Buffer::<i32>::zeroed(if layout.element.is_float() || !layout.row_major { 0 } else { layout.rows })?;
        let flip = if layout.element == Element::I8 { 0x80 } else { 0 };
        for (channel, sum) in sums.iter_mut().enumerate() {
            let unsigned = matrix.line(channel).iter().fold(0u32, |sum, &byte| sum.wrapping_add((byte ^ flip).into()));
            *sum = unsigned.wrapping_sub((length as u32).wrapping_mul(flip.into())) as i32;
        }
        Ok(RowCopy { data, layout, sums })
    }

    /// Copies float weights into a column-major f32 matrix, whose lines are padded to a multiple of `lanes`.
    pub fn transposed(weights: &RawWeights, lanes: usize) -> Result<RowCopy> {
        let Layout { rows, columns, .. } = weights.layout;
        let stride = rows.next_multiple_of(lanes);
        let mut data = Buffer::<u8>::zeroed(4 * stride * columns)?;
        let elements: &mut [Unaligned<u32>] = recast(&mut data);
        for channel in 0..rows {
            weights.for_each(channel, 0..columns, |at, bits| elements[at * stride + channel] = Unaligned::new(bits));
        }
        Ok(RowCopy {
            data,
            layout: Layout::new(Element::F32, false, [rows, columns], stride),
            sums: Buffer::zeroed(0)?,
        })
    }

    #[inline(always)]
    pub fn matrix(&self) -> Matrix<'_> {
        Matrix::new(&self.data[..], self.layout)
    }

    #[inline(always)]
    pub fn factor(&self, channels: Range<usize>) -> Factor<'_> {
        let matrix = self.matrix().block(channels.clone(), 0..self.layout.columns);
        Factor { sums: part_if_any(&self.sums, channels), ..Factor::new(Operand::InPlace(matrix), 0) }
    }

    pub fn bytes(&self) -> usize {
        self.data.bytes() + self.sums.bytes()
    }
}
