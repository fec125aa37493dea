//! Dense weights as they came. The tile reads a left factor's rows in place or packs them cheaply, and dot products read
//! a few outputs' rows.

use super::{Given, PerChannel};
use crate::buffer::Buffer;
use crate::engine::Operand;
use crate::engine::dense::Factor;
use crate::error::Result;
use crate::os::CACHE_LINE;
use crate::view::{Element, Layout, Matrix, part_if_any};
use std::ops::Range;

pub struct RowCopy {
    data: Buffer<u8>,
    layout: Layout,
    /// For integers, the sum of each row.
    sums: Buffer<i32>,
}

impl RowCopy {
    pub fn new(weights: &Given) -> Result<RowCopy> {
        let (matrix, length) = (weights.matrix(), weights.layout.line_bytes());
        // A tile's rows would share their sets of L1.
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

    #[inline(always)]
    pub fn factor<'a>(&'a self, channels: Range<usize>, zero_points: &PerChannel<'a, i32>) -> Factor<'a> {
        let matrix = Matrix::new(&self.data[..], self.layout).block(channels.clone(), 0..self.layout.columns);
        let sums = part_if_any(&self.sums, channels.clone());
        zero_points.subtracted_from(channels, Factor { sums, ..Factor::new(Operand::InPlace(matrix), 0) })
    }

    pub fn bytes(&self) -> usize {
        self.data.bytes() + self.sums.bytes()
    }
}
